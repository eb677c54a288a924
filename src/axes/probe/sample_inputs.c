#include <math.h>
#include <string.h>

#include "axes/probe/samples.h"
#include "axes/probe/supposed_shapes.h"
#include "base/text.h"
#include "graph/edit.h"
#include "tensor/convert.h"

typedef struct {
  bool is_mask;       // Ones, then zeros, along the last axis
  int64_t low, limit; // Integers from `low` to below `limit`; a limit of 0 for real numbers
} Filling;

// SplitMix64, as a number from 0 to below 1.
static double next_uniform(uint64_t *state) {
  uint64_t bits = *state += 0x9E3779B97F4A7C15U;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9U;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EBU;
  return (double)((bits ^ bits >> 31) >> 11) * 0x1p-53;
}

static double next_normal(uint64_t *state) {
  const double turn = 6.283185307179586, radius = sqrt(-2 * log(1 - next_uniform(state)));
  return radius * cos(turn * next_uniform(state));
}

static bool keeps_elements(const Node *node) {
  const Operator *op = node ? operator_find(node->domain, node->op_type, node->opset) : NULL;
  return op && (op->flags & OP_VIEW || input_in(0, op->moves) || node_is(node, "Cast"));
}

// The fewest entries of any table that the value indexes, or INT64_MAX. A table that nodes compute
// may have the batch folded in, and so counts as one of two entries.
static int64_t table_size(const Value *value, int *budget) {
  int64_t size = INT64_MAX;
  FOR_EACH_USE(use, value) {
    const Node *node = use->node;
    if (--*budget < 0) return 2;
    if (node_is(node, "Gather") && use->slot == 1) {
      const Value *data = node->inputs[0];
      if (data && node_is(data->producer, "DequantizeLinear")) data = node_input(data->producer, 0);
      const Tensor *table = value_constant(data);
      bool by_rows = table && table->rank > 0 && node_integer(node, "axis", 0) == 0;
      size = min_i64(size, by_rows ? table->dims[0] : 2);
    } else if (keeps_elements(node) && use->slot == 0 && node_output(node, 0)) {
      size = min_i64(size, table_size(node->outputs[0], budget));
    }
  }
  return size;
}

// Lengths count along some other input's first axis that is not the batch.
static int64_t longest_length(const Subject *subject, const Tensor *const *shapes) {
  int64_t longest = INT64_MAX;
  for (int i = 0; i < subject->input_count; i++)
    for (int axis = 0; axis < shapes[i]->rank && shapes[i]->rank > 1; axis++)
      if (axis != subject->inputs[i].axis && shapes[i]->dims[axis] > 1)
        longest = min_i64(longest, shapes[i]->dims[axis]);
  return longest == INT64_MAX ? 1 : longest;
}

static bool is_length(const Value *input) {
  FOR_EACH_USE(use, input)
    if (use->slot == 4 &&
        (node_is(use->node, "LSTM") || node_is(use->node, "GRU") || node_is(use->node, "RNN")))
      return true;
  return input_rank(input) <= 1 && strstr(input->name, "len");
}

// Where nothing more is known, 0 and 1 are valid as almost anything.
static Filling choose_filling(const Value *input, int64_t longest) {
  ElementType type = input->declared->type;
  if (strstr(input->name, "mask")) return (Filling){.is_mask = true};
  if (!type_in(type, TYPES_INTEGER | TYPES_PACKED | TYPE_BIT(TYPE_BOOL))) return (Filling){0};
  int64_t most = type_bits(type) >= 32 ? INT32_MAX : type_bits(type) >= 8 ? 128 : 2;
  int64_t table = table_size(input, &(int){1000});
  if (table != INT64_MAX) return (Filling){.limit = clamp_i64(table, 1, most)};
  if (is_length(input)) return (Filling){.low = 1, .limit = min_i64(longest + 1, most)};
  return (Filling){.limit = type == TYPE_U8 || type == TYPE_I8 ? most : 2};
}

static void fill_numbers(Tensor *tensor, Filling filling, uint64_t *state) {
  double block[256];
  int64_t width = tensor->rank ? tensor->dims[tensor->rank - 1] : 1, ones = 0;
  for (int64_t start = 0; start < tensor->count; start += COUNT_OF(block)) {
    int64_t count = min_i64(COUNT_OF(block), tensor->count - start);
    for (int64_t i = 0; i < count; i++) {
      int64_t column = (start + i) % width, span = filling.limit - filling.low;
      if (filling.is_mask && column == 0)
        ones = width - (int64_t)(next_uniform(state) * (double)(width + 1) / 2);
      if (filling.is_mask)
        block[i] = column < ones;
      else if (filling.limit)
        block[i] = (double)filling.low + floor(next_uniform(state) * (double)span);
      else
        block[i] = next_normal(state);
    }
    convert_elements(TYPE_F64, block, 0, tensor->type, tensor->data, start, count);
  }
}

static void fill_words(Arena *arena, Tensor *tensor, uint64_t *state) {
  for (int64_t i = 0; i < tensor->count; i++) {
    const char *word = arena_format(arena, "word%d", (int)(next_uniform(state) * 100));
    ((String *)tensor->data)[i] = (String){word, strlen(word)};
  }
}

static Status choose_shape(const Subject *subject, const BatchInput *input, const Map *sizes,
                           int64_t rows, bool overrides_fixed, Tensor *shape) {
  const Declared *declared = input->value->declared;
  if (input_rank(input->value) < 0 || !type_in(declared->type, TYPES_ANY & ~TYPES_COMPLEX))
    return fail(UNSUPPORTED, "cannot make up input \"%s\", which is declared as %s %s",
                printable(subject->arena, input->value->name),
                declared_type_format(subject->arena, declared),
                declared_shape_format(subject->arena, declared));
  int64_t dims[MAX_RANK];
  for (int axis = 0; axis < declared->rank; axis++) {
    dims[axis] = declared->axes[axis].size;
    if (dims[axis] >= 0 && !(axis == input->axis && overrides_fixed)) continue;
    const char *symbol = axis_symbol(subject->arena, input->value, axis);
    bool is_batch = axis == input->axis || is_batch_symbol(subject, symbol);
    dims[axis] = is_batch ? rows : *(const int64_t *)map_get(sizes, symbol);
    if (!overrides_fixed && given_size(subject, symbol) >= 0)
      dims[axis] = given_size(subject, symbol);
  }
  TRY(tensor_check_shape(declared->type, declared->rank, dims));
  *shape = tensor_shaped(declared->type, declared->rank, dims);
  return OK;
}

static Status fill_inputs(Subject *subject, int64_t rows, bool overrides_fixed,
                          const Tensor **inputs) {
  Arena *arena = subject->arena;
  const Map *sizes;
  TRY(sample_sizes(subject, &sizes));
  Tensor **made = NEW_ARRAY(arena, Tensor *, subject->input_count);
  for (int i = 0; i < subject->input_count; i++) {
    if (inputs[i]) continue;
    Tensor shape;
    TRY(choose_shape(subject, &subject->inputs[i], sizes, rows, overrides_fixed, &shape));
    inputs[i] = made[i] = tensor_new(arena, shape.type, shape.rank, shape.dims);
  }
  int64_t longest = longest_length(subject, inputs);
  for (int i = 0; i < subject->input_count; i++) {
    if (!made[i]) continue;
    TRY(interrupt_poll(&subject->options->interrupt));
    const Value *input = subject->inputs[i].value;
    uint64_t state = subject->options->seed * 1000003 + i;
    if (made[i]->type == TYPE_STRING)
      fill_words(arena, made[i], &state);
    else
      fill_numbers(made[i], choose_filling(input, longest), &state);
  }
  return OK;
}

// Reports go on to show the inputs as the file declares them.
static Status sample_inputs(Subject *subject, int64_t rows, bool overrides_fixed,
                            const Tensor **inputs) {
  Value **values = subject->working->graph->inputs.items;
  const Declared **stated = NEW_ARRAY(subject->arena, const Declared *, subject->input_count);
  for (int i = 0; i < subject->input_count; i++)
    stated[i] = values[i]->declared;
  Status status = suppose_shapes(subject);
  if (!status) status = fill_inputs(subject, rows, overrides_fixed, inputs);
  for (int i = 0; i < subject->input_count; i++)
    if (values[i]->declared != stated[i]) value_declare(values[i], stated[i]);
  return status;
}

Status sample_rows(Subject *subject, int64_t rows, const Tensor **inputs) {
  return sample_inputs(subject, rows, true, inputs);
}

Status complete_inputs(Subject *subject, const Tensor **inputs) {
  Arena *arena = subject->arena;
  int64_t rows = 1;
  subject_update(subject); // Forgets sizes that were sampled before these were given
  for (int i = 0; i < subject->input_count; i++) {
    const Value *input = subject->inputs[i].value;
    for (int axis = 0; axis < input_rank(input); axis++) {
      if (input->declared->axes[axis].size >= 0) continue;
      const char *symbol = axis_symbol(arena, input, axis);
      if (inputs[i] && inputs[i]->rank == input_rank(input))
        give_size(subject, symbol, inputs[i]->dims[axis]);
      if (axis == subject->inputs[i].axis && given_size(subject, symbol) >= 0)
        rows = given_size(subject, symbol);
    }
  }
  return sample_inputs(subject, rows, false, inputs);
}
