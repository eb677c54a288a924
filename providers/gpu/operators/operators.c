#include "gpu/operators/operators.h"

#include <string.h>

// The host gives the elements of weights only up to a size, which a list this long is far below.
enum { LONGEST_LIST = 64 };

static bool is_known_list(const gimbal_operand *operand) {
  if (!(TYPE_BIT(operand->type) & INTEGERS) || operand->rank > 1) return false;
  if (!operand->is_weight) return operand->is_on_host;
  return !operand->rank || operand->shape[0] <= LONGEST_LIST;
}

static const char *find_misfit(const Operator *op, const gimbal_node *node) {
  if (node->opset < op->since) return "its opset is too old";
  for (size_t i = 0; i < node->input_count; i++) {
    const gimbal_operand *input = node->inputs[i];
    if (!input) continue;
    if (i < 32 && op->lists >> i & 1) {
      if (!is_known_list(input)) return "its axes or sizes come with the data";
    } else if (!(TYPE_BIT(input->type) & op->types)) {
      return "there is no kernel for its types";
    }
    if (input->rank > MOST_AXES) return "an input has more than 6 axes";
  }
  for (size_t i = 0; i < node->output_count; i++) {
    const gimbal_operand *output = node->outputs[i];
    if (!output) continue;
    if (!(TYPE_BIT(output->type) & (op->types | BOOLS))) return "there is no kernel for its types";
    if (output->rank > MOST_AXES) return "an output has more than 6 axes";
  }
  if (!node->output_count || !(node->outputs[0] || op->may_omit_first) ||
      (op->fits && !op->fits(node)))
    return "there is no kernel for this form of the operator";
  return NULL;
}

static const Operator *const basic_tables[] = {elementwise_operators, movement_operators,
                                               product_operators, row_operators, NULL};

// Sets the refusal if an entry has the name.
static const Operator *search(const Operator *const *tables, const gimbal_node *node,
                              const char **refusal) {
  for (; *tables; tables++)
    for (const Operator *op = *tables; op->name; op++) {
      if (strcmp(op->name, node->op_type) != 0 ||
          strcmp(op->domain ? op->domain : "", node->domain) != 0)
        continue;
      *refusal = find_misfit(op, node);
      if (!*refusal) return op;
    }
  return NULL;
}

static bool has_halves(const gimbal_operand *const *operands, size_t count) {
  for (size_t i = 0; i < count; i++)
    if (operands[i] && TYPE_BIT(operands[i]->type) & HALVES) return true;
  return false;
}

const char *find_refusal(const gimbal_node *node, const Settings *settings) {
  const char *refusal = "there is no kernel for the operator";
  const Operator *basic = search(basic_tables, node, &refusal);
  if (!basic && !search(further_tables, node, &refusal)) return refusal;
  const bool is_basic =
      basic && (basic->types == MOVED || !(has_halves(node->inputs, node->input_count) ||
                                           has_halves(node->outputs, node->output_count)));
  return is_basic || !settings->is_basic ? NULL : "its kernel needs the option fast_path";
}

const Operator *find_operator(const gimbal_node *node) {
  const char *refusal;
  const Operator *basic = search(basic_tables, node, &refusal);
  return basic ? basic : search(further_tables, node, &refusal);
}

void plan_step(Planner *planner, const gimbal_step *step) {
  const Operator *op = find_operator(step->node);
  if (planner->settings->is_basic || !plan_held_rows(planner, step)) op->plan(planner, step, op);
}

gimbal_attribute find_attribute(const gimbal_node *node, const char *name) {
  for (size_t i = 0; name && i < node->attribute_count; i++)
    if (!strcmp(node->attributes[i].name, name)) return node->attributes[i];
  return (gimbal_attribute){0};
}

int64_t integer_attribute(const gimbal_node *node, const char *name, int64_t otherwise) {
  const gimbal_attribute found = find_attribute(node, name);
  return found.integers && found.count ? found.integers[0] : otherwise;
}

float real_attribute(const gimbal_node *node, RealAttribute attribute) {
  const gimbal_attribute found = find_attribute(node, attribute.name);
  if (found.integers && found.count) return (float)found.integers[0];
  return found.reals && found.count ? found.reals[0] : attribute.otherwise;
}

const char *string_attribute(const gimbal_node *node, const char *name, const char *otherwise) {
  const gimbal_attribute found = find_attribute(node, name);
  return found.string ? found.string : otherwise;
}

bool string_attribute_is(const gimbal_node *node, const char *name, const char *value,
                         bool otherwise) {
  const gimbal_attribute found = find_attribute(node, name);
  return found.string ? !strcmp(found.string, value) : otherwise;
}

int axis_attribute(const gimbal_step *step, int otherwise) {
  return from_front(integer_attribute(step->node, "axis", otherwise), step->inputs[0]->rank);
}

List find_list(const gimbal_step *step, const char *name, size_t input) {
  const gimbal_tensor *tensor = input ? optional_input(step, input) : NULL;
  if (tensor) return (List){element_count(tensor), tensor->elements, tensor->type == GIMBAL_INT32};
  const gimbal_attribute found = find_attribute(step->node, name);
  return (List){found.integers ? (int)found.count : 0, found.integers};
}

int64_t list_item(List list, int index, int64_t otherwise) {
  if (index >= list.count) return otherwise;
  return list.is_narrow ? ((const int32_t *)list.elements)[index]
                        : ((const int64_t *)list.elements)[index];
}

unsigned reduced_axes(const gimbal_step *step) {
  const List axes = find_list(step, "axes", 1);
  unsigned along = axes.count || integer_attribute(step->node, "noop_with_empty_axes", 0) ? 0 : ~0u;
  for (int i = 0; i < axes.count; i++)
    along |= 1u << from_front(list_item(axes, i, 0), step->inputs[0]->rank);
  return along;
}
