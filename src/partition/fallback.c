// A partition's nodes as the CPU runs them, for the runs that its provider cannot do.
#include "exec/executor.h"
#include "optimize/optimize.h"
#include "partition/state.h"

Status fallback_compile(Model *model, Arena *scratch, const PartitionOptions *options,
                        const Program **program) {
  Inference *inference = inference_new(scratch, model, (InferenceOptions){.distinct_axes = true});
  TRY(inference_run(inference));
  OptimizeOptions optimize = *options->optimize;
  optimize.weights = optimize.scratch = scratch;
  TRY(optimize_for_cpu(model, inference, &optimize));
  const ProgramOptions compiling = {.tuning = optimize.tuning,
                                    .store = options->store,
                                    .scratch = scratch,
                                    .interrupt = optimize.interrupt};
  return program_compile(model->arena, model, inference, &compiling, program);
}

static Status place_output(void *context, int output, const Tensor *shape, Location *location) {
  const Tensor *target = ((const RunContext *)context)->outputs[output];
  *location = (Location){target->data, target->device};
  return OK;
}

// Such runs are rare, so nothing is kept between them.
Status fallback_run(const Program *program, RunContext *ctx) {
  static const RunControl no_control;
  Executor *executor = executor_new(ctx->scratch, program,
                                    (ExecutorOptions){.pool = ctx->pool, .plan_memory = true});
  return executor_run(executor, ctx->inputs, &(OutputSink){.place = place_output, .context = ctx},
                      &no_control);
}
