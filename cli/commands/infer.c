#include "commands.h"
#include "handles.h"

static int infer(const Arguments *arguments) {
  gimbal_axes_options *options = axes_options(arguments);
  gimbal_model *model = load_model(arguments->operands.items[0]), *inferred;
  const char *path = output_path(arguments, FLAG_OUTPUT, model);
  gimbal_report *report;
  require(gimbal_model_infer(model, options, &inferred, &report));
  require(gimbal_model_save(inferred, path));
  print_result(arguments, report, path);
  gimbal_report_free(report);
  gimbal_model_free(inferred);
  gimbal_model_free(model);
  gimbal_axes_options_free(options);
  return 0;
}

const Command command_infer = {
    .name = "infer",
    .synopsis = "MODEL -o OUT",
    .summary = "Write every tensor's inferred shape into the model",
    .details = "The shapes go into value_info, with expressions such as batch*12 as symbols.\n",
    .least_operands = 1,
    .most_operands = 1,
    .flags = FLAG(DIM),
    .required_flags = FLAG(OUTPUT),
    .run = infer,
};
