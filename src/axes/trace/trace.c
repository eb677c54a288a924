// The search for consistent flows.
//
// When a node objects, the search jumps straight back to the latest choice that had a part in it.
// Where operands agree, their result owes its axis to the earliest of their choices, so a residual
// connection clears all the choices of its block; and an option that fails on its own account is
// never pursued twice. So the time grows linearly with depth.
#include "axes/probe/samples.h"
#include "axes/trace/tracer.h"

enum { TRIES_PER_STEP = 64, MOST_OBSTACLES = 16 };

static void keep_baked_value(Tracer *tracer, const Value *value) {
  if (value) tracer->trace->facts[value->id] = inference_fact(tracer->inference, value);
}

static void keep_baked_graph(Tracer *tracer, const Graph *graph) {
  for (int i = 0; i < graph->inputs.count; i++)
    keep_baked_value(tracer, graph->inputs.items[i]);
  for (int i = 0; i < graph->outputs.count; i++)
    keep_baked_value(tracer, graph->outputs.items[i].value);
  FOR_EACH_NODE(node, graph) {
    for (int i = 0; i < node->input_count; i++)
      keep_baked_value(tracer, node->inputs[i]);
    for (int i = 0; i < node->output_count; i++)
      keep_baked_value(tracer, node->outputs[i]);
    Lanes *lanes = NEW(tracer->arena, Lanes);
    if (inference_lanes(tracer->inference, node, tracer->arena, lanes))
      tracer->lanes[node->id] = lanes;
    for (int body = 0; body < node_body_count(node); body++)
      keep_baked_graph(tracer, node_body(node, body));
  }
}

static void keep_refusals(Tracer *tracer) {
  InferenceFailureList failures = inference_failures(tracer->inference);
  for (int i = 0; i < failures.count; i++) {
    const InferenceFailure *failure = &failures.items[i];
    tracer->refusals[failure->node->id] = failure->message;
    tracer->trace->has_refusal |= failure->code != UNSUPPORTED && !failure->node->graph->owner;
  }
}

static void add_obstacle(Tracer *tracer, const char *why) {
  PUSH(tracer->arena, tracer->trace->obstacles, (Obstacle){NULL, why, false});
}

static void start_input(Tracer *tracer, const BatchInput *input) {
  const Value *value = input->value;
  for (int axis = 0; axis < input_rank(value); axis++)
    if (axis != input->axis &&
        is_batch_symbol(tracer->trace->subject, value->declared->axes[axis].symbol)) {
      cannot_follow(tracer,
                    "input \"%s\" has the batch's symbol on axis %d, which is not its batch",
                    value->name, axis);
      add_obstacle(tracer, tracer->objection.why);
    }
  if (input->axis == NO_BATCH) return;
  if (input_rank(value) >= 0) {
    set_flow(tracer, value, rows_flow(input->axis, dim_of(1), dim_of(1), 0));
    return;
  }
  set_flow(tracer, value, (Flow){FLOW_LOST});
  cannot_follow(tracer, "input \"%s\" declares no shape to start from", value->name);
  add_obstacle(tracer, tracer->objection.why);
}

// Consistent flows may still leave the rows of an output where nobody looks for them.
static bool output_is_natural(Tracer *tracer, const GraphOutput *output) {
  const Trace *trace = tracer->trace;
  const Fact *fact = baked_fact(tracer, output->value);
  Flow flow = flow_of(tracer, output->value);
  tracer->objectors[0] = flow.cause;
  if (flow.kind != FLOW_ROWS || fact->rank < 0) return true;
  if (flow.axis == EXTRA_AXIS) return false;
  const Declared *declared = output->declared;
  if (declared && declared->rank != fact->rank) declared = NULL;
  if (declared && is_batch_symbol(trace->subject, declared->axes[flow.axis].symbol)) return true;
  bool is_open = declared && declared->axes[flow.axis].size < 0;
  bool may_be_one_row = trace->subject->fixed_rows <= 1;
  for (int axis = 0; axis < fact->rank; axis++) {
    if (declared && is_batch_symbol(trace->subject, declared->axes[axis].symbol)) return false;
    if (may_be_one_row && !is_open && !flow_is_plain(flow) && dim_is(fact->dims[axis], 1))
      return false;
  }
  return true;
}

static bool take_step(Tracer *tracer, const TraceStep *step) {
  tracer->node = step->node;
  tracer->objectors[0] = tracer->objectors[1] = 0;
  if (step->kind == STEP_OUTPUT) {
    const Graph *graph = tracer->trace->subject->working->graph;
    return step->is_given_up || output_is_natural(tracer, &graph->outputs.items[step->index]);
  }
  for (int slot = step->node->input_count - 1; slot >= 0; slot--) {
    Flow flow = tracer->operands[slot] = flow_of(tracer, step->node->inputs[slot]);
    if (flow.cause) tracer->objectors[flow.kind == FLOW_SIZES] = flow.cause;
  }
  switch (step->kind) {
  case STEP_ENTER: return step->is_given_up || enter_bodies(tracer);
  case STEP_CARRY: return step->is_given_up || carry_into_body(tracer, step->index);
  default:
    if (step->is_given_up) return set_output_flows(tracer, (Flow){FLOW_LOST});
    return step->kind == STEP_LEAVE ? leave_bodies(tracer) : follow_node(tracer);
  }
}

static void arrive_at(Tracer *tracer, int at) {
  tracer->at = at;
  if (at == tracer->steps.count) return;
  TraceStep *step = &tracer->steps.items[at];
  step->option = step->option_count = step->conflicts.count = 0;
  step->first_edit = tracer->trace->edits.count;
}

// Moves to the next option of the latest choice that may help. False if none is left.
static bool jump_back(Tracer *tracer) {
  TraceStep *step = &tracer->steps.items[tracer->at];
  for (int i = 0; i < COUNT_OF(tracer->objectors); i++)
    if (tracer->objectors[i] <= tracer->at) add_conflict(tracer, step, tracer->objectors[i]);
  while (++step->option >= step->option_count) {
    int latest = 0;
    for (int i = 0; i < step->conflicts.count; i++)
      latest = max_i64(latest, step->conflicts.items[i]);
    if (!latest) return false;
    TraceStep *choice = &tracer->steps.items[latest - 1];
    for (int i = 0; i < step->conflicts.count; i++)
      if (step->conflicts.items[i] < latest) add_conflict(tracer, choice, step->conflicts.items[i]);
    if (step->conflicts.count == 1) PUSH(tracer->arena, choice->dead_ends, choice->chosen);
    step = choice;
  }
  tracer->at = step - tracer->steps.items;
  tracer->trace->edits.count = step->first_edit;
  return true;
}

static bool is_dead_end(const TraceStep *step) {
  for (int i = 0; step->option_count && i < step->dead_ends.count; i++) {
    Flow dead = step->dead_ends.items[i];
    if (dead.kind == step->chosen.kind && dead.axis == step->chosen.axis &&
        same_order(dead, step->chosen))
      return true;
  }
  return false;
}

bool is_interrupted(Tracer *tracer) {
  if (!tracer->interruption)
    tracer->interruption = interrupt_poll(&tracer->trace->subject->options->interrupt);
  return tracer->interruption;
}

// Returns -1, or the furthest step that no choices could get past, with its objection.
static int search(Tracer *tracer, Obstacle *obstacle) {
  int furthest = -1;
  int64_t tries = (int64_t)TRIES_PER_STEP * tracer->steps.count + 10000;
  tracer->trace->edits.count = 0;
  tracer->scaler = NULL;
  tracer->selection = (Flow){FLOW_FREE};
  for (int at = 0; at < tracer->steps.count; at++)
    tracer->steps.items[at].dead_ends.count = 0;
  for (arrive_at(tracer, 0); tracer->at < tracer->steps.count && !is_interrupted(tracer); tries--) {
    const TraceStep *step = &tracer->steps.items[tracer->at];
    if (take_step(tracer, step) && !is_dead_end(step)) {
      arrive_at(tracer, tracer->at + 1);
      continue;
    }
    if (tracer->at > furthest) furthest = tracer->at, *obstacle = tracer->objection;
    if (!jump_back(tracer)) return furthest;
    if (tries < 0) {
      *obstacle = (Obstacle){obstacle->node, "too many ways to place the batch lead here", false};
      return furthest;
    }
  }
  return -1;
}

static void give_up_from(Tracer *tracer, int first) {
  for (int at = first; at < tracer->steps.count; at++)
    tracer->steps.items[at].is_given_up = true;
}

static void search_past_obstacles(Tracer *tracer) {
  Trace *trace = tracer->trace;
  Obstacle obstacle = {0};
  if (trace->baked == 1 && search(tracer, &obstacle) < 0) return;
  tracer->is_last_resort = trace->baked == 1;
  for (int round = 1, stuck; (stuck = search(tracer, &obstacle)) >= 0; round++) {
    TraceStep *step = &tracer->steps.items[stuck];
    step->is_given_up = true;
    if (step->kind == STEP_OUTPUT)
      trace->awkward_outputs++;
    else
      PUSH(tracer->arena, trace->obstacles, obstacle);
    if (round >= MOST_OBSTACLES) give_up_from(tracer, round == MOST_OBSTACLES ? stuck : 0);
  }
}

// Row numbers may serve as indices, and the row count as a size, but neither may reach an output.
static void find_skewed_outputs(Tracer *tracer, const Graph *graph) {
  Trace *trace = tracer->trace;
  for (int i = 0; i < graph->outputs.count; i++) {
    Flow flow = flow_of(tracer, graph->outputs.items[i].value);
    if (flow.kind != FLOW_ROWS || !flow.source) continue;
    const char *why = "it makes a row's result depend on its position or on the row count";
    PUSH(tracer->arena, trace->obstacles, (Obstacle){flow.source, why, true});
  }
}

static int most_operands(const Tracer *tracer) {
  int most = 0;
  for (int at = 0; at < tracer->steps.count; at++)
    if (tracer->steps.items[at].node)
      most = max_i64(most, tracer->steps.items[at].node->input_count);
  return most;
}

Status trace_batch(Subject *subject, Arena *arena, int64_t baked, bool is_sampled, Trace **result) {
  const Model *model = subject->working;
  const Map *sizes = NULL;
  TRY(interrupt_poll(&subject->options->interrupt));
  if (is_sampled) TRY(sample_sizes(subject, &sizes));
  Trace *trace = *result = NEW(arena, Trace);
  *trace = (Trace){subject, baked, is_sampled,
                   .facts = NEW_ARRAY(arena, const Fact *, model->value_limit),
                   .flows = NEW_ARRAY(arena, Flow, model->value_limit)};
  Tracer tracer = {trace,
                   arena,
                   subject_inference(subject, arena, baked, sizes),
                   dim_of(baked % 17 ? 17 : 19),
                   NEW_ARRAY(arena, const Lanes *, model->node_limit),
                   NEW_ARRAY(arena, const char *, model->node_limit),
                   NEW_ARRAY(arena, const Tensor *, model->value_limit)};
  if (!is_sampled) tracer.rows = dim_symbol(inference_dims(tracer.inference), subject->symbol, 0);
  TRY(inference_run(tracer.inference));
  keep_refusals(&tracer);
  keep_baked_graph(&tracer, model->graph);

  list_steps(&tracer, model->graph);
  for (int i = 0; i < model->graph->outputs.count; i++)
    PUSH(arena, tracer.steps, (TraceStep){STEP_OUTPUT, .index = i});
  tracer.operands = NEW_ARRAY(arena, Flow, most_operands(&tracer));
  for (int i = 0; i < subject->input_count; i++)
    start_input(&tracer, &subject->inputs[i]);
  if (!first_batch_input(subject)) add_obstacle(&tracer, "no input has a batch axis");
  search_past_obstacles(&tracer);
  TRY(tracer.interruption);
  find_skewed_outputs(&tracer, model->graph);
  find_picked_rows(&tracer);
  note_selection(&tracer);
  return OK;
}
