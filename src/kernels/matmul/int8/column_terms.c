// What turns the sums of each column of an 8-bit product into its results.
#include "base/vectorize.h"
#include "kernels/matmul/int8/integer_product.h"

#include <string.h>

// The zero point of a column as it is packed.
static int packed_zero(const IntegerProduct *product, int64_t column) {
  const int byte = product->zeros ? product->zeros[column * product->zero_per_column] : 0;
  return (byte ^ byte_flip(integer_format(product->weights)->is_signed)) - 128;
}

bool has_weight_zeros(const IntegerProduct *product) {
  const int64_t columns =
      integer_format(product->weights)->groups * integer_format(product->weights)->columns;
  if (!product->zeros || !product->zero_per_column) return packed_zero(product, 0);
  const uint8_t *zeros = product->zeros,
                none = byte_flip(!integer_format(product->weights)->is_signed);
  return zeros[0] != none || memcmp(zeros, zeros + 1, columns - 1) != 0;
}

static void set_factors(const IntegerProduct *product, int64_t columns, ColumnTerms terms) {
  const float input_scale = product->format.scale, *scales = product->scales,
              *bias = product->result.epilogue.bias,
              unit = product->result.kind == RESULT_BYTES ? product->result.format.scale : 1;
  if (scales && product->scale_per_column) {
    FOR_EACH_INDEX(i, columns)
      terms.factors[i] = input_scale * scales[i] / unit;
  } else {
    const float factor = input_scale * (scales ? *scales : 1) / unit;
    FOR_EACH_INDEX(i, columns)
      terms.factors[i] = factor;
  }
  if (!bias) return;
  FOR_EACH_INDEX(i, columns)
    terms.shifts[i] = bias[i] / unit;
}

ColumnTerms column_terms(Arena *scratch, const IntegerProduct *product, int row_shift) {
  const int64_t columns = integer_format(product->weights)->groups *
                          integer_format(product->weights)->columns,
                room = columns + COLUMN_SLACK;
  const bool centres = integer_format(product->weights)->centres_rows;
  ColumnTerms terms = {NEW_ARRAY(scratch, int32_t, room),
                       centres || has_weight_zeros(product) ? NEW_ARRAY(scratch, int32_t, room)
                                                            : NULL,
                       NEW_ARRAY(scratch, float, room), NEW_ARRAY(scratch, float, room)};
  const int32_t *sums = product->weights->parts[INT8_SUMS],
                *bias = product->integer_bias ? product->integer_bias : terms.offsets;
  const uint32_t missing = (centres ? 128 : row_shift) - input_zero(product),
                 constant = centres
                                ? 128 * missing * (uint32_t)integer_format(product->weights)->depth
                                : 0;
  FOR_EACH_INDEX(i, columns)
    terms.offsets[i] = (int32_t)(missing * sums[i] + bias[i] + constant);
  for (int64_t i = 0; terms.zeros && i < columns; i++)
    terms.zeros[i] = packed_zero(product, i) + 128 * centres;
  set_factors(product, columns, terms);
  return terms;
}
