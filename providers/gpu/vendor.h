// What only some vendors offer. Any member may be NULL.
#pragma once

#include "gpu/attention.h"

// The output is dense. An operand may start further on, by the base of its batches' layout.
typedef struct {
  const gimbal_tensor *left, *right, *bias, *output; // The bias may be NULL
  Product product;
} Multiplication;

typedef struct Vendor {
  // Each emits a routine of the vendor's library for the current step, which may take in later
  // steps too. Or it returns false and has emitted nothing, and our own kernel is used.
  bool (*plan_product)(Planner *planner, const Multiplication *multiplication);
  // The input is not empty. The windows go down and across; a line is a plane of one row.
  bool (*plan_convolution)(Planner *planner, const gimbal_step *step, const Window windows[2]);
  // No size of the attention is 0.
  bool (*plan_attention)(Planner *planner, const Attention *attention);

  // Between the first two, the stream's work is not done but recorded. A failure, which the second
  // gives as NULL, leaves the stream as it was.
  bool (*begin_graph)(Stream *stream);
  void *(*end_graph)(Stream *stream);
  bool (*launch_graph)(Stream *stream, void *graph, gimbal_failure *failure);
  void (*release_graph)(Stream *stream, void *graph);

  // Whether the device reaches this memory of the host's directly. Where this is given, other
  // memory is relayed through some that is.
  bool (*is_pinned)(Stream *stream, const void *memory, size_t bytes);
} Vendor;

static inline bool has_one_stride(const Layout *layout, int batches) {
  return !layout->term_count || (int)layout->terms[0].size == batches;
}

// The matrices of a multiplication, as a routine's SOURCE and SECOND.
void attach_factors(Planner *planner, Launch *launch, const Multiplication *multiplication);

// A library wants some depth, and one stride between the matrices on each side. With an alpha of 0
// it would not read the operands, and so miss their NaNs.
static inline bool suits_library(const Product *product) {
  return product->depth && product->alpha != 0 &&
         has_one_stride(&product->left_batches, product->batches) &&
         has_one_stride(&product->right_batches, product->batches);
}
