// gimbal_quantize.h
#include "api/handles.h"
#include "api/input_files.h"
#include "api/quantize_report.h"
#include "api/report.h"
#include "platform/memory.h"

struct gimbal_quantize_options {
  Arena *arena;
  QuantizeOptions quantize;
  const char *folder; // NULL if the samples come from `load`
  size_t sample_count;
  const char *(*load)(void *user, size_t index, gimbal_value **inputs);
  void (*progress)(void *user, const char *stage, size_t done, size_t total);
  void *load_user, *progress_user;
};

gimbal_error *gimbal_quantize_options_new(gimbal_quantization method,
                                          gimbal_quantize_options **options) {
  *options = NULL;
  if ((unsigned)method > GIMBAL_WEIGHT_INT4)
    return fail(INVALID_ARGUMENT, "there is no quantization number %d", method);
  Arena *arena;
  TRY(arena_create(&arena));
  *options = memory_allocate(sizeof **options);
  if (!*options) {
    arena_free(arena);
    return fail_out_of_memory(sizeof **options);
  }
  **options = (gimbal_quantize_options){arena, {(Method)method, 100}};
  return OK;
}

void gimbal_quantize_options_free(gimbal_quantize_options *options) {
  if (options) arena_free(options->arena);
  memory_free(options);
}

gimbal_error *gimbal_quantize_options_percentile(gimbal_quantize_options *options,
                                                 double percentile) {
  if (!(percentile > 50 && percentile <= 100))
    return fail(INVALID_ARGUMENT, "the percentile is %g, but must be above 50 and at most 100",
                percentile);
  options->quantize.percentile = percentile;
  return OK;
}

typedef struct {
  gimbal_quantize_options *options;
  const char *text;
} Setting;

static Status keep_node(void *context) {
  const Setting *setting = context;
  Arena *arena = setting->options->arena;
  PUSH(arena, setting->options->quantize.kept_nodes, arena_string(arena, setting->text));
  return OK;
}

gimbal_error *gimbal_quantize_options_keep_float(gimbal_quantize_options *options,
                                                 const char *node) {
  return guarded(keep_node, &(Setting){options, node});
}

void gimbal_quantize_options_filter(gimbal_quantize_options *options,
                                    bool (*is_wanted)(void *user, const char *node,
                                                      const char *op_type),
                                    void *user) {
  options->quantize.is_wanted = is_wanted;
  options->quantize.user = user;
}

static Status set_folder(void *context) {
  const Setting *setting = context;
  setting->options->folder = arena_string(setting->options->arena, setting->text);
  return OK;
}

gimbal_error *gimbal_quantize_options_folder(gimbal_quantize_options *options, const char *folder) {
  return guarded(set_folder, &(Setting){options, folder});
}

void gimbal_quantize_options_samples(gimbal_quantize_options *options, size_t count,
                                     const char *(*load)(void *user, size_t index,
                                                         gimbal_value **inputs),
                                     void *user) {
  options->folder = NULL;
  options->sample_count = count;
  options->load = load;
  options->load_user = user;
}

void gimbal_quantize_options_progress(gimbal_quantize_options *options,
                                      void (*progress)(void *user, const char *stage, size_t done,
                                                       size_t total),
                                      void *user) {
  options->progress = progress;
  options->progress_user = user;
}

typedef struct {
  const gimbal_model *model;
  const gimbal_quantize_options *options;
  const gimbal_axes_options *axes;
  bool wants_report;
  InputReader reader;
  SampleFolder folder;
  size_t sample_count; // 0 for made-up inputs
  Verdict verdict;
  Arena *model_arena;
  Model *made;
  gimbal_model *quantized;
  gimbal_report *report;
} Quantizing;

typedef struct {
  gimbal_value **items;
  int count;
} Values;

static void free_values(void *resource) {
  const Values *values = resource;
  for (int i = 0; i < values->count; i++)
    gimbal_value_free(values->items[i]);
}

static Status host_tensors(Arena *arena, const gimbal_value *const *values, size_t count,
                           const Tensor **tensors) {
  for (size_t i = 0; i < count; i++) {
    if (values[i] && values[i]->tensor.device)
      return fail(INVALID_ARGUMENT, "input %zu is on a device", i);
    tensors[i] = NULL;
    if (values[i]) TRY(value_handle_direct(arena, values[i], &tensors[i]));
  }
  return OK;
}

static Status load_values(Quantizing *job, size_t index, const Values *values, const char **name) {
  const gimbal_quantize_options *options = job->options;
  if (options->folder) {
    *name = job->folder.names.items[index];
    return sample_folder_read(&job->reader, &job->folder, index, values->items);
  }
  if (!job->sample_count) {
    *name = "made up";
    return gimbal_model_make_inputs(job->model, job->axes, values->items, values->count);
  }
  *name = options->load(options->load_user, index, values->items);
  return *name ? OK : fail(TERMINATED, "sample %zu could not be loaded", index);
}

static Status load_sample(void *context, const char *stage, size_t index, Arena *arena,
                          const Tensor **inputs, const char **name) {
  Quantizing *job = context;
  const gimbal_quantize_options *options = job->options;
  Values *values = NEW(arena, Values);
  values->count = job->model->signature->input_count;
  values->items = NEW_ARRAY(arena, gimbal_value *, values->count);
  arena_defer(arena, free_values, values);
  if (options->progress)
    options->progress(options->progress_user, stage, index, max_i64((int64_t)job->sample_count, 1));
  TRY(load_values(job, index, values, name));
  *name = arena_string(arena, *name);
  return host_tensors(arena, (const gimbal_value *const *)values->items, values->count, inputs);
}

static Status quantize_and_report(Arena *scratch, void *context) {
  Quantizing *job = context;
  const gimbal_quantize_options *options = job->options;
  const Samples samples = {max_i64((int64_t)job->sample_count, 1), load_sample, job};
  QuantizeOptions settings = options->quantize;
  settings.skips_measuring = !job->wants_report;
  Quantized quantized;
  const Model *model = job->model->model;
  TRY(model_check_files(
      model, quantize_model(scratch, job->model_arena, model, &settings, &samples, &quantized)));
  job->made = quantized.model;
  if (!job->wants_report) return OK;
  const QuantizeSummary summary = {model, options->quantize.method, job->sample_count,
                                   job->verdict};
  const Report report = report_quantization(scratch, &summary, &quantized);
  return report_handle_new(&report, &job->report);
}

static Status make_quantized(Arena *arena, void *context, Model **model) {
  Quantizing *job = context;
  job->model_arena = arena;
  TRY(with_scratch(quantize_and_report, job));
  *model = job->made;
  return OK;
}

static Status check_and_quantize(Arena *scratch, void *context) {
  Quantizing *job = context;
  const gimbal_quantize_options *options = job->options;
  job->reader = (InputReader){.arena = scratch, .model = job->model, .axes = job->axes};
  if (options->folder) TRY(sample_folder_open(&job->reader, options->folder, &job->folder));
  job->sample_count = options->folder ? (size_t)job->folder.names.count : options->sample_count;
  if (options->quantize.method == METHOD_STATIC && !job->sample_count)
    return fail(INVALID_ARGUMENT, "static quantization needs at least one sample to calibrate on");

  if (job->wants_report) {
    TRY(gimbal_model_check(job->model, job->axes, &job->report));
    const gimbal_verdict verdict = gimbal_report_verdict(job->report);
    if (verdict == GIMBAL_SILENT) return OK;
    gimbal_report_free(job->report);
    job->report = NULL;
    job->verdict = (Verdict)verdict;
  }
  return model_handle_new(job->model, make_quantized, job, &job->quantized);
}

gimbal_error *gimbal_model_quantize(const gimbal_model *model,
                                    const gimbal_quantize_options *options,
                                    const gimbal_axes_options *axes, gimbal_model **quantized,
                                    gimbal_report **report) {
  Quantizing job = {.model = model, .options = options, .axes = axes, .wants_report = report};
  Status status = with_scratch(check_and_quantize, &job);
  if (status) gimbal_report_free(job.report);
  *quantized = job.quantized;
  if (report) *report = status ? NULL : job.report;
  return status;
}

typedef struct {
  const gimbal_model *first, *second;
  const gimbal_value *const *inputs;
  size_t count;
  gimbal_report **report;
} Comparing;

static Status compare(Arena *scratch, void *context) {
  const Comparing *job = context;
  const int needed = job->first->signature->input_count;
  if (job->count != (size_t)needed)
    return fail(INVALID_ARGUMENT, "%zu inputs are given, but the first model has %d", job->count,
                needed);
  const Tensor **inputs = NEW_ARRAY(scratch, const Tensor *, needed);
  TRY(host_tensors(scratch, job->inputs, job->count, inputs));
  Comparison comparison;
  TRY(compare_models(scratch, job->first->model, job->second->model, inputs, &comparison));
  const Report report = report_comparison(scratch, &comparison);
  return report_handle_new(&report, job->report);
}

gimbal_error *gimbal_models_compare(const gimbal_model *first, const gimbal_model *second,
                                    const gimbal_value *const *inputs, size_t count,
                                    gimbal_report **report) {
  *report = NULL;
  return with_scratch(compare, &(Comparing){first, second, inputs, count, report});
}
