// An Einsum of two operands as a product of matrices, with copies where the axes' order needs them.
#include <limits.h>
#include <string.h>

#include "gpu/operators/operators.h"

enum { LEFT, RIGHT, RESULT, TERM_COUNT };

// A label for each axis. Those of an ellipsis are digits, which count from its end.
typedef struct {
  char of[MOST_AXES + 1];
} Labels;

static bool has(const Labels *labels, char label) { return strchr(labels->of, label); }

// The rule has accepted the equation, so a term has no more labels than axes.
static Labels read_term(const char *text, size_t rank) {
  const size_t length = strcspn(text, ",-");
  size_t unnamed = rank, count = 0;
  for (size_t i = 0; i < length; i++)
    unnamed -= !strchr(". ", text[i]);
  Labels labels = {0};
  for (size_t i = 0; i < length; i++) {
    while (text[i] == '.' && unnamed)
      labels.of[count++] = (char)('0' + --unnamed);
    if (!strchr(". ", text[i])) labels.of[count++] = text[i];
  }
  return labels;
}

// Without an arrow, the result has the ellipsis, and then the letters that only one operand has.
static void read_equation(const gimbal_node *node, Labels terms[TERM_COUNT]) {
  const char *text = string_attribute(node, "equation", ""), *arrow = strchr(text, '>');
  terms[LEFT] = read_term(text, node->inputs[0]->rank);
  terms[RIGHT] = read_term(strchr(text, ',') + 1, node->inputs[1]->rank);
  terms[RESULT] = arrow ? read_term(arrow + 1, node->outputs[0]->rank) : (Labels){0};
  char *next = terms[RESULT].of, *end = next + node->outputs[0]->rank;
  for (char label = '0' + MOST_AXES; !arrow && label >= '0'; label--)
    if (next < end && (has(&terms[LEFT], label) || has(&terms[RIGHT], label))) *next++ = label;
  for (char label = 'A'; !arrow && label <= 'z'; label++)
    if (next < end && has(&terms[LEFT], label) != has(&terms[RIGHT], label)) *next++ = label;
}

// It takes no diagonal, and sums no axis of one operand alone.
static bool is_product(const gimbal_node *node) {
  if (node->input_count != 2) return false;
  Labels terms[TERM_COUNT];
  read_equation(node, terms);
  for (int side = LEFT; side <= RIGHT; side++)
    for (const char *label = terms[side].of; *label; label++)
      if (strchr(label + 1, *label) || !(has(&terms[!side], *label) || has(&terms[RESULT], *label)))
        return false;
  return true;
}

// The labels of `from` that `other` has or lacks, and `another` too.
static Labels choose(const Labels *from, const Labels *other, bool in_other, const Labels *another,
                     bool in_another) {
  Labels chosen = {0};
  size_t count = 0;
  for (const char *label = from->of; *label; label++)
    if (has(other, *label) == in_other && has(another, *label) == in_another)
      chosen.of[count++] = *label;
  return chosen;
}

static Labels join(Labels first, Labels second, Labels third) {
  char *end = strchr(first.of, 0);
  for (const char *label = second.of; *label; label++)
    *end++ = *label;
  for (const char *label = third.of; *label; label++)
    *end++ = *label;
  return first;
}

static int64_t size_of(Labels labels, const int64_t *sizes) {
  int64_t size = 1;
  for (const char *label = labels.of; *label; label++)
    size *= sizes[(int)*label];
  return size;
}

// Visits a tensor in another order of its labels, and repeats its axes of size 1.
static Layout visit(const gimbal_tensor *tensor, Labels own, Labels order, const int64_t *sizes) {
  Axis axes[MOST_AXES];
  for (size_t i = 0; i < tensor->rank; i++) {
    const size_t axis = strchr(own.of, order.of[i]) - own.of;
    axes[i] =
        (Axis){sizes[(int)order.of[i]], tensor->shape[axis] == 1 ? 0 : axis_stride(tensor, axis)};
  }
  return layout_of(axes, tensor->rank);
}

// A batch of matrices, with the strides of the axis that is kept and of the one that is summed.
typedef struct {
  gimbal_tensor tensor;
  int kept, summed;
} Factor;

static Factor make_factor(Planner *planner, const gimbal_tensor *tensor, Labels own, Labels batch,
                          Labels kept, Labels summed, const int64_t *sizes) {
  const Labels order = join(batch, kept, summed);
  const int64_t count = size_of(order, sizes);
  const Move move = {visit(tensor, own, order, sizes), DENSE};
  Factor factor = {*tensor, (int)size_of(summed, sizes), 1};
  if (count != element_count(tensor)) {
    factor.tensor = add_temporary(planner, tensor->type, count);
    emit_move(planner, tensor, &factor.tensor, count, move);
  } else if (visit(tensor, own, join(batch, summed, kept), sizes).is_dense) {
    factor = (Factor){*tensor, 1, (int)size_of(kept, sizes)};
  } else if (!move.source.is_dense) {
    factor.tensor = rearrange(planner, tensor, move);
  }
  return factor;
}

static void plan_einsum(Planner *planner, const gimbal_step *step, const Operator *op) {
  Labels terms[TERM_COUNT];
  read_equation(step->node, terms);
  int64_t sizes[CHAR_MAX];
  for (int label = 0; label < CHAR_MAX; label++)
    sizes[label] = 1;
  for (int side = LEFT; side <= RIGHT; side++)
    for (size_t axis = 0; axis < step->inputs[side]->rank; axis++)
      if (step->inputs[side]->shape[axis] != 1)
        sizes[(int)terms[side].of[axis]] = step->inputs[side]->shape[axis];
  const Labels batch = choose(&terms[RESULT], &terms[LEFT], true, &terms[RIGHT], true),
               rows = choose(&terms[RESULT], &terms[LEFT], true, &terms[RIGHT], false),
               columns = choose(&terms[RESULT], &terms[LEFT], false, &terms[RIGHT], true),
               summed = choose(&terms[LEFT], &terms[RIGHT], true, &terms[RESULT], false);
  const int64_t depth = size_of(summed, sizes), batches = size_of(batch, sizes);
  if (depth > MOST_ELEMENTS) {
    refuse(planner, GIMBAL_UNSUPPORTED, "a sum on a GPU must have fewer than 2^30 terms");
    return;
  }
  const Factor left =
                   make_factor(planner, step->inputs[0], terms[LEFT], batch, rows, summed, sizes),
               right = make_factor(planner, step->inputs[1], terms[RIGHT], batch, columns, summed,
                                   sizes);
  const Product product = {(int)size_of(rows, sizes),
                           (int)size_of(columns, sizes),
                           (int)depth,
                           (int)batches,
                           layout_of(&(Axis){batches, size_of(rows, sizes) * depth}, 1),
                           layout_of(&(Axis){batches, size_of(columns, sizes) * depth}, 1),
                           .left_row = left.kept,
                           .left_depth = left.summed,
                           .right_depth = right.summed,
                           .right_column = right.kept,
                           .alpha = 1};

  const gimbal_tensor *output = step->outputs[0];
  const Layout places = visit(output, terms[RESULT], join(batch, rows, columns), sizes);
  const gimbal_tensor unordered =
      add_temporary(planner, output->type, places.is_dense ? 0 : element_count(output));
  emit_product(planner, &(Multiplication){&left.tensor, &right.tensor, NULL,
                                          places.is_dense ? output : &unordered, product});
  if (!places.is_dense)
    emit_move(planner, &unordered, output, element_count(output), (Move){DENSE, places});
}

const Operator einsum_operators[] = {
    {"Einsum", FLOATS, plan_einsum, .fits = is_product},
    {0},
};
