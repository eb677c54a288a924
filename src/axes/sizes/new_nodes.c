#include <string.h>

#include "axes/sizes/rewrite.h"
#include "dim/fold.h"
#include "tensor/convert.h"

Value *new_node(Rewriter *rewriter, NodeSpec spec) {
  static const NamedNumber needs[] = {{"Range", 11}, {"Slice", 10}, {"Min", 12},   {"Max", 12},
                                      {"Expand", 8}, {"Where", 9},  {"Resize", 13}};
  for (int i = 0; i < COUNT_OF(needs); i++)
    if (!strcmp(spec.op_type, needs[i].name) &&
        model_opset(rewriter->model, DOMAIN_ONNX) < needs[i].number)
      rewriter->fault = arena_format(rewriter->trace->arena, "its repair needs a %s of opset %d",
                                     spec.op_type, (int)needs[i].number);
  spec.like = rewriter->node;
  return graph_add_node(rewriter->model->graph, rewriter->node, spec)->outputs[0];
}

Value *new_binary(Rewriter *rewriter, const char *op_type, Value *a, Value *b) {
  return new_node(rewriter, (NodeSpec){op_type, INPUTS(a, b)});
}

Value *new_cast(Rewriter *rewriter, Value *value, ElementType from, ElementType to) {
  if (from == to) return value;
  value = new_node(rewriter, (NodeSpec){"Cast", INPUTS(value)});
  node_set_integer(value->producer, "to", to);
  return value;
}

Value *new_concat(Rewriter *rewriter, Value *const *values, int count, int axis) {
  if (count == 1) return values[0];
  Value *joined = new_node(rewriter, (NodeSpec){"Concat", .inputs = values, .input_count = count});
  node_set_integer(joined->producer, "axis", axis);
  return joined;
}

Value *new_constant(Rewriter *rewriter, const Tensor *tensor, ElementType type) {
  tensor = tensor_clone(rewriter->arena, tensor_as(rewriter->trace->arena, tensor, type));
  return graph_add_constant(rewriter->model->graph, "live_sizes", tensor);
}

Value *new_integers(Rewriter *rewriter, const int64_t *numbers, int64_t count) {
  return new_constant(rewriter, tensor_of(rewriter->trace->arena, TYPE_I64, 1, &count, numbers),
                      TYPE_I64);
}

static Value *new_scalar(Rewriter *rewriter, int64_t number) {
  return new_constant(rewriter, tensor_of(rewriter->trace->arena, TYPE_I64, 0, NULL, &number),
                      TYPE_I64);
}

// Edits go in graph order, so what was computed for an earlier one is in front of every later one.
typedef struct {
  enum { STEP_NUMBER = -1, STEP_SYMBOL = -2 } step; // Or a DimOperation
  int32_t unused;
  int64_t a, b;
} Step;

static Value *remember(Rewriter *rewriter, Step step, Value *value) {
  map_set_bytes(&rewriter->computed, arena_copy(rewriter->trace->arena, &step, sizeof step),
                sizeof step, value);
  return value;
}

static void *compute_number(void *context, int64_t number) {
  Rewriter *rewriter = context;
  const Step step = {STEP_NUMBER, .a = number};
  Value *known = map_get_bytes(&rewriter->computed, &step, sizeof step);
  return known ? known : remember(rewriter, step, new_integers(rewriter, &number, 1));
}

static void *compute_symbol(void *context, const Symbol *symbol) {
  Rewriter *rewriter = context;
  const Step step = {STEP_SYMBOL, .a = (intptr_t)symbol};
  Value *known = map_get_bytes(&rewriter->computed, &step, sizeof step);
  const Subject *subject = rewriter->trace->opening->subject;
  for (int i = 0; !known && symbol->name && i < subject->input_count; i++) {
    const Value *input = subject->inputs[i].value;
    const Fact *fact = live_fact(rewriter->trace, input);
    for (int axis = 0; axis < fact->rank; axis++) {
      if (dim_as_symbol(fact->dims[axis]) != symbol) continue;
      Value *shape = new_node(rewriter, (NodeSpec){"Shape", INPUTS(rewriter->values[input->id])});
      return remember(rewriter, step,
                      new_binary(rewriter, "Gather", shape, compute_number(rewriter, axis)));
    }
  }
  return known;
}

static void *compute_operation(void *context, DimOperation operation, void *a, void *b) {
  static const char *const names[] = {"Add", "Mul", "Div", "Min", "Max"};
  Rewriter *rewriter = context;
  const Step step = {(int)operation, .a = (intptr_t)a, .b = (intptr_t)b};
  Value *known = map_get_bytes(&rewriter->computed, &step, sizeof step);
  return known ? known : remember(rewriter, step, new_binary(rewriter, names[operation], a, b));
}

static Value *compute_size(Rewriter *rewriter, Dim size) {
  static const DimFolder folder = {compute_number, compute_symbol, compute_operation};
  Value *value = dim_fold(resolve(rewriter->trace, size), &folder, rewriter);
  if (!value) rewriter->fault = "it needs a size that cannot be worked out from the inputs' shapes";
  return value ? value : compute_number(rewriter, 1);
}

Value *new_sizes(Rewriter *rewriter, const Dim *sizes, int count) {
  Arena *arena = rewriter->trace->arena;
  int64_t *numbers = NEW_ARRAY(arena, int64_t, count);
  ValueList pieces = {0};
  for (int i = 0, pending = 0; i <= count; i++) {
    const Dim size = i < count ? resolve(rewriter->trace, sizes[i]) : dim_of(0);
    if (i < count && !size.is_symbolic) {
      numbers[pending++] = size.value;
      continue;
    }
    if (pending || count == 0) PUSH(arena, pieces, new_integers(rewriter, numbers, pending));
    pending = 0;
    if (i < count) PUSH(arena, pieces, compute_size(rewriter, size));
  }
  return new_concat(rewriter, pieces.items, pieces.count, 0);
}

Value *new_size(Rewriter *rewriter, Dim size) {
  Value *list = compute_size(rewriter, size);
  return new_binary(rewriter, "Gather", list, new_scalar(rewriter, 0));
}

Value *new_positions(Rewriter *rewriter, Dim size, int rank, int axis) {
  Value *first = new_scalar(rewriter, 0), *limit = new_size(rewriter, size);
  Value *range =
      new_node(rewriter, (NodeSpec){"Range", INPUTS(first, limit, new_scalar(rewriter, 1))});
  int64_t shape[MAX_RANK];
  for (int i = 0; i < rank; i++)
    shape[i] = i == axis ? -1 : 1;
  return rank == 1 ? range
                   : new_binary(rewriter, "Reshape", range, new_integers(rewriter, shape, rank));
}
