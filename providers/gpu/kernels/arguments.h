// What the host passes to a kernel. Both sides compile this file, so it includes nothing, and uses
// only types that have one size everywhere.
#ifndef GPU_ARGUMENTS_H
#define GPU_ARGUMENTS_H

enum {
  MOST_AXES = 6,
  MOST_LINKS = 8, // Of a chain of elementwise operators
  MOST_CHAIN_INPUTS = 6,
  THREADS = 256,    // In a group
  ROW_THREADS = 64, // In a group that works on one row
};

// A kernel's operands. One that is left out is a null pointer.
enum {
  SOURCE,
  SECOND,
  THIRD,
  TARGET,
  EXTRA, // The first of a chain's inputs, or of a kernel's further outputs
  OPERAND_COUNT = EXTRA + MOST_CHAIN_INPUTS,
};

// How an operand's real numbers are kept in memory. Kernels compute in float.
enum { AS_FLOAT, AS_FLOAT16, AS_BFLOAT16 };

typedef struct {
  unsigned divisor, size;
  int stride;
} Term;

// Takes a position in row-major order to base + the sum of position / divisor % size * stride.
typedef struct {
  int base;
  short term_count, is_dense; // A dense layout only adds its base
  Term terms[MOST_AXES];
} Layout;

typedef struct {
  Layout inputs[MOST_CHAIN_INPUTS];
  float reals[2 * MOST_LINKS];
} Chain;

// One spatial axis of a convolution or a pooling.
typedef struct {
  int input, output, taps, stride, dilation, before, after;
} Window;

// alpha * left * right + beta * bias, for each matrix of a batch or each group of a convolution.
typedef struct {
  int rows, columns, depth, batches;
  Layout left_batches, right_batches;
  int left_row, left_depth, right_depth, right_column; // Strides, as are the next three
  int bias_batch, bias_row, bias_column;
  float alpha, beta;
} Product;

// A convolution or pooling that works on each plane by itself.
typedef struct {
  int channels, multiplier; // Of the output, and how many of them come from one of the input
  int counts_padding;
} Planes;

// Where each row starts, and where its elements are from there.
typedef struct {
  int length;
  Layout starts, elements;
} Rows;

typedef struct {
  int length;
  float epsilon;
  Layout scale, bias;
} Normalization;

// Element i is read at source(i) + index * stride, where the index is found at indices(i).
typedef struct {
  int extent, stride;
  Layout source, indices;
} Gather;

typedef struct {
  Layout source, target;
} Move;

// With the pointers it stays under 1024 bytes, which is all that OpenCL promises.
typedef struct {
  long offsets[OPERAND_COUNT]; // In bytes, since a cl_mem cannot point into a buffer
  int count;                   // Of the threads that have work, where each makes one element
  Window down, across;
  Chain chain;
  union {
    Product product;
    Planes planes;
    Rows rows;
    Normalization normalization;
    Gather gather;
    Move move;
    long own[32]; // Room for a struct from a header of the kernel's own
  } of;
} Arguments;

#define OWN_ARGUMENTS(type, arguments) ((type *)(arguments).of.own)

#endif
