// A Reshape keeps the order of the elements. So the factors of its input's axes, from the outermost
// on, are dealt out to the output's axes until each has its baked size. What the target says is
// only compared with the result.
#include <inttypes.h>

#include "axes/sizes/size_trace.h"

typedef struct {
  SizeTrace *trace;
  const Node *node;
  const Dim *written; // NULL for Flatten
  Layout factors;
  int next;
} Dealer;

static bool add_factors(Dealer *dealer, Part part) {
  SizeTrace *trace = dealer->trace;
  part.size = resolve(trace, part.size);
  if (part.layout && !part.layout->is_sum && part.size.is_symbolic) {
    for (int i = 0; i < part.layout->parts.count; i++)
      if (!add_factors(dealer, part.layout->parts.items[i])) return false;
    return true;
  }
  if (part.baked == 1) return !part.size.is_symbolic; // It could go anywhere
  Part *last = dealer->factors.parts.count
                   ? &dealer->factors.parts.items[dealer->factors.parts.count - 1]
                   : NULL;
  if (last && !last->size.is_symbolic && !part.size.is_symbolic)
    *last = (Part){dim_mul(last->size, part.size), saturating_mul(last->baked, part.baked)};
  else
    PUSH(trace->arena, dealer->factors.parts, part);
  return true;
}

static Dim new_window(const Dealer *dealer, Dim whole, int64_t side) {
  SizeTrace *trace = dealer->trace;
  const char *doubt =
      arena_format(trace->arena,
                   "it cuts %s into pieces of %" PRId64 ", and either their size or their number "
                   "may be what is fixed",
                   size_label(trace, whole), side);
  return new_variable(trace, (Variable){.node = dealer->node,
                                        .baked = side,
                                        .doubt = doubt,
                                        .assumption = ASSUME_WINDOWS,
                                        .is_window = true});
}

// Takes the outer part, of `count`, off a factor. Of a live one, that part stays live.
static bool cut_factor(Dealer *dealer, Part *factor, int64_t count, bool is_told, Part *outer) {
  SizeTrace *trace = dealer->trace;
  const int64_t side = factor->baked / count;
  if (!is_live(trace, factor->size)) settle(trace, factor->size);
  const Dim whole = resolve(trace, factor->size);
  if (whole.is_symbolic && !is_live(trace, whole)) return false;
  *outer = (Part){dim_floor_div(whole, dim_of(side)), count};
  *factor =
      (Part){whole.is_symbolic && !is_told ? new_window(dealer, whole, side) : dim_of(side), side};
  return true;
}

static bool deal_axis(Dealer *dealer, int axis, int64_t baked, Layout *layout, Dim *size) {
  *size = dim_of(1);
  while (baked > 1) {
    if (dealer->next == dealer->factors.parts.count) return false;
    Part *factor = &dealer->factors.parts.items[dealer->next], taken = *factor;
    const Dim said = dealer->written ? dealer->written[axis] : dim_of(0);
    if (baked % factor->baked == 0)
      dealer->next++;
    else if (factor->baked % baked != 0 ||
             !cut_factor(dealer, factor, baked,
                         (dim_is(said, -1) || said.is_symbolic) && !layout->parts.count, &taken))
      return false;
    PUSH(dealer->trace->arena, layout->parts, taken);
    *size = dim_mul(*size, taken.size);
    baked /= taken.baked;
  }
  return true;
}

static bool deal(Dealer *dealer, Layout *layouts, Dim *dims) {
  SizeTrace *trace = dealer->trace;
  const Value *input = dealer->node->inputs[0];
  const Fact *live = live_fact(trace, input), *from = baked_fact(trace, input);
  const Fact *to = baked_fact(trace, dealer->node->outputs[0]);
  if (dim_is(fact_count(from), 0)) return false;
  for (int axis = 0; axis < from->rank; axis++)
    if (!add_factors(dealer, (Part){live->dims[axis], from->dims[axis].value,
                                    trace->notes[input->id].layouts[axis]}))
      return false;
  for (int axis = 0; axis < to->rank; axis++)
    if (!deal_axis(dealer, axis, to->dims[axis].value, &layouts[axis], &dims[axis])) return false;
  return true;
}

// Whether the model itself works out a live size for the target that the deal does not give.
static bool knows_better(Dealer *dealer, const Dim *dims, int rank) {
  for (int axis = 0; dealer->written && axis < rank; axis++) {
    const Dim said = dealer->written[axis];
    if (is_live(dealer->trace, said) && !(dims && dim_equal(said, dims[axis]))) return true;
  }
  return false;
}

static void keep_layouts(SizeTrace *trace, const Node *node, Layout *layouts, int rank) {
  const Fact *output = live_fact(trace, node->outputs[0]);
  for (int axis = 0; output->rank == rank && axis < rank; axis++) {
    if (layouts[axis].parts.count > 1)
      set_layout(trace, node->outputs[0], axis, output->dims[axis], &layouts[axis]);
    else if (layouts[axis].parts.count)
      trace->notes[node->outputs[0]->id].layouts[axis] = layouts[axis].parts.items[0].layout;
  }
}

Status visit_reshape(SizeTrace *trace, const Node *node) {
  const Fact *input = live_fact(trace, node->inputs[0]),
             *output = baked_fact(trace, node->outputs[0]);
  int count;
  Dealer dealer = {trace, node, operand_values(trace, node, 1, &count)};
  if (input->rank < 0 || fact_is_concrete(input) || !fact_is_concrete(output) ||
      !fact_is_concrete(baked_fact(trace, node->inputs[0])))
    return visit_as_written(trace, node);
  Layout *layouts = NEW_ARRAY(trace->arena, Layout, output->rank);
  Dim *dims = NEW_ARRAY(trace->arena, Dim, output->rank);
  const int variables = trace->variables.count;
  const bool is_dealt = deal(&dealer, layouts, dims);
  const bool is_overruled = knows_better(&dealer, is_dealt ? dims : NULL, output->rank);
  if (is_dealt && dealer.written && !is_overruled) {
    set_output(trace, node, dims);
    PUSH(trace->arena, trace->sites, (Site){SITE_TARGET, node, 1, count, dealer.written, dims});
  } else if (dealer.written && !is_overruled && has_live_axis(trace, node->inputs[0])) {
    add_stop(trace, node, "the axes of %s cannot be found again in %s",
             fact_format(trace->arena, input), fact_format(trace->arena, output));
  } else {
    for (int i = variables; i < trace->variables.count; i++)
      trace->variables.items[i].doubt = NULL;
    TRY(visit_as_written(trace, node));
  }
  if (is_dealt && !is_overruled && !trace->has_ended)
    keep_layouts(trace, node, layouts, output->rank);
  return OK;
}
