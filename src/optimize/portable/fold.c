// Nodes whose operands are all constants are run once, here.
#include <string.h>

#include "optimize/portable/passes.h"

// A node that expands its operands, as Expand and ConstantOfShape do, is cheaper to run than to
// store. The total leaves room for every weight to be converted and transposed.
enum { MOST_ADDED_ELEMENTS = 1 << 20, FREE_MEGABYTES = 256, BYTES_PER_FILE_BYTE = 8 };

bool constants_have_room(const Rewriter *rewriter, int64_t bytes) {
  const Model *model = rewriter->model;
  size_t stored = model->source.size;
  for (int i = 0; i < model->mappings.count; i++)
    if (model->mappings.items[i].data != model->source.data)
      stored += model->mappings.items[i].size;
  const int64_t room = ((int64_t)FREE_MEGABYTES << 20) + BYTES_PER_FILE_BYTE * (int64_t)stored;
  return bytes <= room - (int64_t)arena_used(rewriter->options->weights);
}

static bool is_foldable(const Node *node, const Operation *operation) {
  if (!operation || operation->op->flags & OP_IMPURE) return false;
  for (int i = 0; i < node->input_count; i++)
    if (node->inputs[i] && !value_constant(node->inputs[i])) return false;
  return !node_body_count(node) && !node_dequantizes(node);
}

// Sizes that only the kernel can tell, as with NonZero, are in proportion to the operands.
static bool results_fit(Rewriter *rewriter, const Node *node) {
  int64_t elements = 0, bytes = 0;
  for (int i = 0; i < node->output_count; i++) {
    if (!node->outputs[i]) continue;
    const Fact *fact = rewrite_fact(rewriter, node->outputs[i]);
    if (fact->kind != KIND_TENSOR || !fact->type) return false;
    if (!fact_is_concrete(fact)) continue;
    elements = saturating_add(elements, fact_count(fact).value);
    bytes = saturating_add(bytes, type_bytes(fact->type, fact_count(fact).value));
  }
  for (int i = 0; i < node->input_count; i++)
    if (node->inputs[i]) elements -= node->inputs[i]->initializer->count;
  const int64_t most_bytes = rewriter->options->most_folded_bytes;
  if (most_bytes && bytes > most_bytes) return false;
  // What Unpack makes are weights, which a product can pack only if they are constant.
  return (elements <= MOST_ADDED_ELEMENTS || node_is(node, "Unpack")) &&
         constants_have_room(rewriter, bytes);
}

typedef struct {
  Rewriter *rewriter;
  const Node *node;
  const Tensor **inputs, **outputs;
  Arena *arena; // For the outputs
} Folding;

static Status evaluate_node(void *context) {
  const Folding *folding = context;
  const Rewriter *rewriter = folding->rewriter;
  return operation_evaluate(inference_operation(rewriter->inference, folding->node), folding->arena,
                            rewriter->options->pool, folding->inputs, folding->outputs);
}

// The results of this pass whose memory no other value shares.
typedef struct {
  bool *is_owner; // By value id
  Arena *passing; // For a result on its way to an operand's memory
} Results;

// A large operand that only this node needs, and whose memory the result can have afterwards. Fresh
// memory costs more than that copy does.
static const Tensor *find_donor(Rewriter *rewriter, const Results *results, const Node *node) {
  enum { FEWEST_BYTES = 1 << 16 };
  const Fact *fact = node->output_count == 1 ? rewrite_fact(rewriter, node->outputs[0]) : NULL;
  if (!fact || !fact_is_concrete(fact) || !type_in(fact->type, TYPES_FLOAT)) return NULL;
  for (int i = 0; i < node->input_count; i++) {
    const Value *input = node->inputs[i];
    if (input && results->is_owner[input->id] && value_sole_reader(input) &&
        input->initializer->type == fact->type &&
        dim_is(fact_count(fact), input->initializer->count) &&
        tensor_bytes(input->initializer) >= FEWEST_BYTES)
      return input->initializer;
  }
  return NULL;
}

static void move_result(Rewriter *rewriter, const Tensor *donor, const Tensor **result) {
  Tensor *moved = arena_copy(rewriter->options->weights, *result, sizeof *moved);
  moved->data = memcpy(donor->data, moved->data, tensor_bytes(donor));
  *result = moved;
}

// A view shares its operand's memory, and a widened constant remembers its halves.
static void note_owners(const Results *results, const Node *node, Value *result, bool is_view) {
  const Value *first = node_input(node, 0);
  if (result)
    results->is_owner[result->id] =
        !result->halves && (!is_view || (results->is_owner[first->id] && value_sole_reader(first)));
  if (is_view || (result && result->halves)) results->is_owner[first->id] = false;
}

static Status fold_node(Rewriter *rewriter, const Results *results, Node *node) {
  TRY(interrupt_poll(&rewriter->options->interrupt));
  // Its operands may have become known since it was last visited.
  if (!node->outputs[0] || !fact_is_concrete(rewrite_fact(rewriter, node->outputs[0])))
    TRY(inference_visit(rewriter->inference, node));
  if (!results_fit(rewriter, node)) return OK;

  Arena *scratch = rewriter->options->scratch;
  const bool is_view = inference_operation(rewriter->inference, node)->op->flags & OP_VIEW;
  const Tensor *donor = is_view ? NULL : find_donor(rewriter, results, node);
  arena_reset(results->passing);
  Folding folding = {.rewriter = rewriter,
                     .node = node,
                     .inputs = NEW_ARRAY(scratch, const Tensor *, node->input_count),
                     .outputs = NEW_ARRAY(scratch, const Tensor *, node->output_count),
                     .arena = donor ? results->passing : rewriter->options->weights};
  for (int i = 0; i < node->input_count; i++)
    folding.inputs[i] = value_constant(node->inputs[i]);
  Status status = guarded(evaluate_node, &folding);
  if (status) {
    // It fails again, under its name, if a run ever gets there.
    status_free(status);
    return OK;
  }
  for (int i = 0; i < node->output_count; i++)
    if (folding.outputs[i] && folding.outputs[i]->kind != KIND_TENSOR) return OK;

  if (donor) move_result(rewriter, donor, folding.outputs);
  Value *result = node->outputs[0];
  for (int i = 0; i < node->output_count; i++)
    if (node->outputs[i]) value_set_initializer(node->outputs[i], folding.outputs[i]);
  if (node_is(node, "Cast") && type_in(folding.inputs[0]->type, TYPES_HALF) &&
      folding.outputs[0]->type == TYPE_F32 && folding.outputs[0]->count > 1)
    result->halves = folding.inputs[0];
  for (int i = 0; i < node->input_count; i++)
    if (folding.inputs[i]) model_release_pages(rewriter->model, folding.inputs[i]);
  note_owners(results, node, result, is_view);
  node_remove(node);
  rewriter->changed = true;
  return OK;
}

Status fold_constants(Rewriter *rewriter) {
  Results results = {0};
  FOR_EACH_NODE(node, rewriter->graph) {
    if (!is_foldable(node, inference_operation(rewriter->inference, node))) continue;
    if (!results.is_owner)
      results = (Results){NEW_ARRAY(rewriter->options->scratch, bool, rewriter->model->value_limit),
                          arena_child(rewriter->options->scratch)};
    TRY(fold_node(rewriter, &results, node));
  }
  arena_free(results.passing);
  return OK;
}
