#include "commands.h"
#include "handles.h"

static int probe(const Arguments *arguments) {
  gimbal_axes_options *options = axes_options(arguments);
  int count = arguments->operands.count;
  gimbal_model **models = ALLOCATE(gimbal_model *, count);
  for (int index = 0; index < count; index++)
    models[index] = load_model(arguments->operands.items[index]);
  progress("probing");
  gimbal_report *report;
  require(gimbal_models_probe((const gimbal_model *const *)models, count, options, &report));
  print_result(arguments, report, NULL);
  gimbal_report_free(report);
  for (int index = 0; index < count; index++)
    gimbal_model_free(models[index]);
  gimbal_axes_options_free(options);
  return 0;
}

const Command command_probe = {
    .name = "probe",
    .synopsis = "MODEL... [--rows 1,2,5,32]",
    .summary = "Feed several row counts, and show what happens",
    .details = "Each count is right, refused (where and why), or wrong. Several models stand\n"
               "side by side, and --rows INPUT=N gives one input a count of its own.\n"
               "With --axis, --rows lists its sizes, and the first model is the reference.\n",
    .least_operands = 1,
    .most_operands = ANY_NUMBER,
    .flags = PROBE_FLAGS,
    .run = probe,
};
