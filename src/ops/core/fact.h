// What is known of a value without running the model.
#pragma once

#include "dim/dim.h"
#include "tensor/tensor.h"

// Integer and boolean tensors up to this size have their elements tracked symbolically.
enum { MAX_TRACKED = 64 };

typedef struct Fact {
  ValueKind kind;
  ElementType type; // Of a tensor or of a sequence's items; may be TYPE_UNKNOWN
  int rank;         // -1 if unknown, and for containers
  Dim *dims;
  const Tensor *constant; // The contents if known, aligned
  const Dim *values;      // The elements if tracked; integers too where the tensor is constant
  // A sequence's items, or the one that an optional may hold. NULL if unknown.
  const struct Fact *items;
  int item_count;
  // With an unknown rank: the id of the input or node output where the knowledge was lost.
  int32_t lost_at;
} Fact;

// Without `constant`.
Fact fact_of_shape(Arena *arena, const Tensor *tensor);
// With `constant`, which is borrowed.
Fact fact_of_tensor(Arena *arena, const Tensor *tensor);

// The rank must be known.
static inline Dim fact_count(const Fact *fact) { return dim_product(fact->dims, 0, fact->rank); }
// A tensor whose type and sizes are all known.
bool fact_is_concrete(const Fact *fact);
// For a concrete fact; without data.
Tensor fact_shaped(const Fact *fact);
// True if proved.
bool fact_same_shape(const Fact *a, const Fact *b);
// "[batch,3]", or "[...]" for an unknown rank.
const char *fact_format(Arena *arena, const Fact *fact);
