#include "session/session.h"

#include <stdlib.h>
#include <string.h>

#include "base/ascii.h"
#include "base/text.h"
#include "exec/execute.h"
#include "exec/executor.h"
#include "exec/profile.h"
#include "graph/copy.h"
#include "onnx/onnx.h"
#include "ops/misc/random.h"
#include "optimize/blocked/unblock.h"
#include "platform/system.h"
#include "session/admission.h"
#include "session/claims.h"
#include "session/feeds.h"
#include "session/saved_level.h"
#include "session/storage.h"

// A run keeps the list of this many inputs on the stack.
enum { FEW_INPUTS = 64 };
// About one core's share of the caches.
enum { PIECE_BYTES = 4 << 20 };

struct Session {
  FeedRules rules;
  Executor *executor;
  Threads *threads;
  Pool *branches;
  Budget *budget;
  ProviderList providers;
  NodePlacementList placements;
  Profile *profile;
  Log log;
  bool strict_symbols, flushes_subnormals, stops_spinning;
  atomic_bool has_warned;
};

SessionOptions session_default_options(void) {
  const char *policy = getenv("OMP_WAIT_POLICY");
  const bool spin = !policy || !ascii_same(policy, "passive");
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

Status session_start_threads(const SessionOptions *options, Threads **threads) {
  return threads_start(&(ThreadOptions){.count = options->threads,
                                        .spin = options->spin,
                                        .factory = options->thread_factory,
                                        .affinities = options->affinities},
                       threads);
}

static void release_threads(void *threads) { threads_release(threads); }
static void free_pool(void *pool) { pool_free(pool); }

static Status take_threads(Arena *arena, const SessionOptions *options, Session *session) {
  if (options->shared_threads && options->affinities)
    return fail(INVALID_ARGUMENT, "a session on shared threads cannot set their affinities");
  if (options->shared_threads)
    session->threads = threads_retain(options->shared_threads);
  else
    TRY(session_start_threads(options, &session->threads));
  arena_defer(arena, release_threads, session->threads);
  if (!options->parallel) return OK;

  // These wait for each other inside their tasks, so they are never shared.
  const int count = options->inter_threads ? options->inter_threads : system_usable_cpus();
  TRY(pool_start(&(PoolOptions){count, options->inter_spin, options->thread_factory},
                 &session->branches));
  arena_defer(arena, free_pool, session->branches);
  return OK;
}

static Status start_pools(Arena *arena, const SessionOptions *options, Session *session,
                          ExecutorOptions *executor) {
  *executor = (ExecutorOptions){.plan_memory = options->plan_memory,
                                .keep_memory = options->keep_memory,
                                .piece_bytes = PIECE_BYTES,
                                .allocator = options->allocator};
  TRY(system_bytes_setting("GIMBAL_PIECE_BYTES", &executor->piece_bytes));
  if (!options->cuts_batches || !options->plan_memory || options->parallel)
    executor->piece_bytes = 0;
  TRY(take_threads(arena, options, session));
  executor->pool = pool_narrowed(arena, session->threads->pool,
                                 options->threads ? options->threads : MOST_THREADS);
  executor->branches = session->branches;
  return OK;
}

static Status save_optimized(Model *model, Arena *scratch, const SessionOptions *options) {
  const char *path = options->optimized_path, *data_name = options->optimized_data_name;
  if (!path) return OK;
  saved_level_mark(model, options->level);
  return data_name ? onnx_save_split(model, scratch, path, data_name)
                   : onnx_save(model, scratch, path);
}

// Callers disable optimizers to find the exporter's patterns again in the saved model. So that is
// saved early for them, and the session goes on from there.
static Status simplify_and_save(Model *model, Inference *inference, const SessionOptions *options,
                                const OptimizeOptions *optimize) {
  const bool saves_early = options->optimized_path && options->disabled_optimizers;
  if (!options->providers.count && !options->optimized_path && !options->records_placements)
    TRY(optimize_before_folding(model, inference, optimize));
  TRY((saves_early ? optimize_keeping_patterns : optimize_portable)(model, inference, optimize));
  TRY(interrupt_poll(&options->interrupt));
  TRY(save_optimized(model, optimize->scratch, options));
  return saves_early ? optimize_portable(model, inference, optimize) : OK;
}

static void place_all_on_cpu(const Model *model, NodePlacementList *placements) {
  FOR_EACH_NODE(node, model->graph)
    PUSH(model->arena, *placements,
         (NodePlacement){node->origin, CPU_PROVIDER, NULL, node->domain});
}

static Status place_nodes(Model *model, Inference *inference, const PartitionOptions *partition,
                          const SessionOptions *options, NodePlacementList *placements) {
  if (!options->providers.count && options->forbids_cpu)
    return fail(FAILED, "session.disable_cpu_ep_fallback is set, but the CPU is the only provider");
  if (!options->providers.count) {
    if (options->records_placements) place_all_on_cpu(model, placements);
    return OK;
  }
  if (options->forbids_compiling)
    return fail(FAILED, "session.disable_model_compile is set, but providers compile their nodes");
  TRY(partition_model(model, inference, partition, placements));
  for (int i = 0; options->forbids_cpu && i < placements->count; i++)
    if (placements->items[i].reason)
      return fail(FAILED, "session.disable_cpu_ep_fallback is set, but %s is left to the CPU: %s",
                  origin_describe(partition->scratch, placements->items[i].origin),
                  placements->items[i].reason);
  return OK;
}

static bool dequantizes(const Graph *graph) {
  FOR_EACH_NODE(node, graph) {
    if (!strcmp(node->op_type, "DequantizeLinear")) return true;
    for (int body = 0; body < node_body_count(node); body++)
      if (dequantizes(node_body(node, body))) return true;
  }
  return false;
}

static Level level_for_cpu(const Model *model, const SessionOptions *options, Level level) {
  level = (Level)max_i64(level, saved_level(model));
  const bool must_not_fuse = options->keeps_qdq && dequantizes(model->graph);
  return must_not_fuse ? (Level)min_i64(level, LEVEL_BASIC) : level;
}

static int count_nodes(const Graph *graph) {
  int count = 0;
  FOR_EACH_NODE(node, graph)
    count++;
  return count;
}

// From the portable graph to a program, with the providers' partitions in it.
static Status compile(Arena *arena, Model *model, Inference *inference,
                      const SessionOptions *options, const OptimizeOptions *optimize,
                      Session *session, const Program **program) {
  ProgramOptions compiling = {
      .tuning = options->tuning, .scratch = optimize->scratch, .interrupt = options->interrupt};
  TRY(open_store(arena, model, options, optimize, &compiling.store));
  const PartitionOptions partition = {.providers = options->providers,
                                      .threads = pool_size(optimize->pool),
                                      .log = &session->log,
                                      .scratch = optimize->scratch,
                                      .forbids_cpu = options->forbids_cpu,
                                      .optimize = optimize,
                                      .store = compiling.store};
  TRY(place_nodes(model, inference, &partition, options, &session->placements));
  for (int i = 0; i < options->providers.count; i++)
    PUSH(arena, session->providers, options->providers.items[i]);
  TRY(optimize_for_cpu(model, inference, optimize));
  TRY(model_check_files(model, program_compile(arena, model, inference, &compiling, program)));
  store_finish(compiling.store);
  return OK;
}

static Status build(Arena *arena, Arena *scratch, const Model *original,
                    const SessionOptions *options, Session *session) {
  Model *model;
  original = custom_hide_functions(scratch, original, options->operators);
  TRY(model_working_copy(arena, original, operator_is_builtin, &model));
  TRY(custom_attach(model->graph, options->operators));
  if (!options->strict_symbols) custom_open_scalars(model->graph);
  bool was_blocked = false;
  TRY(unblock_channels(model, arena_child(scratch), &session->log, &was_blocked));
  TRY(require_operators(scratch, model));
  apply_axis_overrides(model, options);
  Inference *inference = inference_new(scratch, model, (InferenceOptions){.distinct_axes = true});
  Status status = inference_run(inference);
  if (status && status_code(status) == RUN_FAILED) return status_recode(status, INVALID_MODEL);
  TRY(status);
  if (options->strict_claims) TRY(require_true_claims(scratch, inference, model->graph));
  complete_output_declarations(model, inference);
  session->rules = feed_rules_new(arena, signature_new(arena, model));

  ExecutorOptions executor;
  TRY(start_pools(arena, options, session, &executor));
  // A model that was saved optimized is often loaded with optimization off, and should stay fast.
  OptimizeOptions optimize = {.level = was_blocked ? LEVEL_ALL : options->level,
                              .tuning = options->tuning,
                              .pool = executor.pool,
                              .weights = arena_child(scratch),
                              .scratch = scratch,
                              .interrupt = options->interrupt,
                              .most_folded_bytes = options->most_folded_bytes,
                              .log = &session->log};
  TRY(interrupt_poll(&options->interrupt));
  TRY(simplify_and_save(model, inference, options, &optimize));
  if (options->seed) seed_random_nodes(model->graph, options->seed);
  optimize.level = level_for_cpu(model, options, optimize.level);
  optimize.tuning.maps_weights = options->cache_folder;
  const Program *program;
  TRY(compile(arena, model, inference, options, &optimize, session, &program));
  session->executor = executor_new(arena, program, executor);
  log_message(&session->log, LOG_INFO,
              "%d nodes became %d steps, on %d intra-op and %d inter-op threads",
              count_nodes(original->graph), program->steps.count, pool_size(executor.pool),
              pool_size(executor.branches));
  return OK;
}

typedef struct {
  Arena *arena;
  const Model *model;
  const SessionOptions *options;
  Session *session;
} Building;

static Status build_with_scratch(void *context) {
  const Building *job = context;
  Arena *scratch = arena_child(job->arena);
  Status status = build(job->arena, scratch, job->model, job->options, job->session);
  arena_free(scratch);
  return status;
}

Status session_create(Arena *arena, const Model *model, const SessionOptions *options,
                      Session **created) {
  const int64_t start = system_nanoseconds();
  int64_t limit = options->memory_limit;
  if (!limit) TRY(system_memory_limit(&limit));
  arena = arena_limited(arena, limit);
  Session *session = NEW(arena, Session);
  session->log = options->log;
  session->budget = arena_budget(arena);
  session->strict_symbols = options->strict_symbols;
  session->flushes_subnormals = options->flushes_subnormals;
  session->stops_spinning = options->stops_spinning;
  log_message(&session->log, LOG_VERBOSE, "making a session for %s at optimization level %d",
              model->path ? model->path : "a model in memory", options->level);
  for (int i = 0; i < options->unknown_keys.count; i++)
    log_message(&session->log, LOG_WARNING, "Gimbal has no option \"%s\", so it has no effect",
                printable(arena, options->unknown_keys.items[i]));
  TRY(interrupt_poll(&options->interrupt));
  const FloatMode callers = float_mode();
  if (options->flushes_subnormals) float_mode_set(callers | FLOAT_MODE_FLUSH);
  Status status = guarded(build_with_scratch, &(Building){arena, model, options, session});
  float_mode_set(callers);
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

Queue *session_queue(const Session *session) { return session->threads->queue; }

Budget *session_budget(const Session *session) { return session->budget; }

void session_trim(Session *session) { executor_trim(session->executor); }

NodePlacementList session_placements(const Session *session) { return session->placements; }

Provider *session_allocator(const Session *session, const Device *device) {
  for (int i = 0; i < session->providers.count; i++)
    if (session->providers.items[i]->device == device) return session->providers.items[i];
  return device_provider(device);
}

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
  const FloatMode callers = session->flushes_subnormals ? float_mode() : 0;
  if (session->flushes_subnormals) float_mode_set(callers | FLOAT_MODE_FLUSH);
  Status status = all_inputs(session) <= FEW_INPUTS ? execute(&run, few)
                                                    : with_scratch(execute_with_many, &run);
  if (session->flushes_subnormals) float_mode_set(callers);
  if (session->stops_spinning) {
    pool_rest(session->threads->pool);
    pool_rest(session->branches);
  }
  return status ? explain_failure(session, status, tie, inputs) : OK;
}

Status session_evaluate(Session *session, const Tensor *const *inputs, Arena *arena,
                        const Tensor **outputs) {
  ArenaSink results = {arena, outputs, .copies_contents = true};
  const OutputSink sink = arena_sink(&results);
  return session_run(session, inputs, &sink, NULL);
}
