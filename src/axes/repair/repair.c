#include "axes/repair/repair.h"

#include <string.h>

#include "axes/repair/new_nodes.h"
#include "axes/repair/row_totals.h"
#include "axes/trace/diagnosis.h"
#include "graph/copy.h"
#include "graph/edit.h"
#include "optimize/blocked/unblock.h"

static void index_nodes(Repair *repair, const Graph *graph) {
  FOR_EACH_NODE(node, graph) {
    repair->nodes[node->id] = node;
    for (int body = 0; body < node_body_count(node); body++)
      index_nodes(repair, node_body(node, body));
  }
}

static void edit_size_operand(Repair *repair, const Edit *edit) {
  bool reads_old = false;
  for (int i = 0; i < edit->count; i++)
    reads_old |= edit->entries[i].kind == ENTRY_KEPT || edit->entries[i].kind == ENTRY_SCALED;
  Value *sizes;
  if (reads_old) {
    Value *old = add_cast(repair, repair->node->inputs[edit->slot], edit->type, TYPE_I64);
    sizes = adjust_sizes(repair, old, edit->entries, edit->count);
  } else {
    sizes = spell_sizes(repair, edit->entries, edit->count);
  }
  node_set_input(repair->node, edit->slot, add_cast(repair, sizes, TYPE_I64, edit->type));
}

static void edit_attribute(Repair *repair, const Edit *edit) {
  int64_t *numbers = NEW_ARRAY(repair->arena, int64_t, edit->count);
  for (int i = 0; i < edit->count; i++)
    numbers[i] = edit->entries[i].number;
  if (edit->count == 0)
    node_remove_attribute(repair->node, edit->attribute);
  else if (edit->is_list)
    node_set_integers(repair->node, edit->attribute, numbers, edit->count);
  else
    node_set_integer(repair->node, edit->attribute, numbers[0]);
}

// Repeats the whole value along an axis, once for each row.
static Value *repeat_rows(Repair *repair, Value *value, int rank, int axis, bool is_one) {
  SizeEntry entries[MAX_RANK];
  for (int i = 0; i < rank; i++)
    entries[i] = (SizeEntry){i == axis ? ENTRY_ROWS : ENTRY_FIXED, 1};
  bool expands = is_one && model_opset(repair->model, DOMAIN_ONNX) >= 8;
  return add_binary(repair, expands ? "Expand" : "Tile", value, spell_sizes(repair, entries, rank));
}

// Where the first row's parts lie along the axis, as [inner] or [outer,inner].
static Value *first_row_indices(Repair *repair, Flow flow) {
  int64_t dims[] = {flow.outer.value, flow.inner.value};
  int64_t *indices = NEW_ARRAY(repair->arena, int64_t, dims[0] * dims[1]);
  for (int64_t i = 0; i < dims[0] * dims[1]; i++)
    indices[i] = i / dims[1] * repair->trace->baked * dims[1] + i % dims[1];
  int rank = dims[0] == 1 ? 1 : 2;
  return add_constant(repair, TYPE_I64, rank, dims + 2 - rank, indices);
}

// Of a stored constant, only the first row is kept in the file.
static Value *first_row(Repair *repair, Value *value, Flow flow) {
  const Tensor *whole = value_constant(value);
  if (!whole || type_in(whole->type, TYPES_PACKED | TYPE_BIT(TYPE_STRING))) {
    Value *row = add_binary(repair, "Gather", value, first_row_indices(repair, flow));
    return with_integer(row, "axis", flow.axis);
  }
  Tensor shape = *whole;
  shape.dims[flow.axis] = flow.inner.value;
  Tensor *row = tensor_new(repair->arena, shape.type, shape.rank, shape.dims);
  size_t run = dims_product(shape.dims, flow.axis, shape.rank) * type_size(shape.type);
  for (int64_t i = 0; i < dims_product(shape.dims, 0, flow.axis); i++)
    memcpy((char *)row->data + i * run, (const char *)whole->data + i * run * repair->trace->baked,
           run);
  return graph_add_constant(repair->model->graph, value->name, row);
}

// Each row's number times the step, shaped to broadcast against the indices.
static Value *row_offsets(Repair *repair, const Stretch *stretch) {
  Flow flow = stretch->flow;
  Value *count = add_binary(repair, "Gather", live_rows(repair),
                            add_constant(repair, TYPE_I64, 0, NULL, &(int64_t){0}));
  Value *numbers = add_node(
      repair,
      (NodeSpec){"Range", INPUTS(add_constant(repair, TYPE_I64, 0, NULL, &(int64_t){0}), count,
                                 add_constant(repair, TYPE_I64, 0, NULL, &(int64_t){1}))});
  if (flow.inner.value != 1) {
    numbers = add_binary(repair, "Reshape", numbers, add_list(repair, (int64_t[]){-1, 1}, 2));
    numbers =
        add_binary(repair, "Tile", numbers, add_list(repair, (int64_t[]){1, flow.inner.value}, 2));
  }
  int64_t shape[MAX_RANK], columns = flow.column == ALL_COLUMNS ? 1 : stretch->columns;
  for (int axis = 0; axis < stretch->rank; axis++)
    shape[axis] = axis == flow.axis ? -1 : 1;
  if (stretch->rank > 1 || flow.inner.value != 1)
    numbers = add_binary(repair, "Reshape", numbers, add_list(repair, shape, stretch->rank));
  int64_t *steps = NEW_ARRAY(repair->arena, int64_t, columns);
  steps[max_i64(flow.column, 0)] = flow.step.value;
  return add_binary(repair, "Mul", numbers, add_list(repair, steps, columns));
}

// Counts negative indices from the end of a row of that length. A lookup does that, and still
// refuses an index outside the row, as the original did.
static Value *place_in_row(Repair *repair, Value *indices, ElementType type, int64_t length) {
  Value *places = add_node(
      repair, (NodeSpec){"Range", INPUTS(add_constant(repair, type, 0, NULL, &(int64_t){0}),
                                         add_constant(repair, type, 0, NULL, &length),
                                         add_constant(repair, type, 0, NULL, &(int64_t){1}))});
  return add_binary(repair, "Gather", places, indices);
}

static Value *stretch_value(Repair *repair, Value *value, const Edit *edit) {
  const Stretch *stretch = &edit->stretch;
  Flow flow = stretch->flow;
  if (stretch->repeats && !dim_is(flow.outer, 1)) {
    Value *indices = repeat_rows(repair, first_row_indices(repair, flow), 2, 1, false);
    indices = add_binary(repair, "Reshape", indices, add_number(repair, -1));
    return with_integer(add_binary(repair, "Gather", value, indices), "axis", flow.axis);
  }
  if (stretch->takes_first_row) value = first_row(repair, value, flow);
  if (stretch->repeats)
    value = repeat_rows(repair, value, stretch->rank, flow.axis, flow_is_plain(flow));
  if (stretch->wraps) value = place_in_row(repair, value, edit->type, flow.step.value);
  if (!stretch->adds_step) return value;
  Value *offsets = add_cast(repair, row_offsets(repair, stretch), TYPE_I64, edit->type);
  return add_binary(repair, "Add", value, offsets);
}

// Readers in one graph that need the same thing share it: a mask serves every layer.
static void stretch_input(Repair *repair, const Edit *edit) {
  Value *value = repair->node->inputs[edit->slot];
  const Stretch *stretch = &edit->stretch;
  const Flow *flow = &stretch->flow;
  const int64_t key[] = {value->id,        (intptr_t)repair->node->graph,
                         flow->axis,       flow->outer.value,
                         flow->step.value, flow->column,
                         stretch->repeats};
  Value *stretched = map_get_bytes(&repair->stretched, key, sizeof key);
  if (!stretched) {
    stretched = stretch_value(repair, value, edit);
    map_set_bytes(&repair->stretched, arena_copy(repair->arena, key, sizeof key), sizeof key,
                  stretched);
  }
  node_set_input(repair->node, edit->slot, stretched);
}

// Exchanges the first two axes of the value as [first, second, the rest].
static Value *swap_leading(Repair *repair, Value *value, int64_t first, int64_t second,
                           int64_t rest) {
  value =
      add_binary(repair, "Reshape", value, add_list(repair, (int64_t[]){first, second, rest}, 3));
  value = add_node(repair, (NodeSpec){"Transpose", INPUTS(value)});
  node_set_integers(value->producer, "perm", (int64_t[]){1, 0, 2}, 3);
  return value;
}

static void reorder_input(Repair *repair, Reorder order) {
  Value *value = repair->node->inputs[0];
  if (order.from != 1) value = swap_leading(repair, value, order.from, -1, order.row / order.from);
  if (order.to != 1) value = swap_leading(repair, value, -1, order.to, order.row / order.to);
  node_set_input(repair->node, 0, value);
}

static void replace_gemm(Repair *repair) {
  Node *node = repair->node;
  Value *weights = node->inputs[1];
  if (node_integer(node, "transB", 0))
    weights = add_node(repair, (NodeSpec){"Transpose", INPUTS(weights)});
  Value *result = add_binary(repair, "MatMul", node->inputs[0], weights);
  if (node_input(node, 2)) result = add_binary(repair, "Add", result, node->inputs[2]);
  node_swap_outputs(result->producer, 0, node, 0);
}

static void apply_edit(Repair *repair, const Edit *edit) {
  Node *node = repair->node = repair->nodes[edit->node->id];
  if (edit->makes_rows) value_declare(node->outputs[0], NULL);
  if (edit->op_type) {
    while (node->attribute_count)
      node_remove_attribute(node, node->attributes[0].name);
    node_truncate_inputs(node, 1);
    node_set_operator(node, DOMAIN_ONNX, edit->op_type);
    if (edit->count == 0) return;
  }
  if (edit->kind == EDIT_SIZES) edit_size_operand(repair, edit);
  if (edit->kind == EDIT_ATTRIBUTE) edit_attribute(repair, edit);
  if (edit->kind == EDIT_STRETCH) stretch_input(repair, edit);
  if (edit->kind == EDIT_REORDER) reorder_input(repair, edit->reorder);
  if (edit->kind == EDIT_SPREAD) spread_input(repair, edit);
  if (edit->kind == EDIT_SEPARATE) node_set_input(node, 0, separate_rows(repair, edit));
  if (edit->kind == EDIT_ROW_SCALES) quantize_by_row(repair, edit);
  if (edit->kind == EDIT_EACH_ROW) run_on_each_row(repair, edit);
  if (edit->kind == EDIT_PRODUCT) replace_gemm(repair);
  if (edit->kind == EDIT_ROW_ZEROS) subtract_row_zeros(repair, edit);
}

// A claim about a value that the trace lost cannot be kept. Inlining may have replaced the value.
static void redeclare_value(Repair *repair, Value *value) {
  const Trace *trace = repair->trace;
  if (!value || !value->declared || value->initializer) return;
  const Declared *right = corrected_declaration(repair->arena, trace, value, value->declared);
  bool is_lost = !trace->facts[value->id] || trace->flows[value->id].kind == FLOW_LOST;
  if (right || (is_lost && !value->is_input))
    value_declare(value, right);
  else if (!value->is_input)
    value_declare(value, without_stale_symbols(repair->arena, trace, value, value->declared));
}

// Of an output that the trace lost: the first axis that has the baked size is opened.
static const Declared *loosened(Repair *repair, const Declared *declared) {
  for (int axis = 0; declared && axis < declared->rank; axis++) {
    if (declared->axes[axis].size != repair->trace->baked) continue;
    Declared *right = declared_copy(repair->arena, declared);
    ((DeclaredAxis *)right->axes)[axis] = (DeclaredAxis){-1};
    right->source = (Bytes){0};
    return right;
  }
  return NULL;
}

static void redeclare_graph(Repair *repair, Graph *graph) {
  const Trace *trace = repair->trace;
  for (int i = 0; i < graph->inputs.count; i++)
    redeclare_value(repair, graph->inputs.items[i]);
  for (int i = 0; i < graph->outputs.count; i++) {
    const Value *traced =
        (graph->owner ? graph : trace->subject->working->graph)->outputs.items[i].value;
    const Declared *stated = graph->outputs.items[i].declared;
    const Declared *right = trace->flows[traced->id].kind == FLOW_LOST
                                ? loosened(repair, stated)
                                : corrected_declaration(repair->arena, trace, traced, stated);
    if (!right && trace->flows[traced->id].kind != FLOW_LOST)
      right = without_stale_symbols(repair->arena, trace, traced, stated);
    if (right && right != stated) graph_declare_output(graph, i, right);
  }
  FOR_EACH_NODE(node, graph) {
    for (int i = 0; i < node->output_count; i++)
      redeclare_value(repair, node->outputs[i]);
    for (int body = 0; body < node_body_count(node); body++)
      redeclare_graph(repair, node_body(node, body));
  }
}

Status repair_model(Arena *arena, const Trace *trace, bool inlines, Model **repaired) {
  Model *model = *repaired = model_copy(arena, trace->subject->model);
  for (int i = 0; i < trace->edits.count; i++)
    inlines |= trace->edits.items[i].node->origin->caller != NULL;
  if (inlines) TRY(model_inline_functions(model, operator_is_builtin));
  if (trace->edits.count) TRY(graph_sort(model->graph));
  Repair repair = {arena, trace, model, NEW_ARRAY(arena, Node *, model->node_limit),
                   .stretched = {arena}};
  index_nodes(&repair, model->graph);
  redeclare_graph(&repair, model->graph);
  const int node_limit = model->node_limit;
  for (int i = 0; i < trace->edits.count; i++) {
    const Node *traced = trace->edits.items[i].node;
    if (traced->id >= node_limit || !strcmp(repair.nodes[traced->id]->domain, DOMAIN_BLOCKED))
      return status_in_node(
          fail(UNSUPPORTED, "a node on blocks of channels cannot be edited: repair the model as it "
                            "was before ONNX Runtime optimized it"),
          traced);
    apply_edit(&repair, &trace->edits.items[i]);
  }
  // The trace never saw the nodes that no output needs, and some runtimes run them.
  graph_remove_dead(model->graph);
  return OK;
}
