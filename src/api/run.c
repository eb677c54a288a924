// gimbal_session_run: matches the caller's names and values to the session's.
#include <string.h>

#include "api/handles.h"
#include "api/overlaps.h"
#include "base/text.h"
#include "exec/profile.h"
#include "platform/system.h"

// Lists of up to this many inputs or outputs stay on the stack.
enum { FEW_PORTS = 64, MOST_LISTED_NAMES = 12 };

// What the caller wants of one of the session's outputs.
typedef struct {
  bool is_wanted;
  gimbal_value *given;    // To be written in place
  gimbal_value *made;     // Ours until the run has succeeded
  gimbal_value *replaced; // A container that was given, which then takes over what was made
  Overlap overlap;        // Of `given` with the inputs
  bool is_update;         // The run may overwrite the input that `given` is
} Request;

typedef struct {
  const gimbal_session *handle;
  const Signature *signature;
  const RunControl *control;
  const char *const *input_names, *const *output_names;
  const gimbal_value *const *inputs;
  gimbal_value **outputs;
  size_t input_count, output_count;
  const Tensor **tensors; // By input of the session
  Request *requests;      // By output
  Extent *extents;        // Room for both
  Arena *copies;          // Of the inputs that are indirect; NULL if none is
} Call;

// The inputs or the outputs.
typedef struct {
  const char *noun;
  const Port *ports;
  int count;
  const Map *names;
} Side;

typedef struct {
  Side side;
  const char *name;
} UnknownName;

static Status refuse_name(Arena *scratch, void *context) {
  const UnknownName *unknown = context;
  const Side *side = &unknown->side;
  Text known = {scratch};
  for (int i = 0; i < side->count && i < MOST_LISTED_NAMES; i++)
    text_add(&known, "%s\"%s\"", i ? ", " : "", side->ports[i].name);
  if (side->count > MOST_LISTED_NAMES)
    text_add(&known, " and %d more", side->count - MOST_LISTED_NAMES);
  return fail(INVALID_ARGUMENT, "the model has no %s \"%s\"; it has %s", side->noun, unknown->name,
              side->count ? text_string(&known) : "none");
}

static Status find_port(Side side, const char *const *names, size_t entry, int *found) {
  *found = (int)entry;
  const bool exists = entry < (size_t)side.count;
  if (!names && exists) return OK;
  if (!names)
    return fail(INVALID_ARGUMENT, "too many %ss: the model has %d", side.noun, side.count);
  if (!names[entry]) return fail(INVALID_ARGUMENT, "the name of %s %zu is NULL", side.noun, entry);
  if (exists && !strcmp(side.ports[entry].name, names[entry])) return OK;
  const Port *port = map_get(side.names, names[entry]);
  if (!port) return with_scratch(refuse_name, &(UnknownName){side, names[entry]});
  *found = (int)(port - side.ports);
  return OK;
}

static Side input_side(const Signature *signature) {
  return (Side){"input", signature->inputs, signature->input_count + signature->overridable_count,
                &signature->input_names};
}

static Side output_side(const Signature *signature) {
  return (Side){"output", signature->outputs, signature->output_count, &signature->output_names};
}

typedef struct {
  const char *name;
  const Tensor *result, *given;
  const char *input; // That has the same memory, or NULL
} Misfit;

static Status refuse_buffer(Arena *scratch, void *context) {
  const Misfit *misfit = context;
  const Tensor *result = misfit->result, *given = misfit->given;
  const char *cause = misfit->input
                          ? arena_format(scratch,
                                         ". That is the memory of input \"%s\", which has no room "
                                         "for it: a context must fit the capacity of its cache",
                                         misfit->input)
                          : "";
  return fail(INVALID_ARGUMENT,
              "output \"%s\" is tensor(%s) %s, but the value given for it is tensor(%s) %s%s",
              misfit->name, type_name(result->type),
              dims_format(scratch, result->dims, result->rank), type_name(given->type),
              dims_format(scratch, given->dims, given->rank), cause);
}

// A value that only says on which device a result is to be; pinned if it has an allocator.
static bool is_pending(const Tensor *tensor) { return tensor->device && !tensor->type; }

static Status check_buffer(const Call *call, int output, const Tensor *result) {
  const Tensor *given = &call->requests[output].given->tensor;
  const char *name = call->signature->outputs[output].name;
  if (given->kind != KIND_TENSOR || result->kind != KIND_TENSOR)
    return fail(INVALID_ARGUMENT, "output \"%s\" cannot be written in place, as only tensors can",
                name);
  const bool has_shape = result->rank ? tensor_same_shape(given, result) : given->count == 1;
  if (is_pending(given) ? result->type != TYPE_STRING : given->type == result->type && has_shape)
    return OK;
  const int twin = call->requests[output].overlap.twin;
  const bool is_outgrown = twin != NO_TWIN && result->count > given->count;
  return with_scratch(refuse_buffer,
                      &(Misfit){.name = name,
                                .result = result,
                                .given = given,
                                .input = is_outgrown ? call->signature->inputs[twin].name : NULL});
}

static void find_overlaps(const Call *call) {
  int count = 0;
  for (int i = 0; i < call->signature->output_count; i++) {
    Request *request = &call->requests[i];
    request->overlap = (Overlap){.twin = NO_TWIN};
    if (request->given)
      call->extents[count++] = (Extent){&request->given->tensor, .found = &request->overlap};
  }
  if (!count) return;
  for (int i = 0; i < input_side(call->signature).count; i++)
    if (call->tensors[i]) call->extents[count++] = (Extent){call->tensors[i], .input = i};
  overlaps_find(call->extents, count);
}

static bool update_input(void *context, int output, const Tensor *input) {
  const Call *call = context;
  Request *request = &call->requests[output];
  const int twin = request->overlap.twin;
  return request->is_update = twin != NO_TWIN && call->tensors[twin] == input;
}

// A buffer that is misaligned is only written after the run. So is one that is also an input,
// unless the plan allows it sooner.
static Status place_output(void *context, int output, const Tensor *shape, Location *location) {
  const Call *call = context;
  Request *request = &call->requests[output];
  if (!request->is_wanted) return OK;
  if (request->given) TRY(check_buffer(call, output, shape));
  const Tensor *target = request->given ? &request->given->tensor : NULL;
  if (!target || is_pending(target) || request->given->is_indirect ||
      (request->overlap.has_input && !request->is_update)) {
    const int64_t bytes = tensor_bytes(shape);
    if (!target && !budget_has_room(session_budget(call->handle->session), bytes))
      return fail_out_of_memory(bytes);
    const Device *device = target ? target->device : NULL;
    const bool pinned = device && is_pending(target) && request->given->allocator;
    TRY(device ? value_handle_empty(shape, &request->made)
               : value_handle_new_from(&call->handle->allocator, shape, &request->made));
    if (device)
      TRY(value_handle_allocate_on(request->made, session_allocator(call->handle->session, device),
                                   pinned));
    target = &request->made->tensor;
  }
  *location = (Location){target->data, target->device};
  return OK;
}

static Status copy_output(void *context, int output, const Tensor *value) {
  const Call *call = context;
  Request *request = &call->requests[output];
  if (request->given) TRY(check_buffer(call, output, value));
  return request->is_wanted ? value_handle_copy(value, &request->made) : OK;
}

static Status gather(Call *call) {
  const Tensor **tensors = call->tensors;
  for (size_t i = 0; i < call->input_count; i++) {
    int input;
    TRY(find_port(input_side(call->signature), call->input_names, i, &input));
    if (!call->inputs[i] || tensors[input] || is_pending(&call->inputs[i]->tensor))
      return fail(INVALID_ARGUMENT, "input \"%s\" is %s", call->signature->inputs[input].name,
                  tensors[input] ? "given twice" : "without a value");
    tensors[input] = &call->inputs[i]->tensor;
    if (call->inputs[i]->is_indirect && !call->copies) TRY(arena_create(&call->copies));
  }
  if (!call->output_count) return fail(INVALID_ARGUMENT, "no output was asked for");
  for (size_t i = 0; i < call->output_count; i++) {
    int output;
    TRY(find_port(output_side(call->signature), call->output_names, i, &output));
    Request *request = &call->requests[output];
    if (request->is_wanted && (request->given || request->replaced || call->outputs[i]))
      return fail(INVALID_ARGUMENT,
                  "output \"%s\" is asked for twice, so it cannot be written in place",
                  call->signature->outputs[output].name);
    gimbal_value *given = call->outputs[i];
    if (given && given->tensor.kind != KIND_TENSOR && !given->whole && !given->is_indirect &&
        call->signature->outputs[output].declared->kind != KIND_TENSOR)
      *request = (Request){true, .replaced = given};
    else
      *request = (Request){true, given};
  }
  return OK;
}

static Status move_contents(gimbal_value *target, gimbal_value *source) {
  const Tensor *from = &source->tensor;
  if (is_pending(&target->tensor)) {
    target->tensor = *from;
    if (target->allocator) provider_release(target->allocator);
    target->allocator = source->allocator;
    source->allocator = NULL;
    return OK;
  }
  TRY(device_copy(from->device, target->tensor.data, from->device, from->data, tensor_bytes(from)));
  Arena *old_strings = target->arena;
  target->arena = source->arena;
  source->arena = old_strings;
  return OK;
}

static Status deliver(const Call *call) {
  for (int i = 0; i < call->signature->output_count; i++) {
    const Request *request = &call->requests[i];
    if (request->given && request->made) TRY(move_contents(request->given, request->made));
    if (request->replaced) value_handle_replace(request->replaced, request->made);
  }
  for (size_t i = 0; i < call->output_count; i++) {
    if (call->outputs[i]) continue;
    int output;
    status_free(find_port(output_side(call->signature), call->output_names, i, &output));
    call->outputs[i] = gimbal_value_retain(call->requests[output].made);
  }
  return OK;
}

static Status copy_indirect_inputs(void *context) {
  const Call *call = context;
  arena_set_budget(call->copies, session_budget(call->handle->session));
  for (size_t i = 0; i < call->input_count; i++) {
    int input;
    TRY(find_port(input_side(call->signature), call->input_names, i, &input));
    TRY(status_prefix(value_handle_direct(call->copies, call->inputs[i], &call->tensors[input]),
                      "input \"%s\": ", call->signature->inputs[input].name));
  }
  return OK;
}

static Status run_gathered(Call *call) {
  if (call->copies) TRY(guarded(copy_indirect_inputs, call));
  find_overlaps(call);
  const OutputSink sink = {
      .place = place_output, .copy = copy_output, .context = call, .updates = update_input};
  Status status = session_run(call->handle->session, call->tensors, &sink, call->control);
  status = status ? session_advise(call->handle, status, call->tensors) : deliver(call);
  for (int i = 0; i < call->signature->output_count; i++)
    gimbal_value_free(call->requests[i].made);
  return status;
}

static Status run_with_lists(Call *call) {
  for (int i = 0; i < input_side(call->signature).count; i++)
    call->tensors[i] = NULL;
  for (int i = 0; i < call->signature->output_count; i++)
    call->requests[i] = (Request){0};
  Status status = gather(call);
  if (!status) status = run_gathered(call);
  if (call->copies) arena_free(call->copies);
  return status;
}

static Status run_with_many(Arena *scratch, void *context) {
  Call *call = context;
  const int inputs = input_side(call->signature).count, outputs = call->signature->output_count;
  call->tensors = NEW_BUFFER(scratch, const Tensor *, inputs);
  call->requests = NEW_BUFFER(scratch, Request, outputs);
  call->extents = NEW_BUFFER(scratch, Extent, inputs + outputs);
  return run_with_lists(call);
}

typedef struct {
  Call *call;
  const gimbal_run_options *options;
  Profile *profile;
} ProfiledCall;

static void observe_for_profile(void *context, const StepReport *report) {
  const ProfiledCall *run = context;
  const RunControl *control = &run->options->control;
  profile_add_step(run->profile, report);
  if (control->observe) control->observe(control->observe_context, report);
}

// As with a session's trace that nobody asks for, a failure to write it is not the run's.
static Status run_with_profile(Arena *scratch, void *context) {
  ProfiledCall *run = context;
  const int64_t start = system_nanoseconds();
  run->profile = profile_new(scratch, run->options->profile_prefix, start);
  RunControl *control = arena_copy(scratch, &run->options->control, sizeof *control);
  control->observe = observe_for_profile;
  control->observe_context = run;
  run->call->control = control;
  Status status = run_with_many(scratch, run->call);
  profile_add_span(run->profile, "model_run", start, system_nanoseconds());
  return status;
}

gimbal_error *gimbal_session_run(const gimbal_session *session,
                                 const gimbal_run_options *run_options,
                                 const char *const *input_names, const gimbal_value *const *inputs,
                                 size_t input_count, const char *const *output_names,
                                 gimbal_value **outputs, size_t output_count) {
  Call call = {session,
               session_signature(session->session),
               run_options ? &run_options->control : NULL,
               input_names,
               output_names,
               inputs,
               outputs,
               input_count,
               output_count};
  if (run_options && run_options->profile_prefix)
    return with_scratch(run_with_profile, &(ProfiledCall){&call, run_options});
  if (input_side(call.signature).count > FEW_PORTS || call.signature->output_count > FEW_PORTS)
    return with_scratch(run_with_many, &call);
  const Tensor *tensors[FEW_PORTS];
  Request requests[FEW_PORTS];
  Extent extents[2 * FEW_PORTS];
  call.tensors = tensors;
  call.requests = requests;
  call.extents = extents;
  return run_with_lists(&call);
}
