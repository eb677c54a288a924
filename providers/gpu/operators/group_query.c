// com.microsoft's GroupQueryAttention. All lengths are read on the device, so one plan and one
// graph serve every token. The cache is copied only if its past and its present are different
// buffers.
#include <string.h>

#include "gpu/operators/rotary.h"

enum {
  QUERY,
  KEY,
  VALUE,
  PAST_KEY,
  PAST_VALUE,
  LAST_POSITIONS,
  TOTAL_LENGTH,
  COSINES,
  SINES,
  POSITIONS,
  BIAS,
  SINKS,
  KNOWN_INPUTS
};
enum { PRESENT_KEY = 1, KNOWN_OUTPUTS = 3 };

typedef struct {
  Planner *planner;
  const gimbal_step *step;
  Attention attention; // Its keys and values are the new ones at first
  int added;           // 0 if the cache is borrowed from a layer that has appended to it already
  int past_rows, rows; // Of the cache
  bool rotates;
  Rotation rotation;
  gimbal_tensor places, caches[2], rotated;
} GroupQuery;

static Attention describe(const gimbal_step *step) {
  const gimbal_node *node = step->node;
  const gimbal_tensor *query = step->inputs[QUERY], *output = step->outputs[0];
  const int heads = (int)integer_attribute(node, "num_heads", 1),
            key_heads = (int)integer_attribute(node, "kv_num_heads", 1),
            size = (int)output->shape[2] / heads, tokens = (int)output->shape[1];
  const bool is_packed = !has_input(node, KEY);
  const float scale = real_attribute(node, (RealAttribute){"scale", 0});
  const int64_t window = integer_attribute(node, "local_window_size", 0);
  return (Attention){(int)output->shape[0],
                     heads,
                     key_heads,
                     tokens,
                     0,
                     size,
                     size,
                     .query = heads_within(query, 0, size),
                     .output = heads_within(output, 0, size),
                     .key = is_packed ? heads_within(query, heads * size, size)
                                      : heads_within(step->inputs[KEY], 0, size),
                     .value = is_packed ? heads_within(query, (heads + key_heads) * size, size)
                                        : heads_within(step->inputs[VALUE], 0, size),
                     .scale = scale != 0 ? scale : default_scale(size),
                     .softcap = real_attribute(node, (RealAttribute){"softcap", 0}),
                     .undefined_rows = MASKED_ROWS_ZERO,
                     .mask = heads_of(optional_input(step, BIAS)),
                     .offset = -tokens,
                     .offsets_by_count = true,
                     .causal = integer_attribute(node, "causal", 1),
                     .window = window > 0 && window <= MOST_ELEMENTS ? (int)window : 0,
                     .has_sinks = has_input(node, SINKS) ||
                                  integer_attribute(node, "smooth_softmax", 0) == 1,
                     .sinks = optional_input(step, SINKS)};
}

// A present that is left out is a temporary, unless nothing is added to the past.
static void find_caches(GroupQuery *job) {
  const Attention *attention = &job->attention;
  const gimbal_tensor *present = optional_output(job->step, PRESENT_KEY);
  if (!present) present = optional_output(job->step, PRESENT_KEY + 1);
  job->rows = present ? (int)present->shape[2] : job->past_rows + job->added;
  for (int i = 0; i < 2; i++) {
    const gimbal_tensor *past = optional_input(job->step, PAST_KEY + i);
    const gimbal_tensor *cache = optional_output(job->step, PRESENT_KEY + i);
    if (!cache && !job->added && job->rows == job->past_rows) cache = past;
    job->caches[i] =
        cache ? *cache
              : add_temporary(job->planner, (past ? past : attention->query.tensor)->type,
                              (int64_t)attention->batch * attention->key_heads *
                                  attention->key_size * job->rows);
  }
}

static bool reads_the_same(const Launch *a, const Launch *b, int slot) {
  const Operand *left = &a->operands[slot], *right = &b->operands[slot];
  return left->home == right->home && left->port == right->port &&
         a->arguments.offsets[slot] == b->arguments.offsets[slot];
}

// The layers of a model have the same lengths, which are then checked once. The three operands are
// all that the kernel reads, and none of them changes once it is written.
static const gimbal_tensor *find_earlier_places(const Planner *planner, const Launch *launch) {
  Placing wanted = *OWN_ARGUMENTS(const Placing, launch->arguments);
  for (int i = 0; i < planner->plan->launch_count; i++) {
    const Launch *earlier = &planner->plan->launches[i];
    const Placing *placing = OWN_ARGUMENTS(const Placing, earlier->arguments);
    wanted.earlier_checks = placing->earlier_checks;
    if (earlier->kernel == launch->kernel && !memcmp(placing, &wanted, sizeof wanted) &&
        reads_the_same(earlier, launch, PLACE_LASTS) &&
        reads_the_same(earlier, launch, PLACE_TOTAL) &&
        reads_the_same(earlier, launch, ROTATE_POSITIONS))
      return earlier->operands[PLACE_OUTPUT].value->tensor;
  }
  return NULL;
}

static gimbal_tensor place_tokens(const GroupQuery *job) {
  Planner *planner = job->planner;
  const gimbal_tensor *lasts = job->step->inputs[LAST_POSITIONS],
                      *total = job->step->inputs[TOTAL_LENGTH],
                      *positions = job->rotates ? optional_input(job->step, POSITIONS) : NULL;
  const int batch = job->attention.batch, tokens = job->attention.queries;
  const int room = job->past_rows + job->added;
  const Placing placing = {job->rotation,
                           batch,
                           tokens,
                           job->added,
                           .room = room < job->attention.keys ? room : job->attention.keys,
                           .last_size = (int)element_size(lasts->type),
                           .total_size = (int)element_size(total->type),
                           .earlier_checks = planner->plan->check_count};
  Launch launch = {.groups = 1, .threads = ROW_THREADS, .shares_memory = true};
  *OWN_ARGUMENTS(Placing, launch.arguments) = placing;
  attach(planner, &launch, PLACE_LASTS, lasts);
  attach(planner, &launch, PLACE_TOTAL, total);
  attach(planner, &launch, ROTATE_POSITIONS, positions);
  Kernel kernel = {0};
  const KernelSource source = with_positions(place_tokens_source);
  if (!planner->has_failed)
    planner->has_failed = !device_kernel(planner->device, source, &kernel, planner->failure);
  launch.kernel = kernel.handle;
  const gimbal_tensor *earlier = planner->has_failed ? NULL : find_earlier_places(planner, &launch);
  if (earlier) return *earlier;

  const gimbal_tensor places =
      add_temporary(planner, GIMBAL_INT32, batch * (2 + (job->rotates ? (int64_t)tokens : 0)));
  attach(planner, &launch, PLACE_OUTPUT, &places);
  attach_check(planner, &launch, PLACE_CHECK,
               (Check){"seqlens_k",
                       "is out of range: with one added, it must be at least the number of new "
                       "tokens, at most total_sequence_length, and at most",
                       placing.room, LAST_SHIFT});
  if (job->rotates) check_positions(planner, &launch, &job->rotation);
  emit(planner, &launch, source);
  return places;
}

static void carry_caches(const GroupQuery *job) {
  const Attention *attention = &job->attention;
  const int heads = attention->key_heads, size = attention->key_size;
  for (int i = 0; i < 2; i++) {
    const gimbal_tensor *past = optional_input(job->step, PAST_KEY + i);
    if (!job->past_rows && job->rows == job->added) continue;
    emit_copy(job->planner,
              &(Copying){dense_heads(past, heads, job->past_rows, size),
                         dense_heads(&job->caches[i], heads, job->rows, size), attention->batch,
                         heads, job->rows, size, .live_rows = {&job->places, attention->batch}});
  }
}

static void append_tokens(const GroupQuery *job) {
  Planner *planner = job->planner;
  const Attention *attention = &job->attention;
  const Appending appending = {job->rotation,
                               attention->batch,
                               attention->queries,
                               attention->key_size,
                               job->rows,
                               .heads = job->rotates ? attention->heads : 0,
                               .key_heads = job->added ? attention->key_heads : 0,
                               .query_row = attention->query.row,
                               .other_row = attention->key.row};
  const int64_t count = (int64_t)appending.batch * appending.tokens * appending.size *
                        (appending.heads + 2 * (int64_t)appending.key_heads);
  if (count > MOST_ELEMENTS) refuse(planner, GIMBAL_UNSUPPORTED, "there are too many new tokens");
  Launch launch = launch_over(planner->has_failed ? 0 : count);
  *OWN_ARGUMENTS(Appending, launch.arguments) = appending;
  attach_heads(planner, &launch, SOURCE, &attention->query);
  attach_heads(planner, &launch, SECOND, &attention->key);
  attach_heads(planner, &launch, THIRD, &attention->value);
  attach(planner, &launch, APPEND_PLACES, &job->places);
  attach(planner, &launch, APPEND_KEY_CACHE, &job->caches[0]);
  attach(planner, &launch, APPEND_VALUE_CACHE, &job->caches[1]);
  if (job->rotates) {
    attach(planner, &launch, TARGET, &job->rotated);
    attach(planner, &launch, ROTATE_COSINES, job->step->inputs[COSINES]);
    attach(planner, &launch, ROTATE_SINES, job->step->inputs[SINES]);
  }
  emit(planner, &launch, with_positions(append_tokens_source));
}

static void plan_group_query(Planner *planner, const gimbal_step *step, const Operator *op) {
  const gimbal_tensor *past = optional_input(step, PAST_KEY), *bias = optional_input(step, BIAS),
                      *output = step->outputs[0];
  GroupQuery job = {planner, step, describe(step), .past_rows = past ? (int)past->shape[2] : 0,
                    .rotates = output->bytes && integer_attribute(step->node, "do_rotary", 0)};
  Attention *attention = &job.attention;
  job.added = (int)attention->key.tensor->shape[1];
  if (job.rotates) {
    job.rotation =
        describe_rotation(planner, step->inputs[COSINES], optional_input(step, POSITIONS),
                          integer_attribute(step->node, "rotary_interleaved", 0));
    job.rotated = add_temporary(planner, output->type, element_count(output));
  }
  find_caches(&job);
  attention->keys = bias && bias->shape[3] < job.rows ? (int)bias->shape[3] : job.rows;
  job.places = place_tokens(&job);
  if (planner->has_failed) return;
  carry_caches(&job);
  append_tokens(&job);

  attention->key_counts = &job.places;
  attention->key = dense_heads(&job.caches[0], attention->key_heads, job.rows, attention->key_size);
  attention->value = attention->key;
  attention->value.tensor = &job.caches[1];
  if (job.rotates) {
    attention->query = attention->output;
    attention->query.tensor = &job.rotated;
  }
  emit_attention(planner, attention);
}

// Not quantized or sliding caches, the norms of queries and keys, query_seqlens, or output_qk.
static bool fits_group_query(const gimbal_node *node) {
  for (size_t i = KNOWN_INPUTS; i < node->input_count; i++)
    if (node->inputs[i]) return false;
  return (node->output_count <= KNOWN_OUTPUTS || !node->outputs[KNOWN_OUTPUTS]) &&
         !integer_attribute(node, "sliding_window_cache", 0);
}

const Operator group_query_operators[] = {
    {"GroupQueryAttention", FLOATS | INTEGERS, plan_group_query, .lists = 1 << TOTAL_LENGTH,
     .fits = fits_group_query, .domain = "com.microsoft"},
    {0},
};
