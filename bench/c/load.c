// Where the time goes between a model's file and its portable optimized graph.
// usage: bench_load MODEL...
#include <stdio.h>

#include "graph/copy.h"
#include "onnx/onnx.h"
#include "optimize/optimize.h"
#include "platform/file.h"
#include "platform/system.h"

enum { STAGES = 4, REPEATS = 5 };

typedef struct {
  Arena *arena;
  const char *path;
  int64_t best[STAGES];
  int nodes_before, nodes_after;
} Timing;

static int count_nodes(const Model *model) {
  int count = 0;
  FOR_EACH_NODE(node, model->graph)
    count++;
  return count;
}

static Status time_stages(void *context) {
  Timing *timing = context;
  Arena *arena = timing->arena;
  Model *original, *model;
  int64_t marks[STAGES + 1] = {system_nanoseconds()};
  TRY(onnx_load(arena, timing->path, &original));
  marks[1] = system_nanoseconds();
  TRY(model_working_copy(arena, original, operator_is_builtin, &model));
  marks[2] = system_nanoseconds();
  Inference *inference = inference_new(arena, model, (InferenceOptions){.distinct_axes = true});
  TRY(inference_run(inference));
  marks[3] = system_nanoseconds();
  const OptimizeOptions options = {LEVEL_BASIC, .weights = arena_child(arena), .scratch = arena};
  TRY(optimize_portable(model, inference, &options));
  marks[4] = system_nanoseconds();

  for (int stage = 0; stage < STAGES; stage++) {
    const int64_t spent = marks[stage + 1] - marks[stage];
    if (!timing->best[stage] || spent < timing->best[stage]) timing->best[stage] = spent;
  }
  timing->nodes_before = count_nodes(original);
  timing->nodes_after = count_nodes(model);
  return graph_verify(model->graph);
}

int main(int count, char **arguments) {
  printf("%-24s %8s %8s %8s %8s  nodes\n", "ms, best of 5", "read", "copy", "infer", "passes");
  for (int i = 1; i < count; i++) {
    Timing timing = {.path = arguments[i]};
    for (int repeat = 0; repeat < REPEATS; repeat++) {
      Status status = arena_create(&timing.arena);
      if (!status) status = guarded(time_stages, &timing);
      arena_free(timing.arena);
      if (status) return fprintf(stderr, "%s\n", status_message(status)), 1;
    }
    printf("%-24s", path_name(timing.path));
    for (int stage = 0; stage < STAGES; stage++)
      printf(" %8.2f", (double)timing.best[stage] / 1e6);
    printf("  %d to %d\n", timing.nodes_before, timing.nodes_after);
  }
  return 0;
}
