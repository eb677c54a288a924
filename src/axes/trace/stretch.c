// Constants in which the exporter wrote out its example's number of rows, such as class tokens,
// masks, recurrent states and row numbers. The repair makes them follow the real batch.
#include <inttypes.h>
#include <string.h>

#include "axes/trace/tracer.h"
#include "tensor/convert.h"

enum { DEEPEST_FOLD = 48, LARGEST_FOLD = 1 << 26, MOST_VISITS = 200 };

// The contents, possibly misaligned, or NULL if they depend on an input.
static const Tensor *fold_value(Tracer *tracer, const Value *value, int depth) {
  static const Tensor unknown;
  const Fact *fact = baked_fact(tracer, value);
  const Node *node = value->producer;
  if (value_constant(value)) return value_constant(value);
  if (fact->constant) return fact->constant;
  const Tensor **memo = &tracer->constants[value->id];
  if (*memo) return *memo == &unknown ? NULL : *memo;
  *memo = &unknown;
  const Operation *operation = node ? inference_operation(tracer->inference, node) : NULL;
  if (!operation || depth == 0 || operation->op->flags & OP_IMPURE || node_body_count(node) ||
      !fact_is_concrete(fact) || fact_count(fact).value > LARGEST_FOLD)
    return NULL;

  const Tensor **inputs = NEW_ARRAY(tracer->arena, const Tensor *, node->input_count);
  const Tensor **outputs = NEW_ARRAY(tracer->arena, const Tensor *, node->output_count);
  for (int i = 0; i < node->input_count; i++)
    if (node->inputs[i] && !(inputs[i] = fold_value(tracer, node->inputs[i], depth - 1)))
      return NULL;
  if (is_interrupted(tracer)) return NULL;
  Status status = operation_evaluate(operation, tracer->arena, NULL, inputs, outputs);
  status_free(status);
  return status ? NULL : (*memo = outputs[value->slot]);
}

// The elements in each run that belongs to one row, or 0 if that is not known.
static int64_t run_length(const Tensor *tensor, Flow flow) {
  if (!tensor || flow.inner.is_symbolic) return 0;
  return flow.inner.value * dims_product(tensor->dims, flow.axis + 1, tensor->rank);
}

static bool constant_rows_repeat(Tracer *tracer, const Value *value, Flow flow) {
  const Tensor *tensor = fold_value(tracer, value, DEEPEST_FOLD);
  int64_t length = run_length(tensor, flow);
  if (!length || type_in(tensor->type, TYPES_PACKED | TYPE_BIT(TYPE_STRING))) return false;
  size_t bytes = length * type_size(tensor->type);
  for (int64_t run = 0; run < tensor->count / length; run++) {
    const char *row = (const char *)tensor->data + run * bytes;
    if (run % tracer->trace->baked && memcmp(row, row - bytes, bytes) != 0) return false;
  }
  return true;
}

bool rows_progress(Tracer *tracer, const Value *value, Flow *flow) {
  const Tensor *tensor = fold_value(tracer, value, DEEPEST_FOLD);
  int64_t length = run_length(tensor, *flow), step = 0;
  if (!length || tensor->count / length < 2 || !type_in(tensor->type, TYPES_INDEX) ||
      !dim_is(flow->outer, 1))
    return false;
  int64_t columns = flow->axis == tensor->rank - 1 ? 1 : tensor->dims[tensor->rank - 1];
  int64_t column = ALL_COLUMNS, moving = 0;
  for (int64_t i = 0; i < columns; i++) {
    int64_t rise =
        saturating_sub(tensor_integer_at(tensor, length + i), tensor_integer_at(tensor, i));
    if (rise) step = rise, column = i, moving++;
  }
  if (moving == columns) column = ALL_COLUMNS;
  if (step <= 0 || column > MAX_RANK) return false;
  for (int64_t i = 0; i < tensor->count; i++) {
    if (i / length % tracer->trace->baked == 0) continue;
    int64_t rise =
        saturating_sub(tensor_integer_at(tensor, i), tensor_integer_at(tensor, i - length));
    if (rise != (column == ALL_COLUMNS || i % columns == column ? step : 0)) return false;
  }
  flow->step = dim_of(step);
  flow->column = column;
  flow->source = tracer->node;
  return true;
}

// The entry of a repeating node's sizes that makes the rows, or -1 if they come from its data.
static int repeated_position(const Tracer *tracer, const Node *node, Flow flow) {
  int slot = repeat_sizes_slot(node);
  if (slot < 0) return -1;
  const Fact *data = baked_fact(tracer, node->inputs[0]);
  int rank = baked_fact(tracer, node->outputs[0])->rank, data_axis = flow.axis - rank + data->rank;
  int count = tracked_count(baked_fact(tracer, node->inputs[slot]));
  Dim period = slot == 0 || data_axis < 0 ? dim_of(1) : data->dims[data_axis], times;
  bool repeats =
      node_is(node, "Tile") ? divide_evenly(flow.inner, period, &times) : dim_is(period, 1);
  return repeats && count >= 0 ? max_i64(flow.axis - rank + count, -1) : -1;
}

typedef struct {
  Tracer *tracer;
  const Node *maker;
  int visits;
} Walk;

static bool walk_back(Walk *walk, const Value *value, Flow flow);

static bool lane_repeats(Walk *walk, const Value *value, Flow flow) {
  const Node *node = value->producer;
  const Lanes *lanes = walk->tracer->lanes[node->id];
  if (!lanes) return false;
  const Operator *op = inference_operation(walk->tracer->inference, node)->op;
  if (op->flags & OP_VIEW) {
    Flow places[MAX_RANK];
    return place_rows(walk->tracer, lanes->outputs[0], flow, lanes->inputs[0], places) &&
           walk_back(walk, node->inputs[0], places[0]);
  }
  int8_t lane = lanes->output_lanes[value->slot][flow.axis];
  if (lane == NO_LANE || op->flags & OP_IMPURE) return false;
  for (int slot = 0; slot < node->input_count; slot++)
    for (int axis = 0; lanes->inputs[slot] && axis < lanes->inputs[slot]->rank; axis++) {
      Dim size = lanes->inputs[slot]->dims[axis];
      bool is_spread = dim_is(size, 1) && !dim_is(lanes->outputs[value->slot]->dims[flow.axis], 1);
      if (lanes->input_lanes[slot][axis] == lane && !is_spread &&
          !walk_back(walk, node->inputs[slot], flow_moved(flow, axis)))
        return false;
    }
  return true;
}

static bool walk_back(Walk *walk, const Value *value, Flow flow) {
  const Node *node = value->producer;
  if (node && repeated_position(walk->tracer, node, flow) >= 0) {
    if (!walk->maker) walk->maker = node;
    return true;
  }
  if (node && walk->visits++ < MOST_VISITS && lane_repeats(walk, value, flow)) return true;
  return walk->tracer->trace->baked == 1 || constant_rows_repeat(walk->tracer, value, flow);
}

// Makes the node that repeats the operand do so for the live row count, if nothing else reads it.
static bool edit_maker(Tracer *tracer, const Value *value, Flow flow, const char *why) {
  const Node *maker = value->producer, *reader = tracer->node;
  int position = maker ? repeated_position(tracer, maker, flow) : -1;
  if (position < 0 || value_sole_reader(value) != reader) return false;
  int slot = repeat_sizes_slot(maker);
  SizeEntry *entries = kept_entries(tracer, maker->inputs[slot]);
  scale_entry(tracer, entries, position);
  tracer->node = maker;
  edit_sizes(tracer, slot, entries, tracked_count(baked_input(tracer, slot)), why)->makes_rows =
      true;
  tracer->node = reader;
  return true;
}

static const char *describe_operand(Tracer *tracer, int slot, Flow flow, const Node *maker) {
  Arena *arena = tracer->arena;
  const char *shape = fact_format(arena, baked_input(tracer, slot));
  int64_t baked = tracer->trace->baked;
  const char *rows = baked == 1 ? "1 row" : arena_format(arena, "%" PRId64 " rows", baked);
  if (maker) return arena_format(arena, "it makes %s for exactly %s", shape, rows);
  if (flow.source) return arena_format(arena, "the constant %s numbers exactly %s", shape, rows);
  return arena_format(arena, "the constant %s holds exactly %s", shape, rows);
}

bool stretch_operand(Tracer *tracer, int slot, Flow flow, bool broadcasts) {
  const Value *value = tracer->node->inputs[slot];
  const Fact *fact = baked_input(tracer, slot);
  const char *shape = fact_format(tracer->arena, fact);
  int64_t baked = tracer->trace->baked;
  flow = flow_moved(flow, flow.axis);
  if (!dim_equal(fact->dims[flow.axis], dim_mul(flow_per_row(flow), dim_of(baked))))
    return cannot_follow(tracer, "axis %d of input %d, %s, meets the batch but is not part of it",
                         flow.axis, slot, shape);
  Walk walk = {tracer};
  if (!walk_back(&walk, value, flow)) {
    walk.maker = NULL;
    if (!rows_progress(tracer, value, &flow))
      return mixes_rows(tracer, "input %d, %s, holds something else for each of %" PRId64 " rows",
                        slot, shape, baked);
  }
  tracer->operands[slot] = flow;
  const char *why = describe_operand(tracer, slot, flow, walk.maker);
  if (edit_maker(tracer, value, flow, why)) return true;

  // One row is taken and repeated, which needs numbers unless that row is the whole operand.
  bool is_whole = baked == 1 && dim_is(flow.outer, 1);
  if (!(is_whole || flow_is_plain(flow) || is_settled(tracer, flow_per_row(flow))) ||
      tracer->node->opset < (flow.source             ? 11
                             : *tracer->node->domain ? 0
                                                     : 6))
    return cannot_follow(tracer, "input %d, %s, cannot be repeated for each row here", slot, shape);
  bool repeats = !broadcasts || !flow_is_plain(flow);
  const char *remedy = repeats ? "expand it to the batch" : "keep one row, which broadcasts";
  Edit *edit = add_edit(tracer, EDIT_STRETCH, why, flow.source ? "count the rows instead" : remedy);
  if (walk.maker) edit->culprit = walk.maker;
  edit->slot = slot;
  edit->type = fact->type;
  edit->stretch = (Stretch){flow,      fact->rank, fact->dims[fact->rank - 1].value,
                            baked > 1, repeats,    flow.source != NULL};
  return true;
}
