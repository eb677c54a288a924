#include "axes/check.h"

#include "axes/repair/repair.h"

// A fault that shows only past this count is left to the analysis.
enum { MOST_PROBED_ROWS = 256 };

static bool is_repairable(Verdict verdict) {
  return verdict == VERDICT_FROZEN || verdict == VERDICT_SILENT;
}

static void doubt(Check *check, const char *remark) {
  check->verdict = VERDICT_UNKNOWN;
  check->evidence = EVIDENCE_NONE;
  check->remark = remark;
  check->repaired = NULL;
}

// The repaired model is examined from scratch, with its batch where the original has it.
static Status is_healthy(const Check *check, const Model *model, bool *healthy) {
  const Subject *original = check->subject;
  Arena *scratch = arena_child(original->arena);
  AxesOptions options = {.sizes = original->options->sizes};
  for (int i = 0; i < original->input_count; i++)
    PUSH(scratch, options.batch_axes,
         (NamedNumber){original->inputs[i].value->name, original->inputs[i].axis});
  Subject *subject;
  Diagnosis diagnosis;
  TRY(subject_open(scratch, model, &options, &subject));
  TRY(diagnose(subject, &diagnosis));
  *healthy = diagnosis.verdict == VERDICT_HEALTHY;
  arena_free(scratch);
  return OK;
}

static Status repair_and_examine(Check *check, Arena *model_arena) {
  bool healthy = false;
  // Declarations inside functions can only be mended where they are called.
  for (int inlines = 0; !healthy && inlines <= (check->subject->model->functions.count > 0);
       inlines++) {
    TRY(repair_model(model_arena, check->diagnosis.trace, inlines, &check->repaired));
    TRY(is_healthy(check, check->repaired, &healthy));
  }
  if (!healthy) doubt(check, "the edits that the analysis found do not open the batch completely");
  return OK;
}

static void add_rows(Arena *arena, RowList *rows, int64_t count) {
  int at = 0;
  while (at < rows->count && rows->items[at] < count)
    at++;
  if (count < 1 || (at < rows->count && rows->items[at] == count)) return;
  PUSH(arena, *rows, count);
  for (int i = rows->count - 1; i > at; i--)
    rows->items[i] = rows->items[i - 1];
  rows->items[at] = count;
}

// Those asked for, one row, the baked count, and some above it.
static RowList rows_to_probe(const Check *check) {
  Arena *arena = check->subject->arena;
  const Trace *trace = check->diagnosis.trace;
  RowList requested = requested_rows(arena, check->subject->options), rows = {0};
  for (int i = 0; i < requested.count; i++)
    add_rows(arena, &rows, requested.items[i]);
  add_rows(arena, &rows, 1);
  add_rows(arena, &rows, check->diagnosis.baked_rows);
  for (int i = 0; i < trace->edits.count; i++)
    if (trace->edits.items[i].breaks_at <= MOST_PROBED_ROWS)
      add_rows(arena, &rows, trace->edits.items[i].breaks_at);
  int64_t above = max_i64(check->diagnosis.baked_rows, 2) + 1;
  if (rows.items[rows.count - 1] < above) add_rows(arena, &rows, above);
  return rows;
}

static int count_outcomes(const Check *check, const Trial *trials, Outcome outcome) {
  int count = 0;
  for (int i = 0; i < check->rows.count; i++)
    count += trials[i].outcome == outcome;
  return count;
}

static bool has_faults(const Check *check, const Trial *trials) {
  return count_outcomes(check, trials, OUTCOME_WRONG) ||
         count_outcomes(check, trials, OUTCOME_REFUSED);
}

static bool all_right(const Check *check, const Trial *trials) {
  return count_outcomes(check, trials, OUTCOME_RIGHT) == check->rows.count;
}

// Where the analysis stopped, runs alone may still show that the model, or its repair, works.
static Status settle_by_probing(Check *check, Prober *prober, Arena *model_arena) {
  const Diagnosis *diagnosis = &check->diagnosis;
  if (diagnosis->trace->has_refusal) return OK;
  bool needs_repair = diagnosis->trace->edits.count || diagnosis->declarations.count;
  Model *repaired = NULL;
  if (needs_repair) {
    TRY(repair_model(model_arena, diagnosis->trace, false, &repaired));
    TRY(prober_run(prober, repaired, check->rows, false, &check->after_repair));
  }
  if (!all_right(check, needs_repair ? check->after_repair : check->as_is)) return OK;
  check->verdict = needs_repair ? VERDICT_FROZEN : VERDICT_HEALTHY;
  check->evidence = EVIDENCE_PROBED;
  check->repaired = repaired;
  return OK;
}

// Neither the analysis nor the runs are believed against the other.
static void weigh_trials(Check *check) {
  const Diagnosis *diagnosis = &check->diagnosis;
  bool has_baked_edits =
      diagnosis->trace->edits.count && diagnosis->baked_rows == diagnosis->trace->baked;
  if (check->verdict == VERDICT_HEALTHY && has_faults(check, check->as_is))
    doubt(check, "the analysis finds no fault, but a probe does");
  else if (check->repaired && has_faults(check, check->after_repair))
    doubt(check, "the repaired model fails its probes");
  else if ((check->verdict == VERDICT_UNBATCHABLE || has_baked_edits) &&
           all_right(check, check->as_is))
    doubt(check, "the analysis finds a fault that no probe shows");
  else if (check->repaired && count_outcomes(check, check->as_is, OUTCOME_WRONG))
    check->verdict = VERDICT_SILENT;
}

static Status probe(Check *check, Arena *model_arena, bool must_verify) {
  Arena *arena = check->subject->arena;
  Prober *prober;
  Status status = prober_new(check->subject, &check->diagnosis, &prober);
  if (!status && prober_fault(prober)) status = fail(RUN_FAILED, "%s", prober_fault(prober));
  if (status && (status_code(status) == OUT_OF_MEMORY || (must_verify && check->repaired)))
    return status_prefix(status, "the repair cannot be verified, as the original does not run: ");
  if (status) {
    check->remark = arena_format(arena, "not probed: %s", take_message(arena, status));
    return OK;
  }
  check->rows = rows_to_probe(check);
  TRY(prober_run(prober, NULL, check->rows, false, &check->as_is));
  if (check->repaired)
    TRY(prober_run(prober, check->repaired, check->rows, false, &check->after_repair));
  else if (check->diagnosis.verdict == VERDICT_UNKNOWN)
    TRY(settle_by_probing(check, prober, model_arena));
  weigh_trials(check);
  return OK;
}

Status check_model(Arena *arena, Arena *model_arena, const Model *model, const AxesOptions *options,
                   bool must_verify, Check *check) {
  *check = (Check){0};
  TRY(subject_open(arena, model, options, &check->subject));
  TRY(diagnose(check->subject, &check->diagnosis));
  check->verdict = check->diagnosis.verdict;
  if (check->verdict == VERDICT_HEALTHY || is_repairable(check->verdict))
    check->evidence = check->diagnosis.trace->is_sampled ? EVIDENCE_SAMPLED : EVIDENCE_PROVED;
  if (is_repairable(check->verdict)) TRY(repair_and_examine(check, model_arena));
  return options->skip_probe && !must_verify ? OK : probe(check, model_arena, must_verify);
}
