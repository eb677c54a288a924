#include "axes/probe/supposed_shapes.h"

#include "graph/edit.h"

static void declare_rank(Arena *arena, Value *input, int rank) {
  DeclaredAxis *axes = NEW_ARRAY(arena, DeclaredAxis, rank);
  for (int axis = 0; axis < rank; axis++)
    axes[axis].size = -1;
  Declared *declared = NEW(arena, Declared);
  *declared =
      (Declared){.kind = KIND_TENSOR, .type = input->declared->type, .rank = rank, .axes = axes};
  value_declare(input, declared);
}

static Status suppose_shape(Subject *subject, Value *input, int batch_axis) {
  static const int likely_ranks[] = {2, 3, 4, 5, 1};
  int best = batch_axis + 1, fewest = INT32_MAX;
  for (int i = 0; i < COUNT_OF(likely_ranks) && fewest; i++) {
    if (likely_ranks[i] <= batch_axis) continue;
    declare_rank(subject->arena, input, likely_ranks[i]);
    Arena *scratch = arena_child(subject->arena);
    Inference *inference = subject_inference(subject, scratch, subject->fixed_rows, NULL);
    TRY(inference_run(inference));
    const int failures = inference_failures(inference).count;
    if (failures < fewest) fewest = failures, best = likely_ranks[i];
    arena_free(scratch);
  }
  declare_rank(subject->arena, input, best);
  subject_update(subject);
  return OK;
}

Status suppose_shapes(Subject *subject) {
  for (int i = 0; i < subject->input_count; i++) {
    Value *input = subject->working->graph->inputs.items[i];
    if (input->declared && input->declared->kind == KIND_TENSOR && input->declared->rank < 0)
      TRY(suppose_shape(subject, input, subject->inputs[i].axis));
  }
  return OK;
}
