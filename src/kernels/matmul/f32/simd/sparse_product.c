#include "kernels/matmul/f32/sparse_product.h"

#include "kernels/image/pixel_rows.h"
#include "kernels/matmul/f32/simd/tiles.h"
#include "kernels/vector/compare.h"

enum {
  SLICE = LANES >= 16 ? 64 : 96,
  ROW_BYTES = PANEL_WIDTH * sizeof(float),
  MOST_VECTORS = SPARSE_PANELS * TILE_VECTORS,
  ROWS_AHEAD = 3, // Whose results are prefetched
};

static int64_t count_zeros(const float *values, int64_t count) {
  VecInt others = {0};
  for (int64_t i = 0; i < count; i += LANES)
    others -= vec_load_up_to(values + i, count - i) != 0;
  return count - (int64_t)vec_sum(vec_from_int(others));
}

// Lists the lanes that are not zero, and returns how many. It may write up to LANES entries.
INLINE int64_t list_lanes(Vec x, int first, float *values, uint16_t *offsets) {
#ifdef SIMD_AVX512
  static const VecInt lanes = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  const __mmask16 kept = _mm512_cmp_ps_mask(x, vec_zero(), _CMP_NEQ_UQ);
  const __m512i places =
      _mm512_maskz_compress_epi32(kept, (__m512i)(lanes * ROW_BYTES + first * ROW_BYTES));
  vec_store(values, _mm512_maskz_compress_ps(kept, x));
  _mm256_storeu_si256((void *)offsets, _mm512_cvtepi32_epi16(places));
  return __builtin_popcount(kept);
#elif defined(SIMD_AVX2)
  // For each set of four lanes, those that are in it.
  static const uint16_t orders[16][4] = {
      {0}, {0},    {1},    {0, 1},    {2},    {0, 2},    {1, 2},    {0, 1, 2},
      {3}, {0, 3}, {1, 3}, {0, 1, 3}, {2, 3}, {0, 2, 3}, {1, 2, 3}, {0, 1, 2, 3}};
  const unsigned kept = vec_lane_bits(x != 0);
  int64_t count = 0;
  UNROLL for (int half = 0; half < 2; half++) {
    const unsigned set = kept >> 4 * half & 15;
    uint64_t order;
    memcpy(&order, orders[set], sizeof order);
    const __m128 part = half ? _mm256_extractf128_ps(x, 1) : _mm256_castps256_ps128(x);
    _mm_storeu_ps(
        values + count,
        _mm_permutevar_ps(part, _mm_cvtepu16_epi32(_mm_loadl_epi64((const void *)orders[set]))));
    order = (order + (first + 4 * half) * 0x1000100010001ULL) * ROW_BYTES;
    memcpy(offsets + count, &order, sizeof order);
    count += __builtin_popcount(set);
  }
  return count;
#else
  int64_t count = 0;
  for (int lane = 0; lane < LANES; count += x[lane++] != 0) {
    values[count] = x[lane];
    offsets[count] = (uint16_t)((first + lane) * ROW_BYTES);
  }
  return count;
#endif
}

static void compress(const GemmBlock *shared, const SparseRows *lists) {
  const GemmBlock block = *shared;
  float *values = lists->values;
  uint16_t *offsets = lists->offsets;
  int32_t *ends = lists->ends;
  int64_t count = 0;
  for (int64_t tap = 0; tap < block.taps; tap++) {
    for (int64_t k = 0; k < block.depth; k += SLICE) {
      const int length = (int)min_i64(SLICE, block.depth - k);
      for (int64_t row = 0; row < block.rows; row++) {
        const float *from = (block.a_rows ? block.a_rows[row * block.a_stride + tap]
                                          : block.a + row * block.a_stride) +
                            k;
        if (length == SLICE) {
          UNROLL for (int i = 0; i < SLICE; i += LANES) {
            count += list_lanes(vec_load(from + i), i, values + count, offsets + count);
            if (i % LINE_FLOATS == 0)
              prefetch_address((uintptr_t)(from + i) + SLICE * sizeof(float));
          }
        } else {
          for (int i = 0; i < length; i += LANES)
            count += list_lanes(vec_load_up_to(from + i, length - i), i, values + count,
                                offsets + count);
        }
        memset(values + count, 0, SPARSE_TURN * sizeof *values);
        memset(offsets + count, 0, SPARSE_TURN * sizeof *offsets);
        count = (count + SPARSE_TURN - 1) & -SPARSE_TURN;
        *ends++ = (int32_t)count;
      }
    }
  }
}

// On x86 one load and some shuffles, since the weights need all the other loads.
INLINE void splat_turn(const float *values, Vec splats[SPARSE_TURN]) {
#if defined(SIMD_AVX512)
  const Vec four = _mm512_broadcast_f32x4(_mm_loadu_ps(values));
  splats[0] = _mm512_permute_ps(four, 0x00), splats[1] = _mm512_permute_ps(four, 0x55);
  splats[2] = _mm512_permute_ps(four, 0xaa), splats[3] = _mm512_permute_ps(four, 0xff);
#elif defined(SIMD_AVX2)
  const Vec four = _mm256_loadu2_m128(values, values);
  splats[0] = _mm256_permute_ps(four, 0x00), splats[1] = _mm256_permute_ps(four, 0x55);
  splats[2] = _mm256_permute_ps(four, 0xaa), splats[3] = _mm256_permute_ps(four, 0xff);
#else
  UNROLL for (int i = 0; i < SPARSE_TURN; i++) splats[i] = vec_splat(values[i]);
#endif
}

// One slice of the depth, for all rows.
typedef struct {
  const GemmBlock *block;
  SparseRows lists; // `ends` advances
  int64_t next;     // Entry
  const float *b;
  uintptr_t upcoming; // The slice after it
  bool is_first;
  int64_t left; // Passes after this one
  float *sums;
} Pass;

// Few sums would wait for each other, so they are kept twice.
INLINE void add_list(Vec *sums, int vectors, const Pass *pass, int64_t stride, int64_t end) {
  const bool twice = 2 * vectors + SPARSE_TURN <= VECTOR_REGISTERS;
  UNROLL for (int v = 0; v < vectors && twice; v++) sums[vectors + v] = vec_zero();
  for (int64_t next = pass->next; next < end; next += SPARSE_TURN) {
    Vec splats[SPARSE_TURN];
    splat_turn(pass->lists.values + next, splats);
    uint64_t offsets;
    memcpy(&offsets, pass->lists.offsets + next, sizeof offsets);
    UNROLL for (int i = 0; i < SPARSE_TURN; i++) {
      const float *b = (const void *)((const char *)pass->b + (uint16_t)(offsets >> 16 * i));
      Vec *own = sums + (twice && i % 2 ? vectors : 0);
      UNROLL for (int v = 0; v < vectors; v++) {
        own[v] = vec_fma(
            splats[i], vec_load(b + v / TILE_VECTORS * stride + v % TILE_VECTORS * LANES), own[v]);
      }
    }
  }
  UNROLL for (int v = 0; v < vectors && twice; v++) sums[v] += sums[vectors + v];
}

// Whole vectors and the residual that comes before the activation.
typedef struct {
  Vec scales[MOST_VECTORS], bias[MOST_VECTORS];
  Clamp clamp;
  const float *residual;
} Finish;

static void prepare_finish(const GemmBlock *block, Finish *finish) {
  const Epilogue *epilogue = &block->epilogue;
  for (int64_t i = 0; i < round_up(block->columns, PANEL_WIDTH); i += LANES) {
    finish->scales[i / LANES] = block->b_scales ? vec_load(block->b_scales + i) : vec_splat(1);
    finish->bias[i / LANES] = epilogue->bias && i < block->columns
                                  ? vec_load_up_to(epilogue->bias + i, block->columns - i)
                                  : vec_zero();
  }
  finish->clamp = clamp_of(&epilogue->activation);
  finish->residual = epilogue->residual_last ? NULL : epilogue->residual;
}

INLINE void finish_row(Vec *sums, int vectors, const Finish *finish, const float *residual,
                       float *c, int64_t columns) {
  UNROLL for (int v = 0; v < vectors; v++) sums[v] =
      vec_fma(sums[v], finish->scales[v], finish->bias[v]);
  if (residual) {
    UNROLL for (int i = 0; i < vectors * LANES; i += LANES) {
      if (i < columns) sums[i / LANES] += vec_load_up_to(residual + i, columns - i);
    }
  }
  clamp_vectors(sums, vectors, finish->clamp);
  UNROLL for (int i = 0; i < vectors * LANES; i += LANES) {
    if (i < columns) vec_store_up_to(c + i, sums[i / LANES], columns - i);
  }
}

INLINE void prefetch_row(uintptr_t address, int panels) {
  UNROLL for (int p = 0; p < panels; p++) prefetch_panel_row(address + (uintptr_t)p * ROW_BYTES);
}

// C is fetched during the last pass, and the residual during the one before it, if there is one.
INLINE void run_pass(Pass *shared, const Finish *finish, int panels, bool is_last) {
  Pass pass = *shared;
  const GemmBlock *block = pass.block;
  const int vectors = panels * TILE_VECTORS;
  const int64_t rows = block->rows, columns = block->columns, stride = block->b_panel_stride;
  const int64_t share = ceil_div(SLICE * ROW_BYTES, rows), c_stride = block->c_stride;
  const int64_t residual_stride = finish->residual ? block->epilogue.residual_stride : 0;
  const bool fetches_residual = finish->residual && pass.left == !(is_last && pass.is_first);
  const float *residual = finish->residual;
  float *c = block->c;
  for (int64_t row = 0, fetched = 0; row < rows; row++, pass.sums += vectors * LANES) {
    for (; fetched < (row + 1) * share; fetched += LINE_FLOATS * sizeof(float)) {
      UNROLL for (int p = 0; p < panels; p++)
          prefetch_address(pass.upcoming + p * stride * sizeof(float) + fetched);
    }
    if (is_last) prefetch_row((uintptr_t)c + ROWS_AHEAD * c_stride * sizeof(float), panels);
    if (fetches_residual)
      prefetch_row((uintptr_t)finish->residual +
                       (row + is_last * ROWS_AHEAD) * residual_stride * sizeof(float),
                   panels);
    Vec sums[2 * MOST_VECTORS];
    UNROLL for (int v = 0; v < vectors; v++) sums[v] =
        pass.is_first ? vec_zero() : vec_load(pass.sums + v * LANES);
    const int64_t end = *pass.lists.ends++;
    add_list(sums, vectors, &pass, stride, end);
    pass.next = end;
    if (!is_last) {
      UNROLL for (int v = 0; v < vectors; v++) vec_store(pass.sums + v * LANES, sums[v]);
      continue;
    }
    if (columns == vectors * LANES)
      finish_row(sums, vectors, finish, residual, c, vectors * LANES);
    else
      finish_row(sums, vectors, finish, residual, c, columns);
    c += c_stride;
    if (residual) residual += residual_stride;
  }
  shared->lists.ends = pass.lists.ends;
  shared->next = pass.next;
}

// Each is a function of its own, which has all the registers to itself.
#define DEFINE_PASSES(panels)                                                                      \
  static void inner_##panels(Pass *pass, const Finish *finish) {                                   \
    run_pass(pass, finish, panels, false);                                                         \
  }                                                                                                \
  static void last_##panels(Pass *pass, const Finish *finish) {                                    \
    run_pass(pass, finish, panels, true);                                                          \
  }
DEFINE_PASSES(2)
DEFINE_PASSES(3)
DEFINE_PASSES(4)

static void multiply(const GemmBlock *block, const SparseRows *lists, float *sums) {
  static void (*const passes[][2])(Pass *, const Finish *) = {
      [2] = {inner_2, last_2}, {inner_3, last_3}, {inner_4, last_4}};
  Finish finish;
  prepare_finish(block, &finish);
  Pass pass = {block,
               *lists,
               .b = block->b,
               .is_first = true,
               .left = block->taps * ceil_div(block->depth, SLICE),
               .sums = sums};
  for (int64_t tap = 0; tap < block->taps; tap++) {
    for (int64_t k = 0; k < block->depth; k += SLICE, pass.is_first = false) {
      const float *following = pass.b + min_i64(SLICE, block->depth - k) * PANEL_WIDTH;
      pass.upcoming = (uintptr_t)(--pass.left ? following : block->b_next);
      passes[ceil_div(block->columns, PANEL_WIDTH)][!pass.left](&pass, &finish);
      pass.b = following;
    }
  }
  const Epilogue *epilogue = &block->epilogue;
  if (!clamp_of(&epilogue->activation).is_all)
    KERNELS(activation_kernels)
        .apply(&epilogue->activation, block->c, block->c_stride, block->c, block->c_stride,
               block->rows, block->columns);
  if (epilogue->residual && epilogue->residual_last)
    KERNELS(pixel_row_kernels)
        .add(epilogue->residual, epilogue->residual_stride, NULL, block->c, block->c_stride,
             block->rows, block->columns);
}

// Arm's cores load too few vectors for their FMA units.
const SparseKernels KERNELS(sparse_kernels) = {SLICE, count_zeros, compress, multiply};
