// Elementwise operators. Those that follow each other, or a product or a pooling, are written out
// as one function, in which only the last result goes to memory.
#include <float.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "gpu/operators/operators.h"

// A chain has few links and few inputs, so its text has a bound.
enum { LONGEST_TEXT = 16384, LONGEST_NAME = 16 };

// With fewer elements the device has threads to spare, and bundles would only add a kernel.
enum { FEWEST_BUNDLED = 1 << 14 };

typedef struct {
  int length;
  char text[LONGEST_TEXT];
} Text;

typedef struct {
  Planner *planner;
  Launch *launch;
  int first, end; // The steps that the launch begins and ends with
  Order order;    // In which it counts positions, and stores its result
  int input_count, real_count;
  Text links; // They compute y0, y1 and so on from the inputs x0, x1 and so on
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

__attribute__((format(printf, 2, 3))) static void add_text(Text *text, const char *format, ...) {
  const int room = LONGEST_TEXT - text->length;
  va_list arguments;
  va_start(arguments, format);
  const int length = vsnprintf(text->text + text->length, room, format, arguments);
  va_end(arguments);
  text->length += length < room ? length : room - 1;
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

static Name add_input(Writer *writer, const Stored *input, const gimbal_tensor *output) {
  const int slot = writer->input_count++;
  attach(writer->planner, writer->launch, EXTRA + slot, &input->tensor);
  writer->launch->arguments.chain.inputs[slot] = broadcast_layout_in(input, output, writer->order);
  Name name;
  snprintf(name.text, sizeof name.text, "x%d", slot);
  return name;
}

// A list with an element for each channel.
static Name add_channel_input(Writer *writer, const gimbal_tensor *list,
                              const gimbal_tensor *output) {
  const int64_t shape[MOST_AXES] = {output->shape[1], 1, 1, 1, 1, 1};
  Stored view = {in_order(writer->planner, list, PLANAR)};
  view.tensor.rank = output->rank - 1;
  view.tensor.shape = shape;
  return add_input(writer, &view, output);
}

static Name write_input(Writer *writer, const gimbal_step *step, size_t index) {
  Planner *planner = writer->planner;
  const gimbal_tensor *input = step->inputs[index], *output = step->outputs[0];
  const int link = find_link(planner, writer->first, planner->step, input);
  if (link >= 0) {
    Name name;
    snprintf(name.text, sizeof name.text, "y%d", link);
    return name;
  }
  if (index && is_batch_normalization(step->node)) return add_channel_input(writer, input, output);
  const Stored stored = as_stored(planner, input);
  return add_input(writer, &stored, output);
}

static void write_assignment(Writer *writer, const gimbal_step *step, const char *expression,
                             const Name *inputs) {
  add_text(&writer->links, "  y%d = (", writer->planner->step - writer->first);
  for (const char *next = expression; *next; next++) {
    if (*next == '$')
      add_text(&writer->links, "%s", inputs[*++next - '0'].text);
    else if (*next == '@')
      add_text(&writer->links, "chain->reals[%d]", writer->real_count + *++next - '0');
    else
      add_text(&writer->links, "%c", *next);
  }
  add_text(&writer->links, ")%s;\n", step->outputs[0]->type == GIMBAL_BOOL ? " != 0" : "");
}

static void write_link(Writer *writer, const gimbal_step *step) {
  const gimbal_node *node = step->node;
  const Operator *op = find_operator(node);
  Name inputs[MOST_CHAIN_INPUTS], own;
  for (size_t i = 0; i < node->input_count; i++)
    if (is_variadic(node) || strstr(op->text, (char[]){'$', (char)('0' + i), 0}))
      inputs[i] = write_input(writer, step, i);
  snprintf(own.text, sizeof own.text, "y%d", writer->planner->step - writer->first);
  add_text(&writer->links, "  %s %s;\n", type_name(step->outputs[0]->type), own.text);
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

// Only the workspace can hold a result that is not planar.
static bool suits_order(const Planner *planner, int step, Order order) {
  const gimbal_tensor *output = planner->schedule->steps[step].outputs[0];
  return !order.channels || (planner_value(planner, step, output) && has_strides_in(output, order));
}

// The last step of the longest chain of which no other result is needed afterwards. All links have
// as many elements, so none is broadcast to another, whatever views lie between them.
static int find_chain_end(const Planner *planner, int loads, Order order) {
  const int first = planner->step;
  const gimbal_step *steps = planner->schedule->steps;
  int end = first, needed_until = first;
  for (int index = first + 1; index < (int)planner->schedule->step_count; index++) {
    const gimbal_step *step = &steps[index];
    const Value *previous = planner_value(planner, index - 1, step[-1].outputs[0]);
    if (!previous || index - first == MOST_LINKS || !is_link(step) ||
        element_count(step->outputs[0]) != element_count(previous->tensor) ||
        !suits_order(planner, index, order))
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

// Writes the links after the first, and attaches the result.
static void write_rest(Writer *writer) {
  Planner *planner = writer->planner;
  const gimbal_step *steps = planner->schedule->steps;
  while (planner->step < writer->end)
    write_link(writer, &steps[++planner->step]);
  const Stored output = store_in(planner, steps[writer->end].outputs[0], writer->order);
  attach(planner, writer->launch, TARGET, &output.tensor);
}

static void write_load(Text *text, int slot, gimbal_type type) {
  if (is_real(type))
    add_text(text, "  const float x%d = READ(EXTRA + %d, locate(&chain->inputs[%d], position));\n",
             slot, slot, slot);
  else
    add_text(
        text, "  const %s x%d = OPERAND(%s, EXTRA + %d)[locate(&chain->inputs[%d], position)]%s;\n",
        type_name(type), slot, type_name(type), slot, slot, type == GIMBAL_BOOL ? " != 0" : "");
}

static void emit_by_elements(const Writer *writer, KernelSource source) {
  const Operand *operands = writer->launch->operands;
  Text text = {0};
  add_text(
      &text,
      "%sFUNCTION void finish(const Chain *chain, Operands operands, float head, int position) {\n",
      source.definitions);
  for (int slot = 0; slot < writer->input_count; slot++)
    write_load(&text, slot, operands[EXTRA + slot].type);
  add_text(&text, "%s", writer->links.text);
  const int last = writer->end - writer->first;
  if (is_real(operands[TARGET].type))
    add_text(&text, "  WRITE(TARGET, position, y%d);\n}\n", last);
  else
    add_text(&text, "  OPERAND(%s, TARGET)[position] = y%d;\n}\n", type_name(operands[TARGET].type),
             last);
  source.definitions = text.text;
  emit(writer->planner, writer->launch, source);
}

// Whether a layout takes all the positions of a bundle to one element.
static bool repeats_in_bundles(const Layout *layout, int lanes) {
  return !layout->term_count || layout->terms[0].divisor % lanes == 0;
}

// How many elements each thread can make, by bundles.cl; or 0.
static int count_lanes(const Writer *writer) {
  const Launch *launch = writer->launch;
  const gimbal_type type = launch->operands[TARGET].type;
  if (writer->planner->settings->is_basic || !is_real(type)) return 0;
  const int lanes = TENSOR_ALIGNMENT / (int)element_size(type), count = launch->arguments.count;
  if (count < FEWEST_BUNDLED || count % lanes) return 0;
  for (int slot = 0; slot < writer->input_count; slot++) {
    const Layout *layout = &launch->arguments.chain.inputs[slot];
    if (!is_real(launch->operands[EXTRA + slot].type) ||
        !(keeps_bundles(layout, lanes) || repeats_in_bundles(layout, lanes)))
      return 0;
  }
  return lanes;
}

// A chain that follows no other kernel.
static void emit_alone(const Writer *writer) {
  const int lanes = count_lanes(writer);
  if (!lanes) {
    emit_by_elements(writer, (KernelSource){"", NULL, elementwise_source});
    return;
  }
  Text text = {0};
  add_text(&text, "#define LANES %d\n#define INPUTS %d\n", lanes, writer->input_count);
  add_text(&text, "FUNCTION float compute(const Chain *chain, const float *x) {\n");
  for (int slot = 0; slot < writer->input_count; slot++)
    add_text(&text, "  const float x%d = x[%d];\n", slot, slot);
  add_text(&text, "%s  return y%d;\n}\n", writer->links.text, writer->end - writer->first);
  Launch *launch = writer->launch;
  launch->arguments.count /= lanes;
  launch->groups = launch_over(launch->arguments.count).groups;
  emit(writer->planner, launch, (KernelSource){text.text, NULL, bundles_source});
}

void emit_with_chain_in(Planner *planner, Launch *launch, KernelSource source, Order order) {
  Writer writer = {planner, launch, planner->step, find_chain_end(planner, 0, order), order};
  add_text(&writer.links, "  const float y0 = head;\n");
  write_rest(&writer);
  emit_by_elements(&writer, source);
}

void emit_with_chain(Planner *planner, Launch *launch, KernelSource source) {
  emit_with_chain_in(planner, launch, source, PLANAR);
}

// The order of the chain's first input that is whole and channels-last.
static Order find_input_order(const Writer *writer) {
  const Planner *planner = writer->planner;
  for (int index = writer->first; index <= writer->end; index++) {
    const gimbal_step *step = &planner->schedule->steps[index];
    for (size_t i = 0; i < step->node->input_count; i++) {
      const Order order = find_order(planner, index, step->inputs[i]);
      if (order.channels && element_count(step->inputs[i]) == element_count(step->outputs[0]))
        return order;
    }
  }
  return PLANAR;
}

// The chain is as long as can be, and is planar unless all of it suits the order.
static void prefer_order(Writer *writer, Order order) {
  for (int index = writer->first; index <= writer->end; index++)
    if (!suits_order(writer->planner, index, order)) return;
  writer->order = order;
}

void emit_into(Planner *planner, Launch *launch, KernelSource source, const gimbal_tensor *target) {
  if (target == planner->schedule->steps[planner->step].outputs[0]) {
    emit_with_chain(planner, launch, source);
    return;
  }
  Text text = {0};
  add_text(&text, "%s#define finish(chain, operands, x, position) WRITE(TARGET, position, x)\n",
           source.definitions);
  source.definitions = text.text;
  attach(planner, launch, TARGET, target);
  emit(planner, launch, source);
}

void plan_link(Planner *planner, const gimbal_step *step, const Operator *op) {
  Launch launch = launch_over(element_count(step->outputs[0]));
  Writer writer = {planner, &launch, planner->step,
                   find_chain_end(planner, (int)step->node->input_count, PLANAR)};
  prefer_order(&writer, find_input_order(&writer));
  write_link(&writer, step);
  write_rest(&writer);
  emit_alone(&writer);
}

void emit_finish(Planner *planner, const Stored *result, const gimbal_tensor *bias) {
  const gimbal_tensor *output = planner->schedule->steps[planner->step].outputs[0];
  Launch launch = launch_over(element_count(output));
  Writer writer = {planner, &launch, planner->step, find_chain_end(planner, 2, PLANAR)};
  prefer_order(&writer, result->order);
  add_input(&writer, result, output);
  if (bias) add_channel_input(&writer, bias, output);
  add_text(&writer.links, "  const float y0 = x0%s;\n", bias ? " + x1" : "");
  write_rest(&writer);
  emit_alone(&writer);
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
