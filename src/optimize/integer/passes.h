// The passes behind integer_passes, and what they share.
#pragma once

#include "ops/quantized/byte_operands.h"
#include "optimize/match.h"

// Turns the QLinear operators whose layout can change into the forms that the other passes make.
Status lower_linear_operators(Rewriter *rewriter);
// Has the operators that only move or pick elements do so on levels.
Status move_levels(Rewriter *rewriter);
// Replaces any elementwise function from levels to levels with a table.
Status tabulate_levels(Rewriter *rewriter);
// Signed levels that are only dequantized become unsigned, where the kernels take those.
Status make_levels_unsigned(Rewriter *rewriter);
// Convolutions and matrix products of dequantized operands, and MatMulInteger with its scaling.
Status fuse_integer_products(Rewriter *rewriter);
// Sums, products and averages between DequantizeLinear and QuantizeLinear.
Status fuse_level_arithmetic(Rewriter *rewriter);
// An integer product takes in the sum that follows it.
Status fuse_level_residuals(Rewriter *rewriter);
// Products and Gather read quantized weights as they are.
Status fuse_narrow_weights(Rewriter *rewriter);
// The same for products with the constant blocks of DequantizePacked.
Status fuse_packed_weights(Rewriter *rewriter);
// The quantized constants that are left become floats, which their readers can pack.
Status dequantize_constants(Rewriter *rewriter);

// 8-bit levels with one constant, positive scale and one zero point.
typedef struct {
  Node *node; // That converts them from or to floats
  Value *levels;
  ByteFormat format;
} QuantizedValue;

// Whether a QuantizeLinear or a DequantizeLinear has such levels.
bool find_conversion(Rewriter *rewriter, Node *node, QuantizedValue *found);
// Whether the float value is made from such levels.
bool find_dequantized(Rewriter *rewriter, const Value *real, QuantizedValue *found);
// Whether the float value is only quantized to such levels. With `through_clamp` a Relu or a Clip
// may come first, and then narrows the format.
bool find_quantized(Rewriter *rewriter, const Value *real, bool through_clamp,
                    QuantizedValue *found);
// Gives the node the scale as input `index`, and the zero point as the next one.
void set_format_inputs(Rewriter *rewriter, Node *node, int index, const QuantizedValue *value);
// The attributes `low` and `high`.
void set_level_bounds(Node *node, ByteFormat format);

// The axis along which a constant DequantizeLinear's scales differ, or -1 if it has only one.
int scaled_axis(const Node *dequantize);

// The DequantizePacked that makes a value from a constant, or NULL.
const Node *constant_unpacker(Rewriter *rewriter, const Value *real);

// The kernels for quantized weights take a bias of one axis.
enum { QUANTIZED_BIAS_RANK = 1 };
// As match_linear_layer, for those kernels.
const char *match_quantized_layer(Rewriter *rewriter, const Node *node, LinearLayer *layer);
// Looks past a Transpose of the layer's weights.
void skip_transpose(LinearLayer *layer);
