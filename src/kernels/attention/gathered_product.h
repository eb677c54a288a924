// Chosen elements of each row of a matrix product, as attention by relative position needs them:
//
//   result[i][j] = addend[i][j] + scale * (a * table)[i][indices[i][j]]
//
// Neighbouring rows choose from about the same columns, and only those are multiplied.
#pragma once

#include "kernels/matmul/f32/gemm_block.h"
#include "kernels/matmul/packed.h"

// `count` products, which take the tables in turn, and likewise the matrices of indices.
typedef struct {
  int64_t count, rows, depth, columns, picks; // None is zero. `picks` are the indices of a row
  const float *a;
  int64_t a_stride, a_row_stride; // From one product to the next, and one row to the next
  const float *tables;            // From pack_tables
  int64_t table_count;
  const int64_t *indices; // [matrix][row][pick], from 0 to columns - 1
  int64_t index_count;
  float scale;
  bool transposed;     // The result and the addend are [product][pick][row]
  const float *addend; // May be the result. If it is NULL, `offset` stands for all of it
  float offset;
  float *result;
} GatheredProduct;

// `first` has `depth` rows, and the other tables follow it densely.
Packed pack_tables(const Packer *packer, MatrixView first, int64_t count, int64_t depth,
                   int64_t columns);
void multiply_and_gather(Pool *pool, Arena *scratch, const GatheredProduct *job);

// The indices of one row, in vectors. Most vectors' indices count up or down one by one.
typedef struct {
  int32_t first, step; // The step is 1 or -1, and 0 for any other vector
} IndexRun;

typedef struct {
  int lanes;
  // Describes a row of indices, and widens `least` and `most` to hold them.
  void (*survey)(const int64_t *indices, int64_t count, IndexRun *runs, int64_t *least,
                 int64_t *most);
  // to[j] = products[indices[j] - first], with room for whole vectors.
  void (*pick)(const float *products, int64_t first, const int64_t *indices, const IndexRun *runs,
               int64_t count, float *to);
  // Writes a block of the result, which starts at `place`, from the picks of so many rows.
  void (*finish)(const GatheredProduct *job, const float *picks, int64_t stride, int64_t rows,
                 int64_t place);
} GatheringKernels;
DECLARE_KERNELS(GatheringKernels, gathering_kernels)
