// The ways to compute an attention, and the choice among them.
#include "gpu/attention.h"

#include <math.h>
#include <stdio.h>

#include "gpu/kernels/attention_arguments.h"
#include "gpu/operators/operators.h"

_Static_assert(sizeof(Attending) <= sizeof((Arguments){0}.of.own), "the arguments fit");

enum {
  FEW_ROWS = 16, // The two heights of a tile
  MANY_ROWS = 64,
  FEW_COLUMNS = 64, // And its two widths
  MANY_COLUMNS = 128,
  // A group mostly waits for memory, so a unit is busy only with several.
  GROUPS_PER_UNIT = 4,
  MOST_PARTS = 64,
  MOST_SCORES = 1 << 26, // In the workspace, for the two products
  KEY_MULTIPLE = 8,      // Tensor cores want rows of whole vectors
};

static int divide_up(int count, int unit) { return (count + unit - 1) / unit; }

float default_scale(int key_size) { return key_size ? (float)(1 / sqrt(key_size)) : 1; }

static Strides strides_of(const Heads *heads) {
  return (Strides){heads->entry, heads->head, heads->row, heads->column, heads->period};
}

static Launch launch_for(const Attention *attention) {
  Launch launch = {0};
  *OWN_ARGUMENTS(Attending, launch.arguments) = (Attending){
      .query = strides_of(&attention->query),
      .key = strides_of(&attention->key),
      .value = strides_of(&attention->value),
      .output = strides_of(&attention->output),
      .mask = strides_of(&attention->mask),
      .bias = strides_of(&attention->bias),
      .condition = strides_of(&attention->condition),
      .heads = attention->heads,
      .group = attention->heads / attention->key_heads,
      .queries = attention->queries,
      .keys = attention->keys,
      .key_size = attention->key_size,
      .value_size = attention->value_size,
      .scale = attention->scale,
      .softcap = attention->softcap,
      .fill = attention->fill,
      .fill_where = attention->fill_where,
      .bias_first = attention->bias_first,
      .period = attention->period ? attention->period : attention->batch,
      .offset = attention->offset,
      .offsets_by_count = attention->offsets_by_count,
      .causal = attention->causal,
      .window = attention->window,
      .has_sinks = attention->has_sinks,
      .zeroes_masked_rows = attention->undefined_rows != UNDEFINED_ROWS_NAN || !attention->keys,
      .zeroes_undefined_rows = attention->undefined_rows == UNDEFINED_ROWS_ZERO,
      .parts = 1};
  return launch;
}

// Those that are left out get the queries' type, so that one kernel serves with and without them.
static void attach_terms(Planner *planner, Launch *launch, const Attention *attention) {
  static const int optional[] = {ATTEND_OUTPUT, ATTEND_MASK, ATTEND_BIAS, ATTEND_SINKS};
  for (size_t i = 0; i < COUNT_OF(optional); i++)
    launch->operands[optional[i]].type = attention->query.tensor->type;
  attach_heads(planner, launch, ATTEND_MASK, &attention->mask);
  attach_heads(planner, launch, ATTEND_BIAS, &attention->bias);
  attach_heads(planner, launch, ATTEND_CONDITION, &attention->condition);
}

// ---- The tiled kernel

typedef struct {
  int rows, columns;
  int tiles, parts;
} Tiling;

static Tiling tile_by(const Attention *attention, int rows) {
  const int columns = attention->value_size > FEW_COLUMNS ? MANY_COLUMNS : FEW_COLUMNS;
  const int down = divide_up(attention->heads / attention->key_heads * attention->queries, rows),
            across = divide_up(attention->value_size, columns);
  return (Tiling){rows, columns, attention->batch * attention->key_heads * down * across, 1};
}

// Low tiles where high ones would be half empty or too few. If those are still too few, as for one
// token, the keys are shared out: on the device, by how many of them are visible.
static Tiling choose_tiling(const Attention *attention, int units) {
  Tiling tiling = tile_by(attention, MANY_ROWS);
  const int rows = attention->heads / attention->key_heads * attention->queries;
  if (rows > MANY_ROWS / 2 && tiling.tiles >= units) return tiling;
  tiling = tile_by(attention, FEW_ROWS);
  const bool has_window = attention->causal && attention->window > 0;
  const int64_t keys =
      has_window ? clamp((int64_t)attention->window + attention->queries, 0, attention->keys)
                 : attention->keys;
  const int parts = (int)clamp(GROUPS_PER_UNIT * units / tiling.tiles, 0,
                               clamp(keys / BLOCK_KEYS, 0, MOST_PARTS));
  // With fewer, joining them takes about as long as they save.
  if (parts > 3) tiling.parts = parts;
  return tiling;
}

static void emit_tiles(Planner *planner, const Attention *attention, Tiling tiling) {
  Launch launch = launch_for(attention);
  OWN_ARGUMENTS(Attending, launch.arguments)->parts = tiling.parts;
  const int64_t rows = (int64_t)attention->batch * attention->heads * attention->queries;
  Launch merging = launch_over(rows * attention->value_size);
  merging.arguments.of = launch.arguments.of;
  launch.groups = tiling.tiles * tiling.parts;
  launch.threads = THREADS;
  launch.shares_memory = true;
  attach_terms(planner, &launch, attention);
  attach_heads(planner, &launch, ATTEND_QUERY, &attention->query);
  attach_heads(planner, &launch, ATTEND_KEY, &attention->key);
  attach_heads(planner, &launch, ATTEND_VALUE, &attention->value);
  attach(planner, &launch, ATTEND_KEY_COUNTS, attention->key_counts);
  attach(planner, &launch, ATTEND_SINKS, attention->sinks);
  if (tiling.parts > 1) {
    const gimbal_tensor parts = add_temporary(
        planner, GIMBAL_FLOAT, rows * tiling.parts * (attention->value_size + PART_EXTRAS));
    attach(planner, &launch, ATTEND_FLOATS, &parts);
    attach(planner, &merging, ATTEND_FLOATS, &parts);
  }
  attach_heads(planner, tiling.parts > 1 ? &merging : &launch, ATTEND_OUTPUT, &attention->output);
  char definitions[64];
  snprintf(definitions, sizeof definitions, "#define ROWS %d\n#define SPAN %d\n", tiling.rows / 16,
           tiling.columns / 16);
  emit(planner, &launch,
       (KernelSource){definitions, scores_source, attend_source, attention_arguments_source});
  if (tiling.parts > 1)
    emit(planner, &merging,
         (KernelSource){"", scores_source, merge_parts_source, attention_arguments_source});
}

// ---- Two products around a softmax, all in floats

// Both ways are priced in operations of the tiled kernel. An H100 is taken to do 20 of those in a
// picosecond, to move 2.5 bytes, and to do 8 times as many with TF32; a launch takes 2
// microseconds. So ViT-S at batch 32, whose 197 tokens fill the tiles badly, is estimated at 160
// microseconds in tiles and 120 in products. BERT-base with 128 tokens is at 80 and 125.
static bool prefers_products(const Planner *planner, const Attention *attention, Tiling tiling) {
  enum { PER_BYTE = 8, TF32_GAIN = 8, LAUNCHES = 6, PER_LAUNCH_AND_UNIT = 300000 };
  const Settings *settings = planner->settings;
  const bool has_tf32 =
      settings->is_fast && settings->allows_tf32 && settings->vendor->plan_product;
  // The tiles compute the scores again for each of their widths.
  if (!has_tf32 && attention->value_size <= MANY_COLUMNS) return false;
  if (attention->key_counts || attention->causal || attention->window || attention->has_sinks)
    return false;
  const double heads = (double)attention->batch * attention->heads,
               sizes = attention->key_size + attention->value_size,
               keys = (double)round_up(attention->keys, KEY_MULTIPLE),
               scores = heads * attention->queries * keys,
               copied = heads * (attention->queries + keys) * sizes;
  const double in_tiles = 2.0 * tiling.tiles * tiling.rows *
                          (double)round_up(attention->keys, BLOCK_KEYS) *
                          (attention->key_size + tiling.columns),
               in_products = 2 * scores * sizes / (has_tf32 ? TF32_GAIN : 1) +
                             PER_BYTE * sizeof(float) * (4 * scores + 3 * copied) +
                             (double)LAUNCHES * PER_LAUNCH_AND_UNIT * planner->device->traits.units;
  return scores <= MOST_SCORES && copied <= MOST_SCORES && in_products < in_tiles;
}

// A library wants one stride from each matrix to the next, which heads side by side do not have.
static gimbal_tensor pack(Planner *planner, const Attention *attention, Copying copying) {
  copying.batch = attention->batch;
  copying.heads = attention->heads;
  const gimbal_tensor packed = add_temporary(
      planner, GIMBAL_FLOAT, copying.batch * copying.heads * copying.rows * copying.columns);
  copying.to = dense_heads(&packed, copying.heads, copying.rows, copying.columns);
  emit_copy(planner, &copying);
  return packed;
}

// The right matrices are dense, or dense when transposed.
static gimbal_tensor multiply(Planner *planner, const gimbal_tensor *left,
                              const gimbal_tensor *right, Product product) {
  const gimbal_tensor output =
      add_temporary(planner, GIMBAL_FLOAT, product.batches * product.rows * product.columns);
  product.left_batches = layout_of(&(Axis){product.batches, product.rows * product.depth}, 1);
  product.right_batches = layout_of(&(Axis){product.batches, product.depth * product.columns}, 1);
  product.left_row = product.depth;
  product.left_depth = 1;
  product.alpha = 1;
  emit_product(planner, &(Multiplication){left, right, NULL, &output, product});
  return output;
}

static void emit_products(Planner *planner, const Attention *attention) {
  const int queries = attention->queries, keys = (int)round_up(attention->keys, KEY_MULTIPLE);
  const int key_size = attention->key_size, value_size = attention->value_size;
  const int batches = attention->batch * attention->heads;
  Copying padded = {attention->key, .rows = keys, .columns = key_size,
                    .group = attention->heads / attention->key_heads,
                    .padding = keys - attention->keys};
  const gimbal_tensor query =
      pack(planner, attention, (Copying){attention->query, .rows = queries, .columns = key_size});
  const gimbal_tensor key = pack(planner, attention, padded);
  const gimbal_tensor scores = multiply(
      planner, &query, &key,
      (Product){queries, keys, key_size, batches, .right_depth = 1, .right_column = key_size});

  Launch launch = launch_for(attention);
  OWN_ARGUMENTS(Attending, launch.arguments)->score_stride = keys;
  launch.groups = batches * queries;
  launch.threads = ROW_THREADS;
  launch.shares_memory = true;
  attach_terms(planner, &launch, attention);
  attach(planner, &launch, ATTEND_FLOATS, &scores);
  emit(planner, &launch,
       (KernelSource){scores_source, row_source, weigh_scores_source, attention_arguments_source});

  padded.from = attention->value;
  padded.columns = value_size;
  const gimbal_tensor value = pack(planner, attention, padded);
  const gimbal_tensor output = multiply(
      planner, &scores, &value,
      (Product){queries, value_size, keys, batches, .right_depth = value_size, .right_column = 1});
  emit_copy(planner,
            &(Copying){dense_heads(&output, attention->heads, queries, value_size),
                       attention->output, attention->batch, attention->heads, queries, value_size});
}

void emit_attention(Planner *planner, const Attention *attention) {
  if (planner->has_failed || !attention->output.tensor->bytes) return;
  const Vendor *vendor = planner->settings->vendor;
  const bool has_scores = attention->keys && attention->key_size;
  if (has_scores && vendor->plan_attention && vendor->plan_attention(planner, attention)) return;
  const Tiling tiling = choose_tiling(attention, planner->device->traits.units);
  if (has_scores && prefers_products(planner, attention, tiling))
    emit_products(planner, attention);
  else
    emit_tiles(planner, attention, tiling);
}
