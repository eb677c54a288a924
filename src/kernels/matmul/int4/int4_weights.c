// Packs weights of 2, 4 or 8 bits with their scales.
#include "kernels/image/transpose.h"
#include "kernels/matmul/int4/int4_product.h"
#include "kernels/matmul/subnormals.h"

#include <string.h>

typedef struct {
  const WeightSource *source;
  const Int4Format *format;
  uint32_t *words;
  float *scales, *zeros;
} Packing;

static uint32_t read_word(const WeightSource *source, const BlockScales *blocks, int64_t column,
                          int64_t word) {
  const int bits = blocks->bits;
  const uint8_t *values = source->data;
  const int64_t per_word = 32 / bits, first = word * per_word,
                count = min_i64(per_word, source->channels - first),
                start = column * source->column_stride + first * source->channel_stride;
  uint32_t packed = 0;
  if (count == per_word && source->channel_stride == 1 && start * bits % 8 == 0 &&
      !blocks->starts_high)
    memcpy(&packed, values + start * bits / 8, sizeof packed);
  else
    for (int64_t i = 0; i < count; i++)
      packed |=
          packed_value(values, bits, (start + i * source->channel_stride) ^ blocks->starts_high)
          << (i * bits);
  return packed;
}

// Padding repeats the last column.
static void pack_words(const Packing *job, int64_t first, int64_t width, uint32_t *words) {
  const WeightSource *source = job->source;
  const int bits = job->format->bits;
  const int64_t count = job->format->words_per_column;
  int64_t done = 0;
  if (source->channel_stride == 1 && source->column_stride * bits % 32 == 0 &&
      !source->blocks->starts_high && first + width <= source->columns) {
    done = source->channels * bits / 32;
    transpose_kernels()->transpose((const char *)source->data +
                                       first * source->column_stride * bits / 8,
                                   source->column_stride * bits / 32, words, width, width, done);
  }
  for (int64_t lane = 0; lane < width; lane++)
    for (int64_t word = done; word < count; word++)
      words[word * width + lane] =
          read_word(source, source->blocks, min_i64(first + lane, source->columns - 1), word);
  const uint32_t signs = UINT32_MAX / ((1U << bits) - 1) << (bits - 1);
  for (int64_t i = 0; source->is_signed && i < count * width; i++)
    words[i] ^= signs;
}

// Of scales or zero points, to [block][column]. Padding repeats the last column.
static void pack_blocks(const Packing *job, const float *given, int64_t first, int64_t width,
                        float *to) {
  const int64_t blocks = job->format->blocks, last = job->source->columns - 1;
  const int64_t column_stride = job->source->blocks->column_stride,
                block_stride = job->source->blocks->block_stride;
  if (block_stride == 1 && first + width - 1 <= last) {
    transpose_kernels()->transpose(given + first * column_stride, column_stride, to, width, width,
                                   blocks);
    return;
  }
  for (int64_t lane = 0; lane < width; lane++)
    for (int64_t block = 0; block < blocks; block++)
      to[block * width + lane] =
          given[min_i64(first + lane, last) * column_stride + block * block_stride];
}

static void pack_panels(void *context, int64_t begin, int64_t end, int worker) {
  const Packing *job = context;
  const BlockScales *given = job->source->blocks;
  const int64_t width = gemm_kernels()->panel_width, size = job->format->blocks * width;
  for (int64_t panel = begin; panel < end; panel++) {
    pack_words(job, panel * width, width,
               job->words + panel * job->format->words_per_column * width);
    pack_blocks(job, given->scales, panel * width, width, job->scales + panel * size);
    if (!job->zeros) continue;
    pack_blocks(job, given->zeros, panel * width, width, job->zeros + panel * size);
    for (int64_t i = panel * size; i < (panel + 1) * size; i++)
      job->zeros[i] += job->format->zero - given->zero;
  }
}

static StoredType store_compactly(const Packer *packer, const float *values, int64_t count,
                                  Packed *packed, int part) {
  StoredType type = STORED_BYTE;
  while (type < STORED_F32 && !int4_kernels()->store(values, count, type, NULL))
    type++;
  int4_kernels()->store(values, count, type,
                        packed_part(packer, packed, part, count, stored_size(type)));
  return type;
}

void pack_int4(const Packer *packer, const WeightSource *source, Packed *packed) {
  const BlockScales *blocks = source->blocks;
  const int64_t width = gemm_kernels()->panel_width, columns = round_up(source->columns, width);
  Int4Format *format = packed_part(packer, packed, INT4_FORMAT, 1, sizeof *format);
  *format = (Int4Format){.block = blocks->block,
                         .blocks = ceil_div(source->channels, blocks->block),
                         .words_per_column = ceil_div(source->channels, CHUNK_TERMS) * blocks->bits,
                         .bits = blocks->bits,
                         .has_codebook = blocks->codebook != NULL,
                         .zero = blocks->zero + (float)(source->is_signed << (blocks->bits - 1))};
  if (blocks->codebook) memcpy(format->codebook, blocks->codebook, sizeof format->codebook);
  const int64_t count = columns * format->blocks;
  Packing job = {.source = source,
                 .format = format,
                 .words = packed_part(packer, packed, INT4_WORDS,
                                      columns * format->words_per_column, sizeof(uint32_t)),
                 .scales = NEW_BUFFER(packer->scratch, float, count),
                 .zeros = blocks->zeros ? NEW_BUFFER(packer->scratch, float, count) : NULL};
  pool_run_ranges(packer->pool, columns / width, ceil_div(256, format->words_per_column + 1),
                  pack_panels, &job);
  if (packer->lasts)
    packed->traits.is_finite = settle_weights(
        packer->pool, job.scales, count, has_ordinary_weight(job.scales, count, sizeof(float)));
  format->scale_type = store_compactly(packer, job.scales, count, packed, INT4_SCALES);
  if (job.zeros) format->zero_type = store_compactly(packer, job.zeros, count, packed, INT4_ZEROS);
}
