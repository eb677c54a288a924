#include "commands.h"
#include "handles.h"

static int fix(const Arguments *arguments) {
  gimbal_axes_options *options = axes_options(arguments);
  gimbal_model *model = load_model(arguments->operands.items[0]), *fixed;
  const char *path = output_path(arguments, FLAG_OUTPUT, model);
  progress("repairing and verifying");
  gimbal_report *report;
  require(gimbal_model_fix(model, options, &fixed, &report));
  if (fixed) require(gimbal_model_save(fixed, path));
  print_result(arguments, report, fixed ? path : NULL);
  if (!fixed) note("\"%s\" was not written", path);
  int status = fixed ? 0 : gimbal_report_verdict(report);
  gimbal_report_free(report);
  gimbal_model_free(fixed);
  gimbal_model_free(model);
  gimbal_axes_options_free(options);
  return status;
}

const Command command_fix = {
    .name = "fix",
    .synopsis = "MODEL -o OUT",
    .summary = "Open a frozen batch, or with --axis a length or an image size",
    .details = "The result is verified against the original, and only then written. For a\n"
               "healthy model nothing is written and the exit status is 0. For one that cannot\n"
               "be repaired the status is the verdict of gimbal check.\n",
    .least_operands = 1,
    .most_operands = 1,
    .flags = PROBE_FLAGS,
    .required_flags = FLAG(OUTPUT),
    .run = fix,
};
