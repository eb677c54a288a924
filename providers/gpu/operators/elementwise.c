// Elementwise operators. Those that follow each other, or a product or a pooling, are written out
// as one function, in which only the last result goes to memory.
#include <float.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "gpu/operators/operators.h"

// A chain has few links and few inputs, so its text has a bound.
enum { LONGEST_TEXT = 16384, LONGEST_NAME = 16 };

typedef struct {
  Planner *planner;
  Launch *launch;
  int first; // The step that the launch begins with
  int input_count, real_count, length;
  char text[LONGEST_TEXT];
} Writer;

typedef struct {
  char text[LONGEST_NAME];
} Name;

// Their expression takes the inputs two at a time.
static bool is_variadic(const gimbal_node *node) {
  return !strcmp(node->op_type, "Sum") || !strcmp(node->op_type, "Max") ||
         !strcmp(node->op_type, "Min");
}

static bool is_batch_normalization(const gimbal_node *node) {
  return !strcmp(node->op_type, "BatchNormalization");
}

__attribute__((format(printf, 2, 3))) static void add_text(Writer *writer, const char *format,
                                                           ...) {
  const int room = LONGEST_TEXT - writer->length;
  va_list arguments;
  va_start(arguments, format);
  const int length = vsnprintf(writer->text + writer->length, room, format, arguments);
  va_end(arguments);
  writer->length += length < room ? length : room - 1;
}

static const char *type_name(gimbal_type type) {
  if (is_real(type)) return "float";
  switch (type) {
  case GIMBAL_INT32: return "int";
  case GIMBAL_INT64: return "long";
  default: return "unsigned char";
  }
}

// The link that makes this input of a step, or -1 if it comes from memory.
static int find_link(const Planner *planner, int first, int step, const gimbal_tensor *input) {
  const Value *value = planner_value(planner, step, input);
  return value && value->step >= first ? value->step - first : -1;
}

static Name write_input(Writer *writer, const gimbal_step *step, size_t index) {
  Planner *planner = writer->planner;
  const gimbal_tensor *input = step->inputs[index], *output = step->outputs[0];
  const int link = find_link(planner, writer->first, planner->step, input);
  Name name;
  snprintf(name.text, sizeof name.text, link < 0 ? "x%d" : "y%d",
           link < 0 ? writer->input_count : link);
  if (link >= 0) return name;

  const int slot = writer->input_count++;
  attach(planner, writer->launch, EXTRA + slot, input);
  writer->launch->arguments.chain.inputs[slot] = index && is_batch_normalization(step->node)
                                                     ? channel_layout(output)
                                                     : broadcast_layout(input, output);
  if (is_real(input->type))
    add_text(writer, "  const float %s = READ(EXTRA + %d, locate(&chain->inputs[%d], position));\n",
             name.text, slot, slot);
  else
    add_text(writer,
             "  const %s %s = OPERAND(%s, EXTRA + %d)[locate(&chain->inputs[%d], position)]%s;\n",
             type_name(input->type), name.text, type_name(input->type), slot, slot,
             input->type == GIMBAL_BOOL ? " != 0" : "");
  return name;
}

static void write_assignment(Writer *writer, const gimbal_step *step, const char *expression,
                             const Name *inputs) {
  add_text(writer, "  y%d = (", writer->planner->step - writer->first);
  for (const char *next = expression; *next; next++) {
    if (*next == '$')
      add_text(writer, "%s", inputs[*++next - '0'].text);
    else if (*next == '@')
      add_text(writer, "chain->reals[%d]", writer->real_count + *++next - '0');
    else
      add_text(writer, "%c", *next);
  }
  add_text(writer, ")%s;\n", step->outputs[0]->type == GIMBAL_BOOL ? " != 0" : "");
}

static void write_link(Writer *writer, const gimbal_step *step) {
  const gimbal_node *node = step->node;
  const Operator *op = find_operator(node);
  Name inputs[MOST_CHAIN_INPUTS], own;
  for (size_t i = 0; i < node->input_count; i++)
    if (is_variadic(node) || strstr(op->text, (char[]){'$', (char)('0' + i), 0}))
      inputs[i] = write_input(writer, step, i);
  snprintf(own.text, sizeof own.text, "y%d", writer->planner->step - writer->first);
  add_text(writer, "  %s %s;\n", type_name(step->outputs[0]->type), own.text);
  write_assignment(writer, step, is_variadic(node) ? "$0" : op->text, inputs);
  for (size_t i = 1; is_variadic(node) && i < node->input_count; i++)
    write_assignment(writer, step, op->text, (Name[]){own, inputs[i]});
  for (size_t i = 0; i < COUNT_OF(op->reals) && op->reals[i].name; i++)
    writer->launch->arguments.chain.reals[writer->real_count++] =
        real_attribute(node, op->reals[i]);
}

static bool is_link(const gimbal_step *step) {
  return find_operator(step->node)->plan == plan_link;
}

// The last step of the longest chain of which no other result is needed afterwards. All links have
// as many elements, so none is broadcast to another, whatever views lie between them.
static int find_chain_end(const Planner *planner, int first) {
  const gimbal_step *steps = planner->schedule->steps;
  int end = first, needed_until = first;
  int loads = is_link(&steps[first]) ? (int)steps[first].node->input_count : 0;
  for (int index = first + 1; index < (int)planner->schedule->step_count; index++) {
    const gimbal_step *step = &steps[index];
    const Value *previous = planner_value(planner, index - 1, step[-1].outputs[0]);
    if (!previous || index - first == MOST_LINKS || !is_link(step) ||
        element_count(step->outputs[0]) != element_count(previous->tensor))
      break;
    bool continues = false;
    for (size_t i = 0; i < step->node->input_count; i++) {
      const bool is_linked = find_link(planner, first, index, step->inputs[i]) >= 0;
      continues |= is_linked;
      loads += step->inputs[i] && !is_linked;
    }
    if (!continues || loads > MOST_CHAIN_INPUTS) break;
    if (previous->last_step > needed_until) needed_until = previous->last_step;
    if (needed_until <= index) end = index;
  }
  return end;
}

void emit_with_chain(Planner *planner, Launch *launch, KernelSource source) {
  const gimbal_step *steps = planner->schedule->steps;
  const int first = planner->step, end = find_chain_end(planner, first);
  Writer writer = {planner, launch, first};
  add_text(
      &writer,
      "%sFUNCTION void finish(const Chain *chain, Operands operands, float head, int position) {\n",
      source.definitions);
  if (is_link(&steps[first]))
    write_link(&writer, &steps[first]);
  else
    add_text(&writer, "  const float y0 = head;\n");
  while (planner->step < end)
    write_link(&writer, &steps[++planner->step]);

  const gimbal_tensor *output = steps[end].outputs[0];
  attach(planner, launch, TARGET, output);
  if (is_real(output->type))
    add_text(&writer, "  WRITE(TARGET, position, y%d);\n}\n", end - first);
  else
    add_text(&writer, "  OPERAND(%s, TARGET)[position] = y%d;\n}\n", type_name(output->type),
             end - first);
  source.definitions = writer.text;
  emit(planner, launch, source);
}

void emit_into(Planner *planner, Launch *launch, KernelSource source, const gimbal_tensor *target) {
  if (target == planner->schedule->steps[planner->step].outputs[0]) {
    emit_with_chain(planner, launch, source);
    return;
  }
  Writer writer = {0};
  add_text(&writer, "%s#define finish(chain, operands, x, position) WRITE(TARGET, position, x)\n",
           source.definitions);
  source.definitions = writer.text;
  attach(planner, launch, TARGET, target);
  emit(planner, launch, source);
}

void plan_link(Planner *planner, const gimbal_step *step, const Operator *op) {
  Launch launch = launch_over(element_count(step->outputs[0]));
  emit_with_chain(planner, &launch, (KernelSource){"", NULL, elementwise_source});
}

static bool has_few_inputs(const gimbal_node *node) {
  return node->input_count <= MOST_CHAIN_INPUTS;
}
static bool has_both_bounds(const gimbal_node *node) {
  return has_input(node, 1) && has_input(node, 2);
}
static bool has_lower_bound(const gimbal_node *node) { return has_input(node, 1); }
static bool has_upper_bound(const gimbal_node *node) { return has_input(node, 2); }
static bool is_before_opset_11(const gimbal_node *node) { return node->opset < 11; }
static bool is_exact(const gimbal_node *node) {
  return string_attribute_is(node, "approximate", "none", true);
}
// What becomes of a float that an integer cannot hold differs among devices.
static bool has_defined_cast(const gimbal_node *node) {
  return !is_real(node->inputs[0]->type) || is_real(node->outputs[0]->type) ||
         node->outputs[0]->type == GIMBAL_BOOL;
}
// Other links pass floats on, as on the CPU, but a cast rounds.
static bool makes_float16(const gimbal_node *node) {
  return node->outputs[0]->type == GIMBAL_FLOAT16;
}
static bool makes_bfloat16(const gimbal_node *node) {
  return node->outputs[0]->type == GIMBAL_BFLOAT16;
}
static bool only_infers(const gimbal_node *node) {
  return node->output_count == 1 && node->inputs[0]->rank >= 2 &&
         !integer_attribute(node, "training_mode", 0);
}

// Before opset 7, operators of two inputs broadcast in another way. Integers wrap around, so they
// are computed without a sign. Their division is left to the CPU, where a zero is an error.
const Operator elementwise_operators[] = {
    {"Add", FLOATS, plan_link, "$0 + $1", .since = 7},
    {"Add", INTEGERS, plan_link, "(unsigned long)$0 + $1", .since = 7},
    {"Sub", FLOATS, plan_link, "$0 - $1", .since = 7},
    {"Sub", INTEGERS, plan_link, "(unsigned long)$0 - $1", .since = 7},
    {"Mul", FLOATS, plan_link, "$0 * $1", .since = 7},
    {"Mul", INTEGERS, plan_link, "(unsigned long)$0 * $1", .since = 7},
    {"Div", FLOATS, plan_link, "$0 / $1", .since = 7},
    {"Pow", FLOATS, plan_link, "$1 == 2 ? $0 * $0 : pow($0, $1)", .since = 7},
    {"Sum", FLOATS, plan_link, "$0 + $1", .fits = has_few_inputs},
    {"Max", NUMBERS, plan_link, "$0 > $1 || $0 != $0 ? $0 : $1", .fits = has_few_inputs},
    {"Min", NUMBERS, plan_link, "$0 < $1 || $0 != $0 ? $0 : $1", .fits = has_few_inputs},
    {"Neg", FLOATS, plan_link, "-$0"},
    {"Neg", INTEGERS, plan_link, "0 - (unsigned long)$0"},
    {"Abs", FLOATS, plan_link, "fabs($0)"},
    {"Abs", INTEGERS, plan_link, "$0 < 0 ? 0 - (unsigned long)$0 : $0"},
    {"Sign", NUMBERS, plan_link, "$0 > 0 ? 1 : $0 < 0 ? -1 : $0"},
    {"Floor", FLOATS, plan_link, "floor($0)"},
    {"Ceil", FLOATS, plan_link, "ceil($0)"},
    {"Round", FLOATS, plan_link, "rint($0)"},
    {"Reciprocal", FLOATS, plan_link, "1 / $0"},
    {"Sqrt", FLOATS, plan_link, "sqrt($0)"},
    {"Exp", FLOATS, plan_link, "exp($0)"},
    {"Log", FLOATS, plan_link, "log($0)"},
    {"Erf", FLOATS, plan_link, "erf($0)"},
    {"Sin", FLOATS, plan_link, "sin($0)"},
    {"Cos", FLOATS, plan_link, "cos($0)"},
    {"Tanh", FLOATS, plan_link, "tanh($0)"},

    {"Relu", NUMBERS, plan_link, "$0 < 0 ? 0 : $0"},
    {"LeakyRelu", FLOATS, plan_link, "$0 < 0 ? @0 * $0 : $0", {{"alpha", 0.01f}}},
    {"PRelu", FLOATS, plan_link, "$0 < 0 ? $1 * $0 : $0", .since = 7},
    {"Elu", FLOATS, plan_link, "$0 < 0 ? @0 * expm1($0) : $0", {{"alpha", 1}}},
    {"Sigmoid", FLOATS, plan_link, "1 / (1 + exp(-$0))"},
    {"HardSigmoid", FLOATS, plan_link, "unit_clamp(@0 * $0 + @1)", {{"alpha", .2f}, {"beta", .5f}}},
    {"HardSwish", FLOATS, plan_link, "$0 * unit_clamp($0 / 6 + 0.5f)"},
    {"Softplus", FLOATS, plan_link, "softplus($0)"},
    {"Mish", FLOATS, plan_link, "$0 * tanh(softplus($0))"},
    {"Gelu", FLOATS, plan_link, "$0 < -20 ? 0 : 0.5f * $0 * erfc(-0.70710678f * $0)",
     .fits = is_exact},
    {"Gelu", FLOATS, plan_link, "$0 / (1 + exp(-1.59576912f * $0 * (1 + 0.044715f * $0 * $0)))"},
    {"Clip", FLOATS, plan_link, "smaller(larger($0, @0), @1)", .fits = is_before_opset_11,
     .reals = {{"min", -FLT_MAX}, {"max", FLT_MAX}}},
    {"Clip", FLOATS, plan_link, "smaller(larger($0, $1), $2)", .fits = has_both_bounds},
    {"Clip", INTEGERS, plan_link, "$0 > $2 || $1 > $2 ? $2 : $0 < $1 ? $1 : $0",
     .fits = has_both_bounds},
    {"Clip", NUMBERS, plan_link, "$0 < $1 || $1 != $1 ? $1 : $0", .fits = has_lower_bound},
    {"Clip", NUMBERS, plan_link, "$0 > $2 || $2 != $2 ? $2 : $0", .fits = has_upper_bound},
    {"Clip", NUMBERS, plan_link, "$0"},
    {"BatchNormalization", FLOATS, plan_link, "($0 - $3) * ($1 / sqrt($4 + @0)) + $2", .since = 9,
     .reals = {{"epsilon", 1e-5f}}, .fits = only_infers},

    {"Equal", NUMBERS | BOOLS, plan_link, "$0 == $1", .since = 7},
    {"Less", NUMBERS, plan_link, "$0 < $1", .since = 7},
    {"LessOrEqual", NUMBERS, plan_link, "$0 <= $1"},
    {"Greater", NUMBERS, plan_link, "$0 > $1", .since = 7},
    {"GreaterOrEqual", NUMBERS, plan_link, "$0 >= $1"},
    {"IsNaN", FLOATS, plan_link, "$0 != $0"},
    {"Not", BOOLS, plan_link, "!$0"},
    {"And", BOOLS, plan_link, "$0 & $1", .since = 7},
    {"Or", BOOLS, plan_link, "$0 | $1", .since = 7},
    {"Xor", BOOLS, plan_link, "$0 ^ $1", .since = 7},
    {"Where", COMPUTED, plan_link, "$0 ? $1 : $2"},
    {"Cast", COMPUTED, plan_link, "from_float16(to_float16($0))", .fits = makes_float16},
    {"Cast", COMPUTED, plan_link, "from_bfloat16(to_bfloat16($0))", .fits = makes_bfloat16},
    {"Cast", COMPUTED, plan_link, "$0", .fits = has_defined_cast},
    {"CastLike", COMPUTED, plan_link, "from_float16(to_float16($0))", .fits = makes_float16},
    {"CastLike", COMPUTED, plan_link, "from_bfloat16(to_bfloat16($0))", .fits = makes_bfloat16},
    {"CastLike", COMPUTED, plan_link, "$0", .fits = has_defined_cast},
    {0},
};
