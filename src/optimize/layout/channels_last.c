// A node that can work with the channels last reads the twins of its inputs, and each of its
// outputs is then made by a Transpose back to ONNX's order. Most of those lose all their readers as
// later nodes turn to the twins, and are removed as dead code.
#include "ops/conv/convolution.h"
#include "ops/movement/transpose.h"
#include "optimize/fusion/convolution_passes.h"
#include "optimize/match.h"
#include "tensor/convert.h"

enum { MOST_VIEWS = 4 }; // That are looked through between two Transposes

typedef struct {
  Value *value;   // The same elements with the channels last, if they are at hand
  bool is_source; // The twin is computed first
  bool is_wanted; // A convolution or the like reads the value, perhaps through nodes that the
                  // layout can pass
} Twin;

typedef struct {
  Rewriter *rewriter;
  Twin *twins; // By the ids of the values that were there before the pass
  int rank;    // Of the images of the current node
} Layout;

// Where an axis of a planar image goes, and where an axis of its twin comes from.
static int64_t moved_axis(int64_t axis, int rank) {
  if (axis < 0) axis += rank;
  return axis == 0 ? 0 : axis == 1 ? rank - 1 : axis - 1;
}
static int64_t planar_axis(int64_t axis, int rank) {
  return axis == 0 ? 0 : axis == rank - 1 ? 1 : axis + 1;
}

static const Fact *fact_of(const Layout *layout, const Value *value) {
  return rewrite_fact(layout->rewriter, value);
}

static bool is_last_already(const Layout *layout, const Value *value) {
  return value && layout->twins[value->id].is_source;
}

static bool keeps_order(const int64_t *permutation, int rank) {
  for (int i = 0; i < rank; i++)
    if (permutation[i] != i) return false;
  return true;
}

// Leaves `*value` as it is if the permutation does nothing.
static Status add_transpose(Layout *layout, Node *before, const int64_t *permutation,
                            Value **value) {
  if (keeps_order(permutation, layout->rank)) return OK;
  Node *transpose = graph_add_node(layout->rewriter->graph, before,
                                   (NodeSpec){"Transpose", .like = before, INPUTS(*value)});
  node_set_integers(transpose, "perm", permutation, layout->rank);
  *value = transpose->outputs[0];
  return rewrite_commit(layout->rewriter, transpose);
}

static Value *transposed_constant(Layout *layout, const Value *value) {
  const Tensor *tensor = value_constant(value);
  const int rank = layout->rank, missing = rank - tensor->rank;
  int64_t dims[MAX_RANK];
  for (int axis = 0; axis < rank; axis++)
    dims[moved_axis(axis, rank)] = axis < missing ? 1 : tensor->dims[axis - missing];
  void *elements;
  Value *twin =
      rewrite_new_constant(layout->rewriter, value->name, tensor->type, rank, dims, &elements);
  const int64_t channels = dims[rank - 1], pixels = dims_product(dims, 1, rank - 1);
  const size_t size = type_size(tensor->type);
  for (int64_t i = 0; i < tensor->count; i++) {
    const int64_t plane = i / pixels, pixel = plane / channels * pixels + i % pixels;
    memcpy((char *)elements + (pixel * channels + plane % channels) * size,
           (const char *)tensor->data + i * size, size);
  }
  return twin;
}

// A Transpose that makes the value is joined with the new one.
static Status make_twin(Layout *layout, Node *before, Value **value) {
  Rewriter *rewriter = layout->rewriter;
  const int rank = layout->rank, missing = rank - fact_of(layout, *value)->rank;
  if (value_constant(*value)) {
    *value = transposed_constant(layout, *value);
    return OK;
  }
  int64_t earlier[MAX_RANK], permutation[MAX_RANK];
  for (int i = 0; i < rank; i++)
    earlier[i] = i;
  if (missing > 0) {
    Value *axes = rewrite_new_integers(rewriter, "leading_axes", earlier, missing);
    Node *unsqueeze =
        graph_add_node(rewriter->graph, before,
                       (NodeSpec){"Unsqueeze", .like = before, INPUTS(*value, axes), .opset = 13});
    TRY(rewrite_commit(rewriter, unsqueeze));
    *value = unsqueeze->outputs[0];
  } else if (node_is((*value)->producer, "Transpose") && (*value)->graph == rewriter->graph) {
    read_permutation((*value)->producer, rank, earlier);
    *value = (*value)->producer->inputs[0];
  }
  for (int i = 0; i < rank; i++)
    permutation[i] = earlier[planar_axis(i, rank)];
  return add_transpose(layout, before, permutation, value);
}

// An input of lower rank is broadcast, as in NumPy.
static Status read_twin(Layout *layout, Node *node, int index) {
  Value *value = node->inputs[index];
  Twin *twin = &layout->twins[value->id];
  const bool whole = fact_of(layout, value)->rank == layout->rank;
  if (whole && twin->value)
    value = twin->value;
  else
    TRY(make_twin(layout, node, &value));
  if (whole) twin->value = value;
  node_set_input(node, index, value);
  return OK;
}

// For a node whose outputs now have their channels last.
static Status restore_outputs(Layout *layout, Node *node) {
  int64_t permutation[MAX_RANK];
  for (int i = 0; i < layout->rank; i++)
    permutation[i] = moved_axis(i, layout->rank);
  Node *const following = node->next;
  for (int i = 0; i < node->output_count; i++) {
    Value *planar = node->outputs[i];
    if (!planar) continue;
    Node *transpose =
        graph_add_node(layout->rewriter->graph, following,
                       (NodeSpec){"Transpose", .like = node, INPUTS(node->inputs[0])});
    node_set_integers(transpose, "perm", permutation, layout->rank);
    node_swap_outputs(node, i, transpose, 0);
    node_set_input(transpose, 0, node->outputs[i]);
    layout->twins[planar->id].value = node->outputs[i];
    layout->twins[planar->id].is_source = true;
  }
  for (; node != following; node = node->next)
    TRY(rewrite_commit(layout->rewriter, node));
  return OK;
}

static Status move_first_input(Layout *layout, Node *node) {
  TRY(read_twin(layout, node, 0));
  return restore_outputs(layout, node);
}

// A convolution can read a planar input itself, which for few channels is quicker than a Transpose.
static Status move_convolution(Layout *layout, Node *node) {
  const Value *input = node->inputs[0];
  if (layout->twins[input->id].value || node_is(input->producer, "Transpose")) {
    TRY(read_twin(layout, node, 0));
    node_set_integer(node, "input_channels_last", true);
  }
  if (node_input(node, CONV_RESIDUAL)) TRY(read_twin(layout, node, CONV_RESIDUAL));
  node_set_integer(node, "output_channels_last", true);
  return restore_outputs(layout, node);
}

// As at the end of a segmentation, where the small image is the quicker to transpose.
static bool enlarges_for_planes(const Layout *layout, const Node *node) {
  const Value *output = node->outputs[0];
  FOR_EACH_USE(use, output)
    if (use->node && !node_is(use->node, "ArgMax") && !node_is(use->node, "Shape")) return false;
  return node_is(node, "Resize") && !dim_at_most(fact_count(fact_of(layout, output)),
                                                 fact_count(fact_of(layout, node->inputs[0])));
}

static Status move_to_internal(Layout *layout, Node *node) {
  if (enlarges_for_planes(layout, node)) return OK;
  if (node->output_count > 1 || !node_integer(node, "spatial", 1)) return OK;
  const int opset = node->opset; // An internal form reads its attributes as the standard one does
  node_set_operator(node, DOMAIN_INTERNAL, node->op_type);
  node->opset = opset;
  return move_first_input(layout, node);
}

// For the operators all of whose inputs are images, or are broadcast to one.
static Status move_all_inputs(Layout *layout, Node *node, bool joins) {
  for (int i = 0; i < node->input_count; i++) {
    const Fact *fact = node->inputs[i] ? fact_of(layout, node->inputs[i]) : NULL;
    if (fact && (fact->rank < 0 || !type_in(fact->type, TYPES_UNPACKED))) return OK;
  }
  for (int i = 0; i < node->input_count; i++) {
    const Fact *fact = node->inputs[i] ? fact_of(layout, node->inputs[i]) : NULL;
    if (fact && (fact->rank == layout->rank || !dim_is(fact_count(fact), 1)))
      TRY(read_twin(layout, node, i));
  }
  if (joins) node_set_integer(node, "axis", moved_axis(node_axis(node), layout->rank));
  return restore_outputs(layout, node);
}

// Copying is as quick along any axis, but arithmetic only along the last.
static Status move_along_axis(Layout *layout, Node *node, const Operator *op) {
  const int64_t axis = moved_axis(node_axis(node), layout->rank);
  if (!op->moves && axis != layout->rank - 1) return OK;
  node_set_integer(node, "axis", axis);
  return move_first_input(layout, node);
}

// A list that newer opsets take as an input, and older ones as an attribute.
typedef struct {
  int64_t items[2 * MAX_RANK];
  int count; // 0 if absent, and -1 if it is not constant
  int input;
  const char *name;
} Operand;

static Operand read_operand(const Node *node, int input, const char *name) {
  Operand operand = {.input = input, .name = name};
  const Attribute *attribute = node_attribute(node, name);
  const Tensor *tensor = value_constant(node_input(node, input));
  const int64_t count = tensor ? tensor->count : attribute ? attribute->count : 0;
  const bool unknown = (node_input(node, input) && (!tensor || attribute)) ||
                       (attribute && attribute->kind != ATTRIBUTE_INTS);
  operand.count = unknown || count > COUNT_OF(operand.items) ? -1 : (int)count;
  for (int i = 0; i < operand.count; i++)
    operand.items[i] = tensor ? tensor_integer_at(tensor, i) : attribute->integers[i];
  return operand;
}

static void write_operand(Layout *layout, Node *node, const Operand *operand) {
  if (node->input_count == 1) {
    node_set_integers(node, operand->name, operand->items, operand->count);
    return;
  }
  const ElementType type =
      node_is(node, "Slice") ? fact_of(layout, node->inputs[1])->type : TYPE_I64;
  void *elements;
  node_set_input(node, operand->input,
                 rewrite_new_constant(layout->rewriter, operand->name, type, 1,
                                      &(int64_t){operand->count}, &elements));
  convert_elements(TYPE_I64, operand->items, 0, type, elements, 0, operand->count);
}

static void write_moved_axes(Layout *layout, Node *node, Operand axes) {
  for (int i = 0; i < axes.count; i++)
    axes.items[i] = moved_axis(axes.items[i], layout->rank);
  write_operand(layout, node, &axes);
}

static Status move_slice(Layout *layout, Node *node) {
  Operand axes = read_operand(node, 3, "axes");
  if (axes.count == 0) {
    axes.count = read_operand(node, 1, "starts").count;
    for (int i = 0; i < axes.count; i++)
      axes.items[i] = i;
  }
  if (axes.count <= 0) return OK;
  write_moved_axes(layout, node, axes);
  return move_first_input(layout, node);
}

static Status move_pad(Layout *layout, Node *node) {
  const int rank = layout->rank;
  const Operand axes = read_operand(node, 3, "axes"), pads = read_operand(node, 1, "pads");
  if (axes.count > 0) {
    write_moved_axes(layout, node, axes);
  } else {
    if (axes.count < 0 || pads.count != 2 * rank) return OK;
    Operand moved = pads;
    for (int i = 0; i < 2 * rank; i++)
      moved.items[i / rank * rank + moved_axis(i % rank, rank)] = pads.items[i];
    write_operand(layout, node, &moved);
  }
  return move_first_input(layout, node);
}

static Status move_reduction(Layout *layout, Node *node) {
  const Operand axes = read_operand(node, 1, "axes");
  if (axes.count <= 0) return OK;
  unsigned mask;
  TRY(resolve_axes(axes.items, axes.count, layout->rank, &mask));
  // What is left has the same order in both layouts if it lacks the channels, or all of the image.
  const bool keeps_axes = node_integer(node, "keepdims", 1);
  if (!keeps_axes && !(mask & 2) && (mask | 3) != (1U << layout->rank) - 1) return OK;
  write_moved_axes(layout, node, axes);
  TRY(read_twin(layout, node, 0));
  return keeps_axes ? restore_outputs(layout, node) : rewrite_commit(layout->rewriter, node);
}

static Status join_transposes(Layout *layout, Node *node) {
  int64_t permutation[MAX_RANK];
  read_permutation(node, layout->rank, permutation);
  for (int i = 0; i < layout->rank; i++)
    permutation[i] = moved_axis(permutation[i], layout->rank);
  node_set_input(node, 0, layout->twins[node->inputs[0]->id].value);
  if (keeps_order(permutation, layout->rank)) {
    node_set_operator(node, DOMAIN_ONNX, "Identity");
    node_remove_attribute(node, "perm");
  } else {
    node_set_integers(node, "perm", permutation, layout->rank);
  }
  return rewrite_commit(layout->rewriter, node);
}

// Otherwise the planar image would be computed for its shape alone.
static Status gather_shape(Layout *layout, Node *node) {
  Rewriter *rewriter = layout->rewriter;
  const int rank = layout->rank;
  int64_t start = node_integer(node, "start", 0), end = node_integer(node, "end", rank);
  start = clamp_i64(start < 0 ? start + rank : start, 0, rank);
  end = clamp_i64(end < 0 ? end + rank : end, start, rank);
  int64_t axes[MAX_RANK];
  for (int64_t axis = start; axis < end; axis++)
    axes[axis - start] = moved_axis(axis, rank);
  Node *shape = graph_add_node(
      rewriter->graph, node,
      (NodeSpec){"Shape", .like = node, INPUTS(layout->twins[node->inputs[0]->id].value)});
  TRY(rewrite_commit(rewriter, shape));
  Value *indices = rewrite_new_integers(rewriter, "axes", axes, (int)(end - start));
  Node *gather =
      graph_add_node(rewriter->graph, node,
                     (NodeSpec){"Gather", .like = node, INPUTS(shape->outputs[0], indices)});
  node_swap_outputs(gather, 0, node, 0);
  node_remove(node);
  return rewrite_commit(rewriter, gather);
}

// Quantization with one scale, and the averages of levels, which can be told their layout.
static Status move_quantized(Layout *layout, Node *node) {
  if (!is_quantize(node) && !is_dequantize(node)) {
    if (node_integer(node, "channels_last", 0)) return OK;
    node_set_integer(node, "channels_last", true);
  } else {
    const Fact *scale = fact_of(layout, node->inputs[1]);
    if (scale->rank < 0 || scale->rank > 1 || !dim_is(fact_count(scale), 1) ||
        !type_in(fact_of(layout, node->outputs[0])->type, TYPES_UNPACKED))
      return OK;
  }
  return move_first_input(layout, node);
}

// QuantizedConv has its residual and its layout attributes where Conv has them. In a model that
// ONNX Runtime saved, its channels may be last from the start.
static bool chooses_layout(const Node *node) {
  return is_internal_convolution(node) || (node_is_in(node, DOMAIN_INTERNAL, "QuantizedConv") &&
                                           !node_integer(node, "output_channels_last", false));
}

// For an operator whose input 0 has a twin.
static Status renumber_axes(Layout *layout, Node *node, const Operator *op) {
  switch (op->axes) {
  case AXES_ONE: return move_along_axis(layout, node, op);
  case AXES_REDUCED: return move_reduction(layout, node);
  case AXES_SLICED: return move_slice(layout, node);
  case AXES_PADDED: return move_pad(layout, node);
  case AXES_PERMUTED: return join_transposes(layout, node);
  case AXES_MEASURED: return gather_shape(layout, node);
  case AXES_OF_IMAGE: return move_to_internal(layout, node);
  case AXES_QUANTIZED: return move_quantized(layout, node);
  default: return OK;
  }
}

static Status move_node(Layout *layout, Node *node) {
  const Operation *operation = inference_operation(layout->rewriter->inference, node);
  if (!operation || !node_input(node, 0) || !node->outputs[0]) return OK;
  const Fact *output = fact_of(layout, node->outputs[0]);
  if (output->rank < 0) return OK; // Among them the nodes that their rule refuses
  layout->rank = output->rank;
  if (chooses_layout(node)) return move_convolution(layout, node);
  const bool broadcasts = node->opset >= 7 || *node->domain || node->input_count == 1;
  const Operator *op = operation->op;
  const bool joins = op->axes == AXES_ONE && op->moves == ALL_INPUTS;
  if ((op->flags & OP_ELEMENTWISE && broadcasts) || joins) {
    for (int i = 0; i < node->input_count; i++)
      if (is_last_already(layout, node->inputs[i]) &&
          fact_of(layout, node->inputs[i])->rank == layout->rank)
        return move_all_inputs(layout, node, joins);
    return OK;
  }
  layout->rank = fact_of(layout, node->inputs[0])->rank;
  const Value *planar = node->inputs[0];
  if (!is_last_already(layout, planar)) return OK;
  TRY(renumber_axes(layout, node, op));
  if (node->graph && node->inputs[0] == planar)
    rewrite_decline(layout->rewriter, node, "it needs its input transposed back to channels first");
  return OK;
}

static bool passes_layout(const Operator *op) {
  return op->flags & OP_ELEMENTWISE || (op->axes == AXES_ONE && op->moves) ||
         op->axes == AXES_SLICED || op->axes == AXES_PADDED || op->axes == AXES_OF_IMAGE ||
         op->axes == AXES_QUANTIZED;
}

static bool wants_channels_last(const Layout *layout, const Node *node, const Operator *op) {
  if (op->axes != AXES_PERMUTED) return chooses_layout(node) || op->axes == AXES_OF_IMAGE;
  const int rank = fact_of(layout, node->outputs[0])->rank;
  int64_t permutation[MAX_RANK];
  read_permutation(node, rank, permutation);
  for (int i = 0; i < rank; i++)
    permutation[i] = moved_axis(permutation[i], rank);
  return rank > 3 && keeps_order(permutation, rank);
}

static void mark_wanted_values(Layout *layout) {
  Rewriter *rewriter = layout->rewriter;
  for (const Node *node = rewriter->graph->last; node; node = node->previous) {
    const Operation *operation = inference_operation(rewriter->inference, node);
    if (!operation) continue;
    if (wants_channels_last(layout, node, operation->op))
      layout->twins[node->inputs[0]->id].is_wanted = true;
    for (int out = 0; out < node->output_count && passes_layout(operation->op); out++) {
      const Value *output = node->outputs[out];
      if (!output || !layout->twins[output->id].is_wanted) continue;
      for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i] &&
            fact_of(layout, node->inputs[i])->rank == fact_of(layout, output)->rank)
          layout->twins[node->inputs[i]->id].is_wanted = true;
      break;
    }
  }
}

static bool is_view(const Rewriter *rewriter, const Node *node) {
  const Operation *operation = node ? inference_operation(rewriter->inference, node) : NULL;
  return operation && operation->op->flags & OP_VIEW;
}

static bool shuffles_pixels(const Node *node) {
  return node_is(node, "DepthToSpace") || node_is(node, "SpaceToDepth");
}

// An image that a Transpose makes, perhaps of tokens, may as well be made with its channels last:
// the further Transpose is joined with that one, here or in the binding.
static Status adopt_transposed(Layout *layout, Value *image) {
  enum { FEWEST_CHANNELS = 8 }; // Arithmetic on fewer is quicker in planes
  if (!image || !layout->twins[image->id].is_wanted || layout->twins[image->id].value) return OK;
  const Node *origin = image->producer;
  for (int views = 0; views < MOST_VIEWS && is_view(layout->rewriter, origin); views++)
    origin = origin->inputs[0]->producer;
  const Fact *fact = fact_of(layout, image);
  if (!(node_is(origin, "Transpose") || shuffles_pixels(origin)) || fact->rank < 3 ||
      !type_in(fact->type, TYPES_UNPACKED) ||
      dim_at_most(fact->dims[1], dim_of(FEWEST_CHANNELS - 1)))
    return OK;
  Node *following = image->producer->next;
  Value *twin = image;
  layout->rank = fact->rank;
  TRY(make_twin(layout, following, &twin));
  layout->twins[image->id] = (Twin){.value = twin, .is_source = true};
  return OK;
}

Status put_channels_last(Rewriter *rewriter) {
  Layout layout = {rewriter};
  const Node *convolution = rewriter->graph->first;
  while (convolution && !chooses_layout(convolution))
    convolution = convolution->next;
  if (!convolution) return OK;
  layout.twins = NEW_ARRAY(rewriter->options->scratch, Twin, rewriter->model->value_limit);
  mark_wanted_values(&layout);
  FOR_EACH_NODE(node, rewriter->graph) {
    Value *output = node_output(node, 0);
    TRY(move_node(&layout, node));
    TRY(adopt_transposed(&layout, output));
  }
  // Transposes that cancelled out would stand between the nodes that later passes fuse.
  FOR_EACH_NODE(node, rewriter->graph)
    if (node_is(node, "Identity") && node->outputs[0])
      value_replace_uses(node->outputs[0], node->inputs[0]);
  return OK;
}

// Then the binding joins the Transposes, and they may well cancel.
static bool is_only_transposed(const Rewriter *rewriter, const Value *value, int views) {
  FOR_EACH_USE(use, value)
    if (!node_is(use->node, "Transpose") && !node_is(use->node, "Shape") &&
        !(views > 0 && (is_view(rewriter, use->node) || shuffles_pixels(use->node)) &&
          is_only_transposed(rewriter, use->node->outputs[0], views - 1)))
      return false;
  return true;
}

Status write_planar_outputs(Rewriter *rewriter) {
  FOR_EACH_NODE(node, rewriter->graph) {
    if (!node_is(node, "Transpose") || !inference_operation(rewriter->inference, node) ||
        rewrite_fact(rewriter, node->outputs[0])->rank < 0 || !value_sole_reader(node->inputs[0]))
      continue;
    Node *conv = node->inputs[0]->producer;
    if (!is_internal_convolution(conv) || node_input(conv, CONV_RESIDUAL) ||
        !node_integer(conv, "output_channels_last", false))
      continue;
    const int rank = rewrite_fact(rewriter, node->inputs[0])->rank;
    int64_t permutation[MAX_RANK];
    read_permutation(node, rank, permutation);
    for (int i = 0; i < rank; i++)
      permutation[i] = planar_axis(permutation[i], rank);
    if (!keeps_order(permutation, rank) ||
        is_only_transposed(rewriter, node->outputs[0], MOST_VIEWS))
      continue;
    node_set_integer(conv, "output_channels_last", false);
    node_swap_outputs(conv, 0, node, 0);
    node_remove(node);
    TRY(rewrite_commit(rewriter, conv));
  }
  return OK;
}
