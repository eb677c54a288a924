#include "session/session.h"

#include <stdlib.h>
#include <strings.h>

#include "base/text.h"
#include "exec/execute.h"
#include "exec/executor.h"
#include "exec/profile.h"
#include "graph/copy.h"
#include "onnx/onnx.h"
#include "platform/system.h"
#include "session/admission.h"
#include "session/feeds.h"

// A run keeps the list of this many inputs on the stack.
enum { FEW_INPUTS = 64 };
// About one core's share of the caches.
enum { PIECE_BYTES = 4 << 20 };

struct Session {
  FeedRules rules;
  Executor *executor;
  NodePlacementList placements;
  Profile *profile;
  Log log;
  bool strict_symbols;
  atomic_bool has_warned;
};

SessionOptions session_default_options(void) {
  const char *policy = getenv("OMP_WAIT_POLICY");
  const bool spin = !policy || strcasecmp(policy, "passive") != 0;
  return (SessionOptions){.spin = spin,
                          .inter_spin = spin,
                          .keep_memory = true,
                          .plan_memory = true,
                          .cuts_batches = true,
                          .strict_symbols = true,
                          .level = LEVEL_ALL,
                          .tuning = {.winograd = true},
                          .log = {.level = LOG_WARNING}};
}

static int default_threads(void) {
  const char *setting = getenv("OMP_NUM_THREADS");
  const long asked = setting ? strtol(setting, NULL, 10) : 0;
  return asked > 0 ? (int)min_i64(asked, MOST_THREADS) : system_usable_cpus();
}

static void free_pool(void *pool) { pool_free(pool); }

static Status start_pool(Arena *arena, int threads, bool spin, Pool **pool) {
  TRY(pool_create(threads, spin, pool));
  arena_defer(arena, free_pool, *pool);
  return OK;
}

static Status start_pools(Arena *arena, const SessionOptions *options, ExecutorOptions *executor) {
  *executor = (ExecutorOptions){.plan_memory = options->plan_memory,
                                .keep_memory = options->keep_memory,
                                .piece_bytes = PIECE_BYTES};
  TRY(system_bytes_setting("GIMBAL_PIECE_BYTES", &executor->piece_bytes));
  if (!options->cuts_batches || !options->plan_memory || options->parallel)
    executor->piece_bytes = 0;
  TRY(start_pool(arena, options->threads ? options->threads : default_threads(), options->spin,
                 &executor->pool));
  if (!options->parallel) return OK;
  const int branches = options->inter_threads ? options->inter_threads : system_usable_cpus();
  return start_pool(arena, branches, options->inter_spin, &executor->branches);
}

static int count_nodes(const Graph *graph) {
  int count = 0;
  FOR_EACH_NODE(node, graph)
    count++;
  return count;
}

static Status build(Arena *arena, Arena *scratch, const Model *original,
                    const SessionOptions *options, Session *session) {
  Model *model;
  TRY(model_working_copy(arena, original, operator_is_builtin, &model));
  TRY(require_operators(scratch, model));
  apply_axis_overrides(model, options);
  Inference *inference = inference_new(scratch, model, (InferenceOptions){.distinct_axes = true});
  Status status = inference_run(inference);
  if (status && status_code(status) == RUN_FAILED) return status_recode(status, INVALID_MODEL);
  TRY(status);
  complete_output_declarations(model, inference);
  session->rules = feed_rules_new(arena, signature_new(arena, model));

  ExecutorOptions executor;
  TRY(start_pools(arena, options, &executor));
  const OptimizeOptions optimize = {.level = options->level,
                                    .tuning = options->tuning,
                                    .pool = executor.pool,
                                    .weights = arena_child(scratch),
                                    .scratch = scratch,
                                    .interrupt = options->interrupt};
  TRY(interrupt_poll(&options->interrupt));
  TRY(optimize_portable(model, inference, &optimize));
  TRY(interrupt_poll(&options->interrupt));
  if (options->optimized_path) TRY(onnx_save(model, scratch, options->optimized_path));
  const PartitionOptions partition = {options->providers, pool_size(executor.pool), &session->log,
                                      scratch};
  if (options->providers.count)
    TRY(partition_model(model, inference, &partition, &session->placements));
  TRY(optimize_for_cpu(model, inference, &optimize));

  TRY(interrupt_poll(&options->interrupt));
  const Program *program;
  TRY(program_compile(arena, model, inference,
                      &(ProgramOptions){options->tuning, executor.pool, scratch}, &program));
  session->executor = executor_new(arena, program, executor);
  log_message(&session->log, LOG_INFO,
              "%d nodes became %d steps, on %d intra-op and %d inter-op threads",
              count_nodes(original->graph), program->steps.count, pool_size(executor.pool),
              pool_size(executor.branches));
  return OK;
}

Status session_create(Arena *arena, const Model *model, const SessionOptions *options,
                      Session **created) {
  const int64_t start = system_nanoseconds();
  int64_t limit = options->memory_limit;
  if (!limit) TRY(system_memory_limit(&limit));
  arena = arena_limited(arena, limit);
  Session *session = NEW(arena, Session);
  session->log = options->log;
  session->strict_symbols = options->strict_symbols;
  log_message(&session->log, LOG_VERBOSE, "making a session for %s at optimization level %d",
              model->path ? model->path : "a model in memory", options->level);
  for (int i = 0; i < options->unknown_keys.count; i++)
    log_message(&session->log, LOG_WARNING, "Gimbal has no option \"%s\", so it has no effect",
                printable(arena, options->unknown_keys.items[i]));
  TRY(interrupt_poll(&options->interrupt));
  Arena *scratch = arena_child(arena);
  Status status = build(arena, scratch, model, options, session);
  arena_free(scratch);
  TRY(status);

  const Signature *stated = session->rules.signature;
  if (stated->overridable_count)
    log_message(&session->log, LOG_WARNING,
                "%d initializers, such as \"%s\", are also inputs: a run may replace them, so they "
                "are not folded or packed. Remove them from the inputs for more speed",
                stated->overridable_count, stated->inputs[stated->input_count].name);
  if (options->profile_prefix) {
    session->profile =
        profile_new(arena, options->profile_prefix, start - options->loading_nanoseconds);
    profile_add_span(session->profile, model->path ? "model_loading_uri" : "model_loading_array",
                     start - options->loading_nanoseconds, start);
    profile_add_span(session->profile, "session_initialization", start, system_nanoseconds());
  }
  *created = session;
  return OK;
}

const Signature *session_signature(const Session *session) { return session->rules.signature; }

NodePlacementList session_placements(const Session *session) { return session->placements; }

Status session_end_profile(Session *session, const char **path) {
  return profile_end(session->profile, path);
}

typedef struct {
  Session *session;
  const Tensor *const *inputs;
  const OutputSink *sink;
  const RunControl *control;
} SessionRun;

static void observe_for_profile(void *context, const StepReport *report) {
  const SessionRun *run = context;
  profile_add_step(run->session->profile, report);
  if (run->control->observe) run->control->observe(run->control->observe_context, report);
}

// `ordered` has room for the inputs, which the graph may list in another order than the signature.
static Status execute(SessionRun *run, const Tensor **ordered) {
  static const Tensor empty_optional = {KIND_OPTIONAL};
  Session *session = run->session;
  const Signature *signature = session->rules.signature;
  for (int i = 0; i < signature->input_count + signature->overridable_count; i++) {
    const bool is_left_out = !run->inputs[i] && i < signature->input_count;
    ordered[signature->inputs[i].position] = is_left_out ? &empty_optional : run->inputs[i];
  }
  if (!profile_is_recording(session->profile))
    return executor_run(session->executor, ordered, run->sink, run->control);

  RunControl control = *run->control;
  control.observe = observe_for_profile;
  control.observe_context = run;
  const int64_t start = system_nanoseconds();
  Status status = executor_run(session->executor, ordered, run->sink, &control);
  const int64_t end = system_nanoseconds();
  profile_add_span(session->profile, "SequentialExecutor::Execute", start, end);
  profile_add_span(session->profile, "model_run", start, end);
  return status;
}

static int all_inputs(const Session *session) {
  return session->rules.signature->input_count + session->rules.signature->overridable_count;
}

static Status execute_with_many(Arena *scratch, void *context) {
  SessionRun *run = context;
  return execute(run, NEW_ARRAY(scratch, const Tensor *, all_inputs(run->session)));
}

static Status explain_failure(Session *session, Status status, const SymbolTie *tie,
                              const Tensor *const *inputs) {
  if (tie && status_code(status) != TERMINATED) {
    Status cause = feeds_tie_error(&session->rules, tie, inputs);
    status = status_suffix(status, "\n%s", status_message(cause));
    status_free(cause);
  }
  if (status_code(status) == RUN_FAILED)
    log_message(&session->log, LOG_ERROR, "%s", status_message(status));
  return status;
}

static Status run_with_scalars(Arena *scratch, void *context) {
  const SessionRun *run = context;
  return session_run(run->session, feeds_as_scalars(scratch, &run->session->rules, run->inputs),
                     run->sink, run->control);
}

Status session_run(Session *session, const Tensor *const *inputs, const OutputSink *sink,
                   const RunControl *control) {
  static const RunControl no_control;
  SessionRun run = {session, inputs, sink, control ? control : &no_control};
  if (!session->strict_symbols && feeds_have_loose_scalars(&session->rules, inputs))
    return with_scratch(run_with_scalars, &run);
  TRY(feeds_check(&session->rules, inputs));
  const SymbolTie *tie = feeds_broken_tie(&session->rules, inputs);
  if (tie && session->strict_symbols) return feeds_tie_error(&session->rules, tie, inputs);
  if (tie && !atomic_exchange(&session->has_warned, true)) {
    Status warning = feeds_tie_error(&session->rules, tie, inputs);
    log_message(&session->log, LOG_WARNING, "%s", status_message(warning));
    status_free(warning);
  }

  const Tensor *few[FEW_INPUTS];
  Status status = all_inputs(session) <= FEW_INPUTS ? execute(&run, few)
                                                    : with_scratch(execute_with_many, &run);
  return status ? explain_failure(session, status, tie, inputs) : OK;
}

Status session_evaluate(Session *session, const Tensor *const *inputs, Arena *arena,
                        const Tensor **outputs) {
  ArenaSink results = {arena, outputs, .copies_contents = true};
  const OutputSink sink = arena_sink(&results);
  return session_run(session, inputs, &sink, NULL);
}
