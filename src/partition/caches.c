// What lets one bound partition serve every token of a decoder, with its caches left where they
// are.
//
// A decoder's attention mask grows with each token, and GroupQueryAttention's lengths are worked
// out from it. The host does that, and gives the partition the results as inputs whose shapes stay.
#include <string.h>

#include "graph/edit.h"
#include "partition/state.h"

enum { FIRST_LENGTH = 5, TOTAL_LENGTH, POSITIONS = 9 }; // Of GroupQueryAttention's inputs

static bool updates_states(const Provider *provider) {
  return provider_can(provider, GIMBAL_UPDATES_STATES) && !provider_needs_ordinary_values(provider);
}

static bool takes_lengths(const Partitioner *partitioner, const Node *node) {
  const int owner = assignment_of(partitioner, node)->owner;
  return owner >= 0 && node_is_in(node, DOMAIN_MICROSOFT, "GroupQueryAttention") &&
         updates_states(partitioner->options->providers.items[owner]);
}

static bool reads_only_shape(const Node *node) {
  return node_is(node, "Shape") || node_is(node, "Size");
}

static bool is_whole_number(const Partitioner *partitioner, const Value *value) {
  const Fact *fact = inference_fact(partitioner->inference, value);
  return fact->kind == KIND_TENSOR && type_in(fact->type, TYPES_INTEGER | TYPE_BIT(TYPE_BOOL));
}

// Whether the node needs only shapes and whole numbers that the caller gives.
static bool can_run_first(const Partitioner *partitioner, const bool *can, const Node *node) {
  if (node->delegate || node_body_count(node)) return false;
  for (int i = 0; i < node->input_count; i++) {
    const Value *input = node->inputs[i];
    if (!input) continue;
    if (input->producer ? !can[input->producer->id]
                        : !reads_only_shape(node) && !is_whole_number(partitioner, input))
      return false;
  }
  for (int i = 0; i < node->output_count; i++)
    if (node->outputs[i] && !is_whole_number(partitioner, node->outputs[i])) return false;
  return true;
}

void find_lengths(Partitioner *partitioner) {
  const Graph *graph = partitioner->model->graph;
  bool *can = NEW_ARRAY(partitioner->options->scratch, bool, partitioner->model->node_limit);
  FOR_EACH_NODE(node, graph)
    can[node->id] = can_run_first(partitioner, can, node);
  for (const Node *node = graph->last; node; node = node->previous) {
    const bool is_cache = takes_lengths(partitioner, node);
    for (int i = 0; i < node->input_count; i++) {
      const Node *producer = node->inputs[i] ? node->inputs[i]->producer : NULL;
      const bool is_length = is_cache ? i == FIRST_LENGTH || i == TOTAL_LENGTH || i == POSITIONS
                                      : assignment_of(partitioner, node)->makes_lengths;
      if (is_length && producer && can[producer->id])
        assignment_of(partitioner, producer)->makes_lengths = true;
    }
  }
}

bool is_given_length(const Partitioner *partitioner, const Node *node, int input) {
  return input == TOTAL_LENGTH && takes_lengths(partitioner, node) &&
         is_shape_arithmetic(partitioner, node->inputs[input]) &&
         assignment_of(partitioner, node->inputs[input]->producer)->makes_lengths;
}

// The value that `output` continues, if nothing else in its partition reads that one's elements.
// Scatters are left out, since a provider may find a bad index when it has written the good ones.
static const Value *find_state(const Partitioner *partitioner, const Value *output) {
  const Node *node = output->producer;
  const Operation *operation = inference_operation(partitioner->inference, node);
  if (!operation || operation->op->moves) return NULL;
  const int input = state_input_of(operation->op, output->slot);
  const Value *state = input < 0 ? NULL : node_input(node, input);
  const int partition = assignment_of(partitioner, node)->partition;
  for (const Use *use = state ? state->uses : NULL; use; use = use->next)
    if (use->node && use->graph == node->graph && (use->node != node || use->slot != input) &&
        assignment_of(partitioner, use->node)->partition == partition &&
        !reads_only_shape(use->node))
      return NULL;
  return state;
}

void declare_states(const Partitioner *partitioner, const Provider *provider, Node *node,
                    Value *const *outputs) {
  if (!updates_states(provider)) return;
  int64_t *states = NEW_BUFFER(partitioner->options->scratch, int64_t, node->output_count);
  for (int output = 0; output < node->output_count; output++) {
    const Value *state = find_state(partitioner, outputs[output]);
    states[output] = node->input_count - 1;
    while (states[output] >= 0 && node->inputs[states[output]] != state)
      states[output]--;
  }
  node_set_integers(node, PARTITION_STATES, states, node->output_count);
}

static Status keeps_shapes(const Partition *partition, const BoundStep *bound,
                           const Tensor *const *given, Arena *scratch, bool *keeps) {
  const Step *step = bound->step;
  if (bound->input_count <= TOTAL_LENGTH) return OK;
  const int slot = step->reads[TOTAL_LENGTH];
  if (slot == NO_SLOT || slot >= partition->program->input_count || !partition->is_length[slot])
    return OK;
  const Tensor **inputs = arena_copy(scratch, bound->inputs, step->read_count * sizeof *inputs);
  inputs[TOTAL_LENGTH] = given[slot];
  Tensor **outputs = NEW_ARRAY(scratch, Tensor *, bound->output_count);
  for (int i = 0; i < bound->output_count; i++)
    if (bound->outputs[i]) outputs[i] = NEW(scratch, Tensor);
  TRY(status_in_node(operation_shape(&step->operation, scratch, inputs, outputs, &(Shaping){0}),
                     step->operation.node));
  for (int i = 0; i < bound->output_count; i++)
    *keeps &= !outputs[i] || can_hold(bound->outputs[i], outputs[i]);
  return OK;
}

Status adopt_lengths(const Partition *partition, Binding *binding, const Tensor *const *inputs,
                     Arena *scratch, bool *fits) {
  const int count = partition->program->input_count;
  bool has_changed = false;
  for (int slot = 0; slot < count; slot++)
    has_changed |=
        partition->is_length[slot] && !tensor_identical(&binding->tensors[slot], inputs[slot]);
  *fits = true;
  for (int i = 0; has_changed && *fits && i < binding->steps.count; i++)
    TRY(keeps_shapes(partition, &binding->steps.items[i], inputs, scratch, fits));
  for (int slot = 0; has_changed && *fits && slot < count; slot++)
    if (partition->is_length[slot])
      memcpy(binding->tensors[slot].data, inputs[slot]->data, tensor_bytes(inputs[slot]));
  return OK;
}
