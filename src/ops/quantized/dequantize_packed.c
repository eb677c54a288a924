// DequantizePacked, which turns the blocks of a GGUF tensor into floats.
#include <inttypes.h>
#include <string.h>

#include "base/text.h"
#include "base/vectorize.h"
#include "ops/core/operator.h"
#include "ops/quantized/gguf.h"
#include "tensor/convert.h"

enum { TASK_ELEMENTS = 16384 };

typedef struct {
  const GgufFormat *format;
  Tensor shape;
} Dequantization;

static Status parse_format(ParseContext *ctx, const GgufFormat **format) {
  static const char *const with_codebooks[] = {"gguf:iq1_s",  "gguf:iq1_m", "gguf:iq2_xxs",
                                               "gguf:iq2_xs", "gguf:iq2_s", "gguf:iq3_xxs",
                                               "gguf:iq3_s"};
  parse_require(ctx, "format");
  const char *name = parse_string(ctx, "format", "");
  *format = gguf_format(name);
  if (*format) return OK;
  for (int i = 0; i < COUNT_OF(with_codebooks); i++)
    if (!strcmp(name, with_codebooks[i]))
      return fail(UNSUPPORTED, "the format \"%s\" needs a codebook that Gimbal does not have",
                  name);
  return fail(INVALID_MODEL, "the format \"%s\" is unknown; expected one such as \"gguf:q4_0\"",
              printable(ctx->arena, name));
}

static Status parse_dequantization(ParseContext *ctx, void *state) {
  Dequantization *op = state;
  parse_require(ctx, "shape");
  const Integers dims = parse_integers(ctx, "shape");
  const ElementType type = parse_type(ctx, "output_dtype", TYPE_F32);
  TRY(parse_format(ctx, &op->format));
  if (!type_in(type, TYPES_FLOAT))
    return fail(INVALID_MODEL, "cannot dequantize to %s", type_name(type));
  if (!dims.count) return fail(INVALID_MODEL, "shape must have at least one axis");
  TRY(status_recode(tensor_check_shape(type, dims.count, dims.items), INVALID_MODEL));
  op->shape = tensor_shaped(type, (int)dims.count, dims.items);
  if (dims.items[dims.count - 1] % op->format->elements == 0) return OK;
  return fail(INVALID_MODEL, "shape ends in %" PRId64 ", but \"%s\" needs a multiple of %d",
              dims.items[dims.count - 1], op->format->name, op->format->elements);
}

static Status infer_dequantization(InferContext *ctx, const void *state) {
  const Dequantization *op = state;
  const Dim bytes = dim_of(op->shape.count / op->format->elements * op->format->bytes);
  const Fact result = fact_of_shape(ctx->arena, &op->shape);
  infer_output_like(ctx, 0, result.type, &result);
  return require_shape(ctx, 0, 1, &bytes);
}

typedef struct {
  const GgufFormat *format;
  const uint8_t *bytes;
  Tensor *output;
} Decoding;

static void decode_blocks(void *context, int64_t begin, int64_t end, int worker) {
  const Decoding *job = context;
  const GgufFormat format = *job->format;
  GgufBlock block;
  float values[GGUF_MOST_ELEMENTS];
  for (int64_t index = begin; index < end; index++) {
    gguf_decode(&format, job->bytes + index * format.bytes, &block);
    for (int run = 0, first = 0; first < format.elements; run++, first += format.run) {
      const float scale = block.scales[run], minimum = block.minima[run];
      FOR_EACH_INDEX(i, format.run)
        values[first + i] = scale * (float)block.levels[first + i] - minimum;
    }
    convert_elements(TYPE_F32, values, 0, job->output->type, job->output->data,
                     index * format.elements, format.elements);
  }
}

static Status run_dequantization(RunContext *ctx, const void *state) {
  const GgufFormat *format = ((const Dequantization *)state)->format;
  pool_run_ranges(ctx->pool, ctx->inputs[0]->count / format->bytes,
                  TASK_ELEMENTS / format->elements, decode_blocks,
                  &(Decoding){format, ctx->inputs[0]->data, ctx->outputs[0]});
  return OK;
}

const Operator dequantize_packed_operators[] = {
    {"DequantizePacked", .since = 29, .min_inputs = 1, .types = TYPE_BIT(TYPE_U8),
     .state_size = sizeof(Dequantization), .parse = parse_dequantization,
     .infer = infer_dequantization, .run = run_dequantization},
    {0},
};
