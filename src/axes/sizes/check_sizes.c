#include "axes/sizes/check_sizes.h"

#include <string.h>

#include "axes/report/findings.h"
#include "axes/shapes.h"
#include "optimize/blocked/unblock.h"
#include "tensor/convert.h"

static void give_up(SizeCheck *check, const Node *node, const char *why) {
  PUSH(check->opening->arena, check->findings, (Finding){FINDING_STOP, node, why});
  check->verdict = VERDICT_UNKNOWN;
  check->repaired = NULL;
  check->ranges = NULL;
}

// ---- Analysis

// A model that needs some length, and cuts the axis at just that length, takes a longer one only to
// ignore the rest.
static bool is_cut_at_least(const Conditions *conditions, const SizeRange *range, int index) {
  const Opening *opening = conditions->opening;
  FOR_EACH_NODE(node, opening->subject->working->graph) {
    if (range->least < LEAST_TELLING || !node_is(node, "Slice") || !node_input(node, 3) ||
        !node->inputs[0] || !node->inputs[2])
      continue;
    const Fact *data = inference_fact(conditions->inference, node->inputs[0]);
    const Fact *ends = inference_fact(conditions->inference, node->inputs[2]);
    const Fact *axes = inference_fact(conditions->inference, node->inputs[3]);
    if (data->rank < 1 || !ends->constant || !axes->constant || ends->constant->count != 1 ||
        axes->constant->count != 1)
      continue;
    const Dim size =
        data->dims[(tensor_integer_at(axes->constant, 0) % data->rank + data->rank) % data->rank];
    const SizeSymbol *symbol = opening_symbol(opening, dim_as_symbol(size));
    if (symbol == &opening->symbols.items[index] &&
        tensor_integer_at(ends->constant, 0) == range->least)
      return true;
  }
  return false;
}

// Shape rules that lost track of a size set no conditions, so other sizes are also tried in full.
static Status is_open_at(const Conditions *conditions, const SizeRange *ranges, int index,
                         bool *is_open) {
  const Opening *opening = conditions->opening;
  const SizeRange *range = &ranges[index];
  const int64_t own = opening->symbols.items[index].size;
  const int64_t others[] = {own + round_up(own, range->step), own - round_up(own / 2, range->step),
                            range->most, range->least};
  *is_open = range->equals;
  if (is_cut_at_least(conditions, range, index)) return OK;
  for (int i = 0; !*is_open && range_is_open(range) && i < COUNT_OF(others); i++) {
    int64_t *sizes = opening_sizes(opening, opening->arena);
    sizes[index] = others[i];
    if (others[i] < 2 || (others[i] < own + own / 2 && 3 * others[i] > 2 * own) ||
        conditions_broken(conditions, sizes))
      continue;
    InferenceFailure failure;
    TRY(opening_try(opening, sizes, &failure));
    *is_open = !failure.node;
  }
  return OK;
}

// The least size must also suit what sets no condition, such as a reflected padding.
static Status raise_least(const Conditions *conditions, SizeRange *ranges, int index) {
  const Opening *opening = conditions->opening;
  SizeRange *range = &ranges[index];
  int64_t *sizes = opening_sizes(opening, opening->arena);
  // In steps above the present least: none up to `refused` will do, and `accepted` does.
  int64_t refused = -1, accepted = (sizes[index] - range->least) / range->step;
  for (int64_t next = 0; accepted - refused > 1; next = (refused + accepted) / 2) {
    InferenceFailure failure;
    sizes[index] = range->least + next * range->step;
    conditions_broken(conditions, sizes);
    TRY(opening_try(opening, sizes, &failure));
    *(failure.node ? &refused : &accepted) = next;
  }
  range->least += accepted * range->step;
  return OK;
}

// `pinned` is the first symbol that is asked for and cannot vary, or NULL.
static Status find_ranges(SizeCheck *check, Opening *opening, Conditions *conditions,
                          const SizeSymbol **pinned) {
  TRY(conditions_new(opening, NULL, conditions));
  SizeRange *ranges = conditions_ranges(conditions, opening_sizes(opening, opening->arena));
  *pinned = NULL;
  for (int i = 0; i < opening->symbols.count; i++) {
    SizeSymbol *symbol = &opening->symbols.items[i];
    bool is_open = true;
    if (!symbol->is_asked || ranges[i].equals) continue;
    if (!symbol->is_fixed && !symbol->is_batch) TRY(is_open_at(conditions, ranges, i, &is_open));
    if (is_open && !symbol->is_fixed) TRY(raise_least(conditions, ranges, i));
    if (symbol->is_fixed || !is_open) *pinned = *pinned ? *pinned : symbol;
  }
  check->ranges = ranges;
  return OK;
}

static Status find_sizes(SizeCheck *check, bool *is_found) {
  Opening *opening = check->opening;
  int64_t *sizes = opening_sizes(opening, opening->arena);
  Conditions conditions;
  InferenceFailure failure = {0};
  bool is_complete = true;
  for (int i = 0; i < opening->symbols.count; i++)
    is_complete &= sizes[i] != 0;
  if (is_complete) {
    TRY(opening_try(opening, sizes, &failure));
  } else {
    TRY(conditions_new(opening, sizes, &conditions));
    TRY(conditions_search(&conditions, sizes, &failure));
  }
  *is_found = !failure.message;
  if (!*is_found) give_up(check, failure.node, failure.message);
  if (!*is_found && !is_complete)
    check->remark = "if the sizes that it was exported at are known, pass them as --dim NAME=N";
  for (int i = 0; *is_found && i < opening->symbols.count; i++)
    opening->symbols.items[i].size = sizes[i];
  return OK;
}

// The repaired model is examined from scratch.
static Status examine_repair(SizeCheck *check, Conditions *conditions) {
  Arena *arena = check->opening->arena;
  Opening *again;
  const SizeSymbol *pinned;
  TRY(opening_new(arena, check->repaired, &check->opening->options, &again));
  for (int i = 0; i < again->symbols.count; i++) {
    again->symbols.items[i] = check->opening->symbols.items[i];
    again->symbols.items[i].is_fixed = false;
  }
  int64_t *sizes = opening_sizes(again, arena);
  InferenceFailure failure;
  TRY(opening_try(again, sizes, &failure));
  if (failure.node) {
    give_up(check, failure.node, failure.message);
    return OK;
  }
  TRY(find_ranges(check, again, conditions, &pinned));
  if (!pinned) return OK;
  sizes[pinned - again->symbols.items] *= 2;
  const SizeCondition *broken = conditions_broken(conditions, sizes);
  const bool is_known = broken && broken->node;
  give_up(check, is_known ? broken->node : NULL,
          is_known ? arena_format(arena, "even after the edits it needs %s",
                                  condition_format(arena, broken))
                   : arena_format(arena, "the edits that the analysis found do not open %s",
                                  printable(arena, pinned->name)));
  return OK;
}

static Status repair(SizeCheck *check, Arena *model_arena, Conditions *conditions) {
  Opening *opening = check->opening;
  FOR_EACH_NODE(node, opening->original->graph)
    if (!strcmp(node->domain, DOMAIN_BLOCKED)) {
      give_up(check, node,
              "it works on blocks of channels; repair the model as it was before "
              "ONNX Runtime optimized it");
      return OK;
    }
  TRY(trace_sizes(opening, &check->trace));
  opening->has_cache = check->trace->cache;
  if (!check->trace->has_ended)
    TRY(rewrite_sizes(model_arena, check->trace, &check->repaired, &check->declarations));
  check->verdict = VERDICT_FROZEN;
  for (int i = 0; i < check->trace->findings.count; i++) {
    const Finding *finding = &check->trace->findings.items[i];
    PUSH(opening->arena, check->findings, *finding);
    if (finding->kind != FINDING_EDIT)
      check->verdict = finding->kind == FINDING_TIED ? VERDICT_UNBATCHABLE : VERDICT_UNKNOWN;
  }
  if (check->verdict == VERDICT_FROZEN) return examine_repair(check, conditions);
  check->repaired = NULL;
  check->ranges = NULL;
  return OK;
}

static Status analyse(SizeCheck *check, Arena *model_arena, Conditions *conditions) {
  Opening *opening = check->opening;
  bool is_found, is_fixed = false;
  TRY(find_sizes(check, &is_found));
  if (!is_found) return OK;
  bool are_fixed = true;
  for (int i = 0; i < opening->symbols.count; i++) {
    const SizeSymbol *symbol = &opening->symbols.items[i];
    is_fixed |= symbol->is_fixed;
    are_fixed &= symbol->is_fixed || !symbol->is_asked || symbol->is_batch;
  }
  const SizeSymbol *pinned = NULL;
  if (!is_fixed || !are_fixed) TRY(find_ranges(check, opening, conditions, &pinned));
  if (!pinned && !is_fixed && !(check->batch && check->batch->repaired)) return OK;
  for (int i = 0; (pinned || is_fixed) && i < opening->symbols.count; i++)
    opening->symbols.items[i].is_baked =
        opening->symbols.items[i].is_asked && !opening->symbols.items[i].is_batch;
  return repair(check, model_arena, conditions);
}

// ---- The batch, which has an analysis of its own that proves more

// A size of 1 leaves no trace but to that analysis. NULL if there is none.
static SizeSymbol *find_batch(const Opening *opening) {
  SizeSymbol *found = NULL;
  for (int i = 0; i < opening->symbols.count; i++) {
    SizeSymbol *symbol = &opening->symbols.items[i];
    if (symbol->is_asked && sounds_like_batch(&(DeclaredAxis){-1, symbol->name})) return symbol;
    if (!found && symbol->is_fixed && symbol->size == 1) found = symbol;
  }
  return found;
}

// That analysis believes an axis that is declared open. So one that constants pin is closed again.
static Status close_pinned_axes(SizeCheck *check, Arena *model_arena, const Model **model) {
  Opening *opening = check->opening;
  const SizeSymbol *batch = find_batch(opening), *pinned = NULL;
  AxesOptions options = {0};
  bool is_found = false;
  for (int i = 0; i < opening->symbols.count; i++) {
    SizeSymbol *symbol = &opening->symbols.items[i];
    symbol->is_batch = symbol == batch;
    is_found |= symbol->is_asked && !symbol->is_fixed && !symbol->is_batch;
  }
  if (is_found) TRY(find_sizes(check, &is_found));
  if (is_found) TRY(find_ranges(check, opening, &(Conditions){0}, &pinned));
  check->ranges = NULL;
  for (int i = 0; pinned && i < check->options->free_axes.count; i++) {
    const FreeAxis *axis = &check->options->free_axes.items[i];
    const SizeSymbol *symbol =
        map_get(&opening->by_name, free_axis_name(opening->arena, *model, axis));
    const Value *input = find_input(*model, axis->input);
    if (symbol && symbol != batch && input->declared->axes[axis->index].size < 0)
      PUSH(opening->arena, options.sizes,
           (NamedNumber){axis_symbol(opening->arena, input, axis->index), symbol->size});
  }
  if (!options.sizes.count) return OK;
  Model *closed;
  TRY(pin_model(model_arena, opening->arena, *model, &options, &closed));
  *model = closed;
  return OK;
}

static void report_batch(SizeCheck *check, const char *name) {
  Arena *arena = check->opening->arena;
  const Check *batch = check->batch;
  const bool mixes_rows = batch->verdict == VERDICT_UNBATCHABLE;
  const CulpritList culprits = find_culprits(arena, batch);
  for (int i = 0; (batch->repaired || mixes_rows) && i < culprits.count; i++)
    PUSH(arena, check->findings,
         (Finding){mixes_rows ? FINDING_DOUBT : FINDING_EDIT, culprits.items[i].node,
                   culprits.items[i].why, culprits.items[i].remedy});
  if (batch->repaired || batch->verdict == VERDICT_HEALTHY) {
    check->remark = arena_format(arena, "%s: %s", name, evidence_phrase(batch->evidence));
    return;
  }
  check->remark = batch->remark;
  for (int i = 0; !mixes_rows && i < batch->diagnosis.trace->obstacles.count; i++)
    give_up(check, batch->diagnosis.trace->obstacles.items[i].node,
            batch->diagnosis.trace->obstacles.items[i].why);
  give_up(check, NULL,
          arena_format(arena, "\"%s\" can be opened only as a batch, and the verdict on that is %s",
                       name, verdict_name(batch->verdict)));
}

static Status open_batch(SizeCheck *check, Arena *model_arena, bool must_verify) {
  Arena *arena = check->opening->arena;
  const AxesOptions *asked = check->options;
  const char *name = find_batch(check->opening)->name;
  const Model *model = check->model;
  TRY(close_pinned_axes(check, model_arena, &model));
  if (check->verdict == VERDICT_UNKNOWN) return OK;
  AxesOptions *options = NEW(arena, AxesOptions), *rest = arena_copy(arena, asked, sizeof *asked);
  *options = (AxesOptions){.skip_probe = asked->skip_probe,
                           .threads = asked->threads,
                           .seed = asked->seed,
                           .interrupt = asked->interrupt,
                           .progress = asked->progress,
                           .progress_user = asked->progress_user};
  for (int i = 0; i < asked->batch_axes.count; i++)
    PUSH(arena, options->batch_axes, asked->batch_axes.items[i]);
  // The axes keep the names that they have now, whatever the steps below call them.
  rest->free_axes.items =
      arena_copy(arena, asked->free_axes.items, asked->free_axes.count * sizeof(FreeAxis));
  for (int i = 0; i < asked->free_axes.count; i++) {
    FreeAxis *axis = &rest->free_axes.items[i];
    axis->name = free_axis_name(arena, check->model, axis);
    if (!strcmp(axis->name, name))
      PUSH(arena, options->batch_axes, (NamedNumber){axis->input, axis->index});
  }
  check->batch = NEW(arena, Check);
  TRY(check_model(arena, model_arena, model, options, must_verify, check->batch));
  report_batch(check, name);
  if (check->verdict == VERDICT_UNKNOWN) return OK;
  TRY(opening_new(arena, check->batch->repaired ? check->batch->repaired : model, rest,
                  &check->opening));
  SizeSymbol *opened = map_get(&check->opening->by_name, name);
  opened->is_batch = true;
  opened->size = max_i64(opened->size, 2);
  return OK;
}

// ---- Trials

static const Trial *find_fault(const SizeCheck *check, const Trial *trials) {
  for (int i = 0; i < check->columns.count; i++) {
    const bool is_valid = check->columns.items[i].is_valid;
    if (trials[i].outcome == OUTCOME_WRONG || (is_valid && trials[i].outcome == OUTCOME_REFUSED))
      return &trials[i];
  }
  return NULL;
}

static Status run_trials(SizeCheck *check, const Conditions *conditions) {
  const Model *original = check->opening->original;
  TRY(choose_columns(conditions, check->ranges, &check->columns));
  // Only a model that was made for one size is known to be right at it.
  TRY(run_size_trials(check->opening, check->repaired ? original : NULL, original, check->columns,
                      &check->as_is));
  if (!check->repaired) return OK;
  return run_size_trials(check->opening, original, check->repaired, check->columns,
                         &check->after_repair);
}

static void weigh_trials(SizeCheck *check) {
  const bool is_repaired = check->repaired;
  if (find_fault(check, is_repaired ? check->after_repair.trials : check->as_is.trials)) {
    give_up(check, NULL,
            is_repaired ? "the repaired model fails its trials"
                        : "the analysis finds no fault, but a trial does");
    return;
  }
  for (int i = 0; is_repaired && i < check->columns.count; i++)
    if (check->as_is.trials[i].outcome == OUTCOME_WRONG) check->verdict = VERDICT_SILENT;
}

Status check_sizes(Arena *arena, Arena *model_arena, const Model *model, const AxesOptions *options,
                   bool must_verify, SizeCheck *check) {
  *check = (SizeCheck){model, options};
  Conditions conditions;
  TRY(opening_new(arena, model, options, &check->opening));
  if (find_batch(check->opening)) TRY(open_batch(check, model_arena, must_verify));
  if (check->verdict != VERDICT_UNKNOWN) TRY(analyse(check, model_arena, &conditions));
  if (!check->ranges || (options->skip_probe && !must_verify)) return OK;
  Status status = run_trials(check, &conditions);
  if (!status) weigh_trials(check);
  if (!status || ends_probing(status)) return status;
  if (must_verify && check->repaired)
    return status_prefix(status, "the repair cannot be verified: ");
  const char *message = take_message(arena, status);
  check->remark = arena_format(arena, "not probed: %.*s", (int)strcspn(message, "\n"), message);
  check->as_is = check->after_repair = (SizeTrials){0};
  return OK;
}

static bool has_same_ports(const Model *a, const Model *b) {
  bool is_same = a->graph->inputs.count == b->graph->inputs.count &&
                 a->graph->outputs.count == b->graph->outputs.count;
  for (int i = 0; is_same && i < a->graph->inputs.count; i++)
    is_same = !strcmp(a->graph->inputs.items[i]->name, b->graph->inputs.items[i]->name);
  return is_same;
}

Status probe_sizes(Arena *arena, const Model *const *models, int count, const AxesOptions *options,
                   SizeProbes *probes) {
  SizeCheck check = {models[0], options};
  Conditions conditions = {0};
  TRY(opening_new(arena, models[0], options, &check.opening));
  TRY(analyse(&check, arena, &conditions));
  Opening *opening = check.opening;
  if (!check.ranges) {
    SizeRange *any = NEW_ARRAY(arena, SizeRange, opening->symbols.count);
    for (int i = 0; i < opening->symbols.count; i++) {
      any[i] = (SizeRange){.least = 1, .step = 1};
      if (!opening->symbols.items[i].size) opening->symbols.items[i].size = 16;
    }
    conditions = (Conditions){opening, .ties = NEW_ARRAY(arena, Dim, opening->symbols.count)};
    check.ranges = any;
  }
  *probes = (SizeProbes){opening, .results = NEW_ARRAY(arena, SizeTrials, count)};
  TRY(choose_columns(&conditions, check.ranges, &probes->columns));
  for (int i = 0; i < count; i++) {
    if (!has_same_ports(models[0], models[i]))
      return fail(INVALID_ARGUMENT, "%s has other inputs or outputs than the first model",
                  model_label(arena, models[i]));
    TRY(run_size_trials(opening, check.trace ? models[0] : NULL, models[i], probes->columns,
                        &probes->results[i]));
  }
  return OK;
}
