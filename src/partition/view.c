// Describes nodes and values to a provider, in the structs of gimbal_provider.h.
#include "base/text.h"
#include "partition/state.h"

const gimbal_operand *view_value(Viewer *viewer, const Value *value) {
  if (!value) return NULL;
  gimbal_operand *operand = map_get_bytes(&viewer->operands, &value->id, sizeof value->id);
  if (operand) return operand;

  Arena *arena = viewer->operands.arena;
  const Fact *fact = inference_fact(viewer->partitioner->inference, value);
  const int rank = (int)max_i64(fact->rank, 0);
  int64_t *shape = NEW_ARRAY(arena, int64_t, rank);
  for (int axis = 0; axis < rank; axis++)
    shape[axis] = dim_is_integer(fact->dims[axis]) ? fact->dims[axis].value : -1;
  const Tensor *weights = value_constant(value);
  operand = NEW(arena, gimbal_operand);
  *operand = (gimbal_operand){value->name,
                              viewer->operands.count,
                              (gimbal_type)fact->type,
                              rank,
                              shape,
                              weights ? weights->data : NULL,
                              weights != NULL,
                              is_shape_arithmetic(viewer->partitioner, value)};
  map_set_bytes(&viewer->operands, &value->id, sizeof value->id, operand);
  return operand;
}

static const char *join_strings(Arena *arena, const Attribute *attribute) {
  Text text = {arena};
  for (int64_t i = 0; i < attribute->count; i++)
    text_add(&text, "%s%s", i ? " " : "",
             attribute->strings[i].size ? attribute->strings[i].bytes : "");
  return text_string(&text);
}

static gimbal_attribute view_attribute(Arena *arena, const Attribute *attribute) {
  gimbal_attribute view = {attribute->name, attribute->count};
  switch (attribute->kind) {
  case ATTRIBUTE_INT: return (gimbal_attribute){view.name, 1, .integers = &attribute->integer};
  case ATTRIBUTE_FLOAT: return (gimbal_attribute){view.name, 1, .reals = &attribute->real};
  case ATTRIBUTE_INTS: view.integers = attribute->integers; break;
  case ATTRIBUTE_FLOATS: view.reals = attribute->reals; break;
  case ATTRIBUTE_STRING: view.string = attribute->string.size ? attribute->string.bytes : ""; break;
  case ATTRIBUTE_STRINGS: view.string = join_strings(arena, attribute); break;
  case ATTRIBUTE_TENSOR: {
    const Tensor *tensor = attribute->tensor;
    const gimbal_operand operand = {
        view.name, 0, (gimbal_type)tensor->type, tensor->rank, tensor->dims, tensor->data, true};
    view.tensor = arena_copy(arena, &operand, sizeof operand);
    break;
  }
  default: break;
  }
  return view;
}

static const gimbal_operand *const *view_values(Viewer *viewer, Value *const *values, int count) {
  const gimbal_operand **operands =
      NEW_ARRAY(viewer->operands.arena, const gimbal_operand *, count);
  for (int i = 0; i < count; i++)
    operands[i] = view_value(viewer, values[i]);
  return operands;
}

gimbal_node view_node(Viewer *viewer, const Node *node) {
  Arena *arena = viewer->operands.arena;
  gimbal_attribute *attributes = NEW_ARRAY(arena, gimbal_attribute, node->attribute_count);
  for (int i = 0; i < node->attribute_count; i++)
    attributes[i] = view_attribute(arena, &node->attributes[i]);
  return (gimbal_node){node->origin->name,
                       node->op_type,
                       node->domain,
                       node->opset,
                       attributes,
                       view_values(viewer, node->inputs, node->input_count),
                       view_values(viewer, node->outputs, node->output_count),
                       node->attribute_count,
                       node->input_count,
                       node->output_count};
}
