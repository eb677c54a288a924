// The operator that runs a partition: it keeps the partition bound to the shapes last seen, and
// copies between the host's memory and the device's. What the provider cannot do, the CPU does.
#include "partition/screen.h"
#include "platform/thread.h"

enum { KEPT_INSTANCES = 8 };

// The partition bound to one set of input shapes, for one run at a time.
typedef struct Instance {
  const Partition *partition;
  Binding binding; // Its arena holds the instance
  void *bound;
  bool is_bound;
  bool is_refused; // The provider has failed on these shapes
  void **staging;  // The device's copies of the inputs and then the outputs, made when needed
  struct Instance *next;
} Instance;

typedef struct {
  Partition partition;
  Lock lock;
  Instance *idle; // By last use
  atomic_bool has_warned;
} Delegate;

static int buffer_count(const Partition *partition) {
  return partition->program->input_count + partition->program->output_count;
}

static void free_instances(Instance *instance) {
  for (Instance *next; instance; instance = next) {
    next = instance->next;
    const Provider *provider = instance->partition->provider;
    if (instance->is_bound) provider->table->release_bound(instance->bound);
    for (int i = 0; provider->device && i < buffer_count(instance->partition); i++)
      provider_deallocate(provider, instance->staging[i], false);
    arena_free(instance->binding.arena);
  }
}

typedef struct {
  const Partition *partition;
  const Tensor *const *inputs;
  Arena *arena;
  Instance *instance;
} Making;

static Status make_instance(void *context) {
  Making *making = context;
  const Program *program = making->partition->program;
  Instance *instance = NEW(making->arena, Instance);
  *instance = (Instance){making->partition, {making->arena}};
  instance->staging = NEW_ARRAY(making->arena, void *, buffer_count(making->partition));
  Arena *scratch = arena_child(making->arena);
  const Tensor **shapes = NEW_ARRAY(scratch, const Tensor *, program->input_count);
  for (int i = 0; i < program->input_count; i++) {
    const Tensor *input = making->inputs[i],
                 shape = tensor_shaped(input->type, input->rank, input->dims);
    shapes[i] = making->partition->is_length[i] ? tensor_clone(making->arena, input)
                                                : arena_copy(scratch, &shape, sizeof shape);
  }
  TRY(binding_shape(&instance->binding, program, shapes, scratch));
  for (int i = 0; i < instance->binding.steps.count; i++) {
    const BoundStep *step = &instance->binding.steps.items[i];
    if (step->shaping.deferred)
      return status_in_node(fail(UNSUPPORTED, "a provider cannot run a shape that depends on data"),
                            step->step->operation.node);
  }
  binding_place(&instance->binding, program, (BindingOptions){.plan_memory = true}, scratch);
  arena_free(scratch);
  instance->binding.is_valid = true;
  making->instance = instance;
  return OK;
}

static void return_instance(Delegate *delegate, Instance *instance) {
  lock_acquire(&delegate->lock);
  instance->next = delegate->idle;
  delegate->idle = instance;
  Instance **link = &delegate->idle;
  for (int kept = 0; *link && kept < KEPT_INSTANCES; kept++)
    link = &(*link)->next;
  Instance *surplus = *link;
  *link = NULL;
  lock_release(&delegate->lock);
  free_instances(surplus);
}

typedef struct {
  Instance *instance;
  const Tensor *const *inputs;
  Arena *scratch;
  bool fits;
} Fitting;

static Status fit_instance(void *context) {
  Fitting *fitting = context;
  return adopt_lengths(fitting->instance->partition, &fitting->instance->binding, fitting->inputs,
                       fitting->scratch, &fitting->fits);
}

static Status take_instance(Delegate *delegate, const Tensor *const *inputs, Arena *scratch,
                            Instance **taken) {
  lock_acquire(&delegate->lock);
  Instance **link = &delegate->idle;
  while (*link && !binding_matches(&(*link)->binding, delegate->partition.program, inputs))
    link = &(*link)->next;
  *taken = *link;
  if (*taken) *link = (*taken)->next;
  lock_release(&delegate->lock);
  if (*taken) {
    Fitting fitting = {*taken, inputs, scratch};
    Status status = guarded(fit_instance, &fitting);
    if (!status && fitting.fits) return OK;
    return_instance(delegate, *taken);
    TRY(status);
  }

  Making making = {&delegate->partition, inputs};
  TRY(arena_create(&making.arena));
  Status status = guarded(make_instance, &making);
  if (status) arena_free(making.arena);
  *taken = making.instance;
  return status;
}

static Status infer_partition(InferContext *ctx, const void *state) {
  Delegate *delegate = (Delegate *)state;
  for (int i = 0; i < ctx->output_count; i++) {
    const gimbal_operand *operand = delegate->partition.description->outputs[i];
    Fact *output = infer_output(ctx, i, (ElementType)operand->type, (int)operand->rank);
    for (int axis = 0; ctx->analysis && axis < output->rank; axis++)
      output->dims[axis] =
          operand->shape[axis] < 0 ? infer_unknown(ctx) : dim_of(operand->shape[axis]);
  }
  if (ctx->analysis) return OK;

  const Tensor **inputs = NEW_ARRAY(ctx->arena, const Tensor *, ctx->input_count);
  for (int i = 0; i < ctx->input_count; i++) {
    const Tensor shape = fact_shaped(ctx->inputs[i]);
    inputs[i] = delegate->partition.is_length[i] ? ctx->inputs[i]->constant
                                                 : arena_copy(ctx->arena, &shape, sizeof shape);
    if (inputs[i]) continue;
    ctx->deferred = true;
    return OK;
  }
  Instance *instance;
  TRY(take_instance(delegate, inputs, ctx->arena, &instance));
  for (int i = 0; i < ctx->output_count; i++) {
    const Tensor *output = &instance->binding.tensors[delegate->partition.program->outputs[i]];
    for (int axis = 0; axis < ctx->outputs[i].rank; axis++)
      ctx->outputs[i].dims[axis] = dim_of(output->dims[axis]);
  }
  return_instance(delegate, instance);
  return OK;
}

typedef struct {
  RunContext *ctx;
  Delegate *delegate;
  Instance *instance;
  bool is_done; // By the provider
} InstanceRun;

static Status allow_fallback(const InstanceRun *run, const char *reason) {
  const Partition *partition = run->instance->partition;
  if (!partition->fallback)
    return fail(RUN_FAILED, "session.disable_cpu_ep_fallback is set, but %s cannot do this run: %s",
                partition->provider->name, reason);
  const bool is_first = !atomic_exchange(&run->delegate->has_warned, true);
  log_message(partition->log, is_first ? LOG_WARNING : LOG_VERBOSE,
              "a run of a partition of %s falls back to the CPU: %s", partition->provider->name,
              reason);
  return OK;
}

// The caller's mistakes and a lack of memory are errors. Any other failure is the provider's own.
static Status handle_failure(const InstanceRun *run, gimbal_failure *failure) {
  if (failure->code == GIMBAL_INVALID_ARGUMENT || failure->code == GIMBAL_OUT_OF_MEMORY)
    return provider_error(run->instance->partition->provider->name, failure);
  failure->message[sizeof failure->message - 1] = 0;
  TRY(allow_fallback(run, failure->message));
  run->instance->is_refused = true;
  return OK;
}

// The node's inputs and outputs, and then room for the watched values.
static Tensor *gather_ports(const InstanceRun *run) {
  const RunContext *ctx = run->ctx;
  const Program *program = run->instance->partition->program;
  Tensor *ports = NEW_ARRAY(ctx->scratch, Tensor, buffer_count(run->instance->partition));
  for (int i = 0; i < ctx->input_count; i++)
    ports[i] = *ctx->inputs[i];
  for (int i = 0; i < program->output_count; i++) {
    const Tensor *shape = &run->instance->binding.tensors[program->outputs[i]];
    ports[ctx->input_count + i] =
        i < ctx->output_count ? *ctx->outputs[i]
                              : *tensor_new(ctx->scratch, shape->type, shape->rank, shape->dims);
  }
  return ports;
}

static Status run_anywhere(InstanceRun *run, const Tensor *ports) {
  const Partition *partition = run->instance->partition;
  const int count = buffer_count(partition);
  void **buffers = NEW_ARRAY(run->ctx->scratch, void *, count);
  bool *is_on_host = NEW_ARRAY(run->ctx->scratch, bool, count);
  for (int i = 0; i < count; i++) {
    buffers[i] = ports[i].data;
    is_on_host[i] = !ports[i].device;
  }
  gimbal_failure failure = {0};
  run->is_done = partition->provider->table->run_anywhere(
      run->instance->bound, buffers, buffers + run->ctx->input_count, is_on_host, &failure);
  return run->is_done ? OK : handle_failure(run, &failure);
}

static Status run_staged(InstanceRun *run, const Tensor *ports) {
  Instance *instance = run->instance;
  const Provider *provider = instance->partition->provider;
  const Device *device = provider->device;
  const int input_count = run->ctx->input_count, count = buffer_count(instance->partition);
  void **buffers = NEW_ARRAY(run->ctx->scratch, void *, count);
  for (int i = 0; i < count; i++) {
    const int64_t bytes = tensor_bytes(&ports[i]);
    buffers[i] = ports[i].data;
    if (ports[i].device == device) continue;
    if (!instance->staging[i])
      TRY(provider_allocate(provider, bytes, false, &instance->staging[i]));
    buffers[i] = instance->staging[i];
    if (i < input_count) TRY(device_copy(device, buffers[i], NULL, ports[i].data, bytes));
  }
  gimbal_failure failure = {0};
  if (!provider->table->run(instance->bound, buffers, buffers + input_count, &failure))
    return handle_failure(run, &failure);
  for (int i = input_count; i < count; i++)
    if (ports[i].device != device)
      TRY(device_copy(NULL, ports[i].data, device, buffers[i], tensor_bytes(&ports[i])));
  run->is_done = true;
  return OK;
}

static Status run_on_provider(InstanceRun *run, const Tensor *ports) {
  Instance *instance = run->instance;
  const Partition *partition = instance->partition;
  const gimbal_provider *table = partition->provider->table;
  gimbal_failure failure = {0};
  if (!instance->is_bound &&
      !table->bind(partition->compiled, schedule_new(partition, &instance->binding),
                   &instance->bound, &failure))
    return handle_failure(run, &failure);
  instance->is_bound = true;
  return table->version >= 3 && table->run_anywhere ? run_anywhere(run, ports)
                                                    : run_staged(run, ports);
}

// Fills in `copies`, from `begin` to before `end`, with the ports as the host can read them.
static Status copy_to_host(Arena *scratch, const Tensor *ports, int begin, int end,
                           Tensor *copies) {
  for (int i = begin; i < end; i++) {
    const Tensor *port = &ports[i];
    copies[i] = port->device ? *tensor_new(scratch, port->type, port->rank, port->dims) : *port;
    if (port->device)
      TRY(device_copy(NULL, copies[i].data, port->device, port->data, tensor_bytes(port)));
  }
  return OK;
}

static Status run_screened(InstanceRun *run, const Screen *screen, const Tensor *ports) {
  const RunContext *ctx = run->ctx;
  const int count = buffer_count(run->instance->partition);
  Tensor *on_host = NEW_ARRAY(ctx->scratch, Tensor, count);
  TRY(copy_to_host(ctx->scratch, ports, 0, ctx->input_count, on_host));
  const char *oddity = screen_inputs(screen, &run->instance->binding, on_host);
  if (!oddity) TRY(run_on_provider(run, ports));
  if (run->is_done) {
    TRY(copy_to_host(ctx->scratch, ports, ctx->input_count, count, on_host));
    oddity = screen_outputs(screen, &run->instance->binding, on_host);
    run->is_done = !oddity;
  }
  return oddity ? allow_fallback(run, oddity) : OK;
}

static Status run_instance(void *context) {
  InstanceRun *run = context;
  const Screen *screen = run->instance->partition->screen;
  if (run->instance->is_refused) return OK;
  const Tensor *ports = gather_ports(run);
  return screen ? run_screened(run, screen, ports) : run_on_provider(run, ports);
}

static Status run_partition(RunContext *ctx, const void *state) {
  Delegate *delegate = (Delegate *)state;
  InstanceRun run = {ctx, delegate};
  TRY(take_instance(delegate, ctx->inputs, ctx->scratch, &run.instance));
  Status status = guarded(run_instance, &run);
  return_instance(delegate, run.instance);
  return status || run.is_done ? status : fallback_run(delegate->partition.fallback, ctx);
}

static void destroy(void *resource) {
  Delegate *delegate = resource;
  free_instances(delegate->idle);
}

const Operation *delegate_new(Arena *arena, const Partition *partition, const Node *node) {
  // Impure, so that nothing tries to run it ahead of time.
  static const Operator op = {"Partition", DOMAIN_INTERNAL, .flags = OP_IMPURE,
                              .infer = infer_partition, .run = run_partition};
  Delegate *delegate = NEW(arena, Delegate);
  delegate->partition = *partition;
  delegate->lock = (Lock)LOCK_READY;
  arena_defer(arena, destroy, delegate);
  const Operation operation = {&op, node, delegate, partition->provider->name,
                               partition->provider->device};
  return arena_copy(arena, &operation, sizeof operation);
}
