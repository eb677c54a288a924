// The private FusedAttention, which the host makes of an attention that a model spells out.
#include "gpu/operators/operators.h"

// Its inputs, as in the host's ops/attention/fused_attention.h. After the third come the orders of
// the output's axes.
enum { QUERY, KEY, VALUE, MASK, BIAS, CONDITION, KEY_SHAPE, VALUE_SHAPE };
enum { RANK = 4, OUTPUT_ORDER = 3 };
enum { ENTRIES, HEADS, ROWS, COLUMNS };

typedef struct {
  int sizes[RANK], strides[RANK];
} View;

// A tensor after its transpose, with axes of size 1 in front. For the output the order is undone.
static View transposed(const gimbal_tensor *tensor, List orders, int which) {
  View view = {{1, 1, 1, 1}};
  const int rank = (int)tensor->rank;
  for (int axis = 0; axis < rank; axis++) {
    const int other = (int)list_item(orders, which * RANK + axis, axis);
    const int from = which == OUTPUT_ORDER ? axis : other;
    const int to = RANK - rank + (which == OUTPUT_ORDER ? other : axis);
    view.sizes[to] = (int)tensor->shape[from];
    view.strides[to] = view.sizes[to] == 1 ? 0 : axis_stride(tensor, from);
  }
  return view;
}

static Heads as_heads(const gimbal_tensor *tensor, View view, int rows, int columns) {
  const int *strides = view.strides;
  return (Heads){tensor, 0, strides[ENTRIES], strides[HEADS], strides[rows], strides[columns]};
}

// With a period, the scores have three axes or four. Three are seen as four, with the period as the
// heads; that is the shape that a split mask has already.
static Heads read_terms(const gimbal_step *step, int index, int period) {
  const gimbal_tensor *tensor = optional_input(step, index);
  Heads terms = heads_of(tensor);
  if (!tensor || !period) return terms;
  const bool is_split = integer_attribute(step->node, "split_inputs", 0) >> index & 1;
  if (step->outputs[0]->rank < RANK)
    terms.entry = is_split ? terms.entry : period * terms.head;
  else if (!is_split)
    terms.period = period * terms.entry;
  else if (tensor->rank > RANK && tensor->shape[0] > 1)
    terms.period = axis_stride(tensor, 0);
  return terms;
}

static void split_heads(Attention *attention, int period) {
  Heads *views[] = {&attention->query, &attention->key, &attention->value, &attention->output};
  for (size_t i = 0; i < COUNT_OF(views); i++)
    views[i]->entry = period * views[i]->head;
  attention->batch = attention->heads / period;
  attention->heads = attention->key_heads = period;
}

static void plan_fused_attention(Planner *planner, const gimbal_step *step, const Operator *op) {
  const gimbal_node *node = step->node;
  const List orders = find_list(step, "orders", 0);
  const View query = transposed(step->inputs[QUERY], orders, QUERY),
             key = transposed(step->inputs[KEY], orders, KEY),
             value = transposed(step->inputs[VALUE], orders, VALUE),
             output = transposed(step->outputs[0], orders, OUTPUT_ORDER);
  const int period = (int)integer_attribute(node, "period", 0);
  const int key_axis = (int)list_item(orders, VALUE * RANK + ROWS, ROWS);
  Attention attention = {
      .batch = output.sizes[ENTRIES],
      .heads = output.sizes[HEADS],
      .key_heads = output.sizes[HEADS] / (int)integer_attribute(node, "groups", 1),
      .queries = output.sizes[ROWS],
      .keys = (int)list_item(find_list(step, NULL, VALUE_SHAPE), key_axis, value.sizes[ROWS]),
      .key_size = query.sizes[COLUMNS],
      .value_size = output.sizes[COLUMNS],
      .query = as_heads(step->inputs[QUERY], query, ROWS, COLUMNS),
      .key = as_heads(step->inputs[KEY], key, COLUMNS, ROWS),
      .value = as_heads(step->inputs[VALUE], value, ROWS, COLUMNS),
      .output = as_heads(step->outputs[0], output, ROWS, COLUMNS),
      .scale = real_attribute(node, (RealAttribute){"scale", 1}),
      .softcap = real_attribute(node, (RealAttribute){"softcap", 0}),
      .undefined_rows = (UndefinedRows)integer_attribute(node, "undefined_rows", 0),
      .mask = read_terms(step, MASK, period),
      .bias = read_terms(step, BIAS, period),
      .condition = read_terms(step, CONDITION, period),
      .fill_where = integer_attribute(node, "fill_where", 0),
      .fill = real_attribute(node, (RealAttribute){"fill", 0}),
      .bias_first = integer_attribute(node, "bias_first", 0)};
  // A shape may repeat one key more often than a tensor could hold it.
  if (list_item(find_list(step, NULL, VALUE_SHAPE), key_axis, 0) > MOST_ELEMENTS)
    refuse(planner, GIMBAL_UNSUPPORTED, "an attention on a GPU must have fewer than 2^30 keys");
  if (period && step->outputs[0]->rank < RANK)
    split_heads(&attention, period);
  else
    attention.period = period;
  emit_attention(planner, &attention);
}

const Operator fused_attention_operators[] = {
    {"FusedAttention", FLOATS | BOOLS, plan_fused_attention,
     .lists = 1 << KEY_SHAPE | 1 << VALUE_SHAPE, .domain = "gimbal"},
    {0},
};
