// The operators besides Reshape whose operands or attributes spell out sizes.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "axes/sizes/size_trace.h"

// An offset up to this is taken for a class token or a border, and not for a share of the length.
enum { MOST_SKIPPED = 8, MOST_BINS = 8 };

static Dim *copy_of(SizeTrace *trace, const Dim *values, int count) {
  return arena_copy(trace->arena, values, count * sizeof *values);
}

Status visit_repeat(SizeTrace *trace, const Node *node) {
  const int slot = node_is(node, "ConstantOfShape") ? 0 : 1;
  int count;
  const Dim *written = operand_values(trace, node, slot, &count);
  if (!written) return visit_as_written(trace, node);
  Dim *wanted = copy_of(trace, written, count);
  for (int i = 0; i < count; i++) {
    if (written[i].is_symbolic || written[i].value < 2) continue;
    Variable variable = {node, written[i].value};
    const Dim *twin = live_size_baked_at(trace, variable.baked);
    if (twin)
      variable.doubt = arena_format(trace->arena, "it repeats %" PRId64 " times, which may mean %s",
                                    variable.baked, size_label(trace, *twin));
    wanted[i] = new_variable(trace, variable);
  }
  return visit_with_sizes(trace, node, slot, wanted);
}

// ---- Slice and Split

static bool is_share(int64_t count, int64_t whole) {
  return count > 1 && (count == whole / 2 || count == whole / 3 || count == whole / 4);
}

// `doubted` is the count in the file that may depend on the size, or 0. `fallback` is the length if
// that count is fixed.
static Dim new_length(SizeTrace *trace, const Node *node, Dim size, int64_t length, int64_t doubted,
                      Dim fallback) {
  Variable variable = {.node = node,
                       .baked = length,
                       .fallback = fallback,
                       .assumption = node_is(node, "Slice") ? ASSUME_WINDOWS : 0};
  if (doubted)
    variable.doubt = arena_format(
        trace->arena, "it cuts %s at a count of %" PRId64 ", which may be a share of it",
        size_label(trace, size), doubted);
  return new_variable(trace, variable);
}

typedef struct {
  Dim size;      // Of the axis, which is live
  int64_t baked; // The same
  int64_t length, step;
  Dim *start, *end; // Integers as written; then as wanted
} Cut;

// The length that the cut should have.
static Dim follow_cut(SizeTrace *trace, const Node *node, Cut cut) {
  const int64_t start = cut.start->value, end = cut.end->value;
  if (cut.step < 0) {
    const bool is_flip = cut.step == -1 && cut.length == cut.baked;
    if (!is_flip) add_stop(trace, node, "it takes a part of a live axis backwards");
    *cut.start = dim_of(-1), *cut.end = dim_of(end < -INT32_MAX ? end : -INT64_MAX);
    return cut.size;
  }
  const bool counts_from_end = end < 0 || end >= cut.baked;
  const Dim stop = end < 0 ? dim_add(cut.size, *cut.end) : cut.size;
  if (end >= cut.baked && end < INT32_MAX) *cut.end = dim_of(INT64_MAX);
  if (start <= -cut.baked) *cut.start = dim_of(0);
  const int64_t first = cut.start->value;
  const bool is_near =
      first >= 0 && (first <= 1 || (first <= MOST_SKIPPED && 2 * first < cut.baked));
  if (counts_from_end && is_near) {
    const Dim rest = dim_ceil_div(dim_sub(stop, *cut.start), dim_of(cut.step));
    const int64_t dropped = is_share(first, cut.baked) ? first : end > -cut.baked ? -end : 0;
    return is_share(dropped, cut.baked)
               ? new_length(trace, node, cut.size, cut.length, dropped, rest)
               : rest;
  }
  if (first == -1 && counts_from_end && cut.length == 1) return dim_of(1);
  const bool is_centred = start > 0 && !counts_from_end && llabs(cut.baked - end - start) <= 1;
  if (cut.step != 1 || cut.length < 1 || (!counts_from_end && !is_near && !is_centred)) {
    add_doubt(trace, node, 0, "its bounds %" PRId64 ":%" PRId64 " may count from either end of %s",
              start, min_i64(end, cut.baked), size_label(trace, cut.size));
    return dim_of(cut.length);
  }
  if (counts_from_end && first > 0 && cut.length == 1) {
    add_doubt(trace, node, ASSUME_LENGTH, "position %" PRId64 " may be counted from the end of %s",
              first, size_label(trace, cut.size));
    *cut.start = dim_of(first - cut.baked);
    return dim_of(1);
  }
  if (counts_from_end) {
    const bool is_sure =
        first < 0 && !live_size_baked_at(trace, cut.length) && !is_share(cut.length, cut.baked);
    const Dim length =
        new_length(trace, node, cut.size, cut.length, is_sure ? 0 : cut.length, dim_of(cut.length));
    *cut.start = dim_sub(dim_of(min_i64(end, 0)), length);
    return length;
  }
  if (first == 0 && end == 1) return dim_of(1);
  const Dim length = new_length(trace, node, cut.size, cut.length, end,
                                first > 0 ? dim_sub(cut.size, dim_of(cut.baked - cut.length))
                                          : dim_of(cut.length));
  // A crop with two margins keeps both, and is an error where they would have to change.
  *cut.end = first > 0 ? dim_of(end - cut.baked) : length;
  return length;
}

// Before opset 10 the bounds are attributes, and cannot become live.
static Status follow_old_slice(SizeTrace *trace, const Node *node) {
  const Fact *input = live_fact(trace, node->inputs[0]);
  const Attribute *starts = node_attribute(node, "starts"), *ends = node_attribute(node, "ends");
  const Attribute *axes = node_attribute(node, "axes");
  for (int i = 0; i < starts->count && input->rank > 0; i++) {
    const int axis = ((axes ? axes->integers[i] : i) + input->rank) % input->rank;
    const int64_t end = ends->integers[i];
    if (is_live(trace, input->dims[axis]) &&
        (starts->integers[i] > 1 || (end > 1 && end < INT32_MAX)))
      add_stop(trace, node, "its bounds are attributes, as before opset 10");
  }
  return visit_as_written(trace, node);
}

Status visit_slice(SizeTrace *trace, const Node *node) {
  if (node->input_count < 3) return follow_old_slice(trace, node);
  TRY(visit_as_written(trace, node));
  int count, others;
  const Dim *starts = operand_values(trace, node, 1, &count);
  const Dim *ends = operand_values(trace, node, 2, &others);
  const Dim *axes = operand_values(trace, node, 3, &others);
  const Dim *steps = operand_values(trace, node, 4, &others);
  const Fact *input = live_fact(trace, node->inputs[0]), *from = baked_fact(trace, node->inputs[0]);
  const Fact *to = baked_fact(trace, node->outputs[0]);
  if (trace->has_ended || !starts || !ends || fact_is_concrete(input) || !fact_is_concrete(from) ||
      !fact_is_concrete(to))
    return OK;
  Dim *dims = copy_of(trace, live_fact(trace, node->outputs[0])->dims, to->rank);
  Dim *new_starts = copy_of(trace, starts, count), *new_ends = copy_of(trace, ends, count);
  for (int i = 0; i < count; i++) {
    if (starts[i].is_symbolic || ends[i].is_symbolic || (axes && axes[i].is_symbolic) ||
        (steps && steps[i].is_symbolic))
      continue;
    const int axis = ((axes ? axes[i].value : i) + to->rank) % to->rank;
    const Cut cut = {input->dims[axis],          from->dims[axis].value, to->dims[axis].value,
                     steps ? steps[i].value : 1, &new_starts[i],         &new_ends[i]};
    const bool is_whole = cut.step == 1 && cut.length == cut.baked;
    if (is_live(trace, cut.size) || (is_whole && has_variable(trace, cut.size)))
      dims[axis] = follow_cut(trace, node, cut);
  }
  set_output(trace, node, dims);
  PUSH(trace->arena, trace->sites, (Site){SITE_SIZES, node, 1, count, starts, new_starts});
  PUSH(trace->arena, trace->sites, (Site){SITE_SIZES, node, 2, count, ends, new_ends});
  return OK;
}

Status visit_split(SizeTrace *trace, const Node *node) {
  const Fact *input = live_fact(trace, node->inputs[0]);
  if (input->rank < 1) return visit_as_written(trace, node);
  const int axis = (node_axis(node) + input->rank) % input->rank;
  const Dim size = input->dims[axis];
  int count;
  const Dim *written = operand_values(trace, node, 1, &count);
  if (!is_live(trace, size)) settle(trace, size);
  live_fact(trace, node->inputs[0]);
  if (!is_live(trace, size)) return visit_as_written(trace, node);
  if (!count && !node_attribute(node, "split"))
    add_doubt(trace, node, 0, "it cuts %s into %d pieces, whose size may be what is fixed",
              size_label(trace, size), node->output_count);
  if (!count) return visit_as_written(trace, node);
  const Layout *layout = trace->notes[node->inputs[0]->id].layouts[axis];
  bool undoes_concat = layout && layout->is_sum && layout->parts.count == count;
  for (int i = 0; undoes_concat && i < count; i++)
    undoes_concat = baked_number(trace, written[i]) == layout->parts.items[i].baked;
  Dim *wanted = copy_of(trace, written, count);
  for (int i = 0; i < count; i++)
    if (!written[i].is_symbolic && written[i].value > 0)
      wanted[i] = undoes_concat ? resolve(trace, layout->parts.items[i].size)
                                : new_length(trace, node, size, written[i].value, written[i].value,
                                             written[i]);
  return visit_with_sizes(trace, node, 1, wanted);
}

// ---- Resize and pools

typedef struct {
  const SizeTrace *trace;
  int64_t baked;
} Wanted;

static bool is_input_size(const Symbol *symbol, void *context) {
  const Wanted *wanted = context;
  const SizeSymbol *own = opening_symbol(wanted->trace->opening, symbol);
  return own && own->is_baked && own->size == wanted->baked;
}

// A skip connection or a weight usually binds it. Failing that, a result as large as the input
// is taken to follow the input.
static Dim new_resized(SizeTrace *trace, const Node *node, Dim from, int64_t baked) {
  Variable variable = {node, baked};
  from = resolve(trace, from);
  const int64_t old = baked_number(trace, from);
  const Symbol *source = dim_find_symbol(from, is_input_size, &(Wanted){trace, baked});
  if (source && old != baked) {
    variable.fallback = dim_symbol(inference_dims(trace->live), source->name, 0);
    variable.fits_output = true;
  }
  const bool is_preprocessing = dim_as_symbol(from) && old > 0 && old % baked && baked % old;
  // One of several maps that are brought to a common size may have that size already.
  variable.is_example = old == baked && is_live(trace, from) && !dim_as_symbol(from);
  if (variable.is_example) variable.fallback = from;
  if (!is_preprocessing && (from.is_symbolic || live_size_baked_at(trace, baked)))
    variable.doubt = arena_format(trace->arena,
                                  "it resizes %s to %" PRId64 ", and nothing says whether that is "
                                  "fixed, a factor or another tensor's size",
                                  size_label(trace, from), baked);
  return new_variable(trace, variable);
}

Status visit_resize(SizeTrace *trace, const Node *node) {
  int count;
  const Dim *written = operand_values(trace, node, 3, &count);
  const Fact *input = live_fact(trace, node->inputs[0]), *from = baked_fact(trace, node->inputs[0]);
  if (!count || input->rank < 1) return visit_as_written(trace, node);
  const Attribute *axes = node_attribute(node, "axes");
  Dim *wanted = copy_of(trace, written, count);
  for (int i = 0; i < count; i++) {
    const int axis = ((axes ? axes->integers[i] : i) + input->rank) % input->rank;
    if (written[i].is_symbolic || written[i].value < 1) continue;
    const bool is_kept = dim_equal(from->dims[axis], written[i]);
    if (is_kept && (axis < 2 || !input->dims[axis].is_symbolic))
      wanted[i] = input->dims[axis];
    else if (written[i].value > 1)
      wanted[i] = new_resized(trace, node, input->dims[axis], written[i].value);
  }
  return visit_with_sizes(trace, node, 3, wanted);
}

static int64_t entry_of(const Node *node, const char *name, int index, int64_t fallback) {
  const Attribute *list = node_attribute(node, name);
  return list && index < list->count ? list->integers[index] : fallback;
}

// An adaptive pool is exported as windows that tile the map. Halving is too common to doubt.
static void doubt_window(SizeTrace *trace, const Node *node, Dim size, int64_t baked, int axis) {
  const int64_t kernel = entry_of(node, "kernel_shape", axis, 1), bins = baked / kernel;
  const bool tiles = bins * kernel == baked && entry_of(node, "pads", axis, 0) == 0 &&
                     (bins == 1 || entry_of(node, "strides", axis, 1) == kernel);
  bool is_idle = node_is(node, "AveragePool");
  for (int i = 0; i < node_attribute(node, "kernel_shape")->count; i++)
    is_idle &= entry_of(node, "kernel_shape", i, 1) == 1;
  const int64_t most_bins = node_is(node, "AveragePool") ? MOST_BINS : kernel;
  if (tiles && (is_idle || (kernel > 1 && bins == 1) || (kernel > 2 && bins <= most_bins)))
    add_doubt(trace, node, ASSUME_WINDOWS,
              "it pools %s in windows of %" PRId64 ", or else into %" PRId64 " bins at any size",
              size_label(trace, size), kernel, bins);
}

// The rule also allows for a map that is smaller than the window, in terms that pile up.
static void simplify_pool(SizeTrace *trace, const Node *node) {
  if (trace->has_ended || node_output(node, 1) || node_integer(node, "ceil_mode", 0) ||
      strcmp(node_string(node, "auto_pad", "NOTSET"), "NOTSET") != 0)
    return;
  const Fact *input = live_fact(trace, node->inputs[0]);
  Dim *dims = copy_of(trace, input->dims, input->rank);
  for (int axis = 0, rank = input->rank - 2; axis < rank; axis++) {
    const Dim padded =
        dim_add(dims[axis + 2], dim_of(saturating_add(entry_of(node, "pads", axis, 0),
                                                      entry_of(node, "pads", axis + rank, 0))));
    const Dim reach = dim_mul(dim_of(entry_of(node, "dilations", axis, 1)),
                              dim_of(entry_of(node, "kernel_shape", axis, 1) - 1));
    dims[axis + 2] =
        dim_ceil_div(dim_sub(padded, reach), dim_of(entry_of(node, "strides", axis, 1)));
    if (!dim_is(baked_fact(trace, node->outputs[0])->dims[axis + 2],
                baked_number(trace, dims[axis + 2])))
      return;
  }
  set_output(trace, node, dims);
}

// What a Pad in front adds to that end of the axis.
static int64_t padding_before(SizeTrace *trace, const Node *node, int axis, int rank, int end) {
  const Node *pad = node->inputs[0]->producer;
  int count = 0;
  const Dim *pads = node_is(pad, "Pad") ? operand_values(trace, pad, 1, &count) : NULL;
  if (node_is(pad, "Pad") && !pads) return entry_of(pad, "pads", axis + end * rank, 0);
  return count == 2 * rank && !pads[axis + end * rank].is_symbolic ? pads[axis + end * rank].value
                                                                   : 0;
}

// "Same" padding of a strided window is one longer at the end for some sizes, and not for others.
// The file cannot tell it from a fixed padding, so only the sizes at which both agree are let in.
void guard_phase(SizeTrace *trace, const Node *node) {
  const Fact *input = live_fact(trace, node->inputs[0]), *from = baked_fact(trace, node->inputs[0]);
  if (input->rank < 3 || !fact_is_concrete(from)) return;
  Dim *sizes = NEW_ARRAY(trace->arena, Dim, input->rank); // A 0 copies the size
  bool is_needed = false;
  for (int axis = 2; axis < input->rank; axis++) {
    int64_t ends[2];
    for (int end = 0; end < 2; end++)
      ends[end] = saturating_add(entry_of(node, "pads", axis - 2 + end * (input->rank - 2), 0),
                                 padding_before(trace, node, axis, input->rank, end));
    const Dim stride = dim_of(entry_of(node, "strides", axis - 2, 1));
    if (stride.value < 2 || saturating_sub(ends[1], ends[0]) != 1 ||
        !is_live(trace, input->dims[axis]))
      continue;
    const Dim phase = dim_of(from->dims[axis].value % stride.value);
    sizes[axis] = dim_add(dim_mul(dim_floor_div(input->dims[axis], stride), stride), phase);
    is_needed |= !dim_equal(sizes[axis], input->dims[axis]);
  }
  if (is_needed)
    PUSH(trace->arena, trace->sites, (Site){SITE_GUARD, node, 0, input->rank, NULL, sizes});
}

Status visit_pool(SizeTrace *trace, const Node *node) {
  const Fact *input = live_fact(trace, node->inputs[0]), *from = baked_fact(trace, node->inputs[0]);
  if (!fact_is_concrete(from) || !has_live_axis(trace, node->inputs[0]))
    return visit_as_written(trace, node);
  const int rank = from->rank - 2;
  bool is_whole = !node_output(node, 1), is_live_map = false;
  for (int axis = 0; axis < rank; axis++) {
    const int64_t kernel = entry_of(node, "kernel_shape", axis, 1);
    is_whole &= dim_is(from->dims[axis + 2], kernel) && entry_of(node, "pads", axis, 0) == 0 &&
                entry_of(node, "pads", axis + rank, 0) == 0 &&
                dim_is(baked_fact(trace, node->outputs[0])->dims[axis + 2], 1);
    if (!is_live(trace, input->dims[axis + 2])) continue;
    is_live_map = true;
    is_whole &= kernel > (node_is(node, "MaxPool") ? 3 : 2);
  }
  if (is_whole && is_live_map) {
    Dim *dims = copy_of(trace, input->dims, input->rank);
    for (int axis = 0; axis < rank; axis++)
      dims[axis + 2] = dim_of(1);
    set_output(trace, node, dims);
    PUSH(trace->arena, trace->sites, (Site){SITE_POOL, node});
    return OK;
  }
  for (int axis = 0; axis < rank; axis++)
    if (is_live(trace, input->dims[axis + 2]))
      doubt_window(trace, node, input->dims[axis + 2], from->dims[axis + 2].value, axis);
  TRY(visit_as_written(trace, node));
  simplify_pool(trace, node);
  return OK;
}
