#include "axes/repair/new_nodes.h"

#include "tensor/convert.h"

Value *add_constant(Repair *repair, ElementType type, int rank, const int64_t *dims,
                    const int64_t *numbers) {
  const Tensor *tensor = tensor_of(repair->arena, TYPE_I64, rank, dims, numbers);
  return graph_add_constant(repair->model->graph, "batch_sizes",
                            tensor_as(repair->arena, tensor, type));
}

Value *add_list(Repair *repair, const int64_t *numbers, int64_t count) {
  return add_constant(repair, TYPE_I64, 1, &count, numbers);
}

Value *add_number(Repair *repair, int64_t number) { return add_list(repair, &number, 1); }

Value *add_node(Repair *repair, NodeSpec spec) {
  spec.like = repair->node;
  return graph_add_node(repair->node->graph, repair->node, spec)->outputs[0];
}

Value *add_binary(Repair *repair, const char *op_type, Value *a, Value *b) {
  return add_node(repair, (NodeSpec){op_type, INPUTS(a, b)});
}

Value *with_integer(Value *value, const char *attribute, int64_t number) {
  node_set_integer(value->producer, attribute, number);
  return value;
}

Value *add_cast(Repair *repair, Value *value, ElementType from, ElementType to) {
  if (from == to) return value;
  return with_integer(add_node(repair, (NodeSpec){"Cast", INPUTS(value)}), "to", to);
}

Value *live_rows(Repair *repair) {
  if (repair->rows) return repair->rows;
  const BatchInput *batch = first_batch_input(repair->trace->subject);
  Graph *graph = repair->model->graph;
  Value *input = NULL;
  for (int i = 0; i < graph->inputs.count; i++)
    if (graph->inputs.items[i]->id == batch->value->id) input = graph->inputs.items[i];
  Node *first = graph->first;
  Node *shape = graph_add_node(graph, first, (NodeSpec){"Shape", INPUTS(input)});
  Value *axis = add_number(repair, batch->axis);
  repair->rows = graph_add_node(graph, first, (NodeSpec){"Gather", INPUTS(shape->outputs[0], axis)})
                     ->outputs[0];
  return repair->rows;
}

Value *spell_sizes(Repair *repair, const SizeEntry *entries, int count) {
  int64_t *numbers = NEW_ARRAY(repair->arena, int64_t, count);
  ValueList pieces = {0};
  for (int i = 0, pending = 0; i <= count; i++) {
    if (i < count && entries[i].kind == ENTRY_FIXED) {
      numbers[pending++] = entries[i].number;
      continue;
    }
    if (pending || count == 0) PUSH(repair->arena, pieces, add_list(repair, numbers, pending));
    pending = 0;
    if (i == count) break;
    Value *size = live_rows(repair);
    if (entries[i].number != 1)
      size = add_binary(repair, "Mul", size, add_number(repair, entries[i].number));
    PUSH(repair->arena, pieces, size);
  }
  if (pieces.count == 1) return pieces.items[0];
  NodeSpec concat = {"Concat", .inputs = pieces.items, .input_count = pieces.count};
  return with_integer(add_node(repair, concat), "axis", 0);
}

// As old / divisors * factors + addends.
Value *adjust_sizes(Repair *repair, Value *old, const SizeEntry *entries, int count) {
  int64_t *divisors = NEW_ARRAY(repair->arena, int64_t, count);
  SizeEntry *factors = NEW_ARRAY(repair->arena, SizeEntry, count);
  SizeEntry *addends = NEW_ARRAY(repair->arena, SizeEntry, count);
  bool divides = false, adds = false;
  for (int i = 0; i < count; i++) {
    bool is_scaled = entries[i].kind == ENTRY_SCALED,
         is_old = is_scaled || entries[i].kind == ENTRY_KEPT;
    divisors[i] = is_scaled ? repair->trace->baked : 1;
    factors[i] = (SizeEntry){is_scaled ? ENTRY_ROWS : ENTRY_FIXED, is_old};
    addends[i] = is_old ? (SizeEntry){ENTRY_FIXED, 0} : entries[i];
    divides |= divisors[i] != 1;
    adds |= !is_old;
  }
  if (divides) old = add_binary(repair, "Div", old, add_list(repair, divisors, count));
  old = add_binary(repair, "Mul", old, spell_sizes(repair, factors, count));
  return adds ? add_binary(repair, "Add", old, spell_sizes(repair, addends, count)) : old;
}
