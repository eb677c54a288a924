#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "commands.h"
#include "handles.h"
#include "inputs.h"

// A model with one input has its samples in the folder, and any other in a subfolder for each
// input.
typedef struct {
  const Arguments *arguments;
  const gimbal_signature *signature;
  const char **folders;
  Words names;
} SampleFiles;

static int is_sample(const struct dirent *entry) {
  static const char *const endings[] = {".npy", ".pb", ".png", ".jpg", ".jpeg", NULL};
  const char *ending = strrchr(entry->d_name, '.');
  for (const char *const *known = endings; ending && *known; known++)
    if (!strcasecmp(ending, *known)) return entry->d_name[0] != '.';
  return false;
}

static Words list_samples(const char *folder, const char *layout) {
  struct dirent **entries;
  int count = scandir(folder, &entries, is_sample, alphasort);
  if (count < 0) fatal("cannot read the folder \"%s\": %s%s", folder, strerror(errno), layout);
  if (!count)
    fatal("the folder \"%s\" is empty of samples: it has no .npy, .pb, PNG or JPEG file%s", folder,
          layout);
  Words names = {0};
  for (int index = 0; index < count; index++) {
    add_word(&names, FORMAT("%s", entries[index]->d_name), count);
    free(entries[index]);
  }
  free(entries);
  return names;
}

static SampleFiles find_samples(const Arguments *arguments, const gimbal_model *model,
                                const char *folder) {
  SampleFiles files = {arguments, gimbal_model_signature(model)};
  size_t count = gimbal_signature_count(files.signature, GIMBAL_INPUTS);
  if (!count) fatal("the model has no input to calibrate");
  files.folders = ALLOCATE(const char *, count);
  for (size_t index = 0; index < count; index++) {
    const char *input =
        gimbal_port_name(gimbal_signature_port(files.signature, GIMBAL_INPUTS, index));
    files.folders[index] = count == 1 ? folder : FORMAT("%s/%s", folder, input);
  }
  files.names = list_samples(files.folders[0],
                             count == 1 ? "" : "; each input needs a subfolder of its name");
  return files;
}

static const char *load_sample(void *user, size_t sample, gimbal_value **inputs) {
  const SampleFiles *files = user;
  Arena *lasting = command_arena;
  command_arena = arena_child(lasting);
  const gimbal_port *port;
  for (size_t index = 0; (port = gimbal_signature_port(files->signature, GIMBAL_INPUTS, index));
       index++)
    inputs[index] = load_input(
        files->arguments, FORMAT("%s/%s", files->folders[index], files->names.items[sample]), port);
  arena_free(command_arena);
  command_arena = lasting;
  mute_notes(true); // What is said of the first sample would be said of them all
  return files->names.items[sample];
}

static void show_progress(void *user, const char *stage, size_t done, size_t total) {
  char line[80];
  snprintf(line, sizeof line, "%s: sample %zu of %zu", stage, done + 1, total);
  progress(line);
}

static gimbal_quantize_options *quantize_options(const Arguments *arguments) {
  bool is_int4 = has_flag(arguments, FLAG_INT4),
       is_static = !is_int4 && has_flag(arguments, FLAG_CALIBRATE);
  if (has_flag(arguments, FLAG_PERCENTILE) && !is_static)
    wrong_usage("--percentile is for static quantization: --calibrate without --int4");
  gimbal_quantize_options *options;
  require(gimbal_quantize_options_new(is_int4     ? GIMBAL_WEIGHT_INT4
                                      : is_static ? GIMBAL_STATIC_INT8
                                                  : GIMBAL_DYNAMIC_INT8,
                                      &options));
  require(gimbal_quantize_options_percentile(options, flag_real(arguments, FLAG_PERCENTILE, 100)));
  const Words *kept = &arguments->flags[FLAG_KEEP_FLOAT];
  for (int index = 0; index < kept->count; index++)
    require(gimbal_quantize_options_keep_float(options, kept->items[index]));
  gimbal_quantize_options_progress(options, show_progress, NULL);
  return options;
}

static int quantize(const Arguments *arguments) {
  gimbal_quantize_options *options = quantize_options(arguments);
  gimbal_axes_options *axes = axes_options(arguments);
  gimbal_model *model = load_model(arguments->operands.items[0]), *quantized;
  const char *path = output_path(arguments, FLAG_OUTPUT, model),
             *folder = flag_text(arguments, FLAG_CALIBRATE);
  SampleFiles files = folder ? find_samples(arguments, model, folder) : (SampleFiles){0};
  gimbal_quantize_options_samples(options, files.names.count, load_sample, &files);

  progress("checking the axes");
  gimbal_report *report;
  require(gimbal_model_quantize(model, options, axes, &quantized, &report));
  mute_notes(false);
  if (quantized) require(gimbal_model_save(quantized, path));
  print_result(arguments, report, quantized ? path : NULL);
  if (!quantized) note("\"%s\" was not written: repair the model first", path);
  int status = quantized ? 0 : gimbal_report_verdict(report);
  gimbal_report_free(report);
  gimbal_model_free(quantized);
  gimbal_model_free(model);
  gimbal_axes_options_free(axes);
  gimbal_quantize_options_free(options);
  return status;
}

const Command command_quantize = {
    .name = "quantize",
    .synopsis = "MODEL -o OUT [--calibrate DIR] [--int4]",
    .summary = "Make a smaller and faster model, and show what it loses",
    .details = "With --calibrate, static int8 in Q/DQ form; without, dynamic int8. With --int4,\n"
               "weights alone, and samples serve only to measure the error. A model with several\n"
               "inputs has a subfolder for each in DIR, with the same file names. A model that\n"
               "silently mixes rows is refused with status 4.\n",
    .least_operands = 1,
    .most_operands = 1,
    .flags = FLAG(CALIBRATE) | FLAG(PERCENTILE) | FLAG(INT4) | FLAG(KEEP_FLOAT) | FLAG(DIM) |
             FLAG(BATCH_AXIS) | FLAG(SEED) | FLAG(NO_PROBE) | IMAGE_FLAGS,
    .required_flags = FLAG(OUTPUT),
    .run = quantize,
};
