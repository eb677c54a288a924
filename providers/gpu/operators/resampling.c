// Resampling by tables, and the forms of Pad that need it.
#include "gpu/operators/resampling.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_TAPS = 1 << 24 }; // In a table

Table new_table(Planner *planner, int64_t size, double taps) {
  if ((double)size * taps > MOST_TAPS)
    refuse(planner, GIMBAL_UNSUPPORTED,
           "an axis on a GPU must be resampled with at most 2^24 taps");
  Tap *entries = planner->has_failed ? NULL : calloc(size * (size_t)taps, sizeof(Tap));
  if (!entries) refuse(planner, GIMBAL_OUT_OF_MEMORY, "the host is out of memory");
  return (Table){entries, entries ? (int)taps : 0};
}

// One launch, which changes at most two axes. -1 stands for none.
typedef struct {
  const gimbal_tensor *from, *to;
  int outer, inner;
  Order from_order, to_order;
} Pass;

static SampledAxis attach_table(Planner *planner, Launch *launch, int slot, Pass pass,
                                const Table *tables) {
  static Tap unchanged = {0, 1};
  const int axis = slot == SECOND ? pass.outer : pass.inner;
  const Table table = axis < 0 ? (Table){&unchanged, 1} : tables[axis];
  const Term term = axis < 0 ? (Term){1, 1}
                             : (Term){stride_in(pass.to, axis, pass.to_order), pass.to->shape[axis],
                                      stride_in(pass.from, axis, pass.from_order)};
  attach(planner, launch, slot,
         &(gimbal_tensor){GIMBAL_INT32, .bytes = sizeof(Tap) * term.size * table.taps,
                          .place = GIMBAL_IN_SCHEDULE, .elements = table.entries});
  return (SampledAxis){term, table.taps};
}

static void emit_pass(Planner *planner, Pass pass, const Table *tables, float filler) {
  const Stored from = as_stored(planner, pass.from);
  pass.from_order = from.order;
  if (from.order.channels && is_real(pass.to->type) &&
      pass.to == planner->schedule->steps[planner->step].outputs[0] &&
      planner_value(planner, planner->step, pass.to))
    pass.to_order = channels_last(pass.to);
  Axis others[MOST_AXES];
  for (int axis = 0; axis < (int)pass.to->rank; axis++)
    others[axis] = (Axis){pass.to->shape[axis], axis == pass.outer || axis == pass.inner
                                                    ? 0
                                                    : stride_in(pass.from, axis, from.order)};
  Launch launch = launch_over(element_count(pass.to));
  Resampling job = {layout_in(others, pass.to, pass.to_order), .filler = filler,
                    .element_size = (int)element_size(pass.to->type)};
  job.outer = attach_table(planner, &launch, SECOND, pass, tables);
  job.inner = attach_table(planner, &launch, THIRD, pass, tables);
  *OWN_ARGUMENTS(Resampling, launch.arguments) = job;
  attach(planner, &launch, SOURCE, &from.tensor);
  if (is_real(pass.to->type)) {
    const KernelSource source = {"", NULL, resample_source, resample_arguments_source};
    if (pass.to_order.channels)
      emit_with_chain_in(planner, &launch, source, pass.to_order);
    else
      emit_into(planner, &launch, source, pass.to);
    return;
  }
  attach(planner, &launch, TARGET, pass.to);
  emit(planner, &launch,
       (KernelSource){"#define MOVES\n", elements_source, resample_source,
                      resample_arguments_source});
}

// Does the last two of the axes that change, after a call for the others.
static void emit_passes(Planner *planner, Pass pass, const Table *tables, int axis_count,
                        float filler) {
  const gimbal_tensor *input = pass.from;
  int64_t shape[MOST_AXES];
  double count = 1;
  bool has_others = false;
  pass.outer = pass.inner = -1;
  for (int axis = (int)input->rank - 1; axis >= 0; axis--) {
    const bool changes = axis < axis_count && tables[axis].entries;
    shape[axis] = (changes && pass.outer >= 0 ? pass.to : input)->shape[axis];
    count *= (double)shape[axis];
    has_others |= changes && pass.outer >= 0;
    if (changes && pass.outer < 0) *(pass.inner < 0 ? &pass.inner : &pass.outer) = axis;
  }
  gimbal_tensor between;
  if (has_others && count) {
    between = add_temporary(planner, is_real(input->type) ? GIMBAL_FLOAT : input->type,
                            count > MOST_ELEMENTS ? INT64_MAX : (int64_t)count);
    if (planner->has_failed) return;
    between.rank = input->rank;
    between.shape = shape;
    emit_passes(planner, (Pass){input, &between}, tables, pass.outer, filler);
    pass.from = &between;
  }
  emit_pass(planner, pass, tables, filler);
}

void emit_resampling(Planner *planner, const gimbal_step *step, Table *tables, float filler) {
  const int rank = (int)step->inputs[0]->rank;
  if (!planner->has_failed)
    emit_passes(planner, (Pass){step->inputs[0], step->outputs[0]}, tables, rank, filler);
  for (int axis = 0; axis < rank; axis++)
    free(tables[axis].entries);
}

// Which of the `length` elements that negative pads leave is at this distance from the first.
static int64_t find_padding(const char *mode, int64_t at, int64_t length) {
  if (at >= 0 && at < length) return at;
  if (!strcmp(mode, "constant")) return -MOST_ELEMENTS - 1;
  if (!strcmp(mode, "wrap")) return (at % length + length) % length;
  if (!strcmp(mode, "edge") || length == 1) return at < 0 ? 0 : length - 1;
  const int64_t phase = llabs(at) % (2 * length - 2);
  return phase < length ? phase : 2 * length - 2 - phase;
}

static void plan_pad(Planner *planner, const gimbal_step *step, const Operator *op) {
  const gimbal_tensor *input = step->inputs[0];
  const char *mode = string_attribute(step->node, "mode", "constant");
  const List pads = find_list(step, "pads", 1), padded = find_list(step, NULL, 3);
  Table tables[MOST_AXES] = {0};
  for (int i = 0; i < pads.count / 2; i++) {
    const int axis = from_front(list_item(padded, i, i), input->rank);
    const int64_t before = clamp(list_item(pads, i, 0), -MOST_ELEMENTS, MOST_ELEMENTS);
    const int64_t size = step->outputs[0]->shape[axis], start = clamp(before, 0, size);
    const int64_t length = clamp(before + input->shape[axis], 0, size) - start;
    if (!before && size == input->shape[axis]) continue;
    if (!length && strcmp(mode, "constant") != 0)
      refuse(planner, GIMBAL_UNSUPPORTED, "nothing is left of an axis to make the padding from");
    tables[axis] = new_table(planner, size, 1);
    for (int at = 0; tables[axis].entries && at < size; at++)
      tables[axis].entries[at] =
          (Tap){(int)(find_padding(mode, at - start, length) + (before < 0 ? -before : 0)), 1};
  }
  emit_resampling(planner, step, tables, real_attribute(step->node, (RealAttribute){"value", 0}));
}

static bool copies_or_has_value(const gimbal_node *node) {
  return !string_attribute_is(node, "mode", "constant", true) ||
         (node->opset < 11 && is_real(node->inputs[0]->type));
}

const Operator padding_operators[] = {
    {"Pad", MOVED, plan_pad, .since = 2, .lists = 1 << 1 | 1 << 3, .fits = copies_or_has_value},
    {0},
};
