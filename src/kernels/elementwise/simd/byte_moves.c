#include "kernels/elementwise/byte_moves.h"
#include "base/integers.h"
#include "base/vectorize.h"
#include "kernels/vector/quartets.h"

#if defined(SIMD_AVX512)
enum { TABLE_VECTORS = 4 };

// Word i has entry i in its low byte, and entry 128 + i in its high one.
INLINE void load_table(const uint8_t *entries, VecInt table[TABLE_VECTORS]) {
  UNROLL for (int i = 0; i < TABLE_VECTORS; i++) {
    const __m512i low = _mm512_cvtepu8_epi16(_mm256_loadu_si256((const void *)(entries + 32 * i))),
                  high = _mm512_cvtepu8_epi16(
                      _mm256_loadu_si256((const void *)(entries + 128 + 32 * i)));
    table[i] = (VecInt)(low | _mm512_slli_epi16(high, 8));
  }
}

INLINE __m512i look_up_words(const VecInt table[TABLE_VECTORS], __m512i indices) {
  return _mm512_mask_blend_epi16(
      _mm512_test_epi16_mask(indices, _mm512_set1_epi16(64)),
      _mm512_permutex2var_epi16((__m512i)table[0], indices, (__m512i)table[1]),
      _mm512_permutex2var_epi16((__m512i)table[2], indices, (__m512i)table[3]));
}

INLINE VecInt look_up_quartet(const VecInt table[TABLE_VECTORS], VecInt bytes) {
  const __mmask64 odd_bytes = 0xaaaaaaaaaaaaaaaa;
  const __m512i x = (__m512i)bytes, even = look_up_words(table, x),
                odd = look_up_words(table, _mm512_srli_epi16(x, 8));
  return (VecInt)_mm512_mask_blend_epi8(
      _mm512_movepi8_mask(x), _mm512_mask_blend_epi8(odd_bytes, even, _mm512_slli_epi16(odd, 8)),
      _mm512_mask_blend_epi8(odd_bytes, _mm512_srli_epi16(even, 8), odd));
}
#elif defined(SIMD_AVX2)
enum { TABLE_VECTORS = 16 };

// A shuffle knows 16 entries, and gives 0 for a negative index. So each 16 entries are XORed with
// those before them in their half of the table, and an index meets all of them up to its own.
INLINE void load_table(const uint8_t *entries, VecInt table[TABLE_VECTORS]) {
  UNROLL for (int i = 0; i < TABLE_VECTORS; i++) {
    __m128i part = _mm_loadu_si128((const void *)(entries + 16 * i));
    if (i % 8) part ^= _mm_loadu_si128((const void *)(entries + 16 * (i - 1)));
    table[i] = (VecInt)_mm256_broadcastsi128_si256(part);
  }
}

INLINE VecInt look_up_quartet(const VecInt table[TABLE_VECTORS], VecInt bytes) {
  __m256i indices = (__m256i)(bytes & 0x7f7f7f7f), low = {0}, high = {0};
  UNROLL for (int i = 0; i < 8; i++) {
    low ^= _mm256_shuffle_epi8((__m256i)table[i], indices);
    high ^= _mm256_shuffle_epi8((__m256i)table[8 + i], indices);
    indices = _mm256_sub_epi8(indices, _mm256_set1_epi8(16));
  }
  return (VecInt)_mm256_blendv_epi8(low, high, (__m256i)bytes);
}
#endif

static void look_up(const uint8_t *entries, const uint8_t *from, uint8_t *to, int64_t count) {
  int64_t i = 0;
#if defined(SIMD_AVX2) || defined(SIMD_AVX512)
  VecInt table[TABLE_VECTORS];
  load_table(entries, table);
  for (; i + QUARTET <= count; i += QUARTET)
    vec_store(to + i, (Vec)look_up_quartet(table, (VecInt)vec_load(from + i)));
#endif
  _Pragma("GCC unroll 8") for (; i < count; i++) to[i] = entries[from[i]];
}

enum { SIDE = 16 };

// SIDE rows of a quartet each, which are squares side by side. Each perfect shuffle moves one bit
// of the row's index into the column's.
INLINE void transpose_squares(const uint8_t *from, int64_t from_stride, uint8_t *to,
                              int64_t to_stride, int64_t columns) {
  VecInt rows[SIDE], zipped[SIDE];
  UNROLL for (int i = 0; i < SIDE; i++) rows[i] =
      quartet_load_up_to(from + i * from_stride, columns);
  for (int round = 0; round < 4; round++) {
    UNROLL for (int i = 0; i < SIDE; i++) {
      zipped[i] = quartet_zip(rows[i / 2], rows[i / 2 + SIDE / 2], 1, i % 2);
    }
    UNROLL for (int i = 0; i < SIDE; i++) rows[i] = zipped[i];
  }
  for (int64_t column = 0; column < columns; column++)
    memcpy(to + column * to_stride, (const uint8_t *)&rows[column % SIDE] + column / SIDE * SIDE,
           SIDE);
}

static void transpose(const uint8_t *from, int64_t from_stride, uint8_t *to, int64_t to_stride,
                      int64_t rows, int64_t columns) {
  // The planes of a picture.
  if (rows == 3 && to_stride == 3) {
    FOR_EACH_INDEX(i, columns) {
      to[3 * i] = from[i];
      to[3 * i + 1] = from[from_stride + i];
      to[3 * i + 2] = from[2 * from_stride + i];
    }
    return;
  }
  const int64_t whole = rows / SIDE * SIDE;
  for (int64_t column = 0; column < columns; column += QUARTET)
    for (int64_t row = 0; row < whole; row += SIDE)
      transpose_squares(from + row * from_stride + column, from_stride,
                        to + column * to_stride + row, to_stride,
                        min_i64(columns - column, QUARTET));
  for (int64_t row = whole; row < rows; row++)
    for (int64_t column = 0; column < columns; column++)
      to[column * to_stride + row] = from[row * from_stride + column];
}

const ByteMoves KERNELS(byte_moves) = {.look_up = look_up, .transpose = transpose};
