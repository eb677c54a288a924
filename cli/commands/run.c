#include "classes.h"
#include "commands.h"
#include "handles.h"
#include "inputs.h"
#include "output_files.h"
#include "summary.h"
#include "values.h"

typedef struct {
  const char **names;
  gimbal_value **values;
  Words *files; // For each output; NULL without -o
  size_t count;
} Outputs;

static Outputs compute(const gimbal_session *session, Inputs inputs) {
  const gimbal_signature *signature = gimbal_session_signature(session);
  size_t count = gimbal_signature_count(signature, GIMBAL_OUTPUTS);
  Outputs outputs = {ALLOCATE(const char *, count), ALLOCATE(gimbal_value *, count), NULL, count};
  for (size_t index = 0; index < count; index++)
    outputs.names[index] =
        gimbal_port_name(gimbal_signature_port(signature, GIMBAL_OUTPUTS, index));
  require(gimbal_session_run(session, NULL, inputs.names,
                             (const gimbal_value *const *)inputs.values, inputs.count, NULL,
                             outputs.values, count));
  return outputs;
}

static void print_text(Outputs outputs, const Ranking *ranking, Words input_files) {
  for (size_t index = 0; index < outputs.count; index++) {
    const gimbal_value *value = outputs.values[index];
    bool is_ranked = ranking->count && holds_scores(value);
    if (is_ranked || outputs.files)
      print_colored(BOLD "%s" PLAIN "  %s\n", PRINTABLE(outputs.names[index]), value_text(value));
    else
      print_summary(outputs.names[index], value);
    if (is_ranked) print_classes(ranking, value, input_files);
    for (int file = 0; outputs.files && file < outputs.files[index].count; file++)
      printf("  wrote %s\n", PRINTABLE(outputs.files[index].items[file]));
  }
}

static void print_json(Outputs outputs, const Ranking *ranking) {
  Json *json = begin_document();
  json_begin_array(json, "outputs");
  for (size_t index = 0; index < outputs.count; index++) {
    const gimbal_value *value = outputs.values[index];
    bool is_ranked = ranking->count && holds_scores(value);
    json_begin_object(json, NULL);
    json_string(json, "name", outputs.names[index]);
    json_value(json, value, !is_ranked && !outputs.files);
    if (is_ranked) json_classes(json, ranking, value);
    if (outputs.files) {
      json_begin_array(json, "files");
      for (int file = 0; file < outputs.files[index].count; file++)
        json_string(json, NULL, outputs.files[index].items[file]);
      json_end_array(json);
    }
    json_end_object(json);
  }
  json_end_array(json);
  end_document(json);
}

static int run(const Arguments *arguments) {
  gimbal_options *options = session_options(arguments);
  Ranking ranking = ranking_of(arguments);
  gimbal_model *model = load_model(arguments->operands.items[0]);
  require_symbols(arguments, &model, 1);
  gimbal_session *session;
  require(gimbal_session_new(model, options, &session));
  gimbal_options_free(options);

  Words files = {arguments->operands.items + 1, arguments->operands.count - 1};
  Inputs inputs = load_inputs(arguments, files, model);
  Outputs outputs = compute(session, inputs);
  const char *folder = flag_text(arguments, FLAG_OUTPUT_FOLDER);
  if (folder)
    outputs.files =
        save_outputs(arguments, model, folder, outputs.names, outputs.values, outputs.count);
  if (has_flag(arguments, FLAG_JSON))
    print_json(outputs, &ranking);
  else
    print_text(outputs, &ranking, inputs.files);

  bool has_scores = false;
  for (size_t index = 0; index < outputs.count; index++) {
    has_scores |= holds_scores(outputs.values[index]);
    gimbal_value_free(outputs.values[index]);
  }
  if (ranking.count && !has_scores) note("no output holds scores of several classes");
  free_inputs(inputs);
  close_session(session);
  gimbal_model_free(model);
  return 0;
}

const Command command_run = {
    .name = "run",
    .synopsis = "MODEL [[NAME=]FILE...] [--random] [-o DIR]",
    .summary = "Run a model on .npy, .npz, .pb or image files",
    .details = "Files without a NAME fill the inputs in order. Several files for one input are\n"
               "the rows of a batch. The arrays of a .npz file go to the inputs of their names.\n"
               "An image (PNG, JPEG, WebP, BMP, PGM, PPM) gets its input's size and layout.\n\n"
               "  gimbal run resnet.onnx cat.jpg --top 5 --labels classes.txt \\\n"
               "      --resize crop --mean 0.485,0.456,0.406 --std 0.229,0.224,0.225\n",
    .least_operands = 1,
    .most_operands = ANY_NUMBER,
    .flags = FLAG(OUTPUT_FOLDER) | FLAG(RANDOM) | FLAG(TOP) | FLAG(LABELS) | FLAG(DIM) |
             FLAG(BATCH_AXIS) | FLAG(SEED) | IMAGE_FLAGS | SESSION_FLAGS,
    .run = run,
};
