// Rewrites a model by a plan, in the forms that other runtimes recognize too. A layer's node keeps
// its name, and its output keeps its name and stays float.
#include <math.h>
#include <string.h>

#include "quantize/plan.h"

typedef struct {
  const Plan *plan;
  Graph *graph;
  Arena *arena;
  int planned_values;
  Node **quantizers; // By value id: its DynamicQuantizeLinear, or the DequantizeLinear after it
} Applier;

static Node *add(Applier *applier, Node *before, const char *op_type, Value *const *inputs,
                 int count, int outputs) {
  return graph_add_node(applier->graph, before,
                        (NodeSpec){op_type, NULL, NULL, inputs, count, outputs});
}

static Value *derived(Applier *applier, const Value *source, const char *suffix,
                      const Tensor *tensor) {
  return graph_add_constant(applier->graph,
                            arena_format(applier->arena, "%s_%s", source->name, suffix), tensor);
}

static Tensor *zeros_like(Arena *arena, const Tensor *shape, ElementType type) {
  Tensor *tensor = tensor_new(arena, type, shape->rank, shape->dims);
  memset(tensor->data, 0, tensor_bytes(tensor));
  return tensor;
}

// Turns signed bytes into unsigned ones with the zero point 128. Weights are stored so, because
// ONNX Runtime's product of uint8 and int8 saturates on x86 without VNNI.
static void store_around_128(Tensor *levels) {
  for (int64_t i = 0; i < levels->count; i++)
    ((uint8_t *)levels->data)[i] ^= 128;
}

// Adds a node after `last` that reads its result and `operand` (may be NULL), and takes over its
// output.
static Node *append(Applier *applier, Node *last, const char *op_type, Value *operand) {
  Node *node = add(applier, last->next, op_type, (Value *[]){NULL, operand}, operand ? 2 : 1, 1);
  node_swap_outputs(node, 0, last, 0);
  node_set_input(node, 0, last->outputs[0]);
  return node;
}

static Node *append_scaling(Applier *applier, Node *last, Value *scales) {
  Node *cast = append(applier, last, "Cast", NULL);
  node_set_integer(cast, "to", TYPE_F32);
  return append(applier, cast, "Mul", scales);
}

// Rows are looked up as int8 and then scaled, so the table is never expanded.
static void quantize_embedding(Applier *applier, Node *node) {
  const Value *table = node->inputs[0];
  const Weights weights = layer_weights(node);
  Tensor *scales = int8_scales(applier->arena, &weights, true);
  Tensor *rounded = tensor_new(applier->arena, TYPE_I8, 2, table->initializer->dims);
  int8_weights(&weights, scales->data, rounded->data, weights.depth, 1);
  scales->dims[scales->rank++] = 1;
  Value *operands[] = {derived(applier, table, "scale", scales), node->inputs[1]};
  Value *row_scales = add(applier, node, "Gather", operands, 2, 1)->outputs[0];
  node_set_input(node, 0, derived(applier, table, "quantized", rounded));
  append_scaling(applier, node, row_scales);
}

// Turns a MatMul or a Gemm into another product, and returns the bias that is then still to be
// added.
static Value *become(Node *node, const char *domain, const char *op_type, Value *const *inputs,
                     int count) {
  Value *bias = node_input(node, 2);
  while (node->attribute_count)
    node_remove_attribute(node, node->attributes[0].name);
  node_set_operator(node, domain, op_type);
  for (int i = 0; i < count; i++)
    node_set_input(node, i, inputs[i]);
  return bias;
}

static Value *divide_channels(Applier *applier, Node *before, Value *input,
                              const Weights *weights) {
  Tensor *inverses = tensor_new(applier->arena, TYPE_F32, 1, &weights->depth);
  for (int64_t i = 0; i < weights->depth; i++)
    ((float *)inverses->data)[i] = 1 / weights->factors[i];
  Value *operands[] = {input, derived(applier, input, "evening", inverses)};
  return add(applier, before, "Mul", operands, 2, 1)->outputs[0];
}

static void quantize_dynamic(Applier *applier, Node *node) {
  Value *input = node->inputs[0], *original = node->inputs[1];
  Weights weights = layer_weights(node);
  weights.factors = outlier_factors(applier->arena, input, weights.depth);
  Node **quantizer = &applier->quantizers[input->id];
  if (!*quantizer) {
    if (weights.factors) input = divide_channels(applier, node, input, &weights);
    *quantizer = add(applier, node, "DynamicQuantizeLinear", &input, 1, 3);
  }
  Value **parts = (*quantizer)->outputs;

  const Tensor *scales = int8_scales(applier->arena, &weights, true);
  Tensor *rounded =
      tensor_new(applier->arena, TYPE_U8, 2, (int64_t[]){weights.depth, weights.channels});
  int8_weights(&weights, scales->data, rounded->data, 1, weights.channels);
  Tensor *middles = zeros_like(applier->arena, scales, TYPE_U8);
  store_around_128(rounded);
  store_around_128(middles);
  Value *factors[] = {parts[1], derived(applier, original, "scale", scales)};
  Value *scale = add(applier, node, "Mul", factors, 2, 1)->outputs[0];
  Value *operands[] = {parts[0], derived(applier, original, "quantized", rounded), parts[2],
                       derived(applier, original, "zero_point", middles)};
  Value *bias = become(node, NULL, "MatMulInteger", operands, COUNT_OF(operands));
  Node *last = append_scaling(applier, node, scale);
  if (bias) append(applier, last, "Add", bias);
}

static void quantize_int4(Applier *applier, Node *node) {
  const Value *original = node->inputs[1];
  const Weights weights = layer_weights(node);
  const Int4Weights rounded = int4_weights(applier->arena, &weights);
  Value *operands[] = {node->inputs[0], derived(applier, original, "quantized", rounded.packed),
                       derived(applier, original, "scale", rounded.scales),
                       derived(applier, original, "zero_point", rounded.zero_points)};
  model_set_opset(applier->graph->model, DOMAIN_MICROSOFT, 1);
  Value *bias = become(node, DOMAIN_MICROSOFT, "MatMulNBits", operands, COUNT_OF(operands));
  node_set_integer(node, "K", weights.depth);
  node_set_integer(node, "N", weights.channels);
  node_set_integer(node, "bits", 4);
  node_set_integer(node, "block_size", INT4_BLOCK);
  if (bias) append(applier, node, "Add", bias);
}

// Makes the node read its input through Q/DQ, and returns the scale.
static float round_input(Applier *applier, Node *node, int index) {
  Value *value = node->inputs[index];
  const Rounding *roundings = applier->plan->roundings,
                 *range = &roundings[roundings[value->id].scaled_like];
  const float step = (float)(((double)range->high - range->low) / UINT8_MAX),
              scale = isnormal(step) ? step : 1;
  Node **pair = &applier->quantizers[value->id];
  if (!*pair) {
    const uint8_t zero = (uint8_t)clamp_i64(lrintf(-range->low / scale), 0, UINT8_MAX);
    Value *operands[] = {
        value,
        derived(applier, value, "scale", tensor_of(applier->arena, TYPE_F32, 0, NULL, &scale)),
        derived(applier, value, "zero_point", tensor_of(applier->arena, TYPE_U8, 0, NULL, &zero))};
    operands[0] = add(applier, node, "QuantizeLinear", operands, 3, 1)->outputs[0];
    *pair = add(applier, node, "DequantizeLinear", operands, 3, 1);
  }
  node_set_input(node, index, (*pair)->outputs[0]);
  return scale;
}

static void read_dequantized(Applier *applier, Node *node, int index, const Tensor *rounded,
                             Tensor *scales, int axis) {
  const Value *original = node->inputs[index];
  if (!applier->plan->per_channel)
    scales = tensor_of(applier->arena, TYPE_F32, 0, NULL, scales->data);
  Tensor *zero_points = zeros_like(applier->arena, scales, rounded->type);
  if (rounded->type == TYPE_U8) store_around_128(zero_points);
  Value *operands[] = {derived(applier, original, "quantized", rounded),
                       derived(applier, original, "scale", scales),
                       derived(applier, original, "zero_point", zero_points)};
  Node *dequantizer = add(applier, node, "DequantizeLinear", operands, 3, 1);
  if (applier->plan->per_channel) node_set_integer(dequantizer, "axis", axis);
  node_set_input(node, index, dequantizer->outputs[0]);
}

// The bias is added to the int32 sums, so it has their scale. A channel of tiny weights gets a
// larger scale than they ask for, or its bias would not fit.
static void quantize_bias(Applier *applier, Node *node, float input_scale, Tensor *weight_scales) {
  const Tensor *bias = value_constant(node_input(node, 2));
  if (!bias || bias->type != TYPE_F32 || bias->rank != 1 || bias->count != weight_scales->count)
    return;
  const LooseFloat *numbers = bias->data;
  float *scales = weight_scales->data, largest = 0;
  for (int64_t i = 0; i < bias->count; i++) {
    if (!isfinite(numbers[i])) return;
    scales[i] = fmaxf(scales[i], fmaxf(fabsf(numbers[i]) * 0x1p-30F, 0x1p-100F) / input_scale);
    largest = fmaxf(largest, scales[i]);
  }
  Tensor *rounded = zeros_like(applier->arena, bias, TYPE_I32),
         *products = zeros_like(applier->arena, bias, TYPE_F32);
  for (int64_t i = 0; i < bias->count; i++) {
    if (!applier->plan->per_channel) scales[i] = largest;
    const float product = ((float *)products->data)[i] = input_scale * scales[i];
    ((int32_t *)rounded->data)[i] = (int32_t)lrint((double)numbers[i] / product);
  }
  read_dequantized(applier, node, 2, rounded, products, 0);
}

static void quantize_static(Applier *applier, Node *node) {
  const Weights weights = layer_weights(node);
  Tensor *scales = int8_scales(applier->arena, &weights, applier->plan->per_channel);
  quantize_bias(applier, node, round_input(applier, node, 0), scales);
  Tensor *rounded = zeros_like(applier->arena, node->inputs[1]->initializer, TYPE_U8);
  int8_weights(&weights, scales->data, rounded->data, weights.channel_stride, weights.depth_stride);
  store_around_128(rounded);
  read_dequantized(applier, node, 1, rounded, scales, weights.axis);
}

static void quantize_layer(Applier *applier, Node *node) {
  if (node_is(node, "Gather"))
    quantize_embedding(applier, node);
  else if (applier->plan->method == METHOD_DYNAMIC)
    quantize_dynamic(applier, node);
  else if (applier->plan->method == METHOD_INT4)
    quantize_int4(applier, node);
  else
    quantize_static(applier, node);
}

static Applier applier_new(Arena *scratch, const Plan *plan, Model *model) {
  return (Applier){plan, model->graph, model->arena, model->value_limit,
                   NEW_ARRAY(scratch, Node *, model->value_limit)};
}

void plan_apply(Arena *scratch, const Plan *plan, Model *model) {
  Applier applier = applier_new(scratch, plan, model);
  FOR_EACH_NODE(node, model->graph) {
    if (plan->roles[node->id] == ROLE_LAYER) quantize_layer(&applier, node);
    for (int i = 0; i < node->input_count; i++) {
      const Value *input = node->inputs[i];
      if (input && input->id < applier.planned_values && plan->roundings[input->id].is_result)
        round_input(&applier, node, i);
    }
  }
  graph_remove_dead(model->graph);
}

ValueList plan_apply_beside(Arena *scratch, const Plan *plan, Model *model) {
  Applier applier = applier_new(scratch, plan, model);
  ValueList pairs = {0};
  FOR_EACH_NODE(node, model->graph) {
    if (plan->roles[node->id] != ROLE_LAYER) continue;
    Node *twin = add(&applier, node, node->op_type, node->inputs, node->input_count, 1);
    node_copy_attributes(twin, node);
    PUSH(scratch, pairs, node->outputs[0]);
    PUSH(scratch, pairs, twin->outputs[0]);
    quantize_layer(&applier, twin);
  }
  return pairs;
}
