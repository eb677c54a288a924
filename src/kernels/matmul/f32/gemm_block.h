// The single-threaded core of every float matrix product and convolution: C = A * B, with A read in
// place and B cut into panels of `panel_width` columns. All strides are in elements.
#pragma once

#include "kernels/elementwise/epilogue.h"

// A matrix in memory, which needs no alignment at all.
typedef struct {
  const void *data;
  int64_t row_stride, column_stride;
} MatrixView;

// For each panel in turn, the kernel goes down all the rows. So a caller sizes a block for its part
// of A to stay in the second-level cache (up to about 200 kB), and cuts a longer sum into blocks
// that `accumulate`, with the epilogue on the last.
typedef struct {
  int64_t rows, columns, depth; // Any, zero included

  // Row r of A is the `depth` floats at a + r * a_stride. With `a_rows` instead, it is `taps` runs
  // of `depth` floats, run t at a_rows[r * a_stride + t] + a_offset, and B has taps * depth rows.
  const float *a;
  const float *const *a_rows;
  int64_t a_stride, taps, a_offset;

  // Row k of panel p is at b + p * b_panel_stride + k * b_row_stride, and is read in whole panels
  // even past `columns`. A b_row_stride of zero stands for `panel_width`, as `pack` writes it.
  const float *b;
  int64_t b_panel_stride, b_row_stride;
  // Set if packed B is likely to come from memory: each panel then prefetches the following one,
  // and the last prefetches from here. Any address will do.
  const float *b_next;
  int64_t next_panel_bytes; // From there to the panel after it, or 0 if as in B

  float *c;
  int64_t c_stride;
  bool accumulate; // The sum starts from C
  Epilogue epilogue;
  // Or NULL. For each column, in whole panels: the factor that pairing has taken out of B.
  const float *b_scales;
} GemmBlock;

typedef struct {
  int lanes;       // Floats in a vector
  int panel_width; // A multiple of `lanes`
  int tile_rows;   // Rows are shared evenly among tiles; multiples of this are the fastest
  void (*multiply)(const GemmBlock *block);
  // Writes scale * b, of `depth` rows, as panels that lie `panel_stride` apart (at least depth *
  // panel_width), and fills the last panel with zeros.
  void (*pack)(MatrixView b, int64_t depth, int64_t columns, float scale, float *panels,
               int64_t panel_stride);
} GemmKernels;
DECLARE_KERNELS(GemmKernels, gemm_kernels)

// Then `multiply` is fastest on an even number of panels.
static inline bool has_costly_loads(void) { return isa_features() & CPU_COSTLY_LOADS; }

static inline MatrixView matrix_view_at(MatrixView view, int64_t row, int64_t column) {
  view.data = (const char *)view.data + 4 * (row * view.row_stride + column * view.column_stride);
  return view;
}
