#include "commands.h"
#include "handles.h"

static int optimize(const Arguments *arguments) {
  gimbal_options *options = session_options(arguments);
  gimbal_model *model = load_model(arguments->operands.items[0]);
  const char *path = output_path(arguments, FLAG_OUTPUT, model);
  require_symbols(arguments, &model, 1);
  const Words *sizes = &arguments->flags[FLAG_DIM];
  for (int index = 0; index < sizes->count; index++) {
    const char *symbol = parse_assignment(FLAG_DIM, sizes->items[index], true).name;
    require(gimbal_options_pin_symbol(options, symbol, size_of_symbol(arguments, symbol)));
  }
  require(gimbal_options_save_optimized(options, path));
  gimbal_session *session;
  require(gimbal_session_new(model, options, &session));
  print_result(arguments, NULL, path);
  gimbal_session_free(session);
  gimbal_model_free(model);
  gimbal_options_free(options);
  return 0;
}

const Command command_optimize = {
    .name = "optimize",
    .synopsis = "MODEL -o OUT",
    .summary = "Save the optimized graph as standard ONNX",
    .details = "Any runtime can load the result. Symbols are kept, unless --dim fixes them.\n",
    .least_operands = 1,
    .most_operands = 1,
    .flags =
        FLAG(DIM) | FLAG(LEVEL) | FLAG(THREADS) | FLAG(OPERATORS) | FLAG(CONFIG) | FLAG(LOG_LEVEL),
    .required_flags = FLAG(OUTPUT),
    .run = optimize,
};
