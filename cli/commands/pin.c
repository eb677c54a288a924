#include "commands.h"
#include "handles.h"

static int pin(const Arguments *arguments) {
  gimbal_axes_options *options = axes_options(arguments);
  gimbal_model *model = load_model(arguments->operands.items[0]), *pinned;
  const char *path = output_path(arguments, FLAG_OUTPUT, model);
  require(gimbal_model_pin(model, options, &pinned));
  require(gimbal_model_save(pinned, path));
  print_result(arguments, NULL, path);
  gimbal_model_free(pinned);
  gimbal_model_free(model);
  gimbal_axes_options_free(options);
  return 0;
}

const Command command_pin = {
    .name = "pin",
    .synopsis = "MODEL --dim NAME=N -o OUT",
    .summary = "Turn symbols into numbers",
    .details = "This makes the fixed twin of a dynamic model.\n",
    .least_operands = 1,
    .most_operands = 1,
    .required_flags = FLAG(OUTPUT) | FLAG(DIM),
    .run = pin,
};
