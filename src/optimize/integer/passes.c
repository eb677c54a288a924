#include "optimize/integer/passes.h"

#include "ops/movement/transpose.h"
#include "optimize/patterns/activations.h"
#include "tensor/convert.h"

#include <math.h>

const Pass integer_passes[] = {
    {"QLinear operators", LEVEL_EXTENDED, lower_linear_operators},
    {"movement of levels", LEVEL_EXTENDED, move_levels},
    {"tables of levels", LEVEL_EXTENDED, tabulate_levels},
    {"unsigned levels", LEVEL_EXTENDED, make_levels_unsigned},
    {"integer products", LEVEL_EXTENDED, fuse_integer_products},
    {"arithmetic on levels", LEVEL_EXTENDED, fuse_level_arithmetic},
    {"residuals of levels", LEVEL_EXTENDED, fuse_level_residuals},
    {"narrow weights", LEVEL_EXTENDED, fuse_narrow_weights},
    {"packed weights", LEVEL_EXTENDED, fuse_packed_weights},
    {"quantized constants", LEVEL_EXTENDED, dequantize_constants},
    {0},
};

static bool read_conversion(Rewriter *rewriter, Node *node, const Value *real, Value *levels,
                            QuantizedValue *found) {
  const Tensor *scale = value_constant(node->inputs[1]),
               *zero = value_constant(node_input(node, 2));
  const Fact *fact = rewrite_fact(rewriter, levels), *floats = rewrite_fact(rewriter, real);
  if (!scale || scale->type != TYPE_F32 || scale->count != 1 || (node_input(node, 2) && !zero) ||
      !type_in(fact->type, TYPES_BYTE) || fact->rank < 0 || floats->type != TYPE_F32 ||
      floats->rank < 0 || node_integer(node, "block_size", 0) ||
      node_integer(node, "precision", 0) > TYPE_F32)
    return false;
  *found = (QuantizedValue){node, levels, format_at(scale, zero, 0, fact->type)};
  // Ratios of up to three such scales are ordinary floats.
  return found->format.scale > 1e-12f && found->format.scale < 1e12f;
}

bool find_conversion(Rewriter *rewriter, Node *node, QuantizedValue *found) {
  if (!inference_operation(rewriter->inference, node)) return false;
  return is_quantize(node)
             ? read_conversion(rewriter, node, node->inputs[0], node->outputs[0], found)
             : read_conversion(rewriter, node, node->outputs[0], node->inputs[0], found);
}

bool find_dequantized(Rewriter *rewriter, const Value *real, QuantizedValue *found) {
  return is_dequantize(real->producer) && find_conversion(rewriter, real->producer, found);
}

static int level_of(float real, ByteFormat format) {
  return (int)fminf(fmaxf(rintf(real / format.scale) + (float)format.zero, (float)format.low),
                    (float)format.high);
}

bool find_quantized(Rewriter *rewriter, const Value *real, bool through_clamp,
                    QuantizedValue *found) {
  Node *reader = value_sole_reader(real);
  if (!reader || node_input(reader, 0) != real || !inference_operation(rewriter->inference, reader))
    return false;
  if (is_quantize(reader))
    return read_conversion(rewriter, reader, real, reader->outputs[0], found);
  Activation clamp;
  if (!through_clamp || !rewrite_activation(rewriter, reader, &clamp)) return false;
  if (clamp.kind == ACTIVATION_RELU) clamp = (Activation){ACTIVATION_CLIP, 0, INFINITY};
  if (clamp.kind != ACTIVATION_CLIP || !find_quantized(rewriter, reader->outputs[0], false, found))
    return false;
  const ByteFormat whole = found->format;
  found->format.low = level_of(fminf(clamp.alpha, clamp.beta), whole);
  found->format.high = level_of(clamp.beta, whole);
  return true;
}

void set_format_inputs(Rewriter *rewriter, Node *node, int index, const QuantizedValue *value) {
  void *scale, *zero;
  node_set_input(node, index,
                 rewrite_new_constant(rewriter, "scale", TYPE_F32, 0, (int64_t[]){0}, &scale));
  node_set_input(node, index + 1,
                 rewrite_new_constant(rewriter, "zero_point",
                                      value->format.is_signed ? TYPE_I8 : TYPE_U8, 0,
                                      (int64_t[]){0}, &zero));
  *(float *)scale = value->format.scale;
  *(uint8_t *)zero = (uint8_t)value->format.zero;
}

void set_level_bounds(Node *node, ByteFormat format) {
  node_set_integer(node, "low", format.low);
  node_set_integer(node, "high", format.high);
}

int scaled_axis(const Node *dequantize) {
  if (value_constant(dequantize->inputs[1])->count == 1) return -1;
  const int64_t axis = node_integer(dequantize, "axis", 1);
  return (int)(axis < 0 ? axis + value_constant(dequantize->inputs[0])->rank : axis);
}

const char *match_quantized_layer(Rewriter *rewriter, const Node *node, LinearLayer *layer) {
  const char *obstacle = match_linear_layer(rewriter, node, QUANTIZED_BIAS_RANK, layer);
  if (obstacle) return obstacle;
  if (rewrite_fact(rewriter, layer->result)->rank < 0) return "the rank of its result is not known";
  return layer->alpha == 1 ? NULL : "it is scaled by alpha";
}

void skip_transpose(LinearLayer *layer) {
  const Node *transpose = producer_if(layer->weights, "Transpose");
  if (!transpose) return;
  int64_t permutation[2];
  read_permutation(transpose, 2, permutation);
  if (permutation[0] != 1) return;
  layer->weights = transpose->inputs[0];
  layer->transposed = !layer->transposed;
}
