#include "inputs.h"

#include <string.h>
#include <unistd.h>

#include "handles.h"
#include "image.h"
#include "values.h"

typedef struct {
  const gimbal_port *port;
  Words files;
} Slot;

typedef struct {
  Slot *items;
  size_t count, required;
} Slots;

static Slots slots_of(const gimbal_signature *signature) {
  Slots slots = {.required = gimbal_signature_count(signature, GIMBAL_INPUTS)};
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
  const char *text = "";
  for (size_t index = 0; index < slots.required; index++)
    text = FORMAT("%s, \"%s\"", text, gimbal_port_name(slots.items[index].port));
  return *text ? FORMAT("the model takes %s", text + 2) : "the model takes no input";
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
  if (!found && strchr(word, '=') && access(word, F_OK))
    fatal("there is no input \"%.*s\"; %s", (int)strcspn(word, "="), word, inputs_text(slots));
  return found;
}

// Files without a name fill the other inputs in order. If only one is left, it takes them all.
static void assign_files(Slots slots, Words words) {
  Words unnamed = {0};
  for (int index = 0; index < words.count; index++) {
    const char *path;
    Slot *slot = slot_named_in(slots, words.items[index], &path);
    add_word(slot ? &slot->files : &unnamed, path, words.count);
  }
  Slot **open = ALLOCATE(Slot *, slots.required);
  int open_count = 0;
  for (size_t index = 0; index < slots.required; index++)
    if (!slots.items[index].files.count) open[open_count++] = &slots.items[index];
  if (open_count != 1 && unnamed.count > open_count)
    fatal("no input is left for \"%s\"; %s", unnamed.items[open_count], inputs_text(slots));
  for (int index = 0; index < unnamed.count; index++)
    add_word(&open[index % open_count]->files, unnamed.items[index], words.count);
}

static void replace(gimbal_value **value, gimbal_value *replacement) {
  gimbal_value_free(*value);
  *value = replacement;
}

static bool keeps_its_numbers(const gimbal_value *value, gimbal_type type) {
  gimbal_value *cast = converted(value, type);
  gimbal_value *before = converted(value, GIMBAL_DOUBLE), *after = converted(cast, GIMBAL_DOUBLE);
  size_t bytes = gimbal_value_bytes(before);
  bool same = !bytes || !memcmp(gimbal_value_data(before), gimbal_value_data(after), bytes);
  gimbal_value_free(cast);
  gimbal_value_free(before);
  gimbal_value_free(after);
  return same;
}

static void fit_type(gimbal_value **value, const char *path, const gimbal_port *port) {
  gimbal_type found = gimbal_value_type(*value), wanted = gimbal_port_type(port);
  bool integers = is_integer(found) && is_integer(wanted);
  if (found == wanted || !(integers || (is_floating(found) && is_floating(wanted)))) return;
  if (integers && !keeps_its_numbers(*value, wanted))
    fatal("\"%s\" holds %s numbers that do not fit in input \"%s\", which is %s", path,
          gimbal_type_name(found), gimbal_port_name(port), gimbal_type_name(wanted));
  note("\"%s\" holds %s; converted to %s for input \"%s\"", path, gimbal_type_name(found),
       gimbal_type_name(wanted), gimbal_port_name(port));
  replace(value, converted(*value, wanted));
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

// Gives a single row its batch axis, if the port's other fixed axes then agree with it.
static void fit_rank(gimbal_value **value, const char *path, const gimbal_port *port, int batch) {
  int rank = gimbal_port_rank(port);
  if (batch < 0 || batch >= rank || gimbal_value_rank(*value) + 1 != (size_t)rank ||
      is_packed(*value))
    return;
  int64_t shape[GIMBAL_MAX_RANK + 1];
  for (int axis = 0; axis < rank; axis++) {
    shape[axis] = axis == batch ? 1 : gimbal_value_shape(*value)[axis - (axis > batch)];
    int64_t declared = gimbal_port_size(port, axis);
    if (axis != batch && declared >= 0 && declared != shape[axis]) return;
  }
  note("\"%s\" is %s; taken as one row of input \"%s\"", path, value_text(*value),
       gimbal_port_name(port));
  gimbal_value *row;
  require(gimbal_value_new(gimbal_value_type(*value), shape, rank, &row));
  copy_elements(*value, 0, row, 0, gimbal_value_count(row));
  replace(value, row);
}

gimbal_value *load_input(const Arguments *arguments, const char *path, const gimbal_port *port) {
  gimbal_value *value;
  if (gimbal_port_kind(port) == GIMBAL_OPTIONAL && gimbal_port_element(port))
    port = gimbal_port_element(port);
  if (is_image(path)) {
    value = load_image(arguments, path, port);
    replace(&value, converted(value, gimbal_port_type(port)));
    return value;
  }
  require(gimbal_value_load(path, &value));
  if (gimbal_port_kind(port) != GIMBAL_TENSOR) return value;
  fit_type(&value, path, port);
  fit_rank(&value, path, port, batch_axis_of(arguments, port));
  return value;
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
static gimbal_value *load_slot(const Arguments *arguments, const Slot *slot) {
  const gimbal_port *port = slot->port, *element = gimbal_port_element(port);
  bool is_sequence = gimbal_port_kind(port) == GIMBAL_SEQUENCE && element;
  int count = slot->files.count;
  gimbal_value **parts = ALLOCATE(gimbal_value *, count), *value;
  for (int index = 0; index < count; index++)
    parts[index] = load_input(arguments, slot->files.items[index], is_sequence ? element : port);
  if (is_sequence)
    require(gimbal_value_new_sequence((const gimbal_value *const *)parts, count, &value));
  else if (count > 1)
    value = join_rows(parts, slot->files, batch_axis_of(arguments, port));
  else
    value = gimbal_value_retain(parts[0]);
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

Inputs load_inputs(const Arguments *arguments, Words words, const gimbal_model *model) {
  Slots slots = slots_of(gimbal_model_signature(model));
  check_batch_axes(arguments, slots);
  assign_files(slots, words);
  Inputs inputs = {ALLOCATE(const char *, slots.count), ALLOCATE(gimbal_value *, slots.count)};
  bool random = has_flag(arguments, FLAG_RANDOM);
  for (size_t index = 0; index < slots.count; index++) {
    const Slot *slot = &slots.items[index];
    if (index >= slots.required && !slot->files.count) continue;
    const char *name = inputs.names[inputs.count] = gimbal_port_name(slot->port);
    gimbal_value **value = &inputs.values[inputs.count++];
    if (!inputs.files.count) inputs.files = slot->files;
    if (slot->files.count)
      *value = load_slot(arguments, slot);
    else if (!random && gimbal_port_kind(slot->port) == GIMBAL_OPTIONAL)
      require(gimbal_value_new_empty_optional(value));
    else if (!random)
      fatal("input \"%s\" (%s) is missing; give it as %s=FILE, or add --random", name,
            port_text(slot->port), name);
  }
  if (random) {
    gimbal_axes_options *options = axes_options(arguments);
    require(gimbal_model_make_inputs(model, options, inputs.values, slots.required));
    gimbal_axes_options_free(options);
  }
  return inputs;
}

void free_inputs(Inputs inputs) {
  for (size_t index = 0; index < inputs.count; index++)
    gimbal_value_free(inputs.values[index]);
}
