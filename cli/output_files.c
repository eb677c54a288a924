#include "output_files.h"

#include <errno.h>
#include <search.h>
#include <string.h>
#include <sys/stat.h>

#include "handles.h"

enum { LONGEST_STEM = 200 };

// A name from a model can neither leave the folder, hide the file, nor pass for a flag.
static const char *stem_of(const char *name) {
  size_t size = strlen(name);
  char *stem = ALLOCATE(char, LONGEST_STEM + 8), *end = stem;
  int length;
  for (size_t at = 0; at < size && at < LONGEST_STEM; at += length) {
    if (is_printable(utf8_decode(name + at, size - at, &length)) &&
        !strchr(at ? "/\\" : "/\\.-", name[at]))
      end = mempcpy(end, name + at, length);
    else
      *end++ = '_';
  }
  return *stem ? stem : "_";
}

typedef struct {
  const char **paths;
  const gimbal_value **tensors;
  size_t count;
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
    for (int number = 2; hsearch((ENTRY){path}, FIND); number++)
      path = FORMAT("%s-%d.npy", stem, number);
    hsearch((ENTRY){path}, ENTER);
    plan->paths[plan->count] = path;
    plan->tensors[plan->count++] = value;
  }
  bool is_map = gimbal_value_kind(value) == GIMBAL_MAP;
  for (size_t index = 0; gimbal_value_item(value, index); index++) {
    const char *part = !is_map ? FORMAT("%zu", index) : index ? "values" : "keys";
    plan_files(plan, FORMAT("%s.%s", stem, part), gimbal_value_item(value, index));
  }
}

static void make_folder(const char *folder) {
  for (const char *slash = folder; (slash = strchr(slash + 1, '/'));)
    mkdir(FORMAT("%.*s", (int)(slash - folder), folder), 0777);
  if (mkdir(folder, 0777) && errno != EEXIST)
    fatal("cannot make the folder \"%s\": %s", folder, strerror(errno));
}

Words *save_outputs(const Arguments *arguments, const char *folder, const char *const *names,
                    gimbal_value *const *values, size_t count) {
  size_t total = 0;
  for (size_t index = 0; index < count; index++)
    total += tensors_in(values[index]);
  Plan plan = {ALLOCATE(const char *, total), ALLOCATE(const gimbal_value *, total)};
  Words *written = ALLOCATE(Words, count);
  const char *separator = folder[strlen(folder) - 1] == '/' ? "" : "/";
  if (!hcreate(2 * total + 1)) fatal("out of memory");
  for (size_t index = 0; index < count; index++) {
    written[index] = (Words){plan.paths + plan.count, tensors_in(values[index])};
    plan_files(&plan, FORMAT("%s%s%s", folder, separator, stem_of(names[index])), values[index]);
  }
  hdestroy();

  for (size_t index = 0; index < total; index++)
    for (int operand = 0; operand < arguments->operands.count; operand++) {
      const char *word = arguments->operands.items[operand];
      protect_file(word, plan.paths[index]);
      while ((word = strchr(word, '=')))
        protect_file(++word, plan.paths[index]);
    }
  make_folder(folder);
  for (size_t index = 0; index < total; index++)
    require(gimbal_value_save(plan.tensors[index], plan.paths[index]));
  return written;
}
