// Between packed weights and floats.
#include "kernels/matmul/int4/simd/panel.h"
#include "kernels/vector/compare.h"

INLINE Vec decode(const float *codebook, VecInt levels) {
  Vec reals = {0};
  UNROLL for (int lane = 0; lane < LANES; lane++) reals[lane] = codebook[levels[lane]];
  return reals;
}

static void expand(const Packed *packed, int64_t index, int64_t first, int64_t count, float *to) {
  const Panel weights = panel_of(packed, index);
  const Int4Format shape = *weights.format;
  const uint32_t *words = weights.words, mask = (1U << shape.bits) - 1;
  for (int64_t term = first, end; term < first + count; term = end) {
    const int64_t block = term / shape.block;
    end = min_i64(first + count, (block + 1) * shape.block);
    Vec scales[TILE_VECTORS] = {0}, zeros[TILE_VECTORS];
    load_block(shape.scale_type, weights.scales, block, scales);
    load_zeros(&weights, block, zeros);
    for (uint64_t bit = term * shape.bits; bit < (uint64_t)end * shape.bits; bit += shape.bits) {
      UNROLL for (int v = 0; v < TILE_VECTORS; v++, to += LANES) {
        const VecInt levels =
            (VecInt)((VecBits)vec_load(words + bit / 32 * PANEL_WIDTH + v * LANES) >> (bit % 32) &
                     mask);
        vec_store(to, scales[v] * (shape.has_codebook ? decode(weights.format->codebook, levels)
                                                      : vec_from_int(levels) - zeros[v]));
      }
    }
  }
}

INLINE bool store_as(const float *values, int64_t count, StoredType type, void *to) {
  for (int64_t i = 0; i < count; i += LANES) {
    const Vec given = vec_load(values + i);
    char stored[sizeof(Vec)] = {0};
    const VecHalf halves = type == STORED_F16 ? to_float16(given) : to_bfloat16(given);
    if (type == STORED_F32)
      vec_store(stored, given);
    else if (type == STORED_BYTE)
      vec_store_low_bytes(stored, (VecInt)(given + 0x1.8p23f));
    else
      memcpy(stored, &halves, sizeof halves);
    if (to)
      memcpy((char *)to + i * stored_size(type), stored, (size_t)LANES * stored_size(type));
    else if (vec_lane_bits((VecInt)load_stored(type, stored, 0) != (VecInt)given))
      return false;
  }
  return true;
}

static bool store(const float *values, int64_t count, StoredType type, void *to) {
  UNROLL for (StoredType known = STORED_BYTE; known < STORED_F32; known++) {
    if (known == type) return store_as(values, count, known, to);
  }
  return store_as(values, count, STORED_F32, to);
}

const Int4Kernels KERNELS(int4_kernels) = {expand, store};
