#include "commands.h"
#include "handles.h"
#include "inputs.h"

typedef struct {
  InputReader reader;
  SampleFolder folder;
} SampleFiles;

static const char *load_sample(void *user, size_t sample, gimbal_value **inputs) {
  SampleFiles *files = user;
  Arena *lasting = command_arena;
  command_arena = arena_child(lasting);
  require(sample_folder_read(&files->reader, &files->folder, sample, inputs));
  arena_free(command_arena);
  command_arena = lasting;
  mute_notes(true); // What is said of the first sample would be said of them all
  return files->folder.names.items[sample];
}

static void protect_samples(const SampleFiles *files, const char *path) {
  size_t inputs =
      gimbal_signature_count(gimbal_model_signature(files->reader.model), GIMBAL_INPUTS);
  for (int sample = 0; sample < files->folder.names.count; sample++)
    for (size_t input = 0; input < inputs; input++)
      protect_file(FORMAT("%s/%s", files->folder.folders[input], files->folder.names.items[sample]),
                   path);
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
  SampleFiles files = {input_reader(arguments, model, axes)};
  if (folder) require(sample_folder_open(&files.reader, folder, &files.folder));
  protect_samples(&files, path);
  gimbal_quantize_options_samples(options, files.folder.names.count, load_sample, &files);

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
               "weights alone, and samples serve only to measure the error. DIR may have\n"
               "subfolders, such as one for each class. Several inputs have a subfolder each,\n"
               "with the same file names, or share .npz files. A model that silently mixes rows\n"
               "is refused with status 4.\n",
    .least_operands = 1,
    .most_operands = 1,
    .flags = FLAG(CALIBRATE) | FLAG(PERCENTILE) | FLAG(INT4) | FLAG(KEEP_FLOAT) | FLAG(DIM) |
             FLAG(BATCH_AXIS) | FLAG(SEED) | FLAG(NO_PROBE) | IMAGE_FLAGS,
    .required_flags = FLAG(OUTPUT),
    .run = quantize,
};
