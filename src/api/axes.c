// gimbal_axes.h
#include <inttypes.h>
#include <string.h>

#include "api/handles.h"
#include "api/report.h"
#include "axes/probe/samples.h"
#include "axes/report/report_sizes.h"
#include "axes/shapes.h"
#include "axes/trace/stacked_inputs.h"
#include "platform/system.h"

struct gimbal_axes_options {
  Arena *arena;
  AxesOptions axes;
};

// ---- Options

static Status allocate_options(void *context) {
  gimbal_axes_options **options = context;
  *options = arena_copy((*options)->arena, *options, sizeof **options);
  return OK;
}

gimbal_error *gimbal_axes_options_new(gimbal_axes_options **options) {
  gimbal_axes_options draft = {0};
  *options = NULL;
  TRY(arena_create(&draft.arena));
  *options = &draft;
  Status status = guarded(allocate_options, options);
  if (status) arena_free(draft.arena), *options = NULL;
  return status;
}

void gimbal_axes_options_free(gimbal_axes_options *options) {
  if (options) arena_free(options->arena);
}

static Status require_between(int64_t value, int64_t low, int64_t high, const char *what) {
  if (value >= low && value <= high) return OK;
  return fail(INVALID_ARGUMENT, "%s is %" PRId64 ", but must be from %" PRId64 " to %" PRId64, what,
              value, low, high);
}

gimbal_error *gimbal_axes_options_set(gimbal_axes_options *options, gimbal_axes_setting setting,
                                      int64_t value) {
  switch (setting) {
  case GIMBAL_AXES_PROBE: options->axes.skip_probe = !value; return OK;
  case GIMBAL_AXES_SHAPES: options->axes.list_shapes = value; return OK;
  case GIMBAL_AXES_SEED: options->axes.seed = value; return OK;
  case GIMBAL_AXES_ASSUME:
    TRY(require_between(value, 0, ALL_ASSUMPTIONS, "the set of assumptions"));
    options->axes.assumptions = (unsigned)value;
    return OK;
  case GIMBAL_AXES_THREADS:
    TRY(require_between(value, 0, MOST_THREADS, "the number of threads"));
    options->axes.threads = (int)value;
    return OK;
  }
  return fail(INVALID_ARGUMENT, "there is no setting number %d", setting);
}

typedef struct {
  gimbal_axes_options *options;
  NamedNumber entry;
  RowCounts rows;
  FreeAxis axis;
} Setting;

static NamedNumber kept_entry(const Setting *setting) {
  return (NamedNumber){arena_string(setting->options->arena, setting->entry.name),
                       setting->entry.number};
}

static Status add_batch_axis(void *context) {
  Setting *setting = context;
  PUSH(setting->options->arena, setting->options->axes.batch_axes, kept_entry(setting));
  return OK;
}

static Status add_size(void *context) {
  Setting *setting = context;
  PUSH(setting->options->arena, setting->options->axes.sizes, kept_entry(setting));
  return OK;
}

static Status add_rows(void *context) {
  Setting *setting = context;
  Arena *arena = setting->options->arena;
  RowCounts rows = setting->rows;
  if (rows.input) rows.input = arena_string(arena, rows.input);
  rows.counts = arena_copy(arena, rows.counts, rows.count * sizeof *rows.counts);
  PUSH(arena, setting->options->axes.rows, rows);
  return OK;
}

static Status add_free_axis(void *context) {
  Setting *setting = context;
  Arena *arena = setting->options->arena;
  FreeAxis axis = setting->axis;
  axis.input = arena_string(arena, axis.input);
  if (axis.name) axis.name = arena_string(arena, axis.name);
  PUSH(arena, setting->options->axes.free_axes, axis);
  return OK;
}

gimbal_error *gimbal_axes_options_axis(gimbal_axes_options *options, const char *input, int axis,
                                       const char *symbol) {
  TRY(require_between(axis, 0, MAX_RANK - 1, "the axis"));
  if (symbol && !*symbol) return fail(INVALID_ARGUMENT, "the name of an axis must not be empty");
  return guarded(add_free_axis, &(Setting){options, .axis = {input, axis, symbol}});
}

gimbal_error *gimbal_axes_options_batch_axis(gimbal_axes_options *options, const char *input,
                                             int axis) {
  TRY(require_between(axis, GIMBAL_NO_BATCH, MAX_RANK - 1, "the batch axis"));
  return guarded(add_batch_axis, &(Setting){options, {input, axis}});
}

gimbal_error *gimbal_axes_options_size(gimbal_axes_options *options, const char *symbol,
                                       int64_t size) {
  TRY(require_between(size, 0, INT32_MAX, "the size of an axis"));
  return guarded(add_size, &(Setting){options, {symbol, size}});
}

gimbal_error *gimbal_axes_options_rows(gimbal_axes_options *options, const char *input,
                                       const int64_t *counts, size_t count) {
  TRY(require_between((int64_t)count, 1, 1000, "the number of row counts"));
  for (size_t i = 0; i < count; i++)
    TRY(require_between(counts[i], 1, INT32_MAX, "a row count"));
  return guarded(add_rows, &(Setting){options, .rows = {input, counts, (int)count}});
}

void gimbal_axes_options_poll(gimbal_axes_options *options, bool (*interrupted)(void *user),
                              void *user) {
  options->axes.interrupt = (Interrupt){interrupted, user};
}

void gimbal_axes_options_progress(gimbal_axes_options *options,
                                  void (*progress)(void *user, const char *stage, size_t done,
                                                   size_t total),
                                  void *user) {
  options->axes.progress = progress;
  options->axes.progress_user = user;
}

// ---- Work on models

typedef struct Job {
  Status (*work)(struct Job *job, Arena *scratch);
  const gimbal_model *const *models;
  size_t count;
  const AxesOptions *options;
  Arena *model_arena; // Of a job that makes a model
  Model *made;
  Report report;
  bool wants_report;
  gimbal_report *handle;
} Job;

// A model decides how large its made-up inputs are.
static Status limit_memory(Arena **scratch) {
  int64_t limit;
  TRY(system_memory_limit(&limit));
  *scratch = arena_limited(*scratch, limit);
  return OK;
}

static Status run_in_scratch(Arena *scratch, void *context) {
  Job *job = context;
  TRY(limit_memory(&scratch));
  Status status = job->work(job, scratch);
  for (size_t i = 0; i == 0 || i < job->count; i++)
    status = model_check_files(job->models[i]->model, status);
  TRY(status);
  return job->wants_report ? report_handle_new(&job->report, &job->handle) : OK;
}

static Status make_model(Arena *arena, void *context, Model **model) {
  Job *job = context;
  job->model_arena = arena;
  TRY(with_scratch(run_in_scratch, job));
  *model = job->made;
  return OK;
}

static const AxesOptions *options_or_defaults(const gimbal_axes_options *options) {
  static const AxesOptions defaults;
  return options ? &options->axes : &defaults;
}

// Either result may be NULL, for a job that has none or a caller who wants none.
static Status run_job(Job job, const gimbal_axes_options *options, gimbal_model **model,
                      gimbal_report **report) {
  job.options = options_or_defaults(options);
  if (model) *model = NULL;
  if (report) *report = NULL;
  job.wants_report = report;
  Status status = model ? model_handle_new(job.models[0], make_model, &job, model)
                        : with_scratch(run_in_scratch, &job);
  if (status) gimbal_report_free(job.handle);
  if (report && !status) *report = job.handle;
  return status;
}

static Status inspect(Job *job, Arena *scratch) {
  return report_inspection(scratch, job->models[0]->model, job->options, &job->report);
}

static Status probe(Job *job, Arena *scratch) {
  TRY(require_between((int64_t)job->count, 1, 1000, "the number of models"));
  const Model **models = NEW_ARRAY(scratch, const Model *, job->count);
  for (size_t i = 0; i < job->count; i++)
    models[i] = job->models[i]->model;
  return (job->options->free_axes.count ? report_size_probes : report_probes)(
      scratch, models, (int)job->count, job->options, &job->report);
}

static Status check_or_fix_sizes(Job *job, Arena *scratch) {
  SizeCheck check;
  bool is_fix = job->model_arena;
  TRY(check_sizes(scratch, is_fix ? job->model_arena : scratch, job->models[0]->model, job->options,
                  is_fix, &check));
  job->report = report_size_check(scratch, &check, is_fix);
  job->made = check.repaired;
  return OK;
}

static Status check_or_fix(Job *job, Arena *scratch) {
  if (job->options->free_axes.count) return check_or_fix_sizes(job, scratch);
  Check check;
  bool is_fix = job->model_arena;
  TRY(check_model(scratch, is_fix ? job->model_arena : scratch, job->models[0]->model, job->options,
                  is_fix, &check));
  job->report = report_check(scratch, &check, is_fix);
  job->made = check.repaired;
  return OK;
}

static Status infer(Job *job, Arena *scratch) {
  return infer_model(job->model_arena, scratch, job->models[0]->model, job->options, &job->made,
                     &job->report);
}

static Status pin(Job *job, Arena *scratch) {
  return pin_model(job->model_arena, scratch, job->models[0]->model, job->options, &job->made);
}

gimbal_error *gimbal_model_inspect(const gimbal_model *model, const gimbal_axes_options *options,
                                   gimbal_report **report) {
  return run_job((Job){inspect, &model}, options, NULL, report);
}

gimbal_error *gimbal_models_probe(const gimbal_model *const *models, size_t count,
                                  const gimbal_axes_options *options, gimbal_report **report) {
  return run_job((Job){probe, models, count}, options, NULL, report);
}

gimbal_error *gimbal_model_check(const gimbal_model *model, const gimbal_axes_options *options,
                                 gimbal_report **report) {
  return run_job((Job){check_or_fix, &model}, options, NULL, report);
}

gimbal_error *gimbal_model_infer(const gimbal_model *model, const gimbal_axes_options *options,
                                 gimbal_model **inferred, gimbal_report **report) {
  return run_job((Job){infer, &model}, options, inferred, report);
}

gimbal_error *gimbal_model_fix(const gimbal_model *model, const gimbal_axes_options *options,
                               gimbal_model **fixed, gimbal_report **report) {
  return run_job((Job){check_or_fix, &model}, options, fixed, report);
}

gimbal_error *gimbal_model_pin(const gimbal_model *model, const gimbal_axes_options *options,
                               gimbal_model **pinned) {
  return run_job((Job){pin, &model}, options, pinned, NULL);
}

// ---- Where the batch is

typedef struct {
  const Model *model;
  const AxesOptions *options;
  int *axes;
  size_t count;
} BatchQuery;

static Status find_batch_axes(Arena *scratch, void *context) {
  const BatchQuery *query = context;
  Subject *subject;
  TRY(subject_open(scratch, query->model, query->options, &subject));
  TRY(find_stacked_batches(subject));
  int count = subject->input_count;
  TRY(require_between((int64_t)query->count, count, count, "the number of inputs"));
  for (int i = 0; i < count; i++)
    query->axes[i] = subject->inputs[i].axis;
  return OK;
}

gimbal_error *gimbal_model_batch_axes(const gimbal_model *model, const gimbal_axes_options *options,
                                      int *axes, size_t count) {
  BatchQuery query = {
      .model = model->model, .options = options_or_defaults(options), .axes = axes, .count = count};
  return with_scratch(find_batch_axes, &query);
}

// ---- Made-up inputs

typedef struct {
  const Model *model;
  const AxesOptions *options;
  gimbal_value **inputs;
  size_t count;
} Completion;

static Status make_inputs(Arena *scratch, void *context) {
  const Completion *completion = context;
  Subject *subject;
  TRY(limit_memory(&scratch));
  TRY(subject_open(scratch, completion->model, completion->options, &subject));
  if (!subject->fixed_rows) TRY(find_stacked_batches(subject));
  int count = subject->input_count;
  TRY(require_between((int64_t)completion->count, count, count, "the number of inputs"));
  const Tensor **tensors = NEW_ARRAY(scratch, const Tensor *, count);
  gimbal_value **made = NEW_ARRAY(scratch, gimbal_value *, count);
  for (int i = 0; i < count; i++)
    if (completion->inputs[i])
      TRY(value_handle_direct(scratch, completion->inputs[i], &tensors[i]));
  TRY(complete_inputs(subject, tensors));
  Status status = OK;
  for (int i = 0; i < count && !status; i++)
    if (!completion->inputs[i]) status = value_handle_copy(tensors[i], &made[i]);
  for (int i = 0; i < count; i++)
    if (status)
      gimbal_value_free(made[i]);
    else if (made[i])
      completion->inputs[i] = made[i];
  return status;
}

gimbal_error *gimbal_model_make_inputs(const gimbal_model *model,
                                       const gimbal_axes_options *options, gimbal_value **inputs,
                                       size_t count) {
  return with_scratch(make_inputs,
                      &(Completion){model->model, options_or_defaults(options), inputs, count});
}
