// For a chain of elementwise operators in which a thread makes a bundle: LANES neighboring reals, 16
// bytes in all. The host has written out the chain as `compute`, and it has INPUTS inputs.

typedef struct __attribute__((aligned(16))) {
  float at[LANES];
} Bundle;

// Two 16-bit numbers in each.
typedef struct __attribute__((aligned(2 * LANES))) {
  unsigned pairs[LANES / 2];
} NarrowBundle;

// An input has the bundle's elements side by side too, or else one element for all of them.
FUNCTION Bundle read_bundle(int storage, GLOBAL const char *elements, const Layout *layout,
                        int position) {
  const int index = locate(layout, position);
  Bundle bundle;
  if (!layout->term_count || layout->terms[0].divisor != 1) {
    const float x = read_real(storage, elements, index);
#pragma unroll
    for (int lane = 0; lane < LANES; lane++)
      bundle.at[lane] = x;
  } else if (storage == AS_FLOAT) {
    bundle = *(GLOBAL const Bundle *)((GLOBAL const float *)elements + index);
  } else {
    const NarrowBundle bits = *(GLOBAL const NarrowBundle *)((GLOBAL const short *)elements + index);
#pragma unroll
    for (int lane = 0; lane < LANES; lane++)
      bundle.at[lane] = widen(storage, bits.pairs[lane / 2] >> lane % 2 * 16);
  }
  return bundle;
}

FUNCTION void write_bundle(int storage, GLOBAL char *elements, int index, Bundle bundle) {
  if (storage == AS_FLOAT) {
    ((GLOBAL Bundle *)elements)[index] = bundle;
    return;
  }
  NarrowBundle bits;
#pragma unroll
  for (int i = 0; i < LANES / 2; i++)
    bits.pairs[i] =
        narrow(storage, bundle.at[2 * i]) | (unsigned)narrow(storage, bundle.at[2 * i + 1]) << 16;
  ((GLOBAL NarrowBundle *)elements)[index] = bits;
}

KERNEL {
  const Operands operands = OPERANDS;
  if (POSITION >= arguments.count) return;
  Bundle inputs[INPUTS], result;
#pragma unroll
  for (int i = 0; i < INPUTS; i++)
    inputs[i] = read_bundle(STORAGE_OF(EXTRA + i), operands.at[EXTRA + i], &arguments.chain.inputs[i],
                          POSITION * LANES);
#pragma unroll
  for (int lane = 0; lane < LANES; lane++) {
    float x[INPUTS];
#pragma unroll
    for (int i = 0; i < INPUTS; i++)
      x[i] = inputs[i].at[lane];
    result.at[lane] = compute(&arguments.chain, x);
  }
  write_bundle(STORAGE_OF(TARGET), operands.at[TARGET], POSITION, result);
}
