// gimbal_session and gimbal_run_options
#include <string.h>

#include "api/handles.h"
#include "axes/report/advice.h"
#include "platform/memory.h"

typedef struct {
  Arena *arena;
  const gimbal_model *model;
  SessionOptions options;
  gimbal_session *handle;
} Creation;

static Status create(void *context) {
  Creation *creation = context;
  creation->handle = NEW(creation->arena, gimbal_session);
  creation->handle->arena = creation->arena;
  creation->handle->allocator = creation->options.allocator;
  const char *path = creation->model->model->path;
  if (path) creation->handle->path = arena_string(creation->arena, path);
  creation->options.loading_nanoseconds = creation->model->loading_nanoseconds;
  return session_create(creation->arena, creation->model->model, &creation->options,
                        &creation->handle->session);
}

gimbal_error *gimbal_session_new(const gimbal_model *model, const gimbal_options *options,
                                 gimbal_session **session) {
  *session = NULL;
  if (!options) {
    gimbal_options *defaults;
    TRY(gimbal_options_new(&defaults));
    Status status = gimbal_session_new(model, defaults, session);
    gimbal_options_free(defaults);
    return status;
  }
  Creation creation = {NULL, model, options->session};
  TRY(arena_create(&creation.arena));
  Status status = guarded(create, &creation);
  if (status)
    arena_free(creation.arena);
  else
    *session = creation.handle;
  return status;
}

typedef struct Advice {
  BatchAdvice batch;
  char line[];
} Advice;

void gimbal_session_free(gimbal_session *session) {
  if (!session) return;
  memory_free(session->advice);
  arena_free(session->arena);
}

static Status find_advice(Arena *scratch, void *context) {
  gimbal_session *session = context;
  const BatchAdvice batch = batch_advice(scratch, session->path);
  const size_t size = batch.line ? strlen(batch.line) + 1 : 0;
  Advice *advice = memory_allocate(sizeof *advice + size);
  if (!advice) return OK;
  advice->batch = batch;
  if (size) advice->batch.line = memcpy(advice->line, batch.line, size);
  if (!atomic_compare_exchange_strong(&session->advice, &(Advice *){NULL}, advice))
    memory_free(advice);
  return OK;
}

Status session_advise(const gimbal_session *session, Status status, const Tensor *const *inputs) {
  const StatusCode code = status_code(status);
  if (code != INVALID_ARGUMENT && code != RUN_FAILED) return status;
  if (session->path && !session->advice) status_free(with_scratch(find_advice, (void *)session));
  const Advice *advice = session->advice;
  if (!advice || !advice->batch.line ||
      advice->batch.input >= session_signature(session->session)->input_count)
    return status;
  const Tensor *input = inputs[advice->batch.input];
  const int axis = advice->batch.axis;
  if (!input || axis >= input->rank || input->dims[axis] == advice->batch.baked_rows) return status;
  return status_suffix(status, "\n%s", advice->batch.line);
}

const gimbal_signature *gimbal_session_signature(const gimbal_session *session) {
  return session_signature(session->session);
}

gimbal_memory_use gimbal_session_memory_use(const gimbal_session *session) {
  const Budget *budget = session_budget(session->session);
  const int64_t held = budget->used;
  return (gimbal_memory_use){held, max_i64(budget->peak, held), budget->limit};
}

void gimbal_session_trim(const gimbal_session *session) { session_trim(session->session); }

gimbal_error *gimbal_session_enqueue(const gimbal_session *session, void (*work)(void *user),
                                     void *user) {
  return queue_add(session_queue(session->session), work, user);
}

gimbal_error *gimbal_session_end_profile(const gimbal_session *session, const char **path) {
  return session_end_profile(session->session, path);
}

gimbal_error *gimbal_run_options_new(gimbal_run_options **run_options) {
  gimbal_run_options *options = *run_options = memory_allocate(sizeof *options);
  if (!options) return fail_out_of_memory(sizeof *options);
  memset(options, 0, sizeof *options);
  options->control.terminate = &options->terminate;
  return OK;
}

void gimbal_run_options_free(gimbal_run_options *run_options) {
  if (run_options) memory_free(run_options->profile_prefix);
  memory_free(run_options);
}

gimbal_error *gimbal_run_options_profile(gimbal_run_options *run_options, const char *prefix) {
  const size_t size = prefix ? strlen(prefix) + 1 : 0;
  char *copy = prefix ? memory_allocate(size) : NULL;
  if (prefix && !copy) return fail_out_of_memory(size);
  if (prefix) memcpy(copy, prefix, size);
  memory_free(run_options->profile_prefix);
  run_options->profile_prefix = copy;
  return OK;
}

void gimbal_run_options_terminate(gimbal_run_options *run_options, bool terminate) {
  run_options->terminate = terminate;
}

void gimbal_run_options_poll(gimbal_run_options *run_options, bool (*interrupted)(void *user),
                             void *user) {
  run_options->control.interrupted = interrupted;
  run_options->control.interrupted_context = user;
}

// The steps of a body are reported themselves, so the node around them is left out.
static void report_time(void *context, const StepReport *report) {
  const gimbal_run_options *options = context;
  if (node_body_count(report->node)) return;
  options->timer(options->timer_user, origin_name(report->node->origin),
                 report->node->origin->op_type, 1e-9 * (double)(report->end - report->start));
}

void gimbal_run_options_time(gimbal_run_options *run_options,
                             void (*timer)(void *user, const char *node, const char *op_type,
                                           double seconds),
                             void *user) {
  run_options->timer = timer;
  run_options->timer_user = user;
  run_options->control.observe = timer ? report_time : NULL;
  run_options->control.observe_context = run_options;
}
