// Arithmetic with integers where devices differ, so that the CPU's results have to be spelled out.
#include <string.h>

#include "gpu/operators/operators.h"

#include "gpu/kernels/divide_arguments.h"

static void plan_division(Planner *planner, const gimbal_step *step, const Operator *op) {
  const gimbal_tensor *output = step->outputs[0];
  const int rest = integer_attribute(step->node, "fmod", 0) ? REST_AS_DIVIDEND : REST_AS_DIVISOR;
  Launch launch = launch_over(element_count(output));
  *OWN_ARGUMENTS(Division, launch.arguments) = (Division){
      broadcast_layout(step->inputs[0], output), broadcast_layout(step->inputs[1], output),
      .result = strcmp(op->name, "Div") ? rest : QUOTIENT,
      .element_size = (int)element_size(output->type)};
  attach(planner, &launch, SOURCE, step->inputs[0]);
  attach(planner, &launch, SECOND, step->inputs[1]);
  attach_check(planner, &launch, THIRD,
               (Check){"element", "is divided by", .shift = 1, .code = GIMBAL_RUN_FAILED});
  attach(planner, &launch, TARGET, output);
  emit(planner, &launch,
       (KernelSource){"", elements_source, divide_source, divide_arguments_source});
}

static bool has_real_base(const gimbal_node *node) { return is_real(node->inputs[0]->type); }
static bool makes_int64(const gimbal_node *node) { return node->outputs[0]->type == GIMBAL_INT64; }

// The CPU takes the exponent as a double, which is odd only below 2^53.
#define WHOLE_POWER                                                                                \
  "$1 == 2 ? $0 * $0 : copysign(pow(fabs($0), (float)$1), "                                        \
  "$1 & 1 && $1 / 9007199254740992L == 0 ? $0 : 1.0f)"

// A cast saturates, and makes 0 of NaN. A byte is the last of such an int32.
#define TO_INT32                                                                                   \
  "$0 >= 2147483648.0f ? 2147483647 : $0 > -2147483648.0f ? (int)$0 : $0 < 0 ? -2147483647 - 1 : " \
  "0"
#define TO_INT64                                                                                   \
  "$0 >= 9223372036854775808.0f ? 9223372036854775807L : $0 > -9223372036854775808.0f ? (long)$0 " \
  ": $0 < 0 ? -9223372036854775807L - 1 : 0"

// The basic entries of Cast take all but those from real numbers to integers.
const Operator integer_operators[] = {
    {"Div", INTEGERS, plan_division, .since = 7},
    {"Mod", INTEGERS, plan_division},
    {"Pow", NUMBERS, plan_link, WHOLE_POWER, .since = 7, .fits = has_real_base},
    {"Cast", COMPUTED, plan_link, TO_INT64, .fits = makes_int64},
    {"Cast", COMPUTED, plan_link, TO_INT32},
    {0},
};
