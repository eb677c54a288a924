// Rotary position embedding.
#pragma once

#include "ops/attention/heads.h"

typedef struct {
  const Tensor *cosines, *sines; // Float tables with a row for each position
  const int64_t *positions;      // [batch, row], all within the tables
  bool interleaved;
} Rotation;

// Inputs `index` and `index + 1` are tables of cosines and sines for heads of that size.
Status require_rotation_tables(InferContext *ctx, int index, int rank, Dim head_columns);
// Reads positions for `heads`, and checks them against the tables. A tensor of fewer than
// batch * rows elements serves every batch entry; with `consecutive`, only its first is read.
// Tables of 16-bit floats are replaced by float ones with just the rows that are needed.
Status read_positions(RunContext *ctx, const Tensor *given, bool consecutive, const Heads *heads,
                      Rotation *rotation);
// Turns as many columns as the tables have angles for, and copies the rest. `to` may be `from`.
void rotate_heads(Pool *pool, const Rotation *rotation, Heads from, Heads to);
