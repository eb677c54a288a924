// One run of a plan: its copies in, its launches or their graph, its copies out, and one wait.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "gpu/state.h"

// Below this, copying once more costs less than a call of its own.
enum { FEWEST_DIRECT_BYTES = 1 << 16 };

// The staging area holds the relayed inputs, the checks, the relayed outputs, and then the other
// copies. So the relay takes one copy each way, both of which include the checks.
typedef struct {
  Bound *bound;
  Instance *instance;
  Stream *stream;
  const Vendor *vendor;
  Port *outputs, *end; // The inputs begin at `bound->ports`
  size_t checks_start, check_bytes, relay_bytes, staging_bytes;
  gimbal_failure *failure;
} Run;

static Route choose_route(const Run *run, const Port *port) {
  const Instance *instance = run->instance;
  if (!port->bytes) return IN_PLACE;
  if (!port->is_on_host)
    return instance->settings.is_basic || instance->device->traits.has_handles ||
                   (uintptr_t)port->given % TENSOR_ALIGNMENT == 0
               ? IN_PLACE
               : COPIED;
  if (!run->vendor->is_pinned) return COPIED;
  return port->bytes >= FEWEST_DIRECT_BYTES &&
                 run->vendor->is_pinned(run->stream, port->given, port->bytes)
             ? COPIED
             : RELAYED;
}

static size_t reserve(Run *run, size_t bytes) {
  const size_t start = round_up(run->staging_bytes, WORKSPACE_ALIGNMENT);
  run->staging_bytes = start + bytes;
  return start;
}

static void reserve_ports(Run *run, Port *begin, Port *end, Route route) {
  for (Port *port = begin; port < end; port++)
    if (port->route == route) port->address.offset = reserve(run, port->bytes);
}

static void lay_out_staging(Run *run) {
  Port *ports = run->bound->ports;
  for (Port *port = ports; port < run->end; port++) {
    port->route = choose_route(run, port);
    port->address = (Address){port->bytes ? port->given : NULL};
  }
  reserve_ports(run, ports, run->outputs, RELAYED);
  run->check_bytes = run->bound->plan.check_count * sizeof(int64_t);
  run->checks_start = reserve(run, run->check_bytes);
  reserve_ports(run, run->outputs, run->end, RELAYED);
  run->relay_bytes = run->vendor->is_pinned ? run->staging_bytes : 0;
  reserve_ports(run, ports, run->end, COPIED);
}

static void release_area(Instance *instance, Area *area) {
  pool_give(&instance->pool, area->buffer);
  *area = (Area){0};
  instance->generation++;
}

void release_areas(Instance *instance) {
  release_area(instance, &instance->workspace);
  release_area(instance, &instance->staging);
  release_area(instance, &instance->relay);
}

static bool grow(const Run *run, Area *area, Purpose purpose, size_t bytes) {
  if (bytes <= area->bytes) return true;
  release_area(run->instance, area);
  if (!pool_take(&run->instance->pool, purpose, &bytes, &area->buffer, run->failure)) return false;
  area->bytes = bytes;
  return true;
}

static bool grow_areas(const Run *run) {
  Instance *instance = run->instance;
  return grow(run, &instance->workspace, FOR_WORKSPACE, run->bound->plan.workspace_bytes) &&
         grow(run, &instance->staging, FOR_STAGING, run->staging_bytes) &&
         grow(run, &instance->relay, FOR_PINNED_STAGING, run->relay_bytes);
}

// An earlier run may have left one area far larger than this run needs it.
static bool find_memory(const Run *run) {
  if (!grow_areas(run)) {
    release_areas(run->instance);
    if (run->failure->code != GIMBAL_OUT_OF_MEMORY || !grow_areas(run)) return false;
  }
  for (Port *port = run->bound->ports; port < run->end; port++)
    if (port->route != IN_PLACE) port->address.buffer = run->instance->staging.buffer;
  return true;
}

static char *relayed(const Run *run, size_t offset) {
  return (char *)run->instance->relay.buffer + offset;
}

static int64_t *find_findings(const Run *run) {
  return run->relay_bytes ? (int64_t *)relayed(run, run->checks_start) : run->bound->findings;
}

// Between the start of the staging area and the host's mirror of it, which may be only the checks.
static bool exchange(const Run *run, gimbal_direction direction) {
  const bool is_upload = direction == GIMBAL_TO_DEVICE;
  const size_t begin = is_upload ? 0 : run->checks_start;
  const size_t end =
      is_upload || !run->relay_bytes ? run->checks_start + run->check_bytes : run->relay_bytes;
  const Address device = {run->instance->staging.buffer, begin},
                host = {run->relay_bytes ? run->instance->relay.buffer : run->bound->findings,
                        begin};
  return begin == end ||
         stream_copy(run->stream, is_upload ? device : host, is_upload ? host : device, end - begin,
                     direction, run->failure);
}

static Address find_address(const Run *run, Operand operand) {
  switch (operand.home) {
  case IN_PORT: return run->bound->ports[operand.port].address;
  case IN_WORKSPACE: return (Address){run->instance->workspace.buffer};
  case IN_WEIGHT: return (Address){operand.weight};
  case IN_CONSTANTS: return (Address){run->bound->constants};
  case IN_CHECKS: return (Address){run->instance->staging.buffer, run->checks_start};
  default: return (Address){0};
  }
}

static bool enqueue_launch(const Run *run, const Launch *launch) {
  Arguments arguments = launch->arguments;
  void *buffers[OPERAND_COUNT];
  for (int slot = 0; slot < OPERAND_COUNT; slot++) {
    Address address = find_address(run, launch->operands[slot]);
    address.offset += arguments.offsets[slot];
    arguments.offsets[slot] = (long)address.offset;
    buffers[slot] = launch->routine ? pointer_to(address) : address.buffer;
  }
  if (launch->carries_state && buffers[SOURCE] == buffers[TARGET] &&
      arguments.offsets[SOURCE] == arguments.offsets[TARGET])
    return true;
  if (launch->routine)
    return launch->routine->enqueue(launch->routine, run->stream, buffers, run->failure);
  return stream_launch(run->stream, launch->kernel, launch->groups, launch->threads, &arguments,
                       buffers, run->failure);
}

// All that a graph can hold.
static bool enqueue_plan(const Run *run) {
  const Plan *plan = &run->bound->plan;
  bool done = exchange(run, GIMBAL_TO_DEVICE);
  for (int i = 0; done && i < plan->launch_count; i++)
    done = enqueue_launch(run, &plan->launches[i]);
  return done && exchange(run, GIMBAL_TO_HOST);
}

void release_recording(const Instance *instance, Recording *recording) {
  if (recording->graph)
    instance->settings.vendor->release_graph(instance->queue->stream, recording->graph);
  free(recording->addresses);
  *recording = (Recording){0};
}

// With the same addresses, the ports that are relayed are those before the end of the relay.
static bool is_recording_of(const Run *run, const Recording *recording) {
  if (!recording->addresses || recording->generation != run->instance->generation ||
      recording->relay_bytes != run->relay_bytes)
    return false;
  const Address *address = recording->addresses;
  for (const Port *port = run->bound->ports; port < run->end; port++, address++)
    if (port->address.buffer != address->buffer || port->address.offset != address->offset)
      return false;
  return true;
}

// Puts the recording for this run's addresses first. Says whether they have come before.
static bool find_recording(const Run *run) {
  Recording *recordings = run->bound->recordings;
  int index = 0;
  while (index < KEPT_RECORDINGS - 1 && !is_recording_of(run, &recordings[index]))
    index++;
  const Recording found = recordings[index];
  memmove(recordings + 1, recordings, index * sizeof found);
  *recordings = found;
  if (is_recording_of(run, recordings)) return true;
  release_recording(run->instance, recordings);
  const size_t count = run->end - run->bound->ports;
  *recordings =
      (Recording){calloc(count + 1, sizeof(Address)), run->relay_bytes, run->instance->generation};
  for (size_t i = 0; recordings->addresses && i < count; i++)
    recordings->addresses[i] = run->bound->ports[i].address;
  return false;
}

// The first run with some addresses is never recorded: they may not come again, and the libraries
// load their kernels in it.
static bool enqueue_plan_or_graph(const Run *run) {
  Bound *bound = run->bound;
  if (!run->vendor->begin_graph || !run->instance->settings.allows_graphs || bound->cannot_record ||
      !find_recording(run))
    return enqueue_plan(run);
  Recording *recording = bound->recordings;
  if (!recording->graph && run->vendor->begin_graph(run->stream)) {
    const bool is_whole = enqueue_plan(run);
    recording->graph = run->vendor->end_graph(run->stream);
    if (!is_whole) release_recording(run->instance, recording);
  }
  bound->cannot_record = !recording->graph;
  if (bound->cannot_record) return enqueue_plan(run);
  return run->vendor->launch_graph(run->stream, recording->graph, run->failure);
}

// Waits, and reports what the checks found.
static bool finish(const Run *run) {
  if (!stream_finish(run->stream, run->failure)) return false;
  const Plan *plan = &run->bound->plan;
  for (int i = 0; i < plan->check_count; i++) {
    const Check *check = &plan->checks[i];
    const int64_t finding = find_findings(run)[i];
    if (finding)
      return report(run->failure, check->code ? check->code : GIMBAL_INVALID_ARGUMENT,
                    "%s %" PRId64 " %s %d in node \"%s\" (%s)", check->subject,
                    finding - check->shift, check->fault, check->limit, check->node->name,
                    check->node->op_type);
  }
  return true;
}

// As a state is, which a run that fails its checks must leave as it was.
static bool is_input_copied_over(const Run *run) {
  for (const Port *output = run->outputs; output < run->end; output++)
    for (const Port *input = run->bound->ports; output->route == COPIED && input < run->outputs;
         input++)
      if (input->given == output->given) return true;
  return false;
}

static bool enqueue_run(const Run *run) {
  if (run->check_bytes) memset(find_findings(run), 0, run->check_bytes);
  for (const Port *port = run->bound->ports; port < run->outputs; port++) {
    if (port->route == RELAYED)
      memcpy(relayed(run, port->address.offset), port->given, port->bytes);
    if (port->route == COPIED &&
        !stream_copy(run->stream, port->address, (Address){port->given}, port->bytes,
                     port->is_on_host ? GIMBAL_TO_DEVICE : GIMBAL_ON_DEVICE, run->failure))
      return false;
  }
  if (!enqueue_plan_or_graph(run)) return false;
  if (run->check_bytes && is_input_copied_over(run) && !finish(run)) return false;
  for (const Port *port = run->outputs; port < run->end; port++)
    if (port->route == COPIED &&
        !stream_copy(run->stream, (Address){port->given}, port->address, port->bytes,
                     port->is_on_host ? GIMBAL_TO_HOST : GIMBAL_ON_DEVICE, run->failure))
      return false;
  return true;
}

static bool execute(Run *run) {
  lay_out_staging(run);
  if (!find_memory(run)) return false;
  if (!enqueue_run(run)) {
    // Nothing may be left at work on the caller's buffers.
    stream_finish(run->stream, &(gimbal_failure){0});
    return false;
  }
  if (!finish(run)) return false;
  for (const Port *port = run->outputs; port < run->end; port++)
    if (port->route == RELAYED)
      memcpy(port->given, relayed(run, port->address.offset), port->bytes);
  return true;
}

bool run_bound(void *handle, void *const *inputs, void *const *outputs, const bool *is_on_host,
               gimbal_failure *failure) {
  Bound *bound = handle;
  Instance *instance = bound->compiled->instance;
  const size_t input_count = bound->compiled->input_count,
               count = input_count + bound->compiled->output_count;
  for (size_t i = 0; i < count; i++) {
    bound->ports[i].given = i < input_count ? inputs[i] : outputs[i - input_count];
    bound->ports[i].is_on_host = is_on_host[i];
  }
  if (!queue_enter(instance->queue, failure)) return false;
  const bool done = execute(&(Run){.bound = bound,
                                   .instance = instance,
                                   .stream = instance->queue->stream,
                                   .vendor = instance->settings.vendor,
                                   .outputs = bound->ports + input_count,
                                   .end = bound->ports + count,
                                   .failure = failure});
  // OpenCL may find out only on first use that a buffer is too large.
  if (!done && failure->code == GIMBAL_OUT_OF_MEMORY) release_areas(instance);
  queue_leave(instance->queue);
  return done;
}
