// The few words in which OpenCL C differs from CUDA and HIP, and what all kernels share.

#ifdef __OPENCL_VERSION__
#define ENTRY __kernel
#define FUNCTION static inline __attribute__((always_inline))
#define GLOBAL __global
#define LOCAL __local
#define SHARED __local
#define BARRIER barrier(CLK_LOCAL_MEM_FENCE)
#define THREAD ((int)get_local_id(0))
#define GROUP ((int)get_group_id(0))
#define POSITION ((int)get_global_id(0))
#define BITS_OF as_uint
#define FLOAT_OF as_float
FUNCTION float from_float16(unsigned short bits) { return vload_half(0, (const half *)&bits); }
FUNCTION unsigned short to_float16(float x) {
  unsigned short bits;
  vstore_half_rte(x, 0, (half *)&bits);
  return bits;
}
#else
#define ENTRY extern "C" __global__ __launch_bounds__(THREADS)
#define FUNCTION static __device__ __forceinline__
#define GLOBAL
#define LOCAL
#define SHARED __shared__
#define BARRIER __syncthreads()
#define THREAD ((int)threadIdx.x)
#define GROUP ((int)blockIdx.x)
#define POSITION (GROUP * THREADS + THREAD)
#undef INFINITY
#define INFINITY __int_as_float(0x7f800000)
#define BITS_OF __float_as_uint
#define FLOAT_OF __uint_as_float
#ifdef __CUDACC_RTC__
FUNCTION float from_float16(unsigned short bits) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}
FUNCTION unsigned short to_float16(float x) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}
#else
FUNCTION float from_float16(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
FUNCTION unsigned short to_float16(float x) {
  return __builtin_bit_cast(unsigned short, (_Float16)x);
}
#endif
#endif

FUNCTION float from_bfloat16(unsigned short bits) { return FLOAT_OF((unsigned)bits << 16); }
FUNCTION unsigned short to_bfloat16(float x) {
  const unsigned bits = BITS_OF(x);
  return x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

FUNCTION float widen(int storage, unsigned short bits) {
  return storage == AS_FLOAT16 ? from_float16(bits) : from_bfloat16(bits);
}
FUNCTION unsigned short narrow(int storage, float x) {
  return storage == AS_FLOAT16 ? to_float16(x) : to_bfloat16(x);
}

FUNCTION float read_real(int storage, GLOBAL const char *elements, int index) {
  if (storage == AS_FLOAT) return ((GLOBAL const float *)elements)[index];
  return widen(storage, ((GLOBAL const unsigned short *)elements)[index]);
}

FUNCTION void write_real(int storage, GLOBAL char *elements, int index, float x) {
  if (storage == AS_FLOAT)
    ((GLOBAL float *)elements)[index] = x;
  else
    ((GLOBAL unsigned short *)elements)[index] = narrow(storage, x);
}

typedef struct {
  GLOBAL char *at[OPERAND_COUNT];
} Operands;

// Every kernel has this signature, and begins with `const Operands operands = OPERANDS`.
#define KERNEL                                                                                     \
  ENTRY void KERNEL_NAME(Arguments arguments, GLOBAL char *b0, GLOBAL char *b1, GLOBAL char *b2,   \
                         GLOBAL char *b3, GLOBAL char *b4, GLOBAL char *b5, GLOBAL char *b6,       \
                         GLOBAL char *b7, GLOBAL char *b8, GLOBAL char *b9)
#define AT(k) b##k + arguments.offsets[k]
#define OPERANDS {{AT(0), AT(1), AT(2), AT(3), AT(4), AT(5), AT(6), AT(7), AT(8), AT(9)}}
#define OPERAND(type, slot) ((GLOBAL type *)operands.at[slot])

// An operand's real numbers, whichever type it has. The host defines STORAGE, with two bits for each.
#define STORAGE_OF(slot) (STORAGE >> 2 * (slot) & 3)
#define READ(slot, index) read_real(STORAGE_OF(slot), operands.at[slot], index)
#define WRITE(slot, index, x) write_real(STORAGE_OF(slot), operands.at[slot], index, x)

FUNCTION int term_offset(Term term, unsigned position) {
  return (int)(position / term.divisor % term.size) * term.stride;
}

// Without a loop, so that the arguments are never indexed at run time, which would copy them.
FUNCTION int locate(const Layout *layout, int position) {
  int offset = layout->base;
  if (layout->is_dense) return offset + position;
  if (layout->term_count > 0) offset += term_offset(layout->terms[0], position);
  if (layout->term_count > 1) offset += term_offset(layout->terms[1], position);
  if (layout->term_count > 2) offset += term_offset(layout->terms[2], position);
  if (layout->term_count > 3) offset += term_offset(layout->terms[3], position);
  if (layout->term_count > 4) offset += term_offset(layout->terms[4], position);
  if (layout->term_count > 5) offset += term_offset(layout->terms[5], position);
  return offset;
}

// These two pass NaN on, which fmax and fmin do not.
FUNCTION float larger(float a, float b) { return a > b || a != a ? a : b; }
FUNCTION float smaller(float a, float b) { return a < b || a != a ? a : b; }
FUNCTION float softplus(float x) { return fmax(x, 0.0f) + log1p(exp(-fabs(x))); }
FUNCTION float unit_clamp(float x) { return smaller(larger(x, 0.0f), 1.0f); }
