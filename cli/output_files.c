#include "output_files.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "base/map.h"
#include "handles.h"
#include "platform/folder.h"
#include "platform/mapping.h"

enum { LONGEST_STEM = 200 };

// A name from a model can neither leave the folder, hide the file, nor pass for a flag or a device.
static const char *stem_of(const char *name) {
  size_t size = strlen(name);
  char *stem = ALLOCATE(char, LONGEST_STEM + 8), *end = stem;
  int length;
  for (size_t at = 0; at < size && at < LONGEST_STEM; at += length) {
    if (is_printable(utf8_decode(name + at, size - at, &length)) &&
        !strchr(at ? NOT_IN_FILE_NAMES "\\" : NOT_IN_FILE_NAMES "\\.-", name[at]))
      end = mempcpy(end, name + at, length);
    else
      *end++ = '_';
  }
  return *stem && !path_name_is_reserved(stem) ? stem : FORMAT("_%s", stem);
}

typedef struct {
  const char **paths;
  const gimbal_value **tensors;
  size_t count;
  Map taken;
} Plan;

static size_t tensors_in(const gimbal_value *value) {
  size_t count = gimbal_value_kind(value) == GIMBAL_TENSOR;
  for (size_t index = 0; gimbal_value_item(value, index); index++)
    count += tensors_in(gimbal_value_item(value, index));
  return count;
}

static void plan_files(Plan *plan, const char *stem, const gimbal_value *value) {
  if (gimbal_value_kind(value) == GIMBAL_TENSOR) {
    char *path = FORMAT("%s.npy", stem);
    for (int number = 2; map_get(&plan->taken, path); number++)
      path = FORMAT("%s-%d.npy", stem, number);
    map_set(&plan->taken, path, path);
    plan->paths[plan->count] = path;
    plan->tensors[plan->count++] = value;
  }
  bool is_map = gimbal_value_kind(value) == GIMBAL_MAP;
  for (size_t index = 0; gimbal_value_item(value, index); index++) {
    const char *part = !is_map ? FORMAT("%zu", index) : index ? "values" : "keys";
    plan_files(plan, FORMAT("%s.%s", stem, part), gimbal_value_item(value, index));
  }
}

static void protect_inputs(const Arguments *arguments, const gimbal_model *model,
                           const char *path) {
  for (int operand = 0; operand < arguments->operands.count; operand++) {
    const char *word = arguments->operands.items[operand];
    protect_file(word, path);
    while ((word = strchr(word, '=')))
      protect_file(++word, path);
  }
  for (size_t index = 0; gimbal_model_data_file(model, index); index++)
    protect_file(gimbal_model_data_file(model, index), path);
  if (has_flag(arguments, FLAG_LABELS)) protect_file(flag_text(arguments, FLAG_LABELS), path);
}

// The same for all paths of one file; "" if there is none.
static const char *identity_of(const char *path) {
  FileStamp stamp;
  if (!file_stamp(path, &stamp)) return "";
  return FORMAT("%" PRId64 " %" PRId64, stamp.identity.device, stamp.identity.inode);
}

// Where the file system takes two names for one, as "Y.npy" and "y.npy", the second gets a number.
static void write_files(const Arguments *arguments, const gimbal_model *model, Plan *plan) {
  Map written = {command_arena};
  for (size_t index = 0; index < plan->count; index++) {
    const char *path = plan->paths[index];
    if (map_get(&written, identity_of(path))) {
      const char *stem = FORMAT("%.*s", (int)(strlen(path) - strlen(".npy")), path);
      for (int number = 2; map_get(&plan->taken, path) || map_get(&written, identity_of(path));
           number++)
        path = FORMAT("%s-%d.npy", stem, number);
      protect_inputs(arguments, model, plan->paths[index] = path);
    }
    require(gimbal_value_save(plan->tensors[index], path));
    const char *identity = identity_of(path);
    if (*identity) map_set(&written, identity, plan);
  }
}

Words *save_outputs(const Arguments *arguments, const gimbal_model *model, const char *folder,
                    const char *const *names, gimbal_value *const *values, size_t count) {
  size_t total = 0;
  for (size_t index = 0; index < count; index++)
    total += tensors_in(values[index]);
  Plan plan = {.paths = ALLOCATE(const char *, total),
               .tensors = ALLOCATE(const gimbal_value *, total),
               .taken = {command_arena}};
  Words *written = ALLOCATE(Words, count);
  const char *separator = strchr(PATH_SEPARATORS, folder[strlen(folder) - 1]) ? "" : "/";
  for (size_t index = 0; index < count; index++) {
    written[index] = (Words){plan.paths + plan.count, tensors_in(values[index])};
    plan_files(&plan, FORMAT("%s%s%s", folder, separator, stem_of(names[index])), values[index]);
  }
  for (size_t index = 0; index < total; index++)
    protect_inputs(arguments, model, plan.paths[index]);
  if (!folder_make(command_arena, folder, false))
    fatal("cannot make the folder \"%s\": %s", folder, strerror(errno));
  write_files(arguments, model, &plan);
  return written;
}
