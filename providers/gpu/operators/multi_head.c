// ONNX's Attention, and com.microsoft's MultiHeadAttention and Attention. Their caches grow by the
// new tokens in each run.
#include <math.h>

#include "gpu/operators/rotary.h"

enum { QUERY, KEY, VALUE };
enum { PRESENT_KEY = 1, SCORES = 3 };

// Of [entry, head, row, column], or of [entry, row, column] with so many heads side by side.
typedef struct {
  Heads view;
  int heads, rows, columns;
} Factor;

static Factor read_factor(const gimbal_tensor *tensor, int64_t heads) {
  const int64_t *shape = tensor->shape;
  if (tensor->rank == 4)
    return (Factor){dense_heads(tensor, (int)shape[1], (int)shape[2], (int)shape[3]), (int)shape[1],
                    (int)shape[2], (int)shape[3]};
  const int columns = (int)(shape[2] / heads);
  return (Factor){heads_within(tensor, 0, columns), (int)heads, (int)shape[1], columns};
}

static Attention describe(const gimbal_step *step, const Factor *factors) {
  const Factor *query = &factors[QUERY], *key = &factors[KEY], *value = &factors[VALUE];
  const float scale = real_attribute(step->node, (RealAttribute){"scale", 0});
  return (Attention){.batch = (int)step->outputs[0]->shape[0],
                     .heads = query->heads,
                     .key_heads = key->heads,
                     .queries = query->rows,
                     .keys = key->rows,
                     .key_size = key->columns,
                     .value_size = value->columns,
                     .query = query->view,
                     .key = key->view,
                     .value = value->view,
                     .output = read_factor(step->outputs[0], query->heads).view,
                     .scale = scale != 0 ? scale : default_scale(key->columns),
                     .undefined_rows = MASKED_ROWS_ZERO};
}

// The keys or the values of the past and the present. Either tensor may be NULL; one of five axes
// holds the keys and then the values.
typedef struct {
  const gimbal_tensor *past, *present;
  Heads bias; // For the new rows
  gimbal_tensor temporary;
} Cache;

static Heads cache_view(const gimbal_tensor *tensor, const Factor *factor, int rows, int which) {
  Heads view = dense_heads(tensor, factor->heads, rows, factor->columns);
  if (tensor && tensor->rank == 5 && which == VALUE) view.start = axis_stride(tensor, 0);
  return view;
}

// Makes the factor the past and then itself, in the present or else in a temporary.
static void extend(Planner *planner, int batch, Cache *cache, int which, Factor *factor) {
  const gimbal_tensor *past = cache->past, *present = cache->present;
  if (!past && !present && !cache->bias.tensor) return;
  const int kept = past ? (int)past->shape[past->rank - 2] : 0, rows = kept + factor->rows;
  if (!present) {
    cache->temporary = add_temporary(planner, (past ? past : factor->view.tensor)->type,
                                     (int64_t)batch * factor->heads * factor->columns * rows);
    present = &cache->temporary;
  }
  const Heads whole = cache_view(present, factor, rows, which);
  Copying copying = {
      cache_view(past, factor, kept, which), whole, batch, factor->heads, kept, factor->columns};
  emit_copy(planner, &copying);
  copying.from = factor->view;
  copying.to.start += kept * whole.row;
  copying.rows = factor->rows;
  copying.bias = cache->bias;
  emit_copy(planner, &copying);
  factor->view = whole;
  factor->rows = rows;
}

// Returns the length of the past.
static int extend_all(Planner *planner, const gimbal_step *step, Cache *caches, Factor *factors) {
  const int added = factors[KEY].rows;
  for (int i = QUERY; i <= VALUE; i++)
    extend(planner, (int)step->outputs[0]->shape[0], &caches[i], i, &factors[i]);
  return factors[KEY].rows - added;
}

static void find_caches(const gimbal_step *step, int past_key, Cache *caches) {
  for (int i = 0; i < 2; i++)
    caches[KEY + i] =
        (Cache){optional_input(step, past_key + i), optional_output(step, PRESENT_KEY + i)};
}

static gimbal_tensor make_terms(Planner *planner, const gimbal_tensor *mask, int64_t count,
                                MaskTerms terms) {
  const gimbal_tensor made = add_temporary(planner, GIMBAL_FLOAT, count);
  Launch launch = launch_over(planner->has_failed ? 0 : count);
  terms.element_size = (int)element_size(mask->type);
  *OWN_ARGUMENTS(MaskTerms, launch.arguments) = terms;
  attach(planner, &launch, SOURCE, mask);
  attach(planner, &launch, TARGET, &made);
  emit(planner, &launch, with_positions(mask_terms_source));
  return made;
}

static bool lacks_from(const gimbal_node *node, size_t input, size_t output) {
  for (; input < node->input_count; input++)
    if (node->inputs[input]) return false;
  return output >= node->output_count || !node->outputs[output];
}

// ---- ONNX's

enum { STANDARD_MASK = 3, STANDARD_PAST, KEY_COUNTS = 6 };

// A window to the right moves the position after which keys are hidden.
static void place_queries(const gimbal_node *node, int past, Attention *attention) {
  const int64_t left = integer_attribute(node, "left_window_size", -1),
                right = integer_attribute(node, "right_window_size", -1);
  const bool is_causal = integer_attribute(node, "is_causal", 0);
  const int ahead = !is_causal && right >= 0 && right < attention->keys - past ? (int)right : -1;
  attention->causal = is_causal || ahead >= 0;
  attention->offset = past + (ahead > 0 ? ahead : 0);
  if (left >= 0 && left < past + attention->queries)
    attention->window = (int)left + 1 + attention->offset - past;
}

static void plan_standard(Planner *planner, const gimbal_step *step, const Operator *op) {
  const gimbal_node *node = step->node;
  Factor factors[VALUE + 1];
  for (int i = QUERY; i <= VALUE; i++)
    factors[i] = read_factor(step->inputs[i],
                             integer_attribute(node, i ? "kv_num_heads" : "q_num_heads", 1));
  Cache caches[VALUE + 1] = {0};
  find_caches(step, STANDARD_PAST, caches);
  const int past = extend_all(planner, step, caches, factors);
  Attention attention = describe(step, factors);
  attention.scale = real_attribute(node, (RealAttribute){"scale", attention.scale});
  attention.softcap = real_attribute(node, (RealAttribute){"softcap", 0});
  place_queries(node, past, &attention);

  const gimbal_tensor *mask = optional_input(step, STANDARD_MASK);
  attention.mask = heads_of(mask);
  // The keys past a short mask are hidden. Before opset 24, one column is repeated instead.
  const int width = mask && mask->rank ? (int)mask->shape[mask->rank - 1] : attention.keys;
  if (width < attention.keys && (width != 1 || node->opset >= 24)) attention.keys = width;
  gimbal_tensor terms;
  if (mask && mask->type == GIMBAL_BOOL) {
    terms =
        make_terms(planner, mask, element_count(mask), (MaskTerms){.keys = 1, .hidden = -INFINITY});
    attention.mask.tensor = &terms;
  }
  emit_attention(planner, &attention);
}

// Not nonpad_kv_seqlen or qk_matmul_output.
static bool fits_standard(const gimbal_node *node) { return lacks_from(node, KEY_COUNTS, SCORES); }

// ---- com.microsoft's

typedef struct {
  int padding, bias;
} MaskInputs;

// The padding mask has a flag for each key, or each entry's end and then perhaps its start.
static void attend_with_padding(Planner *planner, const gimbal_step *step, MaskInputs at,
                                Cache *caches, Factor *factors) {
  const int past = extend_all(planner, step, caches, factors);
  Attention attention = describe(step, factors);
  attention.offset = past;
  attention.causal = integer_attribute(step->node, "unidirectional", 0) && attention.queries > 1;
  const gimbal_tensor *padding = optional_input(step, at.padding);
  attention.bias = heads_of(optional_input(step, at.bias));
  gimbal_tensor terms;
  if (padding) {
    const bool has_ends = padding->rank == 1;
    const int64_t shape[] = {has_ends ? attention.batch : padding->shape[0], 1,
                             padding->rank == 3 ? padding->shape[1] : 1,
                             has_ends ? attention.keys : padding->shape[padding->rank - 1]};
    const float hidden = real_attribute(step->node, (RealAttribute){"mask_filter_value", -10000});
    terms = make_terms(planner, padding, shape[0] * shape[2] * shape[3],
                       (MaskTerms){.keys = (int)shape[3],
                                   .has_ends = has_ends,
                                   .has_starts = has_ends && padding->shape[0] == 2 * shape[0],
                                   .hidden = hidden});
    if (planner->has_failed) return;
    attention.mask = heads_of(&(gimbal_tensor){.rank = 4, .shape = shape});
    attention.mask.tensor = &terms;
  }
  emit_attention(planner, &attention);
}

enum { INPUT_BIAS = 3, SEPARATE_PAST = 6, SEPARATE_LENGTH = 8 };

// One that is left out is packed into the last one given, as [entry, row, head, factor, column].
static Factor find_factor(const gimbal_step *step, int which, int heads) {
  int holder = which;
  while (!has_input(step->node, holder) || (holder == VALUE && !has_input(step->node, KEY)))
    holder--;
  const gimbal_tensor *tensor = step->inputs[holder];
  if (tensor->rank != 5) return read_factor(tensor, heads);
  const int columns = (int)tensor->shape[4];
  return (Factor){heads_within(tensor, (which - holder) * columns, axis_stride(tensor, 2)), heads,
                  (int)tensor->shape[1], columns};
}

static void plan_separate(Planner *planner, const gimbal_step *step, const Operator *op) {
  const int heads = (int)integer_attribute(step->node, "num_heads", 1);
  Factor factors[VALUE + 1];
  Cache caches[VALUE + 1] = {0};
  find_caches(step, SEPARATE_PAST, caches);
  for (int i = QUERY; i <= VALUE; i++) {
    factors[i] = find_factor(step, i, heads);
    // Keys and values of four axes come from a cache, and have their bias already.
    if (factors[i].view.tensor->rank != 4)
      caches[i].bias = (Heads){optional_input(step, INPUT_BIAS), i * heads * factors[0].columns};
  }
  attend_with_padding(planner, step, (MaskInputs){4, 5}, caches, factors);
}

// Not a cache of fixed size, beams, or the output qk.
static bool fits_separate(const gimbal_node *node) {
  return lacks_from(node, SEPARATE_LENGTH, SCORES);
}

enum { WEIGHTS = 1, PROJECTION_BIAS, PROJECTED_PAST = 4, PROJECTED_LENGTH = 6 };

static void plan_projecting(Planner *planner, const gimbal_step *step, const Operator *op) {
  const gimbal_tensor *input = step->inputs[0], *weights = step->inputs[WEIGHTS],
                      *bias = optional_input(step, PROJECTION_BIAS), *output = step->outputs[0];
  const int rows = size_between(input, 0, 2), depth = (int)weights->shape[0],
            width = (int)weights->shape[1],
            heads = (int)integer_attribute(step->node, "num_heads", 1);
  gimbal_tensor projected = add_temporary(planner, input->type, (int64_t)rows * width);
  if (planner->has_failed) return;
  projected.rank = 3;
  projected.shape = (int64_t[]){input->shape[0], input->shape[1], width};
  const Product product = {rows,
                           width,
                           depth,
                           1,
                           .left_row = depth,
                           .left_depth = 1,
                           .right_depth = width,
                           .right_column = 1,
                           .bias_column = 1,
                           .alpha = 1,
                           .beta = bias != NULL};
  emit_product(planner, &(Multiplication){input, weights, bias, &projected, product});

  const int value_width = (int)output->shape[2], key_width = (width - value_width) / 2;
  Factor factors[VALUE + 1];
  Cache caches[VALUE + 1] = {0};
  for (int i = QUERY; i <= VALUE; i++) {
    const int columns = (i == VALUE ? value_width : key_width) / heads;
    factors[i] = (Factor){heads_within(&projected, i * key_width, columns), heads,
                          (int)input->shape[1], columns};
    if (i != QUERY)
      caches[i] = (Cache){optional_input(step, PROJECTED_PAST), optional_output(step, 1)};
  }
  attend_with_padding(planner, step, (MaskInputs){3, 5}, caches, factors);
}

static bool fits_projecting(const gimbal_node *node) { return !has_input(node, PROJECTED_LENGTH); }

const Operator multi_head_operators[] = {
    {"Attention", FLOATS | BOOLS, plan_standard, .fits = fits_standard},
    {"MultiHeadAttention", FLOATS | INTEGERS, plan_separate, .fits = fits_separate,
     .domain = "com.microsoft"},
    {"Attention", FLOATS | INTEGERS, plan_projecting, .fits = fits_projecting,
     .domain = "com.microsoft"},
    {0},
};
