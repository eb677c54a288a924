// Which provider gets each node, and which nodes go together.
//
// Every node gets a stage, which grows along each edge between two owners. The nodes of one owner
// and one stage make a partition, so no path can leave a partition and come back.
#include <string.h>

#include "base/text.h"
#include "partition/screen.h"

const char SHAPE_ARITHMETIC_REASON[] = "shape arithmetic";

static bool holds_numbers(const Fact *fact) {
  return fact->kind == KIND_TENSOR && fact->type != TYPE_UNKNOWN && fact->type != TYPE_STRING;
}

typedef struct {
  const Partitioner *partitioner;
  const Node *node;
} Reader;

static bool is_symbol(const Symbol *symbol, void *wanted) { return symbol == wanted; }

static bool mentions(const Dim *dims, int64_t count, const Symbol *symbol) {
  for (int64_t i = 0; i < count; i++)
    if (dim_find_symbol(dims[i], is_symbol, (void *)symbol)) return true;
  return false;
}

static bool is_new_to_node(const Symbol *symbol, void *context) {
  const Reader *reader = context;
  for (int i = 0; i < reader->node->input_count; i++) {
    const Value *input = reader->node->inputs[i];
    if (!input) continue;
    const Fact *fact = inference_fact(reader->partitioner->inference, input);
    if (mentions(fact->dims, fact->rank, symbol)) return false;
    if (fact->values && is_shape_arithmetic(reader->partitioner, input) &&
        mentions(fact->values, fact_count(fact).value, symbol))
      return false;
  }
  return true;
}

// Finds the inputs that hold sizes, axes or scales, which may be none. False unless the operator's
// shape is known to need no other elements.
static bool find_steering_inputs(const Operation *operation, unsigned *inputs) {
  const Operator *op = operation->op;
  *inputs = op->size_inputs | op->steering_inputs;
  return *inputs || op->flags & (OP_ELEMENTWISE | OP_VIEW | OP_SHAPED_BY_SHAPES);
}

static bool brings_new_sizes(const Partitioner *partitioner, const Node *node) {
  for (int i = 0; i < node->output_count; i++) {
    if (!node->outputs[i]) continue;
    const Fact *fact = inference_fact(partitioner->inference, node->outputs[i]);
    for (int axis = 0; axis < fact->rank; axis++)
      if (dim_find_symbol(fact->dims[axis], is_new_to_node, &(Reader){partitioner, node}))
        return true;
  }
  return false;
}

// Symbols are the last resort, since they mislead both ways: a size may be past the analysis and
// still follow from shapes, or come from data and still be one that the input has.
static bool shape_depends_on_data(const Partitioner *partitioner, const Node *node) {
  const Operation *operation = inference_operation(partitioner->inference, node);
  unsigned steering;
  if (!operation || !find_steering_inputs(operation, &steering))
    return brings_new_sizes(partitioner, node);
  for (int i = 0; i < node->input_count; i++) {
    const Value *input = node->inputs[i];
    if (input && input_in(i, steering) && !value_constant(input) &&
        !is_shape_arithmetic(partitioner, input))
      return true;
  }
  return false;
}

static bool computes_from_shapes(const Partitioner *partitioner, const Node *node) {
  const Operation *operation = inference_operation(partitioner->inference, node);
  if (!operation || operation->op->flags & OP_IMPURE || node_body_count(node)) return false;
  for (int i = 0; i < node->output_count; i++)
    if (node->outputs[i] &&
        !holds_numbers(inference_fact(partitioner->inference, node->outputs[i])))
      return false;
  if (operation->op->flags & OP_READS_SHAPE) {
    const Fact *input = inference_fact(partitioner->inference, node->inputs[0]);
    return holds_numbers(input) && input->rank >= 0;
  }
  bool has_shape = false, has_large_weight = false;
  for (int i = 0; i < node->input_count; i++) {
    const Tensor *constant = value_constant(node->inputs[i]);
    if (constant)
      has_large_weight |= tensor_bytes(constant) > SMALL_WEIGHT_BYTES;
    else if (node->inputs[i] && !is_shape_arithmetic(partitioner, node->inputs[i]))
      return false;
    else
      has_shape |= node->inputs[i] != NULL;
  }
  return (has_shape || !has_large_weight) && !shape_depends_on_data(partitioner, node);
}

// Why no provider can be asked, or NULL.
static const char *find_obstacle(const Partitioner *partitioner, const Node *node) {
  if (node->delegate) return "it is a custom operator";
  if (node_body_count(node)) return "control flow runs on the CPU";
  for (int i = 0; i < node->input_count + node->output_count; i++) {
    const bool is_input = i < node->input_count;
    const Value *value = is_input ? node->inputs[i] : node->outputs[i - node->input_count];
    if (!value) continue;
    const Fact *fact = inference_fact(partitioner->inference, value);
    if (fact->kind != KIND_TENSOR || fact->type == TYPE_STRING)
      return "it has strings or containers";
    if (!fact->type || fact->rank < 0) return "an operand's rank or type is not known in advance";
  }
  if (partitioner->is_exact && partitioner->is_exact[node->id])
    return "a comparison or a rounding depends on its last bit";
  return shape_depends_on_data(partitioner, node) ? "its output's shape may depend on data" : NULL;
}

static int choose_owner(Partitioner *partitioner, Viewer *viewer, const Node *node,
                        const char **reason) {
  *reason = SHAPE_ARITHMETIC_REASON;
  if (computes_from_shapes(partitioner, node)) return SHAPE_ARITHMETIC;
  *reason = find_obstacle(partitioner, node);
  if (*reason) return ON_CPU;

  const gimbal_node view = view_node(viewer, node);
  Text refusals = {partitioner->model->arena};
  for (int owner = 0; owner < partitioner->options->providers.count; owner++) {
    const Provider *provider = partitioner->options->providers.items[owner];
    const char *refusal = provider->table->claim(provider->instance, &view);
    if (!refusal && provider_needs_ordinary_values(provider))
      refusal = find_unusual_constant(partitioner, node);
    if (!refusal) return owner;
    text_add(&refusals, "%s%s: %s", owner ? "; " : "", provider->name, refusal);
  }
  *reason = text_string(&refusals);
  return ON_CPU;
}

// All that is known of the nodes before it is which are shape arithmetic.
static bool would_be_claimed(void *context, const Node *fused) {
  Partitioner *partitioner = context;
  enum { UNSEEN = -3 };
  while (partitioner->nodes.count < partitioner->model->node_limit)
    PUSH(partitioner->options->scratch, partitioner->nodes, (Assignment){UNSEEN});
  for (const Node *node = fused->graph->first; node != fused; node = node->next)
    if (assignment_of(partitioner, node)->owner == UNSEEN)
      assignment_of(partitioner, node)->owner =
          computes_from_shapes(partitioner, node) ? SHAPE_ARITHMETIC : ON_CPU;
  Viewer viewer = {partitioner, {partitioner->options->scratch}};
  const char *reason;
  return choose_owner(partitioner, &viewer, fused, &reason) >= 0;
}

bool providers_take_fusions(ProviderList providers) {
  for (int i = 0; i < providers.count; i++)
    if (!provider_can(providers.items[i], GIMBAL_TAKES_FUSIONS)) return false;
  return true;
}

Status fuse_for_providers(Model *model, Inference *inference, const PartitionOptions *options) {
  if (!providers_take_fusions(options->providers)) return OK;
  Partitioner partitioner = {model, inference, options};
  return optimize_for_providers(model, inference, options->optimize,
                                &(Taker){would_be_claimed, &partitioner});
}

// For each node and owner (the CPU first): the earliest stage at which that owner can read the
// node's results. Shape arithmetic is copied to whoever needs it, so it only passes stages on.
typedef struct {
  int *earliest;
  int width;
} Stages;

static void wait_for(const Stages *stages, int *own, Value *const *values, int count) {
  for (int i = 0; i < count; i++)
    for (int column = 0; values[i] && values[i]->producer && column < stages->width; column++)
      own[column] = (int)max_i64(
          own[column], stages->earliest[values[i]->producer->id * stages->width + column]);
}

static int find_stage(Arena *scratch, const Stages *stages, const Node *node, int owner) {
  int *own = &stages->earliest[node->id * stages->width];
  wait_for(stages, own, node->inputs, node->input_count);
  for (int body = 0; body < node_body_count(node); body++) {
    const ValueList captures = graph_captures(scratch, node_body(node, body));
    wait_for(stages, own, captures.items, captures.count);
  }
  if (owner == SHAPE_ARITHMETIC) return 0;
  const int stage = own[owner + 1];
  for (int column = 0; column < stages->width; column++)
    own[column] = stage + (column != owner + 1);
  return stage;
}

static int find_partition(Partitioner *partitioner, Map *partitions, int owner, int stage) {
  const char *key = arena_format(partitions->arena, "%d %d", owner, stage);
  int *partition = map_get(partitions, key);
  if (partition) return *partition;
  partition = arena_copy(partitions->arena, &partitioner->owners.count, sizeof *partition);
  map_set(partitions, key, partition);
  PUSH(partitions->arena, partitioner->owners, owner);
  return *partition;
}

// What makes a cache's lengths counts as shape arithmetic, which splits no partition.
static void group_nodes(Partitioner *partitioner) {
  Arena *scratch = partitioner->options->scratch;
  const int width = partitioner->options->providers.count + 1;
  const Stages stages = {NEW_ARRAY(scratch, int, (int64_t)partitioner->model->node_limit *width),
                         width};
  Map partitions = {scratch};
  FOR_EACH_NODE(node, partitioner->model->graph) {
    Assignment *assignment = assignment_of(partitioner, node);
    const int owner = assignment->makes_lengths ? SHAPE_ARITHMETIC : assignment->owner;
    const int stage = find_stage(scratch, &stages, node, owner);
    if (owner >= 0) assignment->partition = find_partition(partitioner, &partitions, owner, stage);
    if (owner == assignment->owner) continue;
    assignment->owner = ON_CPU;
    NodePlacement *placement = &partitioner->placements->items[assignment->placement];
    *placement = (NodePlacement){node->origin, CPU_PROVIDER, SHAPE_ARITHMETIC_REASON, node->domain};
  }
}

void assign_nodes(Partitioner *partitioner) {
  Arena *scratch = partitioner->options->scratch;
  const Model *model = partitioner->model;
  const ProviderList providers = partitioner->options->providers;
  while (partitioner->nodes.count < model->node_limit)
    PUSH(scratch, partitioner->nodes, (Assignment){ON_CPU, NO_PARTITION});

  partitioner->is_exact = find_exact_nodes(partitioner);
  partitioner->is_mask = find_masks(partitioner);
  partitioner->mask_count = model->value_limit;
  Viewer viewer = {partitioner, {scratch}};
  FOR_EACH_NODE(node, model->graph) {
    const char *reason;
    const int owner = choose_owner(partitioner, &viewer, node, &reason);
    *assignment_of(partitioner, node) =
        (Assignment){owner, NO_PARTITION, partitioner->placements->count};
    // A node of the private domain stands for ONNX's, one of which is its origin.
    const char *domain = strcmp(node->domain, DOMAIN_INTERNAL) ? node->domain : DOMAIN_ONNX;
    PUSH(model->arena, *partitioner->placements,
         (NodePlacement){node->origin, owner < 0 ? CPU_PROVIDER : providers.items[owner]->name,
                         reason, domain});
  }
  if (!partitioner->options->forbids_cpu) find_lengths(partitioner);
  group_nodes(partitioner);
}
