// The life of a node's kernel.
#include "custom_ops/custom_op.h"
#include "exceptions.h"
#include "table.h"

#include <stdlib.h>
#include <string.h>

// Where inference cannot tell a node's types, its first run does, and makes the kernel.
typedef struct {
  const gimbal_custom_node *node;
  Candidates candidates;
  Surroundings surroundings;
  Registration *registration; // Keeps the libraries loaded
  _Atomic(OrtKernelInfo *) info;
} NodeState;

// The inputs, and after them the outputs. For `free`.
static gimbal_array *copy_operands(const gimbal_array *inputs, const gimbal_custom_node *node) {
  gimbal_array *operands = calloc(node->input_count + node->output_count, sizeof *operands);
  if (!operands) return NULL;
  memcpy(operands, inputs, node->input_count * sizeof *operands);
  memcpy(operands + node->input_count, node->outputs, node->output_count * sizeof *operands);
  return operands;
}

static bool describe(void *user, const gimbal_custom_node *node, gimbal_array *outputs,
                     gimbal_failure *reason) {
  const OperatorHost *host = user;
  Candidates candidates = {0};
  gimbal_array *inputs = copy_operands(node->inputs, node);
  OrtStatus *status = allocated(inputs);
  if (!status) status = find_candidates(host->options->operators, node, &candidates);
  if (!status) status = match_node(candidates, node, inputs, outputs, &(const OrtCustomOp *){0});
  free(candidates.items);
  free(inputs);
  return report_failure(status, reason);
}

// ---- Kernels

static OrtStatus *call_destroy(void *context) {
  const OrtKernelInfo *info = context;
  if (info->op->destroy) info->op->destroy(info->kernel);
  return NULL;
}

static void free_info(OrtKernelInfo *info, bool has_kernel) {
  if (!info) return;
  if (has_kernel) ReleaseStatus(call_catching(call_destroy, info));
  for (size_t i = 0; info->constants && i < info->node.input_count; i++)
    ReleaseValue(info->constants[i]);
  free(info->constants);
  free(info->aliased_inputs);
  free((void *)info->node.inputs);
  free(info);
}

static void find_aliases(OrtKernelInfo *info) {
  const OrtCustomOp *op = info->op;
  for (size_t i = 0; i < info->node.output_count; i++)
    info->aliased_inputs[i] = -1;
  if (!MEMBER_SINCE(op, 18, list_aliases)) return;
  int *inputs = NULL, *outputs = NULL;
  const size_t count = op->list_aliases(&inputs, &outputs);
  for (size_t i = 0; i < count; i++)
    if ((size_t)inputs[i] < info->node.input_count && (size_t)outputs[i] < info->node.output_count)
      info->aliased_inputs[outputs[i]] = inputs[i];
  if (count && op->release_aliases) op->release_aliases(inputs, outputs);
}

static OrtStatus *call_create(void *context) {
  OrtKernelInfo *info = context;
  const OrtCustomOp *op = info->op;
  if (op->version < 1 || op->version > NEWEST_VERSION)
    return failure(CODE_FAIL,
                   "the operator was built for API version %u, but Gimbal serves 1 to %d",
                   op->version, NEWEST_VERSION);
  find_aliases(info);
  const void *api = api_base()->get_table(op->version);
  if (MEMBER_SINCE(op, 16, create_checked)) return op->create_checked(op, api, info, &info->kernel);
  info->kernel = op->create(op, api, info);
  return NULL;
}

// `known` is the node, with all that is known of its inputs by now.
static OrtStatus *fill_info(OrtKernelInfo *info, const NodeState *state,
                            const gimbal_custom_node *known) {
  const gimbal_custom_node *node = state->node;
  gimbal_array *inputs = copy_operands(known->inputs, node);
  info->node.inputs = inputs;
  info->constants = calloc(node->input_count + 1, sizeof(void *));
  info->aliased_inputs = calloc(node->output_count, sizeof(int));
  if (!inputs || !info->constants || !info->aliased_inputs) return allocated(NULL);
  gimbal_array *outputs = inputs + node->input_count;
  info->node.outputs = outputs;
  TRY(match_node(state->candidates, known, inputs, outputs, &info->op));
  if (!info->op) return NULL;

  // Of one run's operands only the types hold for all.
  for (size_t i = 0; i < node->input_count + node->output_count; i++) {
    const gimbal_type type = inputs[i].type;
    inputs[i] = i < node->input_count ? node->inputs[i] : node->outputs[i - node->input_count];
    inputs[i].type = type;
  }
  for (size_t i = 0; i < node->input_count; i++)
    if (inputs[i].data) TRY(value_of_array(&inputs[i], false, &info->constants[i]));
  return call_catching(call_create, info);
}

// If two first runs overlap, one of their kernels is given up.
static OrtStatus *try_making_kernel(NodeState *state, const gimbal_custom_node *known) {
  OrtKernelInfo *info = malloc(sizeof *info);
  if (!info) return allocated(NULL);
  *info = (OrtKernelInfo){.node = *state->node, .surroundings = &state->surroundings};
  OrtStatus *status = fill_info(info, state, known);
  const bool has_kernel = info->op && !GetErrorCode(status);
  if (!has_kernel || !atomic_compare_exchange_strong(&state->info, &(OrtKernelInfo *){0}, info))
    free_info(info, has_kernel);
  if (!has_kernel) return status;
  ReleaseStatus(status);
  return NULL;
}

// ---- The operator

static void release(void *resource) {
  NodeState *state = resource;
  free_info(state->info, true);
  free(state->candidates.items);
  free(state->surroundings.logger.id);
  pairs_clear(&state->surroundings.config);
  registration_release(state->registration);
  free(state);
}

static OrtStatus *fill_state(NodeState *state, const OperatorHost *host) {
  state->registration = registration_retain(host->options->operators);
  Logger *logger = &state->surroundings.logger;
  *logger = *host->logger;
  logger->id = NULL;
  TRY(replace_string(&logger->id, host->logger->id));
  TRY(pairs_merge(&state->surroundings.config, &host->options->config));
  TRY(find_candidates(state->registration, state->node, &state->candidates));
  return try_making_kernel(state, state->node);
}

static bool create(void *user, const gimbal_custom_node *node, void **made,
                   gimbal_failure *reason) {
  NodeState *state = *made = calloc(1, sizeof *state);
  if (!state) return report_failure(allocated(NULL), reason);
  state->node = node;
  if (report_failure(fill_state(state, user), reason)) return true;
  release(state);
  return false;
}

static bool compute(void *resource, gimbal_call *call, gimbal_failure *reason) {
  NodeState *state = resource;
  OrtStatus *status = state->info ? NULL : try_making_kernel(state, &call->node);
  return report_failure(status ? status : run_kernel(state->info, call), reason);
}

gimbal_operator bridge_operator(OperatorHost *host) {
  return (gimbal_operator){.version = GIMBAL_OPERATOR_VERSION,
                           .user = host,
                           .describe = describe,
                           .create = create,
                           .compute = compute,
                           .release = release};
}
