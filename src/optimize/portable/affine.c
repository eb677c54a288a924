// A scale and a shift per channel after Conv, ConvTranspose, Gemm or MatMul go into its weights and
// bias. Only for float: in a narrower type the rounding of each step is part of the result.
#include <float.h>
#include <math.h>

#include "base/vectorize.h"
#include "optimize/portable/passes.h"
#include "tensor/convert.h"

// The weights as runs of elements that belong to one output channel each.
typedef struct {
  int64_t channels;
  int64_t run;        // Elements in a run
  int64_t period;     // Runs after which the channels repeat within a group
  int64_t group_runs; // Runs in a group
} Layout;

// y = x * scale + shift
typedef struct {
  int64_t channels;
  double *scale, *shift;
} Affine;

static const Tensor *float_constant(const Value *value) {
  const Tensor *tensor = value_constant(value);
  return tensor && tensor->type == TYPE_F32 && (tensor->data || !tensor->count) ? tensor : NULL;
}

// For a sound node with weights that are not empty.
static Layout layout_of(const Node *node, const Tensor *weights) {
  const int64_t first = weights->dims[0], second = weights->dims[1];
  if (node_is(node, "Conv") || (node_is(node, "Gemm") && node_integer(node, "transB", 0)))
    return (Layout){first, weights->count / first, first, first};
  const int64_t groups = node_is(node, "Gemm") ? 1 : node_integer(node, "group", 1);
  return (Layout){second * groups, dims_product(weights->dims, 2, weights->rank), second,
                  first / groups * second};
}

// Whether it broadcasts along all axes of a tensor of that rank but that of the channels.
static bool is_per_channel(const Tensor *tensor, int rank, int axis, int64_t channels) {
  if (!tensor || tensor->rank > rank) return false;
  axis -= rank - tensor->rank;
  return tensor->count == 1 ||
         (tensor->count == channels && axis >= 0 && tensor->dims[axis] == channels);
}

static double channel_value(const Tensor *tensor, int64_t channel) {
  return tensor_real_at(tensor, tensor->count == 1 ? 0 : channel);
}

static bool read_normalization(const Node *node, Affine *step) {
  const Tensor *parameters[4];
  if (node->output_count != 1 || node_integer(node, "training_mode", 0)) return false;
  for (int i = 0; i < 4; i++) {
    parameters[i] = float_constant(node_input(node, i + 1));
    if (!parameters[i] || parameters[i]->rank != 1 || parameters[i]->count != step->channels)
      return false;
  }
  const double epsilon = node_real(node, "epsilon", 1e-5F);
  for (int64_t c = 0; c < step->channels; c++) {
    const double gain = channel_value(parameters[0], c), bias = channel_value(parameters[1], c);
    step->scale[c] = gain / sqrt(channel_value(parameters[3], c) + epsilon);
    step->shift[c] = bias - channel_value(parameters[2], c) * step->scale[c];
  }
  return true;
}

// What `node` does to `value`, a tensor of that rank with its channels on that axis.
static bool read_step(const Node *node, const Value *value, int rank, int axis, Affine *step) {
  if (node->opset < 7) return false;
  if (node_is(node, "BatchNormalization"))
    return axis == 1 && node->inputs[0] == value && read_normalization(node, step);
  const bool scales = node_is(node, "Mul");
  if (!scales && !node_is(node, "Add")) return false;
  const Tensor *operand = float_constant(node->inputs[node->inputs[0] == value]);
  if (!is_per_channel(operand, rank, axis, step->channels)) return false;
  for (int64_t c = 0; c < step->channels; c++) {
    step->scale[c] = scales ? channel_value(operand, c) : 1;
    step->shift[c] = scales ? 0 : channel_value(operand, c);
  }
  return true;
}

// Infinities would meet zeros in other places than before. And a sum that cancels is +0 whatever
// the sign of the weights, where a negative scale without a shift would have made it -0. For
// the CPU a bias will do as that shift, since only the rounding decides whether a sum cancels it.
static bool append_step(Affine *total, const Affine *step, bool is_portable) {
  for (int64_t c = 0; c < total->channels; c++) {
    const double scale = total->scale[c] * step->scale[c];
    const double shift = total->shift[c] * step->scale[c] + step->shift[c];
    if (!(fabs(scale) <= FLT_MAX && fabs(shift) <= FLT_MAX)) return false;
    if (step->scale[c] <= 0 && (is_portable ? step->shift[c] : shift) == 0) return false;
  }
  for (int64_t c = 0; c < total->channels; c++) {
    total->scale[c] *= step->scale[c];
    total->shift[c] = total->shift[c] * step->scale[c] + step->shift[c];
  }
  return true;
}

// False if a product is not finite.
static bool scale_run(float *restrict scaled, const LooseFloat *restrict weights, int64_t count,
                      float scale) {
  enum { BLOCK = 8 }; // A loop of fixed length is vectorized at -O2
  float probe[BLOCK] = {0};
  int64_t i = 0;
  for (; i + BLOCK <= count; i += BLOCK)
    for (int lane = 0; lane < BLOCK; lane++) {
      scaled[i + lane] = weights[i + lane] * scale;
      probe[lane] += scaled[i + lane] * 0;
    }
  float sum = 0;
  for (; i < count; i++) {
    scaled[i] = weights[i] * scale;
    sum += scaled[i] * 0;
  }
  for (int lane = 0; count >= BLOCK && lane < BLOCK; lane++)
    sum += probe[lane];
  return sum == 0;
}

// The value itself if no channel is scaled; NULL if it cannot be done.
static Value *scale_weights(Rewriter *rewriter, Value *value, Layout layout, const Affine *affine) {
  int64_t unscaled = 0;
  while (unscaled < layout.channels && affine->scale[unscaled] == 1)
    unscaled++;
  if (unscaled == layout.channels) return value;
  const Tensor *weights = value->initializer;
  if (!constants_have_room(rewriter, tensor_bytes(weights))) return NULL;

  Tensor *scaled = tensor_new(rewriter->options->weights, TYPE_F32, weights->rank, weights->dims);
  for (int64_t run = 0, runs = weights->count / layout.run; run < runs; run++) {
    const int64_t channel = run / layout.group_runs * layout.period + run % layout.period;
    if (!scale_run((float *)scaled->data + run * layout.run,
                   (const LooseFloat *)weights->data + run * layout.run, layout.run,
                   (float)affine->scale[channel]))
      return NULL;
  }
  model_release_pages(rewriter->model, weights);
  return graph_add_constant(rewriter->graph, value->name, scaled);
}

static Affine affine_new(Arena *arena, int64_t channels) {
  return (Affine){channels, NEW_ARRAY(arena, double, channels), NEW_ARRAY(arena, double, channels)};
}

static bool read_own_bias(const Node *node, Affine *affine) {
  const Tensor *bias = float_constant(node_input(node, 2));
  if (node_input(node, 2) && !is_per_channel(bias, 2, 1, affine->channels)) return false;
  const double beta = node_is(node, "Gemm") ? node_real(node, "beta", 1) : 1;
  for (int64_t c = 0; c < affine->channels; c++) {
    affine->scale[c] = 1;
    affine->shift[c] = bias ? beta * channel_value(bias, c) : 0;
  }
  return true;
}

static Status fold_steps(Rewriter *rewriter, Node *node, Arena *arena) {
  const Tensor *weights = float_constant(node->inputs[1]);
  if (!weights || !weights->count) return OK;
  const Layout layout = layout_of(node, weights);
  Affine total = affine_new(arena, layout.channels), step = affine_new(arena, layout.channels);
  if (!read_own_bias(node, &total)) return OK;

  Value *result = node->outputs[0];
  const bool is_gemm = node_is(node, "Gemm");
  const int rank = is_gemm ? rewrite_fact(rewriter, result)->rank : weights->rank;
  for (const Node *reader; (reader = value_sole_reader(result)); result = reader->outputs[0])
    if (!node_is_sound(rewriter, reader) ||
        !read_step(reader, result, rank, is_gemm ? rank - 1 : 1, &step) ||
        !append_step(&total, &step, true))
      break;
  if (result == node->outputs[0]) return OK;
  Value *scaled = scale_weights(rewriter, node->inputs[1], layout, &total);
  if (!scaled) return OK;

  void *elements;
  Value *bias = rewrite_new_constant(rewriter, "bias", TYPE_F32, 1, &layout.channels, &elements);
  convert_elements(TYPE_F64, total.shift, 0, TYPE_F32, elements, 0, layout.channels);
  node_set_input(node, 1, scaled);
  node_set_input(node, 2, bias);
  node_remove_attribute(node, "beta");
  return rewrite_replace(rewriter, result, node);
}

static bool may_be_step(const Node *node) {
  return node_is(node, "BatchNormalization") || node_is(node, "Mul") || node_is(node, "Add");
}

Status fold_affine_steps(Rewriter *rewriter) {
  FOR_EACH_NODE(node, rewriter->graph) {
    if (!node_is(node, "Conv") && !node_is(node, "ConvTranspose") && !node_is(node, "Gemm"))
      continue;
    if (!node_is_sound(rewriter, node) || !may_be_step(value_sole_reader(node->outputs[0])))
      continue;
    Arena *arena = arena_child(rewriter->options->scratch);
    Status status = fold_steps(rewriter, node, arena);
    arena_free(arena);
    TRY(status);
  }
  return OK;
}

// NULL if it cannot be done.
static Value *scale_columns(Rewriter *rewriter, Arena *arena, const Value *value,
                            const Affine *affine) {
  const Tensor *weights = value->initializer;
  if (!constants_have_room(rewriter, tensor_bytes(weights))) return NULL;
  const int64_t columns = affine->channels;
  float *scales = NEW_BUFFER(arena, float, columns), *probes = NEW_ARRAY(arena, float, columns);
  convert_elements(TYPE_F64, affine->scale, 0, TYPE_F32, scales, 0, columns);
  Tensor *scaled = tensor_new(rewriter->options->weights, TYPE_F32, 2, weights->dims);
  for (int64_t start = 0; start < weights->count; start += columns) {
    const LooseFloat *from = (const LooseFloat *)weights->data + start;
    float *to = (float *)scaled->data + start;
    FOR_EACH_INDEX(i, columns) {
      to[i] = from[i] * scales[i];
      probes[i] += to[i] * 0;
    }
  }
  for (int64_t i = 0; i < columns; i++)
    if (probes[i] != 0) return NULL;
  model_release_pages(rewriter->model, weights);
  return graph_add_constant(rewriter->graph, value->name, scaled);
}

// Follows the product through steps, and through Reshapes that keep its columns. Returns the
// last value that has been taken in.
static Value *read_column_steps(Rewriter *rewriter, Arena *arena, Value *result, Affine *total) {
  Affine step = affine_new(arena, total->channels);
  for (const Node *reader; (reader = value_sole_reader(result)); result = reader->outputs[0]) {
    if (!node_is_sound(rewriter, reader)) break;
    const Fact *fact = rewrite_fact(rewriter, reader->outputs[0]);
    if (fact->rank < 1 || !dim_is(fact->dims[fact->rank - 1], total->channels)) break;
    if (node_is(reader, "Reshape") || node_is(reader, "Flatten")) continue;
    const int rank = rewrite_fact(rewriter, result)->rank;
    if (!read_step(reader, result, rank, rank - 1, &step) || !append_step(total, &step, false))
      break;
  }
  return result;
}

static Status fold_into_columns(Rewriter *rewriter, Node *node, Arena *arena) {
  int64_t columns = node->inputs[1]->initializer->dims[1], alike = 1;
  Affine total = affine_new(arena, columns);
  read_own_bias(node, &total);
  Value *result = read_column_steps(rewriter, arena, node->outputs[0], &total);
  while (alike < columns && total.scale[alike] == total.scale[0])
    alike++;
  // One factor for all is not worth a copy of the weights.
  Value *scaled = alike < columns ? scale_columns(rewriter, arena, node->inputs[1], &total) : NULL;
  if (!scaled) return OK;
  while (result != node->outputs[0]) {
    const Node *step = result->producer;
    Value *operand = step->inputs[value_constant(step->inputs[0]) != NULL];
    if (may_be_step(step)) value_replace_uses(result, operand);
    result = operand;
  }
  void *elements;
  Value *bias = rewrite_new_constant(rewriter, "bias", TYPE_F32, 1, &columns, &elements);
  convert_elements(TYPE_F64, total.shift, 0, TYPE_F32, elements, 0, columns);
  node_set_input(node, 1, scaled);
  TRY(rewrite_commit(rewriter, node));
  Node *sum = graph_add_node(rewriter->graph, node->next,
                             (NodeSpec){"Add", .like = node, INPUTS(result, bias)});
  TRY(rewrite_replace(rewriter, result, sum));
  node_set_input(sum, 0, result);
  return OK;
}

Status fold_column_scales(Rewriter *rewriter) {
  FOR_EACH_NODE(node, rewriter->graph) {
    if (!node_is(node, "MatMul") || !node_is_sound(rewriter, node)) continue;
    const Tensor *weights = float_constant(node->inputs[1]);
    if (!weights || weights->rank != 2 || !weights->count || !value_sole_reader(node->inputs[1]))
      continue;
    Arena *arena = arena_child(rewriter->options->scratch);
    Status status = fold_into_columns(rewriter, node, arena);
    arena_free(arena);
    TRY(status);
  }
  return OK;
}
