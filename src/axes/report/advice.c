#include "axes/report/advice.h"

#include "axes/report/findings.h"
#include "onnx/onnx.h"

static const char *name_cause(Arena *arena, CulpritList culprits) {
  if (!culprits.count) return "its declarations";
  const char *first = origin_describe(arena, culprits.items[0].node->origin);
  return culprits.count == 1 ? first
                             : arena_format(arena, "%s and %d more", first, culprits.count - 1);
}

static Status advise(Arena *arena, const char *path, BatchAdvice *advice) {
  static const AxesOptions options = {.skip_probe = true};
  Model *model;
  Check check;
  TRY(onnx_load(arena, path, &model));
  TRY(check_model(arena, arena, model, &options, false, &check));
  if (!check.repaired && check.verdict != VERDICT_UNBATCHABLE) return OK;
  if (check.diagnosis.shares_scales) return OK; // That makes no run fail
  const BatchInput *batch = first_batch_input(check.subject);
  int64_t baked = check.diagnosis.baked_rows;
  const char *cause = name_cause(arena, find_culprits(arena, &check));
  *advice = (BatchAdvice){NULL, batch - check.subject->inputs, batch->axis, baked};
  if (check.repaired)
    advice->line = arena_format(arena, "the batch is frozen%s%s by %s; to repair it: %s",
                                baked ? " at " : "", baked ? count_of(arena, baked, "row") : "",
                                cause, fix_command(arena, check.subject));
  else if (baked && !check.diagnosis.others.repair_changes_answers)
    advice->line =
        arena_format(arena, "the model is made for %s, and %s makes rows depend on each other",
                     count_of(arena, baked, "row"), cause);
  return OK;
}

BatchAdvice batch_advice(Arena *arena, const char *path) {
  Arena *scratch = arena_child(arena);
  BatchAdvice advice = {0};
  status_free(advise(scratch, path, &advice));
  if (advice.line) advice.line = arena_string(arena, advice.line);
  arena_free(scratch);
  return advice;
}
