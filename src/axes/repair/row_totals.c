#include "axes/repair/row_totals.h"

static Value *add_unary(Repair *repair, const char *op_type, Value *value) {
  return add_node(repair, (NodeSpec){op_type, INPUTS(value)});
}

static Value *add_scalar(Repair *repair, ElementType type, int64_t number) {
  return add_constant(repair, type, 0, NULL, &number);
}

// The axes are an attribute before opset `since`, and an input from then on.
static Value *add_with_axes(Repair *repair, const char *op_type, int since, Value *value,
                            const int64_t *axes, int count) {
  if (model_opset(repair->model, DOMAIN_ONNX) >= since)
    return add_binary(repair, op_type, value, add_list(repair, axes, count));
  value = add_unary(repair, op_type, value);
  node_set_integers(value->producer, "axes", axes, count);
  return value;
}

// The new value takes the name, the declaration and the readers of the node's output.
static void take_over(Repair *repair, int output, Value *value) {
  if (node_output(repair->node, output))
    node_swap_outputs(value->producer, value->slot, repair->node, output);
}

// [outer,1,inner,1]. A factor that is no number is what remains of the axis of `like`.
static Value *repeat_counts(Repair *repair, const Spread *spread, Value *like) {
  const int64_t counts[] = {spread->outer, 1, spread->inner, 1};
  if (spread->outer > 0 && spread->inner > 0) return add_list(repair, counts, COUNT_OF(counts));
  Value *size = add_binary(repair, "Gather", add_unary(repair, "Shape", like),
                           add_number(repair, spread->like_axis));
  const SizeEntry known = {ENTRY_ROWS, max_i64(spread->outer, spread->inner)};
  Value *open = add_binary(repair, "Div", size, spell_sizes(repair, &known, 1));
  Value *pieces[COUNT_OF(counts)];
  for (int i = 0; i < COUNT_OF(counts); i++)
    pieces[i] = counts[i] < 0 ? open : add_number(repair, counts[i]);
  const NodeSpec concat = {"Concat", .inputs = pieces, .input_count = COUNT_OF(pieces)};
  return with_integer(add_node(repair, concat), "axis", 0);
}

static Value *spread_rows(Repair *repair, Value *value, const Spread *spread, Value *like) {
  if (!spread->sizes) {
    int64_t axes[MAX_RANK];
    for (int i = 0; i < spread->gap; i++)
      axes[i] = i + 1;
    return spread->gap ? add_with_axes(repair, "Unsqueeze", 13, value, axes, spread->gap) : value;
  }
  if (!flow_is_plain(spread->flow)) {
    const int64_t view[] = {1, -1, 1,
                            dims_product(spread->sizes, spread->flow.axis + 1, spread->rank)};
    value = add_binary(repair, "Reshape", value, add_list(repair, view, COUNT_OF(view)));
    value = add_binary(repair, model_opset(repair->model, DOMAIN_ONNX) >= 8 ? "Expand" : "Tile",
                       value, repeat_counts(repair, spread, like));
  }
  return add_binary(repair, "Reshape", value, add_list(repair, spread->sizes, spread->rank));
}

void spread_input(Repair *repair, const Edit *edit) {
  Node *node = repair->node;
  Value *like = edit->spread.like < 0 ? NULL : node->inputs[edit->spread.like];
  node_set_input(node, edit->slot,
                 spread_rows(repair, node->inputs[edit->slot], &edit->spread, like));
}

Value *separate_rows(Repair *repair, const Edit *edit) {
  return add_binary(repair, "Reshape", repair->node->inputs[0],
                    spell_sizes(repair, edit->entries, 3));
}

// ---- Dynamic quantization

// The least or the greatest element of each row, with axes of size 1 in the place of the others.
static Value *row_extreme(Repair *repair, const char *op_type, Value *value, const Spread *rows) {
  int64_t axes[MAX_RANK];
  int count = 0;
  for (int axis = 0; axis < rows->rank; axis++)
    if (axis != rows->flow.axis) axes[count++] = axis;
  return count ? add_with_axes(repair, op_type, 18, value, axes, count) : value;
}

// The operator's definition, step by step. A row of zeros gets the scale 1, as runtimes give it.
void quantize_by_row(Repair *repair, const Edit *edit) {
  Value *input = repair->node->inputs[0];
  Value *rows = edit->entries ? separate_rows(repair, edit) : input;
  Value *bottom = add_scalar(repair, TYPE_F32, 0), *top = add_scalar(repair, TYPE_F32, 255);
  Value *low =
      add_binary(repair, "Min", row_extreme(repair, "ReduceMin", rows, &edit->spread), bottom);
  Value *high =
      add_binary(repair, "Max", row_extreme(repair, "ReduceMax", rows, &edit->spread), bottom);
  Value *scale = add_binary(repair, "Div", add_binary(repair, "Sub", high, low), top);
  scale = add_node(repair, (NodeSpec){"Where", INPUTS(add_binary(repair, "Equal", high, low),
                                                      add_scalar(repair, TYPE_F32, 1), scale)});
  Value *zero = add_unary(repair, "Neg", add_binary(repair, "Div", low, scale));
  zero =
      add_unary(repair, "Round", add_node(repair, (NodeSpec){"Clip", INPUTS(zero, bottom, top)}));

  Value *levels = add_unary(repair, "Round", add_binary(repair, "Div", rows, scale));
  levels = add_node(
      repair, (NodeSpec){"Clip", INPUTS(add_binary(repair, "Add", levels, zero), bottom, top)});
  levels = add_cast(repair, levels, TYPE_F32, TYPE_U8);
  if (edit->entries)
    levels = add_binary(repair, "Reshape", levels, add_unary(repair, "Shape", input));
  Value *list = add_number(repair, -1);
  take_over(repair, 0, levels);
  take_over(repair, 1, add_binary(repair, "Reshape", scale, list));
  take_over(repair, 2,
            add_cast(repair, add_binary(repair, "Reshape", zero, list), TYPE_F32, TYPE_U8));
}

// The node again, on another input and without its zero point.
static Value *add_product(Repair *repair, Value *input) {
  const Node *node = repair->node;
  Value *product = add_binary(repair, node->op_type, input, node->inputs[1]);
  node_copy_attributes(product->producer, node);
  if (node_input(node, 3)) node_set_input(product->producer, 3, node->inputs[3]);
  return product;
}

// Runtimes take only one zero point. But (x - zero) * w is x * w - zero * (1 * w), and in integers
// exactly so.
void subtract_row_zeros(Repair *repair, const Edit *edit) {
  Value *input = repair->node->inputs[0];
  bool is_known = true;
  for (int i = 0; i < edit->count; i++)
    is_known &= edit->entries[i].kind == ENTRY_FIXED;
  Value *sizes = is_known ? spell_sizes(repair, edit->entries, edit->count)
                          : adjust_sizes(repair, add_unary(repair, "Shape", input), edit->entries,
                                         edit->count);
  Value *ones = add_binary(repair, "Expand", add_scalar(repair, edit->type, 1), sizes);
  Value *product = add_product(repair, input);
  Value *zeros = add_cast(repair, repair->node->inputs[2], edit->type, TYPE_I32);
  zeros = spread_rows(repair, zeros, &edit->spread, product);
  Value *excess = add_binary(repair, "Mul", zeros, add_product(repair, ones));
  take_over(repair, 0, add_binary(repair, "Sub", product, excess));
}

// ---- One row at a time

// Of the type that the value has in the trace.
static const Declared *any_shape(Repair *repair, const Value *traced) {
  const ElementType type = repair->trace->facts[traced->id]->type;
  Declared *declared = NEW(repair->arena, Declared);
  *declared = (Declared){.kind = KIND_TENSOR, .type = type, .rank = -1};
  return declared;
}

// Adds a node to the end of the body. `numbers` are a Reshape's target, or else one axis.
static Value *add_in_body(Repair *repair, Graph *body, const char *op_type, Value *value,
                          const int64_t *numbers, int count) {
  Node *node = graph_add_node(body, NULL, (NodeSpec){op_type, .like = repair->node, INPUTS(value)});
  if (node->opset >= 13 || node_is(node, "Reshape"))
    node_set_input(node, 1, add_list(repair, numbers, count));
  else
    node_set_integers(node, "axes", numbers, count);
  return node->outputs[0];
}

// Of a value whose batch is merged with another axis: its sizes at one row, and how many of those
// elements lie before and after the batch.
typedef struct {
  int64_t sizes[MAX_RANK], before, after;
  int rank;
} MergedRow;

static MergedRow merged_row(const Repair *repair, const Value *traced, Flow flow) {
  const Fact *fact = repair->trace->facts[traced->id];
  MergedRow row = {.rank = fact->rank};
  for (int axis = 0; axis < fact->rank; axis++)
    row.sizes[axis] = fact->dims[axis].value;
  row.before = dims_product(row.sizes, 0, flow.axis) * flow.outer.value;
  row.after = dims_product(row.sizes, flow.axis + 1, row.rank) * flow.inner.value;
  return row;
}

// Hands one row of an operand to the body, in the shape that the original had. Replaces `*operand`
// by what is to be scanned, along `*axis`.
static Value *enter_row(Repair *repair, Graph *body, const Value *traced, Flow flow,
                        Value **operand, int64_t *axis) {
  Value *inside = graph_add_input(body, "row", any_shape(repair, traced));
  *axis = flow_is_plain(flow) ? max_i64(flow.axis, 0) : 1;
  if (flow.axis == EXTRA_AXIS) return inside;
  if (flow_is_plain(flow)) return add_in_body(repair, body, "Unsqueeze", inside, axis, 1);
  const MergedRow row = merged_row(repair, traced, flow);
  const int64_t view[] = {row.before, -1, row.after};
  *operand = add_binary(repair, "Reshape", *operand, add_list(repair, view, COUNT_OF(view)));
  return add_in_body(repair, body, "Reshape", inside, row.sizes, row.rank);
}

// Makes one row of a result an output of the body. Returns the axis along which to stack it.
static int64_t leave_row(Repair *repair, Graph *body, const Value *traced, Value *inside) {
  const Flow flow = repair->trace->flows[traced->id];
  const int64_t axis = flow_is_plain(flow) ? flow.axis : 1;
  if (flow_is_plain(flow)) {
    inside = add_in_body(repair, body, "Squeeze", inside, &axis, 1);
  } else {
    const MergedRow row = merged_row(repair, traced, flow);
    inside = add_in_body(repair, body, "Reshape", inside, (int64_t[]){row.before, row.after}, 2);
  }
  graph_add_output(body, inside->name, inside, any_shape(repair, traced));
  return axis;
}

static Value *merge_again(Repair *repair, const Value *traced, Value *stacked) {
  const Flow flow = repair->trace->flows[traced->id];
  if (flow_is_plain(flow)) return stacked;
  MergedRow row = merged_row(repair, traced, flow);
  row.sizes[flow.axis] = -1;
  return add_binary(repair, "Reshape", stacked, add_list(repair, row.sizes, row.rank));
}

void run_on_each_row(Repair *repair, const Edit *edit) {
  Arena *arena = repair->arena;
  Node *node = repair->node;
  const Node *traced = edit->node;
  Graph *body = graph_new(repair->model, "one_row");
  Value **inputs = arena_copy(arena, node->inputs, node->input_count * sizeof(Value *));
  Value **scanned = NEW_ARRAY(arena, Value *, node->input_count);
  int64_t *axes = NEW_ARRAY(arena, int64_t, node->input_count + node->output_count);
  int count = 0, results = 0;
  for (int slot = 0; slot < node->input_count; slot++) {
    if (edit->operands[slot].kind != FLOW_ROWS) continue;
    scanned[count] = inputs[slot];
    inputs[slot] = enter_row(repair, body, traced->inputs[slot], edit->operands[slot],
                             &scanned[count], &axes[count]);
    count++;
  }
  NodeSpec spec = {.op_type = node->op_type,
                   .domain = node->domain,
                   .like = node,
                   .inputs = inputs,
                   .input_count = node->input_count,
                   .output_count = node->output_count};
  Node *inner = graph_add_node(body, NULL, spec);
  node_copy_attributes(inner, node);
  int *slots = NEW_ARRAY(arena, int, node->output_count);
  for (int i = 0; i < node->output_count; i++) {
    if (!traced->outputs[i] || repair->trace->flows[traced->outputs[i]->id].kind != FLOW_ROWS)
      continue;
    axes[count + results] = leave_row(repair, body, traced->outputs[i], inner->outputs[i]);
    slots[results++] = i;
  }

  spec = (NodeSpec){
      .op_type = "Scan", .inputs = scanned, .input_count = count, .output_count = results};
  Node *scan = add_node(repair, spec)->producer;
  node_set_attribute(scan, (Attribute){.name = "body", .kind = ATTRIBUTE_GRAPH, .graph = body});
  node_set_integer(scan, "num_scan_inputs", count);
  node_set_integers(scan, "scan_input_axes", axes, count);
  node_set_integers(scan, "scan_output_axes", axes + count, results);
  for (int i = 0; i < results; i++)
    take_over(repair, slots[i], merge_again(repair, traced->outputs[slots[i]], scan->outputs[i]));
}
