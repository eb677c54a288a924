// The folders of samples that quantization is calibrated on.
#include <string.h>

#include "api/handles.h"
#include "api/input_files.h"
#include "base/ascii.h"

static bool has_ending(const char *name, const char *const *endings) {
  const char *ending = strrchr(name, '.');
  for (; ending && *endings; endings++)
    if (ascii_same(ending + 1, *endings)) return true;
  return false;
}

static bool is_sample(const InputReader *reader, const char *name, bool only_archives) {
  static const char *const archives[] = {"npz", NULL}, *const tensors[] = {"npy", "pb", NULL};
  static const char *const images[] = {"png", "jpg", "jpeg", "jpe", "jfif", "webp",
                                       "bmp", "pgm", "ppm",  "pnm", NULL};
  if (has_ending(name, archives)) return true;
  return !only_archives &&
         (has_ending(name, tensors) || (reader->from_picture && has_ending(name, images)));
}

// Such as: 3 other files, such as "a.tif" (a TIFF image)
static const char *describe_others(Arena *arena, const char *folder, NameList others) {
  Arena *scratch = arena_child(arena);
  Bytes bytes = {0};
  status_free(file_map(scratch, arena_format(scratch, "%s/%s", folder, others.items[0]), &bytes));
  const char *format = format_recognize(bytes).name;
  arena_free(scratch);
  return arena_format(arena, "%d other file%s \"%s\"%s", others.count,
                      others.count == 1 ? "," : "s, such as", others.items[0],
                      format ? arena_format(arena, " (%s)", format) : "");
}

static Status find_samples(InputReader *reader, const char *folder, bool only_archives,
                           NameList *samples) {
  Arena *arena = reader->arena;
  NameList files, others = {0};
  TRY(tree_list(arena, folder, &files));
  for (int i = 0; i < files.count; i++) {
    NameList *list = is_sample(reader, files.items[i], only_archives) ? samples : &others;
    PUSH(arena, *list, files.items[i]);
  }
  const char *left_out = others.count ? describe_others(arena, folder, others) : NULL;
  if (samples->count) {
    if (left_out && reader->note) reader->note("not used as samples: %s", left_out);
    return OK;
  }
  if (only_archives)
    return fail(INVALID_ARGUMENT,
                "the folder \"%s\" has no subfolder \"%s\" and no .npz file; each input needs a "
                "subfolder of its name, or an array in each .npz file",
                folder, reader->model->signature->inputs[0].name);
  return fail(INVALID_ARGUMENT, "the folder \"%s\" is empty of samples: it has no %s file%s%s",
              folder,
              reader->from_picture ? ".npy, .npz, .pb, PNG, JPEG, WebP, BMP, PGM or PPM"
                                   : ".npy, .npz or .pb",
              left_out ? ", and " : "", left_out ? left_out : "");
}

Status sample_folder_open(InputReader *reader, const char *path, SampleFolder *samples) {
  const Signature *signature = reader->model->signature;
  const int count = signature->input_count;
  if (!count) return fail(INVALID_ARGUMENT, "the model has no input to calibrate");
  Arena *arena = reader->arena;
  *samples = (SampleFolder){.folders = NEW_ARRAY(arena, const char *, count)};
  for (int i = 0; i < count; i++)
    samples->folders[i] = arena_format(arena, "%s/%s", path, signature->inputs[i].name);
  const bool is_shared = count == 1 || !is_folder(samples->folders[0]);
  for (int i = 0; is_shared && i < count; i++)
    samples->folders[i] = path;
  return find_samples(reader, samples->folders[0], is_shared && count > 1, &samples->names);
}

// The only array of a file that several inputs share is not for them all.
static Status require_arrays(Arena *arena, const gimbal_model *model, const char *path) {
  NameList arrays;
  TRY(file_arrays(arena, path, &arrays));
  for (int i = 0; i < model->signature->input_count; i++)
    if (!array_for_input(model, arrays, i))
      return fail(INVALID_ARGUMENT, "\"%s\" has no array for input \"%s\"", path,
                  model->signature->inputs[i].name);
  return OK;
}

Status sample_folder_read(InputReader *reader, const SampleFolder *samples, size_t sample,
                          gimbal_value **inputs) {
  Arena *scratch = arena_child(reader->arena);
  for (int i = 0; i < reader->model->signature->input_count; i++) {
    const char *path =
        arena_format(scratch, "%s/%s", samples->folders[i], samples->names.items[sample]);
    if (i == 1 && samples->folders[1] == samples->folders[0])
      TRY(require_arrays(scratch, reader->model, path));
    TRY(input_read(reader, i, path, &inputs[i]));
  }
  arena_free(scratch);
  return OK;
}
