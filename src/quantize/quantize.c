// The stages of quantization: fold, plan, calibrate, rewrite, measure.
#include <stdlib.h>

#include "graph/copy.h"
#include "onnx/onnx.h"
#include "optimize/blocked/unblock.h"
#include "quantize/observe.h"
#include "quantize/plan.h"
#include "session/admission.h"

// The errors are measured on this many samples, spread over all of them.
enum { MOST_MEASURED = 16 };

// BatchNormalization has to be in the weights before they are rounded.
static Status fold(Arena *arena, Arena *model_arena, const Model *original, Model **model) {
  Arena *scratch = arena_child(arena);
  TRY(model_working_copy(model_arena, original, operator_is_builtin, model));
  TRY(unblock_channels(*model, model_arena, NULL, NULL));
  TRY(require_operators(scratch, *model));
  Inference *inference = inference_new(scratch, *model, (InferenceOptions){.distinct_axes = true});
  TRY(inference_run(inference));
  TRY(optimize_portable(
      *model, inference,
      &(OptimizeOptions){LEVEL_BASIC, .weights = model_arena, .scratch = scratch}));
  arena_free(scratch);
  return OK;
}

typedef struct {
  Arena *arena;
  Session *original, *quantized, *twins;
  Quantized *result;
} Measurement;

static Status measure_sample(void *context, Arena *arena, const Tensor *const *inputs) {
  const Measurement *measurement = context;
  Quantized *result = measurement->result;
  const Tensor **wanted, **got, **pairs;
  TRY(observe(arena, measurement->original, inputs, &wanted));
  TRY(observe(arena, measurement->quantized, inputs, &got));
  TRY(observe(arena, measurement->twins, inputs, &pairs));
  for (int i = 0; i < result->outputs.count; i++)
    deviation_add(measurement->arena, &result->outputs.items[i], got[i], wanted[i]);
  for (int i = 0; i < result->layers.count; i++)
    deviation_add(measurement->arena, &result->layers.items[i], pairs[2 * i + 1], pairs[2 * i]);
  return OK;
}

static Status load_spread(void *context, const char *stage, size_t index, Arena *arena,
                          const Tensor **inputs, const char **name) {
  const Samples *all = context;
  const size_t spread = all->count <= MOST_MEASURED ? index : index * all->count / MOST_MEASURED;
  return all->load(all->context, stage, spread, arena, inputs, name);
}

static int worst_first(const void *a, const void *b) {
  const double left = deviation_relative(a), right = deviation_relative(b);
  return (left < right) - (left > right);
}

static Status measure(Arena *arena, const Model *folded, const Plan *plan, const Samples *samples,
                      Quantized *result) {
  Arena *scratch = arena_child(arena);
  Model *beside = model_copy(scratch, folded);
  const ValueList pairs = plan_apply_beside(scratch, plan, beside);
  FOR_EACH_NODE(node, folded->graph)
    if (plan->roles[node->id] == ROLE_LAYER)
      PUSH(arena, result->layers, (Deviation){node->outputs[0]->name, node->origin});
  for (int i = 0; i < folded->graph->outputs.count; i++)
    PUSH(arena, result->outputs, (Deviation){folded->graph->outputs.items[i].name});

  Measurement measurement = {arena, .result = result};
  TRY(plain_session_create(scratch, folded, &measurement.original));
  TRY(plain_session_create(scratch, result->model, &measurement.quantized));
  TRY(observer_create(scratch, beside, pairs, &measurement.twins));
  const Samples spread = {min_i64((int64_t)samples->count, MOST_MEASURED), load_spread,
                          (void *)samples};
  TRY(for_each_sample(scratch, &spread, session_signature(measurement.original), "measuring",
                      measure_sample, &measurement));
  qsort(result->layers.items, result->layers.count, sizeof *result->layers.items, worst_first);
  arena_free(scratch);
  return OK;
}

Status quantize_model(Arena *arena, Arena *model_arena, const Model *model,
                      const QuantizeOptions *options, const Samples *samples, Quantized *result) {
  Model *folded;
  Plan plan;
  TRY(fold(arena, model_arena, model, &folded));
  TRY(plan_create(arena, folded, options, &plan));
  if (options->method == METHOD_STATIC)
    TRY(plan_calibrate(arena, folded, samples, options->percentile, &plan));

  *result = (Quantized){model_copy(model_arena, folded), .per_channel = plan.per_channel};
  plan_apply(arena, &plan, result->model);
  if (options->skips_measuring) return OK;
  TRY(onnx_serialize(model, arena, NULL, &result->size_before));
  TRY(onnx_serialize(result->model, arena, NULL, &result->size_after));
  return measure(arena, folded, &plan, samples, result);
}
