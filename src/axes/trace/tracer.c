// What the rules of a trace share.
#include "axes/trace/tracer.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/text.h"

const Fact *baked_fact(const Tracer *tracer, const Value *value) {
  static const Fact absent = {.rank = -1};
  return value && tracer->trace->facts[value->id] ? tracer->trace->facts[value->id] : &absent;
}

int tracked_count(const Fact *fact) { return fact->values ? fact_count(fact).value : -1; }

bool is_settled(const Tracer *tracer, Dim dim) {
  const Trace *trace = tracer->trace;
  return dim_is_integer(dim) && !(trace->is_sampled && trace->subject->has_other_axes);
}

bool divide_evenly(Dim dividend, Dim divisor, Dim *quotient) {
  if (dim_is(divisor, 0)) return false;
  *quotient = dim_floor_div(dividend, divisor);
  return dim_equal(dim_mul(*quotient, divisor), dividend);
}

void visit_live(Tracer *tracer) {
  Status status = inference_visit(tracer->inference, tracer->node);
  status_free(status);
  if (status) unwind_out_of_memory(0); // The only error of a tolerant inference
}

static Fact live_fact(const Tracer *tracer, const Value *value, Flow flow) {
  Fact fact = *baked_fact(tracer, value);
  if (flow.kind != FLOW_ROWS || fact.rank < 0) return fact;
  int extra = flow.axis == EXTRA_AXIS;
  Dim *dims = NEW_ARRAY(tracer->arena, Dim, fact.rank + extra);
  for (int axis = 0; axis < fact.rank; axis++)
    dims[axis + extra] = fact.dims[axis];
  dims[flow.axis + extra] = dim_mul(tracer->rows, flow_per_row(flow));
  return (Fact){KIND_TENSOR, fact.type, fact.rank + extra, dims};
}

bool has_live_shape(Tracer *tracer, const Value *value, Flow flow) {
  Fact wanted = live_fact(tracer, value, flow);
  return fact_same_shape(inference_fact(tracer->inference, value), &wanted);
}

bool others_are_free(Tracer *tracer, int slot, int position) {
  if (tracer->operands[slot].kind == FLOW_FREE) return true;
  const Fact *baked = baked_input(tracer, slot);
  const Fact *live = inference_fact(tracer->inference, tracer->node->inputs[slot]);
  for (int i = 0; i < tracked_count(baked); i++)
    if (i != position && !(live->values && dim_equal(live->values[i], baked->values[i])))
      return false;
  return baked->values;
}

Flow flow_of(const Tracer *tracer, const Value *value) {
  return value ? tracer->trace->flows[value->id] : (Flow){FLOW_FREE};
}

bool set_flow(Tracer *tracer, const Value *value, Flow flow) {
  if (!value) return true;
  tracer->trace->flows[value->id] = flow;
  if (flow.kind != FLOW_SIZES)
    inference_set_fact(tracer->inference, value, live_fact(tracer, value, flow));
  return true;
}

bool set_output_flows(Tracer *tracer, Flow flow) {
  for (int i = 0; i < tracer->node->output_count; i++)
    set_flow(tracer, tracer->node->outputs[i], flow);
  return true;
}

int find_operand(const Tracer *tracer, FlowKind kind) {
  for (int slot = 0; slot < tracer->node->input_count; slot++)
    if (tracer->operands[slot].kind == kind) return slot;
  return -1;
}

void add_conflict(Tracer *tracer, TraceStep *step, int cause) {
  for (int i = 0; i < step->conflicts.count; i++)
    if (step->conflicts.items[i] == cause) return;
  if (cause) PUSH(tracer->arena, step->conflicts, cause);
}

Flow choose_flow(Tracer *tracer, const Flow *options, int count) {
  TraceStep *step = &tracer->steps.items[tracer->at];
  Flow flow = options[step->option];
  if (count == 1) return flow;
  step->option_count = count;
  step->chosen = flow;
  add_conflict(tracer, step, flow.cause);
  flow.cause = tracer->at + 1;
  return flow;
}

static void object(Tracer *tracer, bool is_mixing, const char *format, va_list arguments) {
  char why[400];
  (void)vsnprintf(why, sizeof why, format, arguments);
  tracer->objection = (Obstacle){tracer->node, printable(tracer->arena, why), is_mixing};
}

bool mixes_rows(Tracer *tracer, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  object(tracer, true, format, arguments);
  va_end(arguments);
  return false;
}

// A model with open inputs can be run to find out; a frozen one only after it has been repaired.
bool may_mix_rows(Tracer *tracer, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  object(tracer, !tracer->trace->subject->fixed_rows, format, arguments);
  va_end(arguments);
  tracer->objection.is_suspicion = true;
  return false;
}

bool cannot_follow(Tracer *tracer, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  object(tracer, false, format, arguments);
  va_end(arguments);
  return false;
}

bool flows_disagree(Tracer *tracer, Flow a, Flow b) {
  tracer->objectors[0] = a.cause;
  tracer->objectors[1] = b.cause;
  if (flow_per_row(a).is_symbolic || flow_per_row(b).is_symbolic)
    return cannot_follow(tracer, "its operands may or may not order their rows alike");
  // Where the only row is merged with other axes or dropped, the trace itself has placed it.
  bool is_placed = !flow_is_plain(a) || !flow_is_plain(b) || a.axis < 0 || b.axis < 0;
  return (tracer->trace->subject->fixed_rows == 1 && is_placed ? may_mix_rows : mixes_rows)(
      tracer, "the rows of one operand meet other rows of the next");
}

bool has_row_scales(const Trace *trace) {
  for (int i = 0; i < trace->edits.count; i++)
    if (trace->edits.items[i].kind == EDIT_ROW_SCALES ||
        trace->edits.items[i].kind == EDIT_EACH_ROW)
      return true;
  return false;
}

const char *flow_format(Arena *arena, const Subject *subject, Flow flow) {
  Text text = {arena};
  if (!dim_is(flow.outer, 1)) text_add(&text, "%s*", dim_format(arena, flow.outer));
  text_add_printable(&text, subject->symbol);
  if (!dim_is(flow.inner, 1)) text_add(&text, "*%s", dim_format(arena, flow.inner));
  return text_string(&text);
}

const char *trace_format_shape(Arena *arena, const Trace *trace, const Value *value) {
  const Fact *fact = trace->facts[value->id];
  Flow flow = trace->flows[value->id];
  if (!fact || fact->rank < 0) return "[...]";
  if (flow.kind != FLOW_ROWS) return fact_format(arena, fact);
  Text text = {arena};
  for (int axis = flow.axis < 0 ? EXTRA_AXIS : 0; axis < fact->rank; axis++)
    text_add(&text, "%s%s", text.length ? "," : "[",
             axis == flow.axis ? flow_format(arena, trace->subject, flow)
                               : dim_format(arena, fact->dims[axis]));
  text_add(&text, "]");
  return text_string(&text);
}

Edit *add_edit(Tracer *tracer, EditKind kind, const char *why, const char *remedy) {
  Trace *trace = tracer->trace;
  PUSH(tracer->arena, trace->edits,
       (Edit){kind, tracer->node, tracer->node, why, remedy, .type = TYPE_I64, .bakes_rows = true});
  return &trace->edits.items[trace->edits.count - 1];
}

SizeEntry *kept_entries(const Tracer *tracer, const Value *operand) {
  const Fact *fact = baked_fact(tracer, operand);
  int count = tracked_count(fact);
  SizeEntry *entries = NEW_ARRAY(tracer->arena, SizeEntry, count);
  bool is_free = flow_of(tracer, operand).kind == FLOW_FREE;
  for (int i = 0; i < count; i++)
    if (value_constant(operand) || (is_free && is_settled(tracer, fact->values[i])))
      entries[i] = (SizeEntry){ENTRY_FIXED, fact->values[i].value};
  return entries;
}

void scale_entry(const Tracer *tracer, SizeEntry *entries, int position) {
  SizeEntry *entry = &entries[position];
  if (entry->kind == ENTRY_FIXED)
    *entry = (SizeEntry){ENTRY_ROWS, entry->number / tracer->trace->baked};
  else
    entry->kind = ENTRY_SCALED;
}

SizeEntry *fixed_entries(Arena *arena, const int64_t *numbers, int count) {
  SizeEntry *entries = NEW_ARRAY(arena, SizeEntry, count);
  for (int i = 0; i < count; i++)
    entries[i] = (SizeEntry){ENTRY_FIXED, numbers[i]};
  return entries;
}

const char *format_entries(const Tracer *tracer, const SizeEntry *entries, int count) {
  Text text = {tracer->arena};
  text_add(&text, "[");
  for (int i = 0; i < count; i++) {
    SizeEntry entry = entries[i];
    if (i) text_add(&text, ",");
    if (entry.kind == ENTRY_FIXED && entry.number >= INT32_MAX)
      text_add(&text, "end");
    else if (entry.kind == ENTRY_FIXED)
      text_add(&text, "%" PRId64, entry.number);
    else if (entry.kind == ENTRY_KEPT)
      text_add(&text, "_");
    else
      text_add_printable(&text, tracer->trace->subject->symbol);
    if (entry.kind == ENTRY_SCALED) text_add(&text, "*_");
    if (entry.kind == ENTRY_ROWS && entry.number != 1) text_add(&text, "*%" PRId64, entry.number);
  }
  text_add(&text, "]");
  return text_string(&text);
}

Edit *edit_sizes(Tracer *tracer, int slot, const SizeEntry *entries, int count, const char *why) {
  const char *remedy =
      arena_format(tracer->arena, "use %s", format_entries(tracer, entries, count));
  Edit *edit = add_edit(tracer, EDIT_SIZES, why, remedy);
  edit->slot = slot;
  edit->entries = entries;
  edit->count = count;
  if (baked_input(tracer, slot)->type == TYPE_I32) edit->type = TYPE_I32;
  return edit;
}

Edit *edit_axes(Tracer *tracer, int slot, int since, const int64_t *axes, int count,
                const char *why) {
  Edit *edit = edit_sizes(tracer, slot, fixed_entries(tracer->arena, axes, count), count, why);
  edit->remedy =
      arena_format(tracer->arena, "use axes %s", dims_format(tracer->arena, axes, count));
  if (tracer->node->opset < since) {
    edit->kind = EDIT_ATTRIBUTE;
    edit->attribute = "axes";
    edit->is_list = true;
  }
  return edit;
}

int read_node_axes(const Tracer *tracer, int slot, int64_t *axes) {
  const Attribute *listed = node_attribute(tracer->node, "axes");
  if (listed) {
    if (listed->kind != ATTRIBUTE_INTS || listed->count > MAX_RANK) return -1;
    for (int i = 0; i < listed->count; i++)
      axes[i] = listed->integers[i];
    return listed->count;
  }
  if (!node_input(tracer->node, slot)) return 0;
  const Fact *fact = baked_input(tracer, slot);
  int count = tracked_count(fact);
  for (int i = 0; i < count; i++) {
    if (i == MAX_RANK || fact->values[i].is_symbolic) return -1;
    axes[i] = fact->values[i].value;
  }
  return count;
}
