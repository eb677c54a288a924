#include "commands.h"
#include "handles.h"
#include "inputs.h"

static int compare(const Arguments *given) {
  Arguments arguments = *given;
  arguments.flags[FLAG_RANDOM] = (Words){(const char *[]){""}, 1};
  const Words *operands = &arguments.operands;
  gimbal_model *first = load_model(operands->items[0]), *second = load_model(operands->items[1]);
  Inputs inputs = load_inputs(&arguments, (Words){operands->items + 2, operands->count - 2}, first);
  gimbal_report *report;
  require(gimbal_models_compare(first, second, (const gimbal_value *const *)inputs.values,
                                inputs.count, &report));
  print_result(&arguments, report, NULL);
  gimbal_report_free(report);
  free_inputs(inputs);
  gimbal_model_free(second);
  gimbal_model_free(first);
  return 0;
}

const Command command_compare = {
    .name = "compare",
    .synopsis = "A B [[NAME=]FILE...]",
    .summary = "Show how far two models' answers differ, and where they part",
    .details = "Both run on the same inputs; those that are not given are made up.\n",
    .least_operands = 2,
    .most_operands = ANY_NUMBER,
    .flags = FLAG(DIM) | FLAG(BATCH_AXIS) | FLAG(SEED) | IMAGE_FLAGS,
    .run = compare,
};
