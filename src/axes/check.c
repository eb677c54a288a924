#include "axes/check.h"

#include <inttypes.h>
#include <string.h>

#include "axes/repair/repair.h"
#include "axes/report/findings.h"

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
  AxesOptions options = {.sizes = original->options->sizes,
                         .interrupt = original->options->interrupt};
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
static RowList rows_to_probe(const Check *check, const Prober *prober) {
  Arena *arena = check->subject->arena;
  const Trace *trace = check->diagnosis.trace;
  RowList requested = requested_rows(arena, prober), rows = {0};
  for (int i = 0; i < requested.count; i++)
    add_rows(arena, &rows, requested.items[i]);
  add_rows(arena, &rows, 1);
  add_rows(arena, &rows, check->diagnosis.baked_rows);
  for (int i = 0; i < trace->edits.count; i++)
    if (trace->edits.items[i].breaks_at <= MOST_PROBED_ROWS)
      add_rows(arena, &rows, trace->edits.items[i].breaks_at);
  if (check->diagnosis.others.silent_rows <= MOST_PROBED_ROWS)
    add_rows(arena, &rows, check->diagnosis.others.silent_rows);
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
  if (diagnosis->trace->has_refusal || diagnosis->needs_consent) return OK;
  bool needs_repair = diagnosis->trace->edits.count || diagnosis->declarations.count;
  Model *repaired = NULL;
  if (needs_repair) {
    TRY(repair_model(model_arena, diagnosis->trace, false, &repaired));
    // Half a repair may leave nodes that cannot even be loaded.
    Status status = prober_run(prober, repaired, check->rows, false, &check->after_repair);
    if (status && ends_probing(status)) return status;
    if (status) {
      status_free(status);
      check->after_repair = NULL;
      return OK;
    }
  }
  if (!all_right(check, needs_repair ? check->after_repair : check->as_is)) return OK;
  const Node *idle;
  TRY(prober_find_idle(prober, &idle));
  if (idle) {
    check->remark =
        arena_format(check->subject->arena,
                     "the probes prove nothing, as no made-up row is seen to be chosen by %s",
                     origin_describe(check->subject->arena, idle->origin));
    return OK;
  }
  check->verdict = needs_repair ? VERDICT_FROZEN : VERDICT_HEALTHY;
  check->evidence = EVIDENCE_PROBED;
  check->repaired = repaired;
  return OK;
}

// What looked like mixing does no harm in any run, and so is just where the analysis stops.
static void clear_suspicions(Check *check) {
  Diagnosis *diagnosis = &check->diagnosis;
  if (!diagnosis->needs_probes || diagnosis->others.repair_changes_answers) return;
  for (int i = 0; i < diagnosis->trace->obstacles.count; i++)
    diagnosis->trace->obstacles.items[i].mixes_rows = false;
  check->verdict = diagnosis->verdict = VERDICT_UNKNOWN;
}

// The analysis says that some count goes wrong in silence, and the runs show no such count.
static void overrule_silence(Check *check) {
  const Diagnosis *diagnosis = &check->diagnosis;
  if (diagnosis->others.silent_rows > MOST_PROBED_ROWS) {
    check->remark = arena_format(check->subject->arena,
                                 "the fault shows at %" PRId64 " rows, more than are probed",
                                 diagnosis->others.silent_rows);
  } else if (count_outcomes(check, check->as_is, OUTCOME_ACCEPTED)) {
    if (diagnosis->needs_probes) doubt(check, "the analysis finds a fault that no probe shows");
  } else if (!all_right(check, check->as_is) || diagnosis->declarations.count) {
    check->verdict = VERDICT_FROZEN;
  } else if (only_mends_one_row(diagnosis->trace)) {
    // The Squeeze drops a batch of one row, and the run at one row shows that no harm comes of it.
    check->verdict = VERDICT_HEALTHY;
    check->evidence = EVIDENCE_PROBED;
    check->repaired = NULL;
    check->after_repair = NULL;
  } else {
    doubt(check, "the analysis finds a fault that no probe shows");
  }
}

// Neither the analysis nor the runs are believed against the other.
static void weigh_trials(Check *check) {
  const Diagnosis *diagnosis = &check->diagnosis;
  const Trace *trace = diagnosis->trace;
  bool has_baked_edits = trace->edits.count && diagnosis->baked_rows == trace->baked;
  bool is_wrong = count_outcomes(check, check->as_is, OUTCOME_WRONG);
  if (check->verdict == VERDICT_HEALTHY && has_faults(check, check->as_is)) {
    doubt(check, "the analysis finds no fault, but a probe does");
  } else if (check->repaired && has_faults(check, check->after_repair)) {
    doubt(check, "the repaired model fails its probes");
  } else if (check->repaired && diagnosis->shares_scales) {
    check->remark = sharing_remark(check);
  } else if ((check->verdict == VERDICT_UNBATCHABLE || has_baked_edits) &&
             all_right(check, check->as_is)) {
    doubt(check, "the analysis finds a fault that no probe shows");
  } else if (check->repaired && is_wrong) {
    check->verdict = VERDICT_SILENT;
    if (has_guessed_batch(check->subject) && !only_mends_one_row(trace))
      doubt(check, consent_advice(check->subject));
  } else if (check->verdict == VERDICT_SILENT) {
    overrule_silence(check);
  }
  if (diagnosis->needs_consent && diagnosis->shares_scales)
    check->remark = arena_format(check->subject->arena, "%s; %s", sharing_remark(check),
                                 consent_advice(check->subject));
  if (check->verdict == VERDICT_FROZEN && all_right(check, check->as_is))
    check->remark =
        "Gimbal runs it at every count, but runtimes that trust its declarations may not";
}

static void go_without_probes(Check *check) {
  if (check->diagnosis.needs_probes && check->verdict != VERDICT_UNKNOWN)
    doubt(check, "later nodes may undo the fault; only probes can tell");
}

// Without the colon that may lead to a list.
static const char *first_line(char *text) {
  char *end = strchr(text, '\n');
  if (end) end[end > text && end[-1] == ':' ? -1 : 0] = 0;
  return text;
}

static Status probe(Check *check, Arena *model_arena, bool must_verify) {
  Arena *arena = check->subject->arena;
  Prober *prober;
  Status status = prober_new(check->subject, &check->diagnosis, &prober);
  if (!status && prober_fault(prober)) status = fail(RUN_FAILED, "%s", prober_fault(prober));
  if (status && ends_probing(status)) return status;
  if (status && must_verify && check->repaired)
    return status_prefix(status, "the repair cannot be verified, as the original does not run: ");
  if (status) {
    go_without_probes(check);
    check->remark = first_line(arena_format(arena, "not probed: %s", take_message(arena, status)));
    return OK;
  }
  check->rows = rows_to_probe(check, prober);
  TRY(prober_run(prober, NULL, check->rows, false, &check->as_is));
  if (check->verdict == VERDICT_UNBATCHABLE && all_right(check, check->as_is))
    clear_suspicions(check);
  if (check->repaired)
    TRY(prober_run(prober, check->repaired, check->rows, false, &check->after_repair));
  else if (check->diagnosis.verdict == VERDICT_UNKNOWN)
    TRY(settle_by_probing(check, prober, model_arena));
  weigh_trials(check);
  return OK;
}

// An input that has no batch, and is declared like an output that gets one; or NULL. If it is a
// state that the caller feeds back, all rows would share it and the result would no longer fit.
static const Value *find_shared_state(const Check *check) {
  const Subject *subject = check->subject;
  Arena *arena = subject->arena;
  Map opened = {arena};
  for (int i = 0; i < check->diagnosis.declarations.count; i++) {
    Misdeclaration *wrong = &check->diagnosis.declarations.items[i];
    if (!strcmp(wrong->role, "output"))
      map_set(&opened, declared_shape_format(arena, wrong->stated), wrong);
  }
  for (int i = 0; i < subject->input_count; i++) {
    const BatchInput *input = &subject->inputs[i];
    if (input->axis == NO_BATCH && !input->is_told && input_rank(input->value) > 1 &&
        map_get(&opened, declared_shape_format(arena, input->value->declared)))
      return input->value;
  }
  return NULL;
}

Status check_model(Arena *arena, Arena *model_arena, const Model *model, const AxesOptions *options,
                   bool must_verify, Check *check) {
  *check = (Check){0};
  TRY(subject_open(arena, model, options, &check->subject));
  TRY(diagnose(check->subject, &check->diagnosis));
  check->verdict = check->diagnosis.verdict;
  if (check->verdict == VERDICT_HEALTHY || is_repairable(check->verdict))
    check->evidence = check->diagnosis.trace->is_sampled ? EVIDENCE_SAMPLED : EVIDENCE_PROVED;
  if (check->diagnosis.needs_consent) check->remark = consent_advice(check->subject);
  if (check->diagnosis.others.harm.node) check->remark = harm_remark(check);
  if (is_repairable(check->verdict)) TRY(repair_and_examine(check, model_arena));
  if (options->skip_probe && !must_verify)
    go_without_probes(check);
  else
    TRY(probe(check, model_arena, must_verify));
  const Value *state = check->repaired ? find_shared_state(check) : NULL;
  if (state) doubt(check, state_advice(check->subject, state));
  return OK;
}
