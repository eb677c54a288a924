// Sparse tensors, which become dense where they enter the engine.
#pragma once

#include "tensor/tensor.h"

enum { SPARSE_PARTS = 3 };

// Any of these may be misaligned. `indices` is int64: [n] positions, or [n,rank] coordinates. With
// `row_starts`, which is int64 [rows + 1], it has the [n] columns of a matrix.
typedef struct {
  const Tensor *values, *indices, *row_starts;
  bool adds_up; // Numbers of 32 and 64 bits that share a position do; else the last one counts
} SparseEntries;

Status sparse_check_type(ElementType type);
// Looks at types and shapes only. Where there are no values, no indices are needed.
Status sparse_check(const Tensor *dense, SparseEntries entries);
// Checks everything, and enters the values into `dense`, which holds zeros.
Status sparse_scatter(Tensor *dense, SparseEntries entries);
