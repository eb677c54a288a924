#include "commands.h"
#include "handles.h"

static int check(const Arguments *arguments) {
  gimbal_axes_options *options = axes_options(arguments);
  gimbal_model *model = load_model(arguments->operands.items[0]);
  const char *page = output_path(arguments, FLAG_HTML, model);
  progress("checking");
  gimbal_report *report;
  require(gimbal_model_check(model, options, &report));
  if (page) require(gimbal_report_save(report, GIMBAL_HTML, page));
  print_result(arguments, report, page);
  int status = gimbal_report_verdict(report);
  gimbal_report_free(report);
  gimbal_model_free(model);
  gimbal_axes_options_free(options);
  return status;
}

const Command command_check = {
    .name = "check",
    .synopsis = "MODEL [--no-probe] [--html FILE]",
    .summary = "Say whether the model takes any batch or size, and if not, why",
    .details = "The verdict is also the exit status:\n"
               "  0  healthy      every row count gives each row its own answer\n"
               "  3  frozen       some row counts are refused; repairable\n"
               "  4  silent       some row counts give wrong shapes or values; repairable\n"
               "  5  unbatchable  rows depend on each other\n"
               "  6  unknown      the analysis stopped, and says where\n"
               "With --axis it is about any length or image size instead. Then 5 means that\n"
               "weights are tied to the size, and 6 also that the file does not say what other\n"
               "sizes mean.\n",
    .least_operands = 1,
    .most_operands = 1,
    .flags = FLAG(NO_PROBE) | FLAG(HTML) | PROBE_FLAGS,
    .run = check,
};
