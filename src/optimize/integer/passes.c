#include "optimize/integer/passes.h"

#include "optimize/fusion/matrix_passes.h"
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

Node *constant_dequantizer(Rewriter *rewriter, const Value *real) {
  Node *node = real->producer;
  const Fact *fact = rewrite_fact(rewriter, real);
  if (!is_dequantize(node) || !fact_is_concrete(fact)) return NULL;
  for (int i = 0; i < node->input_count; i++)
    if (node->inputs[i] && !value_constant(node->inputs[i])) return NULL;
  return node;
}

int scaled_axis(const Node *dequantize) {
  if (value_constant(dequantize->inputs[1])->count == 1) return -1;
  const int64_t axis = node_integer(dequantize, "axis", 1);
  return (int)(axis < 0 ? axis + value_constant(dequantize->inputs[0])->rank : axis);
}

static bool is_column_bias(Rewriter *rewriter, const Value *value, int64_t columns) {
  const Fact *fact = rewrite_fact(rewriter, value);
  return (value_constant(value) || constant_dequantizer(rewriter, value)) &&
         fact->type == TYPE_F32 && fact->rank == 1 && dim_is(fact->dims[0], columns);
}

bool find_plain_product(Rewriter *rewriter, const Node *node, PlainProduct *product) {
  const bool is_gemm = node_is(node, "Gemm");
  if ((!is_gemm && !node_is(node, "MatMul")) || !inference_operation(rewriter->inference, node))
    return false;
  const Fact *weights = rewrite_fact(rewriter, node->inputs[1]),
             *output = rewrite_fact(rewriter, node->outputs[0]);
  if (weights->rank != 2 || !fact_is_concrete(weights) || output->type != TYPE_F32 ||
      output->rank < 0)
    return false;
  const bool transposed = is_gemm && node_integer(node, "transB", 0);
  *product = (PlainProduct){node->inputs[0], node->inputs[1], node_input(node, 2),
                            weights->dims[!transposed].value, transposed};
  return !is_gemm ||
         (!node_integer(node, "transA", 0) && node_real(node, "alpha", 1) == 1 &&
          (!product->bias || (node_real(node, "beta", 1) == 1 &&
                              is_column_bias(rewriter, product->bias, product->columns))));
}

void absorb_bias(Rewriter *rewriter, PlainProduct *product, Value **result) {
  const Node *add = value_sole_reader(*result);
  if (product->bias || !add || !is_arithmetic(add, "Add") ||
      !is_column_bias(rewriter, other_operand(add, *result), product->columns))
    return;
  product->bias = other_operand(add, *result);
  *result = add->outputs[0];
}
