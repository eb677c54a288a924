#include "exec/profile.h"

#include <inttypes.h>

#include "base/json.h"
#include "ops/core/operator.h"
#include "platform/folder.h"
#include "platform/system.h"
#include "platform/thread.h"

enum { MOST_EVENTS = 1000000 };

struct Profile {
  Lock lock;
  atomic_bool is_recording;
  Arena *arena, *scratch;
  const char *stem, *path;
  int64_t origin;
  LIST(const char *) events;
};

typedef struct {
  Profile *profile;
  const char *name;
  int64_t start, end;
  const StepReport *step;
} Event;

static void end_unasked(void *resource) {
  Profile *profile = resource;
  const char *path;
  status_free(profile_end(profile, &path));
  arena_free(profile->arena);
}

Profile *profile_new(Arena *arena, const char *prefix, int64_t start) {
  char moment[32];
  system_local_time(moment, sizeof moment);
  Profile *profile = NEW(arena, Profile);
  profile->stem = arena_format(arena, "%s_%s", prefix, moment);
  profile->origin = start;
  profile->lock = (Lock)LOCK_READY;
  arena_defer(arena, end_unasked, profile);
  // A root arena, because children are gone by the time that cleanups run.
  Status status = arena_create(&profile->arena);
  status_free(status);
  if (status) unwind_out_of_memory(0);
  profile->scratch = arena_child(profile->arena);
  profile->is_recording = true;
  return profile;
}

bool profile_is_recording(const Profile *profile) { return profile && profile->is_recording; }

static void add_shapes(Json *json, const char *key, const Tensor *const *tensors, int count) {
  json_begin_array(json, key);
  for (int i = 0; i < count; i++) {
    if (!tensors[i] || tensors[i]->kind != KIND_TENSOR) continue;
    json_begin_object(json, NULL);
    json_begin_array(json, type_name(tensors[i]->type));
    for (int axis = 0; axis < tensors[i]->rank; axis++)
      json_integer(json, NULL, tensors[i]->dims[axis]);
    json_end_array(json);
    json_end_object(json);
  }
  json_end_array(json);
}

static void add_as_string(Json *json, const char *key, int64_t number) {
  json_string(json, key, arena_format(json->text->arena, "%" PRId64, number));
}

static void add_step_arguments(Json *json, const StepReport *step) {
  const Node *node = step->node;
  int64_t activations = 0, parameters = 0, results = 0;
  for (int i = 0; i < node->input_count; i++)
    if (step->inputs[i] && step->inputs[i]->kind == KIND_TENSOR)
      *(value_constant(node->inputs[i]) ? &parameters : &activations) +=
          tensor_bytes(step->inputs[i]);
  for (int i = 0; i < node->output_count; i++)
    if (step->outputs[i] && step->outputs[i]->kind == KIND_TENSOR)
      results += tensor_bytes(step->outputs[i]);

  json_string(json, "op_name", node->origin->op_type);
  json_string(json, "kernel", node->op_type);
  json_string(json, "provider", node->delegate ? node->delegate->provider : "CPUExecutionProvider");
  add_as_string(json, "node_index", node->origin->id - 1);
  add_as_string(json, "activation_size", activations);
  add_as_string(json, "parameter_size", parameters);
  add_as_string(json, "output_size", results);
  add_shapes(json, "input_type_shape", step->inputs, node->input_count);
  add_shapes(json, "output_type_shape", (const Tensor *const *)step->outputs, node->output_count);
  json_string(json, "thread_scheduling_stats", "");
}

static Status record(void *context) {
  const Event *event = context;
  Profile *profile = event->profile;
  arena_reset(profile->scratch);
  Text text = {profile->scratch};
  Json json = {&text};
  json_begin_object(&json, NULL);
  json_string(&json, "cat", event->step ? "Node" : "Session");
  json_integer(&json, "pid", system_process_id());
  json_integer(&json, "tid", thread_id());
  json_integer(&json, "dur", (event->end - event->start) / 1000);
  json_integer(&json, "ts", (event->start - profile->origin) / 1000);
  json_string(&json, "ph", "X");
  json_string(&json, "name",
              arena_format(text.arena, "%s%s", event->name, event->step ? "_kernel_time" : ""));
  json_begin_object(&json, "args");
  if (event->step) add_step_arguments(&json, event->step);
  json_end_object(&json);
  json_end_object(&json);
  PUSH(profile->arena, profile->events, arena_string(profile->arena, text_string(&text)));
  return OK;
}

// An event for which there is no memory is dropped, rather than failing the run.
static void add_event(Event event) {
  Profile *profile = event.profile;
  if (!profile_is_recording(profile)) return;
  lock_acquire(&profile->lock);
  if (profile->events.count < MOST_EVENTS) status_free(guarded(record, &event));
  lock_release(&profile->lock);
}

void profile_add_span(Profile *profile, const char *name, int64_t start, int64_t end) {
  add_event((Event){profile, name, start, end});
}

void profile_add_step(Profile *profile, const StepReport *report) {
  add_event(
      (Event){profile, origin_name(report->node->origin), report->start, report->end, report});
}

static Status write_trace(void *context) {
  Profile *profile = context;
  // Sessions made in the same second must not overwrite each other's traces.
  profile->path = arena_format(profile->arena, "%s.json", profile->stem);
  for (int number = 2; path_kind(profile->path) != PATH_ABSENT; number++)
    profile->path = arena_format(profile->arena, "%s_%d.json", profile->stem, number);

  Text text = {profile->scratch};
  text_add(&text, "[");
  for (int i = 0; i < profile->events.count; i++)
    text_add(&text, "%s\n%s", i ? "," : "", profile->events.items[i]);
  text_add(&text, "\n]\n");
  return file_write(profile->scratch, profile->path, text.bytes, text.length);
}

Status profile_end(Profile *profile, const char **path) {
  *path = "";
  if (!profile || !atomic_exchange(&profile->is_recording, false)) return OK;
  lock_acquire(&profile->lock);
  Status status = guarded(write_trace, profile);
  arena_release(profile->scratch);
  if (!status) *path = profile->path;
  lock_release(&profile->lock);
  return status;
}
