#include "axes/sizes/size_trace.h"

#include <inttypes.h>
#include <string.h>

// Constants are computed only up to this many elements, and through so many nodes in a row.
enum { MOST_ELEMENTS = 1 << 26, MOST_DEPTH = 200 };

// The list itself if nothing in it changes.
static const Dim *resolve_list(SizeTrace *trace, const Dim *list, int64_t count) {
  Dim *copy = NULL;
  for (int64_t i = 0; list && i < count; i++) {
    const Dim size = resolve(trace, list[i]);
    if (dim_equal(size, list[i])) continue;
    if (!copy) copy = arena_copy(trace->arena, list, count * sizeof *list);
    copy[i] = size;
  }
  return copy ? copy : list;
}

const Fact *live_fact(SizeTrace *trace, const Value *value) {
  const Fact *old = inference_fact(trace->live, value);
  if (old->rank < 0) return old;
  Fact fact = *old;
  fact.dims = (Dim *)resolve_list(trace, old->dims, old->rank);
  if (old->values) fact.values = resolve_list(trace, old->values, fact_count(old).value);
  if (fact.dims == old->dims && fact.values == old->values) return old;
  inference_set_fact(trace->live, value, fact);
  return inference_fact(trace->live, value);
}

static const Tensor *compute(SizeTrace *trace, const Value *value, int depth) {
  const Tensor **contents = &trace->notes[value->id].contents;
  const Fact *fact = baked_fact(trace, value);
  if (*contents || fact->constant) return fact->constant ? fact->constant : *contents;
  if (!fact_is_concrete(fact) || fact_count(fact).value > MOST_ELEMENTS) return NULL;
  if (value->initializer) return *contents = tensor_clone(trace->arena, value->initializer);
  const Node *node = value->producer;
  if (!node || depth > MOST_DEPTH) return NULL;
  const Tensor **inputs = NEW_ARRAY(trace->arena, const Tensor *, node->input_count);
  const Tensor **outputs = NEW_ARRAY(trace->arena, const Tensor *, node->output_count);
  for (int i = 0; i < node->input_count; i++)
    if (node->inputs[i] && !(inputs[i] = compute(trace, node->inputs[i], depth + 1))) return NULL;
  Status status = operation_evaluate(inference_operation(trace->baked, node), trace->arena, NULL,
                                     inputs, outputs);
  status_free(status);
  return *contents = status ? NULL : outputs[value->slot];
}

const Tensor *constant_contents(SizeTrace *trace, const Value *value) {
  return is_constant(trace, value) ? compute(trace, value, 0) : NULL;
}

bool has_live_axis(SizeTrace *trace, const Value *value) {
  const Fact *fact = live_fact(trace, value);
  for (int axis = 0; axis < fact->rank; axis++)
    if (is_live(trace, fact->dims[axis])) return true;
  return false;
}

const Dim *live_size_baked_at(const SizeTrace *trace, int64_t number) {
  return map_get_bytes(&trace->live_numbers, &number, sizeof number);
}

const Dim *operand_values(SizeTrace *trace, const Node *node, int slot, int *count) {
  const Fact *fact = node_input(node, slot) ? live_fact(trace, node->inputs[slot]) : NULL;
  *count = fact && fact->values ? fact_count(fact).value : 0;
  return fact ? fact->values : NULL;
}

// ---- Layouts

static const Layout *layout_among(SizeTrace *trace, Value *const *values, int count, Dim size) {
  for (int i = 0; i < count; i++)
    for (int axis = 0; values[i] && axis < MAX_RANK; axis++) {
      const Layout *layout = trace->notes[values[i]->id].layouts[axis];
      if (layout && dim_equal(live_fact(trace, values[i])->dims[axis], size)) return layout;
    }
  return NULL;
}

const Layout *layout_near(SizeTrace *trace, const Node *node, Dim size) {
  if (!size.is_symbolic) return NULL;
  const Layout *layout = layout_among(trace, node->inputs, node->input_count, size);
  if (!layout) layout = map_get_bytes(&trace->layouts, &size.value, sizeof size.value);
  return layout && layout->parts.count ? layout : NULL;
}

static bool same_layout(SizeTrace *trace, const Layout *a, const Layout *b) {
  bool is_same = a->is_sum == b->is_sum && a->parts.count == b->parts.count;
  for (int i = 0; is_same && i < a->parts.count; i++)
    is_same =
        dim_equal(resolve(trace, a->parts.items[i].size), resolve(trace, b->parts.items[i].size));
  return is_same;
}

// A size that was put together in two ways says nothing by itself.
void set_layout(SizeTrace *trace, const Value *value, int axis, Dim size, Layout *layout) {
  static const Layout ambiguous = {0};
  for (int i = 0; i < layout->parts.count; i++)
    if (layout->parts.items[i].layout)
      layout->depth = max_i64(layout->depth, layout->parts.items[i].layout->depth + 1);
  if (!size.is_symbolic || layout->depth > MAX_NESTING) return;
  trace->notes[value->id].layouts[axis] = layout;
  const Layout *known = map_get_bytes(&trace->layouts, &size.value, sizeof size.value);
  map_set_bytes(&trace->layouts, arena_copy(trace->arena, &size.value, sizeof size.value),
                sizeof size.value,
                (void *)(known && !same_layout(trace, known, layout) ? &ambiguous : layout));
}

static void note_concatenation(SizeTrace *trace, const Node *node) {
  const Fact *output = live_fact(trace, node->outputs[0]);
  if (output->rank < 1 || node->input_count < 2) return;
  const int axis = (node_axis(node) + output->rank) % output->rank;
  Layout *layout = NEW(trace->arena, Layout);
  layout->is_sum = true;
  for (int i = 0; i < node->input_count; i++) {
    if (!fact_is_concrete(baked_fact(trace, node->inputs[i]))) return;
    const Part part = {live_fact(trace, node->inputs[i])->dims[axis],
                       baked_fact(trace, node->inputs[i])->dims[axis].value,
                       trace->notes[node->inputs[i]->id].layouts[axis]};
    if (part.baked) PUSH(trace->arena, layout->parts, part);
  }
  if (layout->parts.count > 1)
    set_layout(trace, node->outputs[0], axis, output->dims[axis], layout);
}

// ---- Visits

void set_output(SizeTrace *trace, const Node *node, const Dim *dims) {
  const Fact *baked = baked_fact(trace, node->outputs[0]);
  Dim *own = arena_copy(trace->arena, dims, baked->rank * sizeof *dims);
  inference_set_fact(trace->live, node->outputs[0],
                     (Fact){KIND_TENSOR, baked->type, baked->rank, own});
}

// Two sizes that have to be equal need not be carried on as their broadcast.
static void prefer_simpler(SizeTrace *trace, const Node *node, Dim a, Dim b) {
  a = resolve(trace, a), b = resolve(trace, b);
  if (!a.is_symbolic || !b.is_symbolic || dim_equal(a, b) || !node_output(node, 0)) return;
  const Fact *output = live_fact(trace, node->outputs[0]);
  const bool is_first = strlen(dim_format(trace->arena, a)) <= strlen(dim_format(trace->arena, b));
  for (int axis = 0; axis < output->rank; axis++)
    if (dim_equal(output->dims[axis], dim_broadcast(a, b))) output->dims[axis] = is_first ? a : b;
}

Status visit_as_written(SizeTrace *trace, const Node *node) {
  const int failures = inference_failures(trace->live).count;
  TRY(inference_visit(trace->live, node));
  if (inference_failures(trace->live).count > failures && !node_body_count(node))
    add_stop(trace, node, "%s", inference_failures(trace->live).items[failures].message);
  const ConstraintList constraints = inference_constraints(trace->live);
  for (; trace->seen_constraints < constraints.count; trace->seen_constraints++) {
    const Constraint *equal = &constraints.items[trace->seen_constraints];
    equate(trace, node, equal->a, equal->b);
    prefer_simpler(trace, node, equal->a, equal->b);
  }
  return OK;
}

Status visit_with_sizes(SizeTrace *trace, const Node *node, int slot, const Dim *wanted) {
  const Fact *own = live_fact(trace, node->inputs[slot]);
  Fact posed = *own;
  posed.constant = NULL;
  posed.values = wanted;
  PUSH(trace->arena, trace->sites,
       (Site){SITE_SIZES, node, slot, fact_count(own).value, own->values, wanted});
  inference_set_fact(trace->live, node->inputs[slot], posed);
  TRY(visit_as_written(trace, node));
  inference_set_fact(trace->live, node->inputs[slot], *own);
  return OK;
}

// Whether a constant in this slot may have been folded at the baked size. Weights are not.
static bool may_be_folded(const Operator *op, const Node *node, int slot) {
  if (input_in(slot, op->weights | op->size_inputs | op->steering_inputs) ||
      op->arithmetic == DOES_NORMALIZE || op->arithmetic == DOES_PRODUCT)
    return false;
  if (!strncmp(node->op_type, "Gather", 6) || node_is(node, "GridSample")) return slot == 1;
  if (node_is(node, "Attention")) return slot == 3;
  if (node_is(node, "RotaryEmbedding")) return node_input(node, 3) ? slot == 3 : slot > 0;
  return op->flags & OP_ELEMENTWISE || input_in(slot, op->broadcast_inputs) ||
         node_is(node, "Concat") || node_is(node, "Expand") || node_is(node, "Tile") ||
         node_is(node, "Einsum") || !strncmp(node->op_type, "Scatter", 7);
}

// Gives the constant a variable for each axis, as seen by this node.
static void pose_constant(SizeTrace *trace, const Node *node, int slot) {
  const Fact *own = inference_fact(trace->live, node->inputs[slot]);
  if (own->rank < 1 || fact_count(own).value < 2) return;
  // The length of a list of sizes is a rank.
  const Fact *output = node_output(node, 0) ? baked_fact(trace, node->outputs[0]) : own;
  if (own->values && own->rank == 1 && output->rank == 1 && output->values &&
      !has_live_axis(trace, node->inputs[slot ? 0 : node->input_count - 1]))
    return;
  Dim *dims = arena_copy(trace->arena, own->dims, own->rank * sizeof *dims);
  for (int axis = 0; axis < own->rank; axis++)
    if (dims[axis].value > 1) dims[axis] = new_variable(trace, (Variable){node, dims[axis].value});
  PUSH(trace->arena, trace->sites, (Site){SITE_CONSTANT, node, slot, own->rank, own->dims, dims});
  inference_set_fact(trace->live, node->inputs[slot],
                     (Fact){KIND_TENSOR, own->type, own->rank, dims});
}

// Indices that count through a whole axis pick all of it at any size.
static void bind_whole_range(SizeTrace *trace, const Node *node) {
  const Fact *data = live_fact(trace, node->inputs[0]), *baked = baked_fact(trace, node->inputs[0]);
  const Fact *posed = inference_fact(trace->live, node->inputs[1]);
  const Tensor *indices = constant_contents(trace, node->inputs[1]);
  if (data->rank < 1 || !indices || indices->count < 2) return;
  const int axis = (node_axis(node) + data->rank) % data->rank;
  if (!is_live(trace, data->dims[axis]) || !dim_is(baked->dims[axis], indices->count)) return;
  for (int own = 0; own < indices->rank; own++)
    if (indices->dims[own] == indices->count)
      equate(trace, node, posed->dims[own], data->dims[axis]);
}

static Status follow_operator(SizeTrace *trace, const Node *node) {
  static const struct {
    const char *op_type;
    Status (*follow)(SizeTrace *trace, const Node *node);
  } followers[] = {
      {"Reshape", visit_reshape},
      {"Flatten", visit_reshape},
      {"Slice", visit_slice},
      {"Split", visit_split},
      {"Resize", visit_resize},
      {"Expand", visit_repeat},
      {"ConstantOfShape", visit_repeat},
      {"Tile", visit_repeat},
      {"MaxPool", visit_pool},
      {"AveragePool", visit_pool},
  };
  if (node_attribute(node, "strides") && !strstr(node->op_type, "Transpose"))
    guard_phase(trace, node);
  for (int i = 0; node_output(node, 0) && i < COUNT_OF(followers); i++)
    if (node_is(node, followers[i].op_type)) return followers[i].follow(trace, node);
  if (node_is(node, "Gather")) bind_whole_range(trace, node);
  if (node_is(node, "GatherND") || node_is(node, "ScatterND")) { // The indices' last size is a rank
    const Fact *indices = live_fact(trace, node->inputs[1]);
    const Dim last = baked_fact(trace, node->inputs[1])->dims[indices->rank - 1];
    if (!last.is_symbolic) equate(trace, node, indices->dims[indices->rank - 1], last);
    live_fact(trace, node->inputs[1]);
  }
  TRY(visit_as_written(trace, node));
  if (node_is(node, "Concat") && !trace->has_ended) note_concatenation(trace, node);
  return OK;
}

static Status follow_with_constants(SizeTrace *trace, const Node *node, const Operator *op) {
  const Fact **facts = NEW_ARRAY(trace->arena, const Fact *, node->input_count);
  for (int slot = 0; slot < node->input_count; slot++)
    if (node->inputs[slot]) facts[slot] = live_fact(trace, node->inputs[slot]);
  for (int slot = 0; slot < node->input_count; slot++) {
    if (!is_constant(trace, node->inputs[slot]) || !may_be_folded(op, node, slot)) continue;
    const Fact *posed = inference_fact(trace->live, node->inputs[slot]);
    if (posed != facts[slot]) // The node reads it twice
      PUSH(trace->arena, trace->sites,
           (Site){SITE_CONSTANT, node, slot, posed->rank, facts[slot]->dims, posed->dims});
    else
      pose_constant(trace, node, slot);
  }
  TRY(follow_operator(trace, node));
  for (int slot = 0; slot < node->input_count; slot++)
    if (is_constant(trace, node->inputs[slot]))
      inference_set_fact(trace->live, node->inputs[slot], *facts[slot]);
  return OK;
}

static void note_value(SizeTrace *trace, const Value *value) {
  const Fact *fact = live_fact(trace, value), *baked = baked_fact(trace, value);
  ValueNotes *notes = &trace->notes[value->id];
  notes->is_constant |= fact->constant != NULL;
  notes->is_constant &= fact_is_concrete(fact);
  if (fact->rank != baked->rank && baked->rank >= 0)
    add_stop(trace, value->producer, "its result's rank depends on the size");
  for (int axis = 0; fact->rank == baked->rank && axis < fact->rank; axis++) {
    if (value->producer && !notes->layouts[axis])
      notes->layouts[axis] = layout_near(trace, value->producer, fact->dims[axis]);
    const Dim *number = &baked->dims[axis];
    if (!number->is_symbolic && is_live(trace, fact->dims[axis]) &&
        !live_size_baked_at(trace, number->value))
      map_set_bytes(&trace->live_numbers, &number->value, sizeof number->value, &fact->dims[axis]);
  }
}

static Status follow_node(SizeTrace *trace, const Node *node) {
  const Operator *op = inference_operation(trace->baked, node)->op;
  bool are_constant = !(op->flags & OP_IMPURE);
  for (int slot = 0; slot < node->input_count; slot++)
    are_constant &= !node->inputs[slot] || is_constant(trace, node->inputs[slot]);
  if (node_body_count(node)) add_stop(trace, node, "sizes are not followed into its body");
  for (int i = 0; i < node->input_count + node->output_count; i++) {
    const Value *value =
        i < node->input_count ? node->inputs[i] : node->outputs[i - node->input_count];
    if (value && (baked_fact(trace, value)->rank < 0 || !baked_fact(trace, value)->type))
      add_stop(trace, node, "\"%s\" is not a tensor of a known rank and type", value->name);
  }
  if (trace->has_ended) return OK;
  TRY(are_constant ? visit_as_written(trace, node) : follow_with_constants(trace, node, op));
  for (int i = 0; i < node->output_count && !trace->has_ended; i++) {
    if (!node->outputs[i]) continue;
    trace->notes[node->outputs[i]->id].is_constant = are_constant;
    note_value(trace, node->outputs[i]);
  }
  return OK;
}

Status trace_sizes(const Opening *opening, SizeTrace **created) {
  Arena *arena = opening->arena;
  const Model *model = opening->subject->working;
  SizeTrace *trace = *created = NEW(arena, SizeTrace);
  *trace = (SizeTrace){.arena = arena,
                       .opening = opening,
                       .sizes = opening_sizes(opening, arena),
                       .live = opening_inference(opening, arena, NULL),
                       .notes = NEW_ARRAY(arena, ValueNotes, model->value_limit),
                       .layouts = {arena},
                       .live_numbers = {arena}};
  trace->baked = opening_inference(opening, arena, trace->sizes);
  TRY(inference_run(trace->baked));
  for (int i = 0; i < model->graph->initializers.count; i++)
    trace->notes[model->graph->initializers.items[i]->id].is_constant = true;
  for (int i = 0; i < model->graph->inputs.count; i++)
    note_value(trace, model->graph->inputs.items[i]);
  for (int i = 0; i < opening->symbols.count; i++)
    if (opening->symbols.items[i].is_baked && trace->sizes[i] == 1)
      add_stop(trace, NULL, "%s was 1, which cannot be told from an axis that is broadcast",
               opening->symbols.items[i].name);
  FOR_EACH_NODE(node, model->graph) {
    TRY(follow_node(trace, node));
    if (trace->has_ended) return OK;
  }
  settle_all(trace);
  if (!trace->has_ended) find_hidden_sizes(trace);
  return interrupt_poll(&opening->options.interrupt);
}
