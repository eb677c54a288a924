// A baked size can also hide where no shape depends on it: in a divisor, an index, or the one row
// of a position table. Left alone, these give wrong answers without any error.
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "axes/sizes/size_trace.h"
#include "tensor/convert.h"

// For the less direct uses of a size; and for lists such as [width,height,width,height].
enum { LEAST_TELLING_INDIRECTLY = 12, LONGEST_LIST = 4 };

typedef struct {
  Dim summed; // How many elements a reduction upstream took, if that is live; else 0
  enum { REDUCED_TO_SUM, REDUCED_TO_INDEX, REDUCED_OTHERWISE } reduction;
  bool is_fresh;      // Nothing has been computed since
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

typedef struct {
  const Node *node;
  int slot;
  const Tensor *tensor;
  double value;   // Of one element
  double divisor; // What a real number that multiplies or divides amounts to; else 0
} Number;

// As closely as the operand's type holds it.
static bool is_close(Number number, double a, double b) {
  return fabs(a - b) <= (type_bits(number.tensor->type) == 16 ? 4e-3 : 2e-6) * fabs(b);
}

// The root of a head's width, or its root again where both the queries and the keys are scaled.
static bool is_head_scale(const Finder *finder, Number number) {
  for (int power = 2; power <= 4 && number.divisor < 1e4; power += 2) {
    const int64_t depth = llround(pow(number.divisor, power));
    if (map_get_bytes(&finder->depths, &depth, sizeof depth) &&
        is_close(number, number.divisor, pow((double)depth, 1.0 / power)))
      return true;
  }
  return false;
}

// The batch's repair spaces the rows of a flattened tensor by a number that it read off a shape.
static bool is_row_spacing(Number number) {
  return (node_is(number.node, "Mul") || node_is(number.node, "Range")) &&
         number.tensor->count == 1 &&
         !strncmp(number.node->inputs[number.slot]->name, "batch_sizes", 11);
}

static bool take_for_size(Finder *finder, Number number, Dim size, bool is_reciprocal) {
  SizeTrace *trace = finder->trace;
  if (is_row_spacing(number) || assumes(trace, ASSUME_LENGTH))
    PUSH(trace->arena, trace->sites,
         (Site){SITE_NUMBER, number.node, number.slot, 1, NULL,
                arena_copy(trace->arena, &size, sizeof size), is_reciprocal});
  else
    add_doubt(trace, number.node, ASSUME_LENGTH, "the number %g may stand for %s%s%s", number.value,
              is_reciprocal ? "1/(" : "", dim_format(trace->arena, size), is_reciprocal ? ")" : "");
  return true;
}

static bool doubt_number(Finder *finder, Number number, Dim size) {
  add_doubt(finder->trace, number.node, 0, "the number %g may have been worked out from %s",
            number.value, size_label(finder->trace, size));
  return true;
}

// Each of these is true if the number may come from the size. This one knows the size itself, and
// one less, where an edit could put them back.
static bool is_size(Finder *finder, Number number, Dim size, bool is_likely) {
  const int64_t baked = baked_number(finder->trace, size);
  const bool is_integer = type_in(number.tensor->type, TYPES_INTEGER);
  const bool multiplies = node_is(number.node, "Mul");
  if (number.tensor->count > 1 || !(is_integer || number.divisor > 0)) return false;
  for (int less = 0; less <= (is_likely || is_integer); less++) {
    const double count = (double)(baked - less);
    if ((is_likely || is_integer || !multiplies) && is_close(number, number.value, count))
      return take_for_size(finder, number, dim_sub(size, dim_of(less)), false);
    if (multiplies && is_close(number, number.value, 1 / count))
      return take_for_size(finder, number, dim_sub(size, dim_of(less)), true);
  }
  return false;
}

// As a scale of scores, or of coordinates to the range from -1 to 1. Pixels are scaled by 255.
static bool is_derived(Finder *finder, Number number, Dim size) {
  const double n = (double)baked_number(finder->trace, size);
  const double divisors[] = {sqrt(n), 1 / log(n), (n - 1) / n, n, n - 1, (n - 1) / 2};
  const int known = n >= LEAST_TELLING_INDIRECTLY ? COUNT_OF(divisors) : 3;
  if (is_close(number, number.divisor, 255) || is_close(number, number.divisor, 127.5))
    return false;
  for (int i = 0; i < known; i++)
    if (is_close(number, number.divisor, divisors[i])) return doubt_number(finder, number, size);
  return false;
}

static bool follows_reduction(Finder *finder, Number number, const History *history) {
  const int64_t baked = baked_number(finder->trace, history->summed);
  if (baked < 2) return false;
  if (history->reduction == REDUCED_TO_INDEX) { // It may be split into a row and a column
    const double factor =
        number.divisor > 0 && number.divisor < 1e9 ? number.divisor : number.value;
    const Dim *twin =
        fabs(factor) < 1e9 ? live_size_baked_at(finder->trace, llround(factor)) : NULL;
    if (twin && factor > 1.5) return doubt_number(finder, number, *twin);
  }
  if (baked > 2 && is_size(finder, number, history->summed, true)) return true;
  if (history->reduction != REDUCED_TO_SUM || !(number.divisor > 0) || number.divisor == 1 ||
      number.tensor->count > 1)
    return false;
  const double times = round(number.divisor / (double)baked);
  const bool is_multiple = baked > 2 && is_close(number, number.divisor, times * (double)baked);
  if (is_head_scale(finder, number)) return false;
  if (history->is_fresh || is_multiple) return doubt_number(finder, number, history->summed);
  return baked > 2 && is_derived(finder, number, history->summed);
}

// Boxes are scaled by the image's size, and clipped to it.
static bool is_input_size(Finder *finder, Number number, const SizeSymbol *symbol) {
  const Dim size = dim_symbol(inference_dims(finder->trace->live), symbol->name, 0);
  const double n = (double)symbol->size;
  if (!symbol->is_baked || n < LEAST_TELLING) return false;
  if (is_size(finder, number, size, false) || is_derived(finder, number, size)) return true;
  const bool is_near = number.value == n || (number.value == n - 1 && n != 256);
  return n >= LEAST_TELLING_INDIRECTLY && is_near && doubt_number(finder, number, size);
}

static bool examine_number(Finder *finder, Number number, const Value *other) {
  SizeTrace *trace = finder->trace;
  const Fact *fact = live_fact(trace, other);
  const Dim *twin = is_row_spacing(number)
                        ? live_size_baked_at(trace, tensor_integer_at(number.tensor, 0))
                        : NULL;
  if (twin) return take_for_size(finder, number, resolve(trace, *twin), false);
  if (follows_reduction(finder, number, &finder->histories[other->id])) return true;
  if (number.divisor > 0 && is_head_scale(finder, number)) return false;
  for (int first = 0; first < fact->rank; first++)
    for (int end = first + 1; end <= fact->rank; end++) {
      const Dim size = dim_product(fact->dims, first, end);
      if (!is_live(trace, size) || baked_number(trace, size) < LEAST_TELLING) continue;
      if (is_size(finder, number, size, false)) return true;
      if (end == first + 1 && is_derived(finder, number, size)) return true;
    }
  // Embeddings are scaled by the root of their width.
  if (fact->rank > 0 && !fact->dims[fact->rank - 1].is_symbolic &&
      is_close(number, number.value * number.value, (double)fact->dims[fact->rank - 1].value))
    return false;
  for (int i = 0; i < trace->opening->symbols.count; i++)
    if (is_input_size(finder, number, &trace->opening->symbols.items[i])) return true;
  return false;
}

static void examine_operand(Finder *finder, const Node *node, int slot) {
  SizeTrace *trace = finder->trace;
  const Value *other = node->inputs[slot ? 0 : 1];
  const Fact *fact = baked_fact(trace, node->inputs[slot]);
  const bool is_offset =
      type_in(fact->type, TYPES_INDEX) && finder->histories[other->id].summed.is_symbolic;
  if (fact_count(fact).value > (is_offset ? MAX_TRACKED : LONGEST_LIST) ||
      !type_in(fact->type, TYPES_INTEGER | TYPES_FLOAT) || live_fact(trace, other)->values)
    return;
  const Tensor *tensor = constant_contents(trace, node->inputs[slot]);
  for (int64_t i = 0; tensor && i < tensor->count; i++) {
    Number number = {node, slot, tensor, tensor_real_at(tensor, i)};
    if (type_in(tensor->type, TYPES_FLOAT) && number.value > 0)
      number.divisor = node_is(node, "Mul")                ? 1 / number.value
                       : node_is(node, "Div") && slot == 1 ? number.value
                                                           : 0;
    if (examine_number(finder, number, other)) return;
  }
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
    if (!is_live(trace, size) || index == 0 || (index < 0 && index >= -(baked / 2))) continue;
    const bool is_last = indices->count == 1 && index == baked - 1;
    if (is_last && assumes(trace, ASSUME_LENGTH))
      take_for_size(finder, (Number){node, 1, indices, (double)index}, dim_sub(size, dim_of(1)),
                    false);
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
                         : *node->domain                    ? ALL_INPUTS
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
  const Fact *first = node_input(node, 0) ? live_fact(trace, node->inputs[0]) : NULL;
  if (!strcmp(node->domain, DOMAIN_ML) && first && first->rank > 1 &&
      is_live(trace, first->dims[first->rank - 1]))
    add_finding(trace,
                (Finding){FINDING_TIED, node, "its attributes name the features by their place",
                          "pad the input instead"});
  if (node_attribute(node, "output_shape") && has_live_axis(trace, node->inputs[0]))
    add_doubt(trace, node, 0, "its attribute output_shape may follow from the input's size");
}

// Padding that is mostly at the end may have filled the axis up to a fixed size.
static void examine_pad(SizeTrace *trace, const Node *node) {
  const Fact *input = live_fact(trace, node->inputs[0]);
  int count = 0, listed;
  const Attribute *stated = node_attribute(node, "pads"); // As of a Conv that took a Pad in
  const Dim *pads = stated ? NULL : operand_values(trace, node, 1, &count);
  const Dim *axes = stated ? NULL : operand_values(trace, node, 3, &listed);
  if (stated)
    count = stated->kind == ATTRIBUTE_INTS && stated->count / 2 <= input->rank ? stated->count : 0;
  for (int i = 0; input->rank > 0 && i < count / 2; i++) {
    const Dim excess =
        stated ? dim_of(saturating_sub(stated->integers[count / 2 + i], stated->integers[i]))
               : dim_sub(pads[count / 2 + i], pads[i]);
    const Dim place = axes ? axes[i] : dim_of(input->rank - count / 2 + i);
    if (excess.is_symbolic || excess.value < 2 || place.is_symbolic) continue;
    const Dim size = input->dims[(place.value + input->rank) % input->rank];
    if (is_live(trace, size))
      add_doubt(trace, node, ASSUME_WINDOWS, "its padding may fill %s up to a fixed size",
                size_label(trace, size));
  }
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

// How many elements the node takes to make one, or 0.
static Dim reduced_count(Finder *finder, const Node *node) {
  const Fact *input = live_fact(finder->trace, node->inputs[0]);
  const Fact *output = live_fact(finder->trace, node->outputs[0]);
  if (input->rank < 1 || output->rank < 0) return dim_of(0);
  const bool is_weighted = node_is(node->inputs[0]->producer, "Softmax");
  if (node_is(node, "MatMul") && !is_weighted) return input->dims[input->rank - 1];
  if (node_is(node, "Gemm")) return input->dims[!node_integer(node, "transA", 0)];
  if (node_is(node, "ArgMax") || node_is(node, "ArgMin") || node_is(node, "TopK")) {
    const int64_t axis = node_integer(node, "axis", node_is(node, "TopK") ? -1 : 0);
    return input->dims[(axis + input->rank) % input->rank];
  }
  if (node_is(node, "Einsum") && !is_weighted) // Some live axis of the first operand is gone
    for (int axis = 0; axis < input->rank; axis++) {
      int kept = 0;
      for (int i = 0; i < output->rank; i++)
        kept += dim_equal(output->dims[i], input->dims[axis]);
      if (!kept && input->dims[axis].is_symbolic) return input->dims[axis];
    }
  const bool reduces = operator_of(finder, node)->axes == AXES_REDUCED;
  return reduces && !dim_is(fact_count(output), 0)
             ? dim_floor_div(fact_count(input), fact_count(output))
             : dim_of(0);
}

static void note_reduction(Finder *finder, const Node *node, History *history) {
  const Dim count = reduced_count(finder, node);
  if (is_live(finder->trace, count)) {
    const bool is_index = !strncmp(node->op_type, "Arg", 3) || node_is(node, "TopK");
    const bool is_sum = strncmp(node->op_type, "Reduce", 6) != 0 || strstr(node->op_type, "Sum") ||
                        node_is(node, "ReduceL1") || node_is(node, "ReduceL2");
    history->summed = count;
    history->reduction = is_index ? REDUCED_TO_INDEX : is_sum ? REDUCED_TO_SUM : REDUCED_OTHERWISE;
    history->is_fresh = true;
  }
  if (node_is(node, "Gemm") && history->summed.is_symbolic && node_real(node, "alpha", 1) != 1)
    add_doubt(finder->trace, node, 0, "its alpha may have been worked out from %s",
              size_label(finder->trace, history->summed));
}

static void examine_node(Finder *finder, const Node *node) {
  SizeTrace *trace = finder->trace;
  const Operator *op = operator_of(finder, node);
  const bool is_elementwise =
      (op->flags & OP_ELEMENTWISE || node_is(node, "Clip")) && node->input_count > 1;
  const bool passes_sums = op->flags & (OP_ELEMENTWISE | OP_VIEW) || op->moves ||
                           node_is(node, "Gemm") || node_is(node, "MatMul");
  History history = {0};
  for (int slot = 0; slot < node->input_count; slot++) {
    const Value *input = node->inputs[slot];
    if (!input) continue;
    const History *past = &finder->histories[input->id];
    if (passes_sums && past->summed.is_symbolic) {
      history.summed = past->summed;
      history.reduction = past->reduction;
      history.is_fresh = past->is_fresh && op->arithmetic == DOES_SELECT;
    }
    if (!history.offset) history.offset = past->offset;
    if (!is_constant(trace, input)) continue;
    const bool is_table = fact_count(baked_fact(trace, input)).value > 1;
    if (is_elementwise && node->inputs[slot ? 0 : 1]) examine_operand(finder, node, slot);
    if ((is_elementwise && is_table && node->input_count == 2 &&
         !awaits_weights(finder, node->inputs[!slot])) ||
        (slot && strstr(node->op_type, "Rotary") && is_constant(trace, node->inputs[1]) &&
         slot == node->input_count - 1))
      history.offset = history.offset ? history.offset : node;
  }
  if (!strncmp(node->op_type, "Gather", 6) || !strncmp(node->op_type, "Scatter", 7))
    examine_indices(finder, node);
  if (node_is(node, "Pad") || (node_is(node, "Conv") && node_attribute(node, "pads")))
    examine_pad(trace, node);
  if (node_is(node, "Concat")) examine_cache(finder, node);
  examine_other_sizes(finder, node);
  if (node_input(node, 0) && node_output(node, 0)) note_reduction(finder, node, &history);
  for (int i = 0; i < node->output_count; i++)
    if (node->outputs[i]) finder->histories[node->outputs[i]->id] = history;
}

// The batch's repair also counts through such a row, to look negative indices up.
static void examine_row_places(Finder *finder, const Node *range) {
  Number limit = {range, 1, constant_contents(finder->trace, range->inputs[1])};
  if (!limit.tensor || !is_row_spacing(limit)) return;
  const Dim *twin = live_size_baked_at(finder->trace, tensor_integer_at(limit.tensor, 0));
  if (twin) take_for_size(finder, limit, resolve(finder->trace, *twin), false);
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
  FOR_EACH_NODE(node, model->graph) {
    if (!is_constant(trace, node_output(node, 0)))
      examine_node(&finder, node);
    else if (node_is(node, "Range"))
      examine_row_places(&finder, node);
  }
  for (int i = 0; i < model->graph->outputs.count; i++)
    examine_constant_output(trace, &model->graph->outputs.items[i]);
}
