#include "kernels/elementwise/byte_rows.h"
#include "base/vectorize.h"
#include "kernels/elementwise/simd/requantize.h"

INLINE VecInt load_levels(const uint8_t *from, int64_t left, int flip) {
  if (left >= LANES) return vec_load_bytes(from) ^ flip;
  const VecInt bytes = quartet_load_up_to(from, left);
  return vec_load_bytes(&bytes) ^ flip;
}

// Levels less their zero point.
INLINE Vec load_steps(const uint8_t *from, int64_t left, const ByteFormat *format) {
  const int flip = byte_flip(format->is_signed);
  return vec_from_int(load_levels(from, left, flip) - (format->zero + flip));
}

INLINE void store_steps(uint8_t *to, Vec steps, int64_t left, const Levels *levels) {
  vec_store_low_bytes_up_to(to, round_to_levels(steps, levels), left);
}

INLINE void store_quartet(uint8_t *to, const Vec steps[4], const Levels *levels) {
  vec_store(to, (Vec)quartet_in_order(pack_levels(steps, levels)));
}

typedef struct {
  ColumnTerms terms;
  IntegerResult result;
  Requantizing bytes;
} Finishing;

INLINE VecInt offset_sums(const Finishing *job, const int32_t *sums, int64_t column) {
  return (VecInt)((VecBits)vec_load(sums) + (VecBits)vec_load(job->terms.offsets + column));
}

INLINE Vec scaled_sums(const Finishing *job, const int32_t *sums, int64_t column) {
  return vec_fma(vec_from_int(offset_sums(job, sums, column)),
                 vec_load(job->terms.factors + column), vec_load(job->terms.shifts + column));
}

INLINE Vec final_steps(const Finishing *job, bool adds, const int32_t *sums, int64_t column,
                       int64_t at, int64_t left) {
  const IntegerResult *result = &job->result;
  const Vec steps = scaled_sums(job, sums, column);
  if (!adds) return steps;
  const int flip = byte_flip(result->residual_format.is_signed);
  return add_levels(steps, load_levels(result->residual + at, left, flip), &job->bytes);
}

INLINE void finish_vector(const Finishing *job, ResultKind kind, bool adds, const int32_t *sums,
                          int64_t column, int64_t at, int64_t left) {
  const IntegerResult *result = &job->result;
  if (kind == RESULT_SUMS) {
    vec_store_up_to((int32_t *)result->data + at, (Vec)offset_sums(job, sums, column), left);
  } else if (kind == RESULT_FLOATS) {
    Vec x = scaled_sums(job, sums, column);
    if (adds) x += vec_load_up_to(result->epilogue.residual + at, left);
    vec_store_up_to((float *)result->data + at, x, left);
  } else {
    store_steps((uint8_t *)result->data + at, final_steps(job, adds, sums, column, at, left), left,
                &job->bytes.last);
  }
}

// The next block to the right is fetched on the way, since rows lie too far apart for the CPU to.
INLINE void finish_quartets(const SumBlock *block, const Finishing *job, bool adds,
                            int64_t columns) {
  const IntegerResult *result = &job->result;
  for (int64_t row = 0; row < block->rows; row++) {
    const int64_t start = (block->row + row) * result->stride + block->column;
    const int32_t *sums = block->sums + row * block->stride;
    if (adds) __builtin_prefetch(result->residual + start + columns, 0, 2);
    __builtin_prefetch((const uint8_t *)result->data + start + columns, 0, 2);
    for (int64_t i = 0; i < columns; i += QUARTET) {
      Vec steps[4];
      UNROLL for (int v = 0; v < 4; v++) {
        const int64_t at = i + v * LANES;
        steps[v] = final_steps(job, adds, sums + at, block->column + at, start + at, LANES);
      }
      store_quartet((uint8_t *)result->data + start + i, steps, &job->bytes.last);
    }
  }
}

INLINE void finish_rows(const SumBlock *block, const Finishing *job, ResultKind kind, bool adds) {
  const int64_t done = kind == RESULT_BYTES ? block->columns / QUARTET * QUARTET : 0,
                whole = block->columns / LANES * LANES,
                start = block->row * job->result.stride + block->column;
  if (done) finish_quartets(block, job, adds, done);
  for (int64_t row = 0; done < whole && row < block->rows; row++)
    for (int64_t i = done; i < whole; i += LANES)
      finish_vector(job, kind, adds, block->sums + row * block->stride + i, block->column + i,
                    start + row * job->result.stride + i, LANES);
  for (int64_t row = 0; whole < block->columns && row < block->rows; row++)
    finish_vector(job, kind, adds, block->sums + row * block->stride + whole, block->column + whole,
                  start + row * job->result.stride + whole, block->columns % LANES);
}

static void subtract_zeros(const SumBlock *block, const int32_t *zeros) {
  for (int64_t row = 0; row < block->rows; row++) {
    int32_t *sums = block->sums + row * block->stride;
    const uint32_t term = block->row_terms[row];
    for (int64_t i = 0; i < block->columns; i += LANES)
      vec_store(sums + i, (Vec)((VecBits)vec_load(sums + i) - (VecBits)vec_load(zeros + i) * term));
  }
}

static void add_residual(const SumBlock *block, const Epilogue *epilogue, float *to,
                         int64_t stride) {
  for (int64_t row = 0; row < block->rows; row++)
    FOR_EACH_INDEX(i, block->columns)
      to[row * stride + i] += epilogue->residual[row * epilogue->residual_stride + i];
}

INLINE void finish_floats(const SumBlock *block, const Finishing *job) {
  const Epilogue epilogue = epilogue_at(job->result.epilogue, block->row, block->column);
  const int64_t stride = job->result.stride;
  const bool adds_early =
      epilogue.residual && !epilogue.residual_last && epilogue.residual_stride == stride;
  finish_rows(block, job, RESULT_FLOATS, adds_early);
  float *floats = (float *)job->result.data + block->row * stride + block->column;
  const bool adds = epilogue.residual && !adds_early;
  if (adds && !epilogue.residual_last) add_residual(block, &epilogue, floats, stride);
  if (epilogue.activation.kind != ACTIVATION_NONE)
    KERNELS(activation_kernels)
        .apply(&epilogue.activation, floats, stride, floats, stride, block->rows, block->columns);
  if (adds && epilogue.residual_last) add_residual(block, &epilogue, floats, stride);
}

static void finish(const SumBlock *given, const ColumnTerms *terms, const IntegerResult *result) {
  if (terms->zeros) subtract_zeros(given, terms->zeros + given->column);
  const SumBlock block = *given;
  Finishing job; // Its vectors are many, and only bytes need them
  job.terms = *terms;
  job.result = *result;
  if (result->kind == RESULT_SUMS) {
    finish_rows(&block, &job, RESULT_SUMS, false);
  } else if (result->kind == RESULT_FLOATS) {
    finish_floats(&block, &job);
  } else if (result->residual) {
    start_requantizing(result, &job.bytes);
    finish_rows(&block, &job, RESULT_BYTES, true);
  } else {
    start_requantizing(result, &job.bytes);
    finish_rows(&block, &job, RESULT_BYTES, false);
  }
}

INLINE VecInt larger_bytes(VecInt a, VecInt b) {
#if defined(SIMD_AVX512)
  return (VecInt)_mm512_max_epu8((__m512i)a, (__m512i)b);
#elif defined(SIMD_AVX2)
  return (VecInt)_mm256_max_epu8((__m256i)a, (__m256i)b);
#else
  return (VecInt)vec_select((VecInt)((Quartet)a > (Quartet)b), (Vec)a, (Vec)b);
#endif
}

INLINE void store_largest(const uint8_t *const *table, int64_t taps, VecInt flips, int64_t channel,
                          int64_t left, uint8_t *output) {
  VecInt largest = {0};
  for (int64_t tap = 0; tap < taps; tap++)
    largest = larger_bytes(largest, quartet_load_up_to(table[tap] + channel, left) ^ flips);
  quartet_store_up_to(output + channel, largest ^ flips, left);
}

static void maximum(const ByteTaps *given, int64_t pixels, int64_t channels, uint8_t *output) {
  const VecInt flips = (VecInt)((Quartet){0} + (uint8_t)byte_flip(given->is_signed));
  const uint8_t *const *table = given->table;
  const int64_t taps = given->taps, whole = channels / QUARTET * QUARTET;
  for (int64_t pixel = 0; pixel < pixels; pixel++, output += channels, table += taps) {
    for (int64_t channel = 0; channel < whole; channel += QUARTET)
      store_largest(table, taps, flips, channel, QUARTET, output);
    if (whole < channels) store_largest(table, taps, flips, whole, channels - whole, output);
  }
}

INLINE Vec combined_steps(const BytePair *pair, bool multiplies, const uint8_t *a, const uint8_t *b,
                          int64_t left) {
  const float first_ratio = pair->formats[0].scale / pair->result.scale;
  const Vec x = load_steps(a, left, &pair->formats[0]), y = load_steps(b, left, &pair->formats[1]);
  if (multiplies) return x * y * (first_ratio * pair->formats[1].scale);
  return vec_fma(x, vec_splat(first_ratio), y * (pair->formats[1].scale / pair->result.scale));
}

INLINE void combine_rows(const BytePair *pair, bool multiplies, const uint8_t *a, const uint8_t *b,
                         uint8_t *output, int64_t count) {
  const Levels levels = levels_of(&pair->result);
  int64_t at = 0;
  for (; at + QUARTET <= count; at += QUARTET) {
    Vec steps[4];
    UNROLL for (int v = 0; v < 4; v++) {
      steps[v] = combined_steps(pair, multiplies, a + at + v * LANES, b + at + v * LANES, LANES);
    }
    store_quartet(output + at, steps, &levels);
  }
  for (; at < count; at += LANES)
    store_steps(output + at, combined_steps(pair, multiplies, a + at, b + at, count - at),
                count - at, &levels);
}

static void combine(const BytePair *given, const uint8_t *a, const uint8_t *b, uint8_t *output,
                    int64_t count) {
  const BytePair pair = *given;
  if (pair.multiplies)
    combine_rows(&pair, true, a, b, output, count);
  else
    combine_rows(&pair, false, a, b, output, count);
}

const ByteKernels KERNELS(byte_kernels) = {
    .finish = finish, .maximum = maximum, .combine = combine};
