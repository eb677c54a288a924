// Which of a name's operators takes a node, and the types and shapes that it gives.
#include "custom_ops/custom_op.h"
#include "exceptions.h"
#include "value.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// What an operator declares of its inputs, or of its outputs.
typedef struct {
  const OrtCustomOp *op;
  const char *word;
  size_t count;
  Choice (*type)(const OrtCustomOp *op, size_t index);
  Choice (*kind)(const OrtCustomOp *op, size_t index);
  int (*fewest_variadic)(const OrtCustomOp *op);
  int (*variadic_are_alike)(const OrtCustomOp *op);
} Side;

static Side inputs_of(const OrtCustomOp *op) {
  return (Side){.op = op,
                .word = "input",
                .count = op->input_count(op),
                .type = op->input_type,
                .kind = MEMBER_SINCE(op, 8, input_kind),
                .fewest_variadic = MEMBER_SINCE(op, 14, fewest_variadic_inputs),
                .variadic_are_alike = MEMBER_SINCE(op, 14, variadic_inputs_are_alike)};
}

static Side outputs_of(const OrtCustomOp *op) {
  return (Side){.op = op,
                .word = "output",
                .count = op->output_count(op),
                .type = op->output_type,
                .kind = MEMBER_SINCE(op, 8, output_kind),
                .fewest_variadic = MEMBER_SINCE(op, 14, fewest_variadic_outputs),
                .variadic_are_alike = MEMBER_SINCE(op, 14, variadic_outputs_are_alike)};
}

// The last declared operand stands for all later ones. There must be one.
static size_t declared_index(const Side *side, size_t index) {
  return index < side->count ? index : side->count - 1;
}
static Choice kind_at(const Side *side, size_t index) {
  const Choice kind =
      side->kind ? side->kind(side->op, declared_index(side, index)) : OPERAND_REQUIRED;
  return kind == OPERAND_VARIADIC && !side->fewest_variadic ? OPERAND_REQUIRED : kind;
}
static gimbal_type type_at(const Side *side, size_t index) {
  return engine_type(side->type(side->op, declared_index(side, index)));
}
static bool is_mixed(const Side *side, size_t index) {
  return kind_at(side, index) == OPERAND_VARIADIC && side->variadic_are_alike &&
         !side->variadic_are_alike(side->op);
}

// ---- Matching

static OrtStatus *check_operands(const Side *side, const gimbal_array *operands, size_t count) {
  size_t fewest = 0, most = side->count;
  for (size_t i = 0; i < side->count; i++) {
    const Choice kind = kind_at(side, i);
    if (kind == OPERAND_REQUIRED && i < count && !operands[i].name)
      return failure(CODE_INVALID_GRAPH, "%s %zu is missing", side->word, i);
    if (kind == OPERAND_REQUIRED) fewest = i + 1;
    if (kind != OPERAND_VARIADIC) continue;
    if (i + 1 < side->count)
      return failure(CODE_FAIL, "the operator's %s %zu is variadic, but is not its last",
                     side->word, i);
    const int variadic = side->fewest_variadic(side->op);
    if (variadic > 0) fewest = i + variadic;
    most = SIZE_MAX;
  }
  if (count >= fewest && count <= most) return NULL;
  return failure(CODE_INVALID_GRAPH, "the node has %zu %ss, but the operator takes at %s %zu",
                 count, side->word, count < fewest ? "least" : "most",
                 count < fewest ? fewest : most);
}

// A type that is not known yet passes.
static OrtStatus *check_node(const OrtCustomOp *op, const gimbal_custom_node *node) {
  const Side inputs = inputs_of(op), outputs = outputs_of(op);
  TRY(check_operands(&inputs, node->inputs, node->input_count));
  TRY(check_operands(&outputs, node->outputs, node->output_count));
  gimbal_type variadic_type = GIMBAL_UNDEFINED;
  for (size_t i = 0; i < node->input_count; i++) {
    const gimbal_type given = node->inputs[i].type;
    gimbal_type wanted = type_at(&inputs, i);
    if (!wanted && kind_at(&inputs, i) == OPERAND_VARIADIC && !is_mixed(&inputs, i))
      wanted = variadic_type = variadic_type ? variadic_type : given;
    if (given && wanted && given != wanted)
      return failure(CODE_INVALID_GRAPH, "input %zu (\"%s\") is %s, but the operator takes %s", i,
                     node->inputs[i].name, gimbal_type_name(given), gimbal_type_name(wanted));
  }
  return NULL;
}

static bool all_have_types(const gimbal_array *operands, size_t count) {
  for (size_t i = 0; i < count; i++)
    if (operands[i].name && !operands[i].type) return false;
  return true;
}

// NULL while it depends on a type that is not known.
static OrtStatus *choose(Candidates candidates, const gimbal_custom_node *node,
                         const OrtCustomOp **op) {
  OrtStatus *first_refusal = NULL;
  size_t fitting = 0;
  for (size_t i = 0; i < candidates.count; i++) {
    OrtStatus *refusal = check_node(candidates.items[i], node);
    if (!refusal && fitting++ == 0) *op = candidates.items[i];
    if (first_refusal)
      ReleaseStatus(refusal);
    else
      first_refusal = refusal;
  }
  if (fitting > 1 && !all_have_types(node->inputs, node->input_count)) *op = NULL;
  if (!fitting && candidates.count == 1) return first_refusal;
  OrtStatus *status = NULL;
  if (!fitting)
    status = failure(CODE_INVALID_GRAPH,
                     "none of the operator's %zu kernels takes the node; for the first, %s",
                     candidates.count, GetErrorMessage(first_refusal));
  ReleaseStatus(first_refusal);
  return status;
}

// ---- The operator's own shape rule

struct OrtShapeInferContext {
  const OrtCustomOp *op;
  const gimbal_custom_node *node;
  OrtTensorTypeAndShapeInfo **inputs;
  gimbal_array *outputs;
};

// A rule copies an open size by its symbol, so the engine's number for the size is spelled in that.
#define SYMBOL_STEM "size"

static OrtStatus *describe_input(const gimbal_array *input, OrtTensorTypeAndShapeInfo **info) {
  TRY(CreateTensorTypeAndShapeInfo(info));
  TRY(SetTensorElementType(*info, translate_type(input->type)));
  if (input->rank < 0) return NULL;
  int64_t sizes[GIMBAL_MAX_RANK] = {0};
  char texts[GIMBAL_MAX_RANK][32] = {0};
  const char *symbols[GIMBAL_MAX_RANK] = {0};
  for (int axis = 0; axis < input->rank; axis++) {
    const int64_t size = input->shape[axis];
    sizes[axis] = size < 0 ? -1 : size;
    symbols[axis] = texts[axis];
    if (size < 0) snprintf(texts[axis], sizeof *texts, SYMBOL_STEM "%" PRId64, size);
  }
  TRY(SetDimensions(*info, sizes, input->rank));
  return SetSymbolicDimensions(*info, symbols, input->rank);
}

static int64_t size_of_axis(int64_t size, const char *symbol) {
  if (!strncmp(symbol, SYMBOL_STEM "-", strlen(SYMBOL_STEM "-")))
    return strtoll(symbol + strlen(SYMBOL_STEM), NULL, 10);
  return *symbol || size < 0 ? -1 : size;
}

OrtStatus *ShapeInferContext_GetInputCount(const OrtShapeInferContext *context, size_t *count) {
  *count = context->node->input_count;
  return NULL;
}

OrtStatus *ShapeInferContext_GetInputTypeShape(const OrtShapeInferContext *context, size_t index,
                                               OrtTensorTypeAndShapeInfo **info) {
  *info = index < context->node->input_count ? context->inputs[index] : NULL;
  return *info ? NULL : failure(CODE_INVALID_ARGUMENT, "the node has no input %zu", index);
}

OrtStatus *ShapeInferContext_GetAttribute(const OrtShapeInferContext *context, const char *name,
                                          const OrtOpAttr **attribute) {
  const gimbal_array *found;
  OrtStatus *status = find_attribute(context->node, name, CODE_INVALID_ARGUMENT, &found);
  *attribute = (const OrtOpAttr *)found;
  return status;
}

OrtStatus *ShapeInferContext_SetOutputTypeShape(const OrtShapeInferContext *context, size_t index,
                                                const OrtTensorTypeAndShapeInfo *info) {
  if (index >= context->node->output_count)
    return failure(CODE_INVALID_ARGUMENT, "the node has no output %zu", index);
  if (!info) return failure(CODE_INVALID_ARGUMENT, "the shape of output %zu is NULL", index);
  gimbal_array *output = &context->outputs[index];
  Choice type;
  size_t rank;
  const char *symbols[GIMBAL_MAX_RANK];
  TRY(GetTensorElementType(info, &type));
  TRY(GetDimensionsCount(info, &rank));
  TRY(GetDimensions(info, output->shape, GIMBAL_MAX_RANK));
  TRY(GetSymbolicDimensions(info, symbols, GIMBAL_MAX_RANK));
  for (size_t axis = 0; axis < rank; axis++)
    output->shape[axis] = size_of_axis(output->shape[axis], symbols[axis]);
  output->rank = (int)rank;
  // The C++ wrapper says float unless it is told otherwise, so a declared type counts for more.
  const Side outputs = outputs_of(context->op);
  if (type && !type_at(&outputs, index)) output->type = engine_type(type);
  return NULL;
}

static OrtStatus *call_rule(void *argument) {
  OrtShapeInferContext *context = argument;
  for (size_t i = 0; i < context->node->input_count; i++)
    TRY(describe_input(&context->node->inputs[i], &context->inputs[i]));
  return context->op->infer_shapes(context->op, context);
}

static OrtStatus *apply_rule(const OrtCustomOp *op, const gimbal_custom_node *node,
                             gimbal_array *outputs) {
  OrtShapeInferContext context = {op, node, calloc(node->input_count + 1, sizeof(void *)), outputs};
  if (!context.inputs) return allocated(NULL);
  OrtStatus *status = call_catching(call_rule, &context);
  for (size_t i = 0; i < node->input_count; i++)
    ReleaseTensorTypeAndShapeInfo(context.inputs[i]);
  free(context.inputs);
  return status;
}

// ---- Types

static bool all_have_ranks(const gimbal_array *operands, size_t count) {
  for (size_t i = 0; i < count; i++)
    if (operands[i].name && operands[i].rank < 0) return false;
  return true;
}

// An output of open type has that of the last such input, or failing that the file's. Says whether
// there is any such output.
static bool give_types(const OrtCustomOp *op, const gimbal_custom_node *node, gimbal_array *inputs,
                       gimbal_array *outputs) {
  const Side takes = inputs_of(op), gives = outputs_of(op);
  gimbal_type passed_on = GIMBAL_UNDEFINED;
  for (size_t i = 0; i < node->input_count; i++) {
    if (!inputs[i].name) continue;
    if (type_at(&takes, i))
      inputs[i].type = type_at(&takes, i);
    else
      passed_on = inputs[i].type;
  }
  bool has_open_type = false;
  for (size_t i = 0; i < node->output_count; i++) {
    has_open_type |= !type_at(&gives, i);
    if (type_at(&gives, i))
      outputs[i].type = type_at(&gives, i);
    else if (passed_on && !(outputs[i].type && is_mixed(&gives, i)))
      outputs[i].type = passed_on;
  }
  return has_open_type;
}

OrtStatus *match_node(Candidates candidates, const gimbal_custom_node *node, gimbal_array *inputs,
                      gimbal_array *outputs, const OrtCustomOp **op) {
  const OrtCustomOp *chosen = *op = NULL;
  TRY(choose(candidates, node, &chosen));
  if (!chosen) return NULL;
  const bool has_open_type = give_types(chosen, node, inputs, outputs);
  if (!all_have_types(inputs, node->input_count)) return NULL;
  if (MEMBER_SINCE(chosen, 17, infer_shapes)) {
    gimbal_custom_node typed = *node;
    typed.inputs = inputs;
    if (all_have_ranks(inputs, node->input_count))
      TRY(apply_rule(chosen, &typed, outputs));
    else if (has_open_type)
      return NULL;
  }
  for (size_t i = 0; i < node->output_count; i++)
    if (outputs[i].name && !outputs[i].type)
      return failure(CODE_INVALID_GRAPH,
                     "the operator leaves the type of output %zu (\"%s\") open, so the model must "
                     "declare it",
                     i, outputs[i].name);
  *op = chosen;
  return NULL;
}
