#include "inputs.h"

#include <string.h>

#include "base/map.h"
#include "handles.h"
#include "image.h"
#include "platform/folder.h"
#include "values.h"

typedef struct {
  const gimbal_port *port;
  Words files;
} Slot;

typedef struct {
  const gimbal_model *model;
  Slot *items;
  size_t count, required;
} Slots;

static Slots slots_of(const gimbal_model *model) {
  const gimbal_signature *signature = gimbal_model_signature(model);
  Slots slots = {.model = model, .required = gimbal_signature_count(signature, GIMBAL_INPUTS)};
  slots.count = slots.required + gimbal_signature_count(signature, GIMBAL_OVERRIDABLE);
  slots.items = ALLOCATE(Slot, slots.count);
  for (size_t index = 0; index < slots.count; index++)
    slots.items[index].port =
        index < slots.required
            ? gimbal_signature_port(signature, GIMBAL_INPUTS, index)
            : gimbal_signature_port(signature, GIMBAL_OVERRIDABLE, index - slots.required);
  return slots;
}

static const char *inputs_text(Slots slots) {
  NameList names = {0};
  for (size_t index = 0; index < slots.required; index++)
    PUSH(command_arena, names, gimbal_port_name(slots.items[index].port));
  if (!names.count) return "the model takes no input";
  return FORMAT("the model takes %s", quoted_names(command_arena, names));
}

// Both names and paths may hold a '=', so the longest name that fits is taken.
static Slot *slot_named_in(Slots slots, const char *word, const char **path) {
  Slot *found = NULL;
  *path = word;
  for (Slot *slot = slots.items; slot < slots.items + slots.count; slot++) {
    const char *name = gimbal_port_name(slot->port);
    size_t length = strlen(name);
    if (strncmp(word, name, length) != 0 || word[length] != '=' || word + length < *path) continue;
    found = slot;
    *path = word + length + 1;
  }
  if (!found && strchr(word, '=') && path_kind(word) == PATH_ABSENT)
    fatal("there is no input \"%.*s\"; %s", (int)strcspn(word, "="), word, inputs_text(slots));
  return found;
}

// Gives a .npz file to each input that it has an array for, unless that input was named with
// another file. False if it is for none, or is another kind of file.
static bool assign_arrays(Slots slots, const bool *is_named, const char *path, int capacity) {
  NameList arrays, unused = {0};
  require(file_arrays(command_arena, path, &arrays));
  Map used = {command_arena};
  bool has_any = false;
  for (size_t index = 0; index < slots.count; index++) {
    const char *array = array_for_input(slots.model, arrays, index);
    has_any |= array != NULL;
    if (!array || is_named[index]) continue;
    add_word(&slots.items[index].files, path, capacity);
    map_set(&used, array, &slots.items[index]);
  }
  for (int index = 0; has_any && index < arrays.count; index++)
    if (!map_get(&used, arrays.items[index])) PUSH(command_arena, unused, arrays.items[index]);
  if (unused.count) note("not used from \"%s\": %s", path, quoted_names(command_arena, unused));
  return has_any;
}

// Files without a name fill the other inputs in order. If only one is left, it takes them all.
static void assign_files(Slots slots, Words words) {
  Words plain = {0}, unnamed = {0};
  bool *is_named = ALLOCATE(bool, slots.count);
  for (int index = 0; index < words.count; index++) {
    const char *path;
    Slot *slot = slot_named_in(slots, words.items[index], &path);
    add_word(slot ? &slot->files : &plain, path, words.count);
    if (slot) is_named[slot - slots.items] = true;
  }
  for (int index = 0; index < plain.count; index++)
    if (!assign_arrays(slots, is_named, plain.items[index], words.count))
      add_word(&unnamed, plain.items[index], words.count);
  Slot **open = ALLOCATE(Slot *, slots.required);
  int open_count = 0;
  for (size_t index = 0; index < slots.required; index++)
    if (!slots.items[index].files.count) open[open_count++] = &slots.items[index];
  if (open_count != 1 && unnamed.count > open_count)
    fatal("no input is left for \"%s\"; %s", unnamed.items[open_count], inputs_text(slots));
  for (int index = 0; index < unnamed.count; index++)
    add_word(&open[index % open_count]->files, unnamed.items[index], words.count);
}

static void copy_elements(const gimbal_value *source, size_t from, gimbal_value *target, size_t to,
                          size_t count) {
  size_t size = gimbal_type_bits(gimbal_value_type(source)) / 8;
  if (size && count)
    memcpy((char *)gimbal_value_data(target) + to * size,
           (const char *)gimbal_value_data(source) + from * size, count * size);
  for (size_t index = 0; !size && index < count; index++) {
    size_t length;
    const char *string = gimbal_value_string(source, from + index, &length);
    require(gimbal_value_set_string(target, to + index, string, length));
  }
}

static bool is_packed(const gimbal_value *value) {
  return gimbal_type_bits(gimbal_value_type(value)) % 8 != 0;
}

static bool can_join(const gimbal_value *a, const gimbal_value *b, int batch) {
  size_t rank = gimbal_value_rank(a);
  bool fits = batch >= 0 && (size_t)batch < rank && rank == gimbal_value_rank(b) &&
              gimbal_value_type(a) == gimbal_value_type(b) && !is_packed(a);
  for (size_t axis = 0; fits && axis < rank; axis++)
    fits = axis == (size_t)batch || gimbal_value_shape(a)[axis] == gimbal_value_shape(b)[axis];
  return fits;
}

static gimbal_value *join_rows(gimbal_value *const *parts, Words files, int batch) {
  int64_t shape[GIMBAL_MAX_RANK] = {0};
  size_t rank = gimbal_value_rank(parts[0]), blocks = 1, filled = 0;
  for (int part = 0; part < files.count; part++) {
    if (!can_join(parts[0], parts[part], batch))
      fatal("\"%s\" (%s) and \"%s\" (%s) cannot be rows of one batch", files.items[0],
            value_text(parts[0]), files.items[part ? part : 1], value_text(parts[part ? part : 1]));
    int64_t rows = shape[batch];
    memcpy(shape, gimbal_value_shape(parts[part]), rank * sizeof *shape);
    if (__builtin_add_overflow(rows, shape[batch], &shape[batch])) fatal("there are too many rows");
  }
  gimbal_value *joined;
  require(gimbal_value_new(gimbal_value_type(parts[0]), shape, rank, &joined));
  for (int axis = 0; axis < batch; axis++)
    blocks *= shape[axis];
  for (size_t block = 0; filled < gimbal_value_count(joined); block++)
    for (int part = 0; part < files.count; part++) {
      size_t count = gimbal_value_count(parts[part]) / blocks;
      copy_elements(parts[part], block * count, joined, filled, count);
      filled += count;
    }
  return joined;
}

// Several files are the items of a sequence, or else the rows of a batch.
static gimbal_value *load_slot(InputReader *reader, int input, const Slot *slot) {
  int count = slot->files.count, batch;
  gimbal_value **parts = ALLOCATE(gimbal_value *, count), *value;
  for (int index = 0; index < count; index++)
    require(input_read(reader, input, slot->files.items[index], &parts[index]));
  if (gimbal_port_kind(slot->port) == GIMBAL_SEQUENCE) {
    require(gimbal_value_new_sequence((const gimbal_value *const *)parts, count, &value));
  } else if (count > 1) {
    require(input_batch_axis(reader, input, &batch));
    value = join_rows(parts, slot->files, batch);
  } else {
    value = gimbal_value_retain(parts[0]);
  }
  for (int index = 0; index < count; index++)
    gimbal_value_free(parts[index]);
  return value;
}

static void check_batch_axes(const Arguments *arguments, Slots slots) {
  const Words *axes = &arguments->flags[FLAG_BATCH_AXIS];
  for (int index = 0; index < axes->count; index++) {
    const char *name = parse_assignment(FLAG_BATCH_AXIS, axes->items[index], true).name;
    size_t slot = 0;
    while (slot < slots.count && strcmp(gimbal_port_name(slots.items[slot].port), name) != 0)
      slot++;
    if (slot == slots.count) fatal("there is no input \"%s\"; %s", name, inputs_text(slots));
  }
}

static gimbal_value *from_picture(const void *arguments, const char *path, const Picture *picture,
                                  const gimbal_port *port) {
  return input_from_picture(arguments, path, picture, port);
}

InputReader input_reader(const Arguments *arguments, const gimbal_model *model,
                         const gimbal_axes_options *axes) {
  return (InputReader){.arena = command_arena,
                       .model = model,
                       .axes = axes,
                       .from_picture = from_picture,
                       .user = arguments,
                       .note = note};
}

Inputs load_inputs(const Arguments *arguments, Words words, const gimbal_model *model) {
  Slots slots = slots_of(model);
  check_batch_axes(arguments, slots);
  assign_files(slots, words);
  Inputs inputs = {ALLOCATE(const char *, slots.count), ALLOCATE(gimbal_value *, slots.count)};
  gimbal_axes_options *options = axes_options(arguments);
  InputReader reader = input_reader(arguments, model, options);
  bool random = has_flag(arguments, FLAG_RANDOM);
  for (size_t index = 0; index < slots.count; index++) {
    const Slot *slot = &slots.items[index];
    if (index >= slots.required && !slot->files.count) continue;
    const char *name = inputs.names[inputs.count] = gimbal_port_name(slot->port);
    gimbal_value **value = &inputs.values[inputs.count++];
    if (!inputs.files.count) inputs.files = slot->files;
    if (slot->files.count)
      *value = load_slot(&reader, index, slot);
    else if (!random && gimbal_port_kind(slot->port) == GIMBAL_OPTIONAL)
      require(gimbal_value_new_empty_optional(value));
    else if (!random)
      fatal("input \"%s\" (%s) is missing; give it as %s=FILE, or add --random", name,
            port_text(slot->port), name);
  }
  if (random) require(gimbal_model_make_inputs(model, options, inputs.values, slots.required));
  gimbal_axes_options_free(options);
  return inputs;
}

void free_inputs(Inputs inputs) {
  for (size_t index = 0; index < inputs.count; index++)
    gimbal_value_free(inputs.values[index]);
}
