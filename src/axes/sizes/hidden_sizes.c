// A baked size can also hide where no shape depends on it: in a divisor, an index, or the one row
// of a position table. Left alone, these give wrong answers without any error.
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "axes/sizes/size_trace.h"
#include "tensor/convert.h"

// Smaller numbers are everywhere, and count only after a sum along the axis.
enum { LEAST_TELLING = 7 };

typedef struct {
  Dim summed; // How many elements a sum or a mean upstream took, if that is live; else 0
  bool is_mean;
  const Node *offset; // Upstream, it applies a constant that is neither a bias nor a scale
} History;

typedef struct {
  SizeTrace *trace;
  History *histories; // By value id
  bool *is_remade;    // By node id: one of its constants is made for the live size
  Map depths;         // The fixed lengths of products of two activations, as of attention's heads
} Finder;

static const Operator *operator_of(const Finder *finder, const Node *node) {
  return inference_operation(finder->trace->baked, node)->op;
}

static bool is_near(double a, double b) { return fabs(a - b) <= 2e-6 * fabs(b); }

// As a float16 holds it, if the operand is one.
static bool stands_for(const Tensor *scalar, double number) {
  const double value = tensor_real_at(scalar, 0);
  return type_bits(scalar->type) == 16 ? fabs(value - number) <= 4e-3 * fabs(number)
                                       : is_near(value, number);
}

static bool is_head_scale(const Finder *finder, double divisor) {
  for (int power = 2; power <= 4 && divisor < 1e4; power += 2) {
    const int64_t depth = llround(pow(divisor, power));
    if (map_get_bytes(&finder->depths, &depth, sizeof depth)) return true;
  }
  return false;
}

typedef struct {
  const Node *node;
  int slot;
  const Tensor *scalar;
} Number;

static bool take_for_size(Finder *finder, Number number, Dim size, bool is_reciprocal) {
  SizeTrace *trace = finder->trace;
  // The batch's repair spaces the rows of a flattened tensor by a number that it read off a shape.
  const bool is_spacing = !strncmp(number.node->inputs[number.slot]->name, "batch_sizes", 11);
  if (is_spacing || assumes(trace, ASSUME_LENGTH))
    PUSH(trace->arena, trace->sites,
         (Site){SITE_NUMBER, number.node, number.slot, 1, NULL,
                arena_copy(trace->arena, &size, sizeof size), is_reciprocal});
  else
    add_doubt(trace, number.node, ASSUME_LENGTH, "the number %g may stand for %s%s%s",
              tensor_real_at(number.scalar, 0), is_reciprocal ? "1/(" : "",
              dim_format(trace->arena, size), is_reciprocal ? ")" : "");
  return true;
}

// True if the number may come from this size.
static bool examine_number(Finder *finder, Number number, Dim size, const History *sum) {
  const int64_t baked = baked_number(finder->trace, size);
  if (!is_live(finder->trace, size) || baked < (sum ? 3 : LEAST_TELLING)) return false;
  const bool divides = node_is(number.node, "Div") && number.slot == 1;
  const bool multiplies = node_is(number.node, "Mul");
  const bool is_integer = type_in(number.scalar->type, TYPES_INTEGER);
  const double value = tensor_real_at(number.scalar, 0), divisor = divides ? value : 1 / value;
  if (!is_integer && (!(divides || multiplies) || !(value > 0))) return false;
  if (!is_integer && !sum && is_head_scale(finder, divisor)) return false;
  for (int less = 0; less <= (sum || is_integer); less++) {
    const double count = (double)(baked - less);
    if ((divides || is_integer || sum) && stands_for(number.scalar, count))
      return take_for_size(finder, number, dim_sub(size, dim_of(less)), false);
    if (multiplies && stands_for(number.scalar, 1 / count))
      return take_for_size(finder, number, dim_sub(size, dim_of(less)), true);
  }
  const double n = (double)baked, others[] = {sqrt(n), 1 / log(n), (n - 1) / n};
  for (int i = sum && sum->is_mean; !is_integer && i < COUNT_OF(others); i++) {
    if (!stands_for(number.scalar, divides ? others[i] : 1 / others[i]) ||
        is_head_scale(finder, divisor))
      continue;
    add_doubt(finder->trace, number.node, 0, "the number %g may have been worked out from %s",
              value, dim_format(finder->trace->arena, size));
    return true;
  }
  return false;
}

static void examine_scalar(Finder *finder, const Node *node, int slot) {
  SizeTrace *trace = finder->trace;
  const Value *other = node->inputs[slot ? 0 : 1];
  const Fact *fact = live_fact(trace, other);
  if (!dim_is(fact_count(baked_fact(trace, node->inputs[slot])), 1) || fact->values) return;
  const Number number = {node, slot, constant_contents(trace, node->inputs[slot])};
  if (!number.scalar || !type_in(number.scalar->type, TYPES_INTEGER | TYPES_FLOAT)) return;
  const History *history = &finder->histories[other->id];
  if (examine_number(finder, number, history->summed, history)) return;
  for (int axis = 0; axis < fact->rank; axis++)
    if (examine_number(finder, number, fact->dims[axis], NULL)) return;
  for (int i = 0; i < trace->opening->symbols.count; i++)
    if (examine_number(
            finder, number,
            dim_symbol(inference_dims(trace->live), trace->opening->symbols.items[i].name, 0),
            NULL))
      return;
}

// Only the first position, and those counted from the end, mean the same at every size.
static void examine_indices(Finder *finder, const Node *node) {
  SizeTrace *trace = finder->trace;
  const Fact *data = live_fact(trace, node->inputs[0]);
  if (finder->is_remade[node->id] || data->rank < 1 || !has_live_axis(trace, node->inputs[0]))
    return;
  const Tensor *indices = constant_contents(trace, node->inputs[1]);
  const bool has_columns = strstr(node->op_type, "ND");
  for (int64_t i = 0; indices && i < indices->count; i++) {
    const int64_t axis =
        has_columns ? node_integer(node, "batch_dims", 0) + i % indices->dims[indices->rank - 1]
                    : node_integer(node, "axis", 0) + data->rank;
    const Dim size = data->dims[axis % data->rank];
    const int64_t index = tensor_integer_at(indices, i), baked = baked_number(trace, size);
    if (!is_live(trace, size) || index == 0 || (index < 0 && -2 * index <= baked)) continue;
    const bool is_last = indices->count == 1 && index == baked - 1;
    if (is_last && assumes(trace, ASSUME_LENGTH))
      take_for_size(finder, (Number){node, 1, indices}, dim_sub(size, dim_of(1)), false);
    else
      add_doubt(trace, node, is_last ? ASSUME_LENGTH : 0,
                "index %" PRId64 " may be counted from either end of %s", index,
                dim_format(trace->arena, size));
    return;
  }
}

// Such as TopK's count, the lengths of a recurrence, or the size of a sampling grid.
static void examine_other_sizes(Finder *finder, const Node *node) {
  static const char *const followed[] = {"Reshape", "Slice", "Split", "Resize",
                                         "Expand",  "Tile",  "Pad",   "ConstantOfShape"};
  SizeTrace *trace = finder->trace;
  for (int i = 0; i < COUNT_OF(followed); i++)
    if (node_is(node, followed[i])) return;
  const Operator *op = operator_of(finder, node);
  const bool is_recurrent = node_is(node, "LSTM") || node_is(node, "GRU") || node_is(node, "RNN");
  const unsigned slots = is_recurrent                       ? INPUT_BIT(4)
                         : node_is(node, "ReverseSequence") ? INPUT_BIT(1)
                         : op->flags & OP_VIEW              ? 0
                                                            : op->size_inputs;
  for (int slot = 0; slot < node->input_count; slot++) {
    int count = 0;
    const Dim *values = input_in(slot, slots) ? operand_values(trace, node, slot, &count) : NULL;
    for (int i = 0; i < count; i++) {
      const Dim *twin = values[i].is_symbolic ? NULL : live_size_baked_at(trace, values[i].value);
      if (twin && values[i].value > 2)
        add_doubt(trace, node, 0, "the number %" PRId64 " may stand for %s", values[i].value,
                  dim_format(trace->arena, resolve(trace, *twin)));
    }
  }
  if (node_attribute(node, "output_shape") && has_live_axis(trace, node->inputs[0]))
    add_doubt(trace, node, 0, "its attribute output_shape may follow from the input's size");
}

// Whether the value comes straight from a product or a normalization, whose bias or scale is next.
static bool awaits_weights(const Finder *finder, const Value *value) {
  const Node *node = value->producer;
  if (node_is(node, "Cast")) node = node->inputs[0]->producer;
  const Arithmetic kind = node ? operator_of(finder, node)->arithmetic : DOES_OTHER;
  return kind == DOES_PRODUCT || kind == DOES_NORMALIZE || kind == DOES_MULTIPLY ||
         kind == DOES_DIVIDE;
}

static bool is_moved_input(const Finder *finder, const Value *value) {
  for (int depth = 0; depth < 4 && value->producer; depth++) {
    const Operator *op = operator_of(finder, value->producer);
    if (!(op->flags & OP_VIEW) && !input_in(0, op->moves) && !node_is(value->producer, "Cast"))
      break;
    value = value->producer->inputs[0];
  }
  return value->is_input;
}

// What is appended to a cache has the cache's length for its position.
static void examine_cache(Finder *finder, const Node *node) {
  SizeTrace *trace = finder->trace;
  const Fact *past = live_fact(trace, node->inputs[0]);
  if (node->input_count != 2 || past->rank < 1 || is_constant(trace, node->inputs[1]) ||
      !is_moved_input(finder, node->inputs[0]))
    return;
  const Dim size = past->dims[(node_axis(node) + past->rank) % past->rank];
  if (!is_live(trace, size)) return;
  const Node *offset = finder->histories[node->inputs[1]->id].offset;
  if (offset && !trace->cache)
    add_doubt(trace, offset, 0, "its constant may encode the position %s, which follows the cache",
              dim_format(trace->arena, size));
  if (offset || !trace->cache) trace->cache = node;
}

static void note_sum(Finder *finder, const Node *node, History *history) {
  SizeTrace *trace = finder->trace;
  const Fact *input = live_fact(trace, node->inputs[0]),
             *output = live_fact(trace, node->outputs[0]);
  if (input->rank < 1 || output->rank < 0) return;
  Dim summed = dim_of(0);
  if (node_is(node, "MatMul") && !node_is(node->inputs[0]->producer, "Softmax"))
    summed = input->dims[input->rank - 1];
  else if (operator_of(finder, node)->axes == AXES_REDUCED && !dim_is(fact_count(output), 0))
    summed = dim_floor_div(fact_count(input), fact_count(output));
  if (!is_live(trace, summed)) return;
  history->summed = summed;
  history->is_mean = node_is(node, "ReduceMean");
}

static void examine_node(Finder *finder, const Node *node) {
  SizeTrace *trace = finder->trace;
  const Operator *op = operator_of(finder, node);
  const bool is_elementwise = op->flags & OP_ELEMENTWISE && node->input_count > 1;
  const bool passes_sums = op->flags & (OP_ELEMENTWISE | OP_VIEW) || op->moves ||
                           node_is(node, "Gemm") || node_is(node, "MatMul");
  History history = {0};
  for (int slot = 0; slot < node->input_count; slot++) {
    const Value *input = node->inputs[slot];
    if (!input) continue;
    const History *past = &finder->histories[input->id];
    if (passes_sums && past->summed.is_symbolic)
      history.summed = past->summed, history.is_mean = past->is_mean;
    if (!history.offset) history.offset = past->offset;
    if (!is_constant(trace, input)) continue;
    const bool is_table = fact_count(baked_fact(trace, input)).value > 1;
    if (is_elementwise && node->inputs[slot ? 0 : 1]) examine_scalar(finder, node, slot);
    if ((is_elementwise && is_table && node->input_count == 2 &&
         !awaits_weights(finder, node->inputs[!slot])) ||
        (slot && strstr(node->op_type, "Rotary") && is_constant(trace, node->inputs[1]) &&
         slot == node->input_count - 1))
      history.offset = history.offset ? history.offset : node;
  }
  if (!strncmp(node->op_type, "Gather", 6) || !strncmp(node->op_type, "Scatter", 7))
    examine_indices(finder, node);
  if (node_is(node, "Concat")) examine_cache(finder, node);
  examine_other_sizes(finder, node);
  if (node_input(node, 0) && node_output(node, 0)) note_sum(finder, node, &history);
  for (int i = 0; i < node->output_count; i++)
    if (node->outputs[i]) finder->histories[node->outputs[i]->id] = history;
}

static void examine_constant_output(SizeTrace *trace, const GraphOutput *output) {
  const Fact *fact = baked_fact(trace, output->value);
  for (int axis = 0; is_constant(trace, output->value) && axis < fact->rank; axis++)
    if (fact->dims[axis].value > 1 && live_size_baked_at(trace, fact->dims[axis].value))
      add_stop(trace, output->value->producer,
               "output \"%s\" is a constant that may follow the size", output->name);
}

void find_hidden_sizes(SizeTrace *trace) {
  const Model *model = trace->opening->subject->working;
  Finder finder = {trace,
                   NEW_ARRAY(trace->arena, History, model->value_limit),
                   NEW_ARRAY(trace->arena, bool, model->node_limit),
                   {trace->arena}};
  for (int i = 0; i < trace->sites.count; i++) {
    const Site *site = &trace->sites.items[i];
    for (int axis = 0; site->kind == SITE_CONSTANT && site->slot == 1 && axis < site->count; axis++)
      finder.is_remade[site->node->id] |= is_live(trace, site->wanted[axis]);
  }
  FOR_EACH_NODE(node, model->graph) {
    if (!node_is(node, "MatMul") || is_constant(trace, node->inputs[1])) continue;
    const Fact *left = live_fact(trace, node->inputs[0]);
    const Dim *depth = left->rank > 0 ? &left->dims[left->rank - 1] : NULL;
    if (depth && !depth->is_symbolic)
      map_set_bytes(&finder.depths, &depth->value, sizeof depth->value, trace);
  }
  FOR_EACH_NODE(node, model->graph)
    if (!is_constant(trace, node_output(node, 0))) examine_node(&finder, node);
  for (int i = 0; i < model->graph->outputs.count; i++)
    examine_constant_output(trace, &model->graph->outputs.items[i]);
}
