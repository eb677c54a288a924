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
#endif

typedef struct {
  GLOBAL char *at[OPERAND_COUNT];
} Operands;

// Every kernel has this signature, and begins with `const Operands operands = OPERANDS`.
#define KERNEL                                                                                     \
  ENTRY void run(Arguments arguments, GLOBAL char *b0, GLOBAL char *b1, GLOBAL char *b2,           \
                 GLOBAL char *b3, GLOBAL char *b4, GLOBAL char *b5, GLOBAL char *b6,               \
                 GLOBAL char *b7, GLOBAL char *b8, GLOBAL char *b9)
#define AT(k) b##k + arguments.offsets[k]
#define OPERANDS {{AT(0), AT(1), AT(2), AT(3), AT(4), AT(5), AT(6), AT(7), AT(8), AT(9)}}
#define OPERAND(type, slot) ((GLOBAL type *)operands.at[slot])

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
