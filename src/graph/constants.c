// The three ways in which a file holds a constant become one.
#include <string.h>

#include "graph/build.h"
#include "graph/copy.h"
#include "graph/edit.h"

// NULL if the attribute is not one that Constant takes.
static const Tensor *attribute_as_tensor(Arena *arena, const Attribute *attribute) {
  static const struct {
    const char *name;
    AttributeKind kind;
    ElementType type;
    int rank;
  } forms[] = {
      {"value", ATTRIBUTE_TENSOR},
      {"sparse_value", ATTRIBUTE_TENSOR},
      {"value_float", ATTRIBUTE_FLOAT, TYPE_F32, 0},
      {"value_floats", ATTRIBUTE_FLOATS, TYPE_F32, 1},
      {"value_int", ATTRIBUTE_INT, TYPE_I64, 0},
      {"value_ints", ATTRIBUTE_INTS, TYPE_I64, 1},
      {"value_string", ATTRIBUTE_STRING, TYPE_STRING, 0},
      {"value_strings", ATTRIBUTE_STRINGS, TYPE_STRING, 1},
  };
  for (int i = 0; i < COUNT_OF(forms); i++) {
    if (attribute->kind != forms[i].kind || strcmp(attribute->name, forms[i].name) != 0) continue;
    if (attribute->kind == ATTRIBUTE_TENSOR) return attribute->tensor;
    // The members of the union all start at the same place.
    const void *elements = forms[i].rank ? (const void *)attribute->integers : &attribute->string;
    return tensor_of(arena, forms[i].type, forms[i].rank, &attribute->count, elements);
  }
  return NULL;
}

static Status lift(Node *node) {
  if (node->input_count != 0 || node->output_count != 1)
    return fail(INVALID_MODEL, "found %d inputs and %d outputs, but expected none and one",
                node->input_count, node->output_count);
  Arena *arena = node->graph->model->arena;
  const Tensor *tensor =
      node->attribute_count == 1 ? attribute_as_tensor(arena, node->attributes) : NULL;
  if (!tensor)
    return fail(INVALID_MODEL, "expected exactly one attribute that gives the value, such as a "
                               "tensor named \"value\"");
  if (node->outputs[0]) value_set_initializer(node->outputs[0], tensor);
  node_remove(node);
  return OK;
}

// Before opset 5, Reshape has its target as an attribute.
static void lift_target(Node *node) {
  const Attribute *shape = node_attribute(node, "shape");
  if (!shape || shape->kind != ATTRIBUTE_INTS || node->input_count != 1) return;
  const Tensor *target =
      tensor_of(node->graph->model->arena, TYPE_I64, 1, &shape->count, shape->integers);
  node_set_input(node, 1, graph_add_constant(node->graph, "shape", target));
  node_remove_attribute(node, "shape");
  node->opset = 5;
}

Status graph_lift_constants(Graph *graph) {
  FOR_EACH_NODE(node, graph) {
    if (node_is(node, "Constant")) {
      TRY(status_in_node(lift(node), node));
      continue;
    }
    if (node_is(node, "Reshape") && node->opset > 0 && node->opset < 5) lift_target(node);
    for (int i = 0; i < node_body_count(node); i++)
      TRY(graph_lift_constants(node_body(node, i)));
  }
  return OK;
}

static void unlist_constants(Graph *graph) {
  int kept = 0;
  for (int i = 0; i < graph->inputs.count; i++) {
    Value *input = graph->inputs.items[i];
    if (input->initializer) {
      input->is_input = false;
      input->declared = NULL;
      graph_touch(graph);
    } else {
      graph->inputs.items[kept++] = input;
    }
  }
  graph->inputs.count = kept;
  FOR_EACH_NODE(node, graph) {
    for (int i = 0; i < node_body_count(node); i++)
      unlist_constants(node_body(node, i));
  }
}

void model_unlist_constants(Model *model) {
  if (model->ir_version >= 4) return;
  model->ir_version = 4;
  model->edited = true;
  unlist_constants(model->graph);
}
