// Packs weights of 2, 4 or 8 bits with their scales.
#include "kernels/matmul/int4/int4_product.h"
#include "kernels/matmul/subnormals.h"

#include <string.h>

typedef struct {
  const WeightSource *source;
  const Packed *packed;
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
  const uint32_t signs = UINT32_MAX / ((1U << bits) - 1) << (bits - 1);
  return source->is_signed ? packed ^ signs : packed;
}

static void pack_panels(void *context, int64_t begin, int64_t end, int worker) {
  const Packing *job = context;
  const WeightSource source = *job->source;
  const BlockScales blocks = *source.blocks;
  const Int4Format format = *(const Int4Format *)job->packed->parts[INT4_FORMAT];
  uint32_t *words = job->packed->parts[INT4_WORDS];
  float *scales = job->packed->parts[INT4_SCALES], *zeros = job->packed->parts[INT4_ZEROS];
  const int64_t width = gemm_kernels()->panel_width;
  for (int64_t column = begin * width; column < end * width; column++) {
    const int64_t panel = column / width, lane = column % width,
                  from = min_i64(column, source.columns - 1); // Padding repeats the last
    for (int64_t word = 0; word < format.words_per_column; word++)
      words[(panel * format.words_per_column + word) * width + lane] =
          read_word(&source, &blocks, from, word);
    for (int64_t block = 0; block < format.blocks; block++) {
      const int64_t at = (panel * format.blocks + block) * width + lane,
                    entry = from * blocks.column_stride + block * blocks.block_stride;
      scales[at] = blocks.scales[entry];
      if (zeros) zeros[at] = format.zero - blocks.zero + blocks.zeros[entry];
    }
  }
}

void pack_int4(const Packer *packer, const WeightSource *source, Packed *packed) {
  const BlockScales *blocks = source->blocks;
  const int64_t width = gemm_kernels()->panel_width, columns = round_up(source->columns, width);
  Int4Format *format = packed_part(packer, packed, INT4_FORMAT, 1, sizeof *format);
  *format = (Int4Format){.block = blocks->block,
                         .blocks = ceil_div(source->channels, blocks->block),
                         .words_per_column = ceil_div(source->channels, 32 / blocks->bits),
                         .bits = blocks->bits,
                         .has_codebook = blocks->codebook != NULL,
                         .zero = blocks->zero + (float)(source->is_signed << (blocks->bits - 1))};
  if (blocks->codebook) memcpy(format->codebook, blocks->codebook, sizeof format->codebook);
  const int64_t count = columns * format->blocks;
  packed_part(packer, packed, INT4_WORDS, columns * format->words_per_column, sizeof(uint32_t));
  float *scales = packed_part(packer, packed, INT4_SCALES, count, sizeof(float));
  if (blocks->zeros) packed_part(packer, packed, INT4_ZEROS, count, sizeof(float));
  pool_run_ranges(packer->pool, columns / width, ceil_div(256, format->words_per_column + 1),
                  pack_panels, &(Packing){source, packed});
  if (packer->lasts)
    packed->traits.is_finite = settle_weights(packer->pool, scales, count,
                                              has_ordinary_weight(scales, count, sizeof(float)));
}
