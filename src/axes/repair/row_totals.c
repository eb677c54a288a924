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
    node_swap_outputs(value->producer, 0, repair->node, output);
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

static const Declared *any_shape(Repair *repair, ElementType type) {
  Declared *declared = NEW(repair->arena, Declared);
  *declared = (Declared){.kind = KIND_TENSOR, .type = type, .rank = -1};
  return declared;
}

// Adds a node to the end of the body, to put the axis of the one row back or to take it away.
static Value *add_in_body(Repair *repair, Graph *body, const char *op_type, Value *value,
                          int64_t axis) {
  Node *node = graph_add_node(body, NULL, (NodeSpec){op_type, .like = repair->node, INPUTS(value)});
  if (node->opset >= 13)
    node_set_input(node, 1, add_number(repair, axis));
  else
    node_set_integers(node, "axes", &axis, 1);
  return node->outputs[0];
}

void run_on_each_row(Repair *repair, const Edit *edit) {
  Node *node = repair->node;
  const Fact **facts = repair->trace->facts;
  Graph *body = graph_new(repair->model, "one_row");
  Value **inputs = arena_copy(repair->arena, node->inputs, node->input_count * sizeof(Value *));
  ValueList scanned = {0};
  LIST(int64_t) input_axes = {0}, output_axes = {0};
  for (int slot = 0; slot < node->input_count; slot++) {
    const int64_t axis = edit->entries[slot].number;
    if (axis == NO_BATCH) continue;
    PUSH(repair->arena, scanned, inputs[slot]);
    PUSH(repair->arena, input_axes, axis);
    const Declared *declared = any_shape(repair, facts[edit->node->inputs[slot]->id]->type);
    inputs[slot] =
        add_in_body(repair, body, "Unsqueeze", graph_add_input(body, "row", declared), axis);
  }
  Node *inner = graph_add_node(body, NULL,
                               (NodeSpec){.op_type = node->op_type,
                                          .domain = node->domain,
                                          .like = node,
                                          .inputs = inputs,
                                          .input_count = node->input_count,
                                          .output_count = node->output_count});
  node_copy_attributes(inner, node);
  for (int i = 0; i < node->output_count; i++) {
    PUSH(repair->arena, output_axes, edit->entries[node->input_count + i].number);
    Value *row = add_in_body(repair, body, "Squeeze", inner->outputs[i], output_axes.items[i]);
    graph_add_output(body, row->name, row, any_shape(repair, TYPE_F32));
  }
  Node *scan = add_node(repair, (NodeSpec){.op_type = "Scan",
                                           .inputs = scanned.items,
                                           .input_count = scanned.count,
                                           .output_count = node->output_count})
                   ->producer;
  node_set_attribute(scan, (Attribute){.name = "body", .kind = ATTRIBUTE_GRAPH, .graph = body});
  node_set_integer(scan, "num_scan_inputs", scanned.count);
  node_set_integers(scan, "scan_input_axes", input_axes.items, input_axes.count);
  node_set_integers(scan, "scan_output_axes", output_axes.items, output_axes.count);
  for (int i = 0; i < node->output_count; i++)
    if (node->outputs[i]) node_swap_outputs(scan, i, node, i);
}
