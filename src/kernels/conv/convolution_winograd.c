// Winograd's convolution. The inputs of a block of tiles are transformed once. Then, for each panel
// of output channels, all points are multiplied and transformed back while they are in the cache.
//
// With dilation, a tile's pixels lie that far apart, and the tiles interleave.
#include "kernels/conv/convolution_method.h"
#include "kernels/conv/winograd.h"
#include "kernels/conv/winograd_guard.h"
#include "kernels/matmul/gemm.h"

#include <math.h>
#include <string.h>

enum {
  // With few channels, the points of a small block stay in the second-level cache. With many they
  // cannot, and a large block makes the most of each weight that is fetched, unless few outputs
  // leave the weights in that cache. The last was measured on Ice Lake.
  CACHED_CHANNELS = 128,
  FEW_TILES = 30,
  MANY_TILES = 66,
  MOST_TILES = 2 * MANY_TILES, // Blocks are rounded up to whole groups of rows
  STRIDED_MATRICES = 16,
  TILES_AHEAD = 2, // Whose outputs are prefetched
};

typedef struct {
  int64_t image, y, x;
  WinogradOutput output; // At the first channel
  OutputSet spoiled;
} Tile;

typedef struct {
  _Alignas(CACHE_LINE) Tile tiles[MOST_TILES];
  int64_t count;
  int64_t piece, group; // Whose points these are
  // A tile that lacks its last row or column of outputs needs no last row or column of points. The
  // tiles are sorted so that those which need the one, the other or both are each a run.
  int64_t full_height_end, full_width_begin, full_width_end;
  bool has_spoiled;
  float *points, *sums, *squares;
} Block;

typedef struct {
  const Convolution *job;
  const WinogradTransforms *transforms;
  int tile, size, sum_size; // Outputs, points and their sums along one side
  int64_t tiles_down, tiles_across, tiles;
  int64_t inputs, outputs, panels;  // Of a group
  int64_t pieces;                   // Blocks of tiles
  int64_t input_stride, sum_stride; // From one point to the next
  Block *blocks;                    // Per worker
  const float *zeros, *shares;
} Plan;

static int64_t tile_start(const Plan *plan, const WindowAxis *axis, int64_t index) {
  return index / axis->dilation * plan->tile * axis->dilation + index % axis->dilation;
}

static int outputs_from(const Plan *plan, const WindowAxis *axis, int64_t start) {
  return (int)min_i64(ceil_div(max_i64(axis->output - start, 0), axis->dilation), plan->tile);
}

static Tile locate_tile(const Plan *plan, int64_t index) {
  const Convolution *job = plan->job;
  const WindowAxis *down = &job->shape.window.axes[0], *across = &job->shape.window.axes[1];
  const int64_t row = index / plan->tiles_across, channels = job->shape.output_channels;
  Tile tile = {row / plan->tiles_down, tile_start(plan, down, row % plan->tiles_down),
               tile_start(plan, across, index % plan->tiles_across)};
  const int64_t pixel = (tile.image * down->output + tile.y) * across->output + tile.x;
  tile.output = (WinogradOutput){job->output + pixel * channels,
                                 across->dilation * channels,
                                 down->dilation * across->output * channels,
                                 outputs_from(plan, down, tile.y),
                                 outputs_from(plan, across, tile.x),
                                 .epilogue = epilogue_at(job->epilogue, pixel, 0)};
  return tile;
}

static void gather_tiles(const Plan *plan, int64_t first, int64_t end, Block *block) {
  Tile tiles[MOST_TILES];
  for (int64_t i = first; i < end; i++)
    tiles[i - first] = locate_tile(plan, i);
  int64_t ends[4];
  block->count = 0;
  for (int kind = 0; kind < 4; kind++) {
    for (const Tile *tile = tiles; tile < tiles + (end - first); tile++)
      if ((tile->output.rows == plan->tile) == (kind < 2) &&
          (tile->output.columns == plan->tile) == (kind == 1 || kind == 2))
        block->tiles[block->count++] = *tile;
    ends[kind] = block->count;
  }
  block->full_width_begin = ends[0];
  block->full_height_end = ends[1];
  block->full_width_end = ends[2];
}

static void point_at_pixels(const Plan *plan, const Tile *tile, const float **pixel) {
  const ConvolutionShape *shape = &plan->job->shape;
  const WindowAxis *down = &shape->window.axes[0], *across = &shape->window.axes[1];
  const int64_t channels = shape->input_channels;
  for (int64_t i = 0, y = tile->y * down->stride - down->pad; i < plan->size;
       i++, y += down->dilation) {
    const uint64_t width = y >= 0 && y < down->input ? across->input : 0;
    const int64_t row = (tile->image * down->input + y) * across->input;
    for (int64_t j = 0, x = tile->x * across->stride - across->pad; j < plan->size;
         j++, x += across->dilation)
      *pixel++ = (uint64_t)x < width ? plan->job->input + (row + x) * channels : plan->zeros;
  }
}

static void guard_tile(const Plan *plan, Block *block, int64_t index, const float *const *pixels) {
  Tile *tile = &block->tiles[index];
  const TileInputs inputs = {
      .pixels = pixels,
      .size = plan->size,
      .stride = (int)plan->job->shape.window.axes[0].stride,
      .rows = tile->output.rows,
      .columns = tile->output.columns,
      .channels = {block->group * plan->inputs, (block->group + 1) * plan->inputs},
      .squares = block->squares,
      .shares = plan->shares,
      .share_stride = plan->job->shape.input_channels};
  tile->spoiled = winograd_guard_kernels()->find_spoiled(&inputs);
  block->has_spoiled |= tile->spoiled != 0;
}

// Writes [slice][point][tile][WINOGRAD_SLICE], the order in which the products read them.
static void transform_inputs(const Plan *plan, Block *block) {
  const WindowAxis *across = &plan->job->shape.window.axes[1];
  const int64_t ahead = (across->dilation > 1 ? 1 : plan->tile * across->stride) *
                        plan->job->shape.input_channels * (int64_t)sizeof(float);
  block->has_spoiled = false;
  for (int64_t i = 0; i < block->count; i++) {
    const float *pixels[MOST_WINOGRAD_POINTS];
    point_at_pixels(plan, &block->tiles[i], pixels);
    float *points = block->points + i * WINOGRAD_SLICE;
    for (int64_t first = 0; first < plan->inputs; first += WINOGRAD_SLICE) {
      plan->transforms->input(pixels, block->group * plan->inputs + first,
                              min_i64(WINOGRAD_SLICE, plan->inputs - first), points,
                              plan->input_stride, block->squares + first, ahead);
      points += plan->size * plan->size * plan->input_stride;
    }
    guard_tile(plan, block, i, pixels);
  }
}

static void list_spoiled(const Plan *plan, const Tile *tile, PlainOutputs *list) {
  const WindowAxis *down = &plan->job->shape.window.axes[0], *across = down + 1;
  const float *pixels[MOST_WINOGRAD_POINTS];
  point_at_pixels(plan, tile, pixels);
  for (int y = 0; y < tile->output.rows; y++) {
    for (int x = 0; x < tile->output.columns; x++) {
      if (!(tile->spoiled >> (y * 4 + x) & 1)) continue;
      const int64_t row = tile->image * down->output + tile->y + y * down->dilation;
      const float **window = pixels + (y * plan->size + x) * down->stride;
      for (int tap = 0; tap < WINOGRAD_TAPS; tap++)
        list->windows[list->count][tap] = window[tap / 3 * plan->size + tap % 3];
      list->pixels[list->count++] = row * across->output + tile->x + x * across->dilation;
    }
  }
}

static void replace_spoiled(const Plan *plan, const Block *block, int64_t panel) {
  const int64_t width = gemm_kernels()->panel_width;
  const int64_t first = block->group * plan->outputs + panel % plan->panels * width;
  PlainOutputs list = {
      .job = plan->job,
      .shares = plan->shares,
      .panel = panel,
      .first_input = block->group * plan->inputs,
      .outputs = {first, min_i64(first + width, (block->group + 1) * plan->outputs)}};
  for (int64_t i = 0; i < block->count; i++) {
    if (block->tiles[i].spoiled) list_spoiled(plan, &block->tiles[i], &list);
    const bool is_full = list.count + plan->tile * plan->tile > MOST_PLAIN_PIXELS;
    if (is_full || (list.count > 0 && i == block->count - 1)) {
      compute_plainly(&list);
      list.count = 0;
    }
  }
}

// `panel` counts through all the groups.
static void multiply_panel(const Plan *plan, const Block *block, int64_t panel) {
  const int64_t width = gemm_kernels()->panel_width;
  const bool are_bare = plan->job->filter.method == &winograd_bare_convolution;
  const int64_t matrices = winograd_matrices(plan->job->filter.method);
  WinogradProducts slice = {plan->size,
                            block->count,
                            .last_row_end = block->full_height_end,
                            .last_begin = block->full_width_begin,
                            .last_end = block->full_width_end,
                            .inputs = block->points,
                            .input_stride = plan->input_stride,
                            .are_bare = are_bare,
                            .sums = block->sums,
                            .sum_stride = plan->sum_stride};
  for (int64_t first = 0; first < plan->inputs; first += WINOGRAD_SLICE) {
    slice.depth = min_i64(WINOGRAD_SLICE, plan->inputs - first);
    slice.weights = plan->job->filter.packed + (panel * plan->inputs + first) * matrices * width;
    slice.accumulate = first > 0;
    winograd_product_kernels()->multiply(&slice);
    slice.inputs += plan->size * plan->size * plan->input_stride;
  }
}

// The points that meet the same weights follow each other.
static void multiply_strided_slice(const Plan *plan, const Block *block, const float *points,
                                   GemmBlock product) {
  static const struct {
    int count, points[2];
  } of_tap[4] = {{1, {0}}, {2, {1, 3}}, {1, {4}}, {1, {2}}};
  static const int sum_of_point[5] = {0, 0, 1, 2, 2};
  const GemmKernels *kernels = gemm_kernels();
  unsigned started = product.accumulate ? ~0u : 0;
  for (int matrix = 0; matrix < STRIDED_MATRICES; matrix++, product.b = product.b_next) {
    const int down = matrix / 4, across = matrix % 4;
    product.b_next = product.b + product.depth * kernels->panel_width;
    for (int i = 0; i < of_tap[down].count * of_tap[across].count; i++) {
      const int y = of_tap[down].points[i / of_tap[across].count],
                x = of_tap[across].points[i % of_tap[across].count],
                sum = sum_of_point[y] * 3 + sum_of_point[x];
      const int64_t first = x > 2 ? block->full_width_begin : 0,
                    end = y > 2   ? block->full_height_end
                          : x > 2 ? block->full_width_end
                                  : block->count;
      product.rows = end - first;
      product.a = points + (y * 5 + x) * plan->input_stride + first * WINOGRAD_SLICE;
      product.c = block->sums + sum * plan->sum_stride + first * product.c_stride;
      product.accumulate = started >> sum & 1;
      started |= 1u << sum;
      kernels->multiply(&product);
    }
  }
}

static void multiply_strided_panel(const Plan *plan, const Block *block, int64_t panel) {
  const int64_t width = gemm_kernels()->panel_width;
  for (int64_t first = 0; first < plan->inputs; first += WINOGRAD_SLICE)
    multiply_strided_slice(
        plan, block, block->points + first / WINOGRAD_SLICE * 25 * plan->input_stride,
        (GemmBlock){.columns = width,
                    .depth = min_i64(WINOGRAD_SLICE, plan->inputs - first),
                    .a_stride = WINOGRAD_SLICE,
                    .b = plan->job->filter.packed +
                         (panel * plan->inputs + first) * STRIDED_MATRICES * width,
                    .c_stride = width,
                    .accumulate = first > 0});
}

// A task is one panel of one block. A worker keeps the points that it has transformed, as its next
// task usually needs the same.
static void convolve_panel(void *context, int64_t index, int worker) {
  const Plan *plan = context;
  const int64_t width = gemm_kernels()->panel_width, height = gemm_kernels()->tile_rows;
  const int64_t groups = plan->job->shape.groups, piece = index / plan->panels / groups;
  const int64_t group = index / plan->panels % groups, column = index % plan->panels * width;
  Block *block = &plan->blocks[worker];
  // The sums that no output needs are still added up, and must not be slow subnormal numbers.
  if (block->piece < 0)
    memset(block->sums, 0, plan->sum_stride * plan->sum_size * plan->sum_size * sizeof(float));
  if (block->piece != piece)
    gather_tiles(plan, share_start(piece, plan->pieces, plan->tiles, height),
                 share_start(piece + 1, plan->pieces, plan->tiles, height), block);
  if (block->piece != piece || block->group != group) {
    block->piece = piece;
    block->group = group;
    transform_inputs(plan, block);
  }
  (plan->sum_size < plan->size ? multiply_strided_panel
                               : multiply_panel)(plan, block, index % (groups * plan->panels));
  for (int64_t i = 0; i < block->count; i++) {
    WinogradOutput *output = &block->tiles[i].output;
    output->first = group * plan->outputs + column;
    output->channels = (int)min_i64(width, plan->outputs - column);
    const bool wraps = i + TILES_AHEAD >= block->count;
    const float *soon = block->tiles[(i + TILES_AHEAD) % block->count].output.pixels;
    output->ahead = (soon - output->pixels + wraps * width) * (int64_t)sizeof(float);
    plan->transforms->output(block->sums + i * width, plan->sum_stride, output);
  }
  if (block->has_spoiled) replace_spoiled(plan, block, index % (groups * plan->panels));
}

// With too few tiles to go round, workers share the panels, and each transforms the input itself.
static int64_t count_blocks(const Plan *plan, int workers) {
  const bool is_cached = plan->inputs <= CACHED_CHANNELS ||
                         plan->inputs * plan->outputs <= CACHED_CHANNELS * CACHED_CHANNELS;
  const int64_t count = ceil_div(plan->tiles, is_cached ? FEW_TILES : MANY_TILES);
  return min_i64(count < workers ? count : round_up(count, workers),
                 ceil_div(plan->tiles, gemm_kernels()->tile_rows));
}

int winograd_matrices(const ConvolutionMethod *method) {
  return method == &winograd_2_convolution      ? 4 * 3
         : method == &winograd_4_convolution    ? 6 * 3
         : method == &winograd_bare_convolution ? 3 * 3
                                                : STRIDED_MATRICES;
}

// Of the weights, which the table of shares follows.
static int64_t packed_size(const ConvolutionMethod *method, const ConvolutionShape *shape) {
  return gemm_packed_size(shape->input_channels * winograd_matrices(method),
                          shape->output_channels / shape->groups);
}

static void run_winograd(Pool *pool, Arena *scratch, const Convolution *job) {
  const ConvolutionShape *shape = &job->shape;
  const int64_t width = gemm_kernels()->panel_width, height = gemm_kernels()->tile_rows;
  const bool is_strided = job->filter.method == &winograd_strided_convolution;
  const int tile = is_strided || job->filter.method == &winograd_2_convolution ? 2 : 4,
            workers = pool_size(pool);
  const WinogradKernels *kernels = winograd_kernels();
  Plan plan = {job,
               is_strided  ? &kernels->strided
               : tile == 4 ? &kernels->tile_4
                           : &kernels->tile_2,
               tile,
               is_strided ? 5 : tile + 2,
               is_strided ? 3 : tile + 2,
               winograd_tiles(&shape->window.axes[0], tile),
               winograd_tiles(&shape->window.axes[1], tile),
               .inputs = shape->input_channels / shape->groups,
               .outputs = shape->output_channels / shape->groups,
               .zeros = NEW_ARRAY(scratch, float, shape->input_channels),
               .shares = job->filter.packed + packed_size(job->filter.method, shape)};
  plan.panels = ceil_div(plan.outputs, width);
  plan.tiles = shape->batch * plan.tiles_down * plan.tiles_across;
  plan.pieces = count_blocks(&plan, workers);
  const int64_t tiles =
      min_i64(ceil_div(ceil_div(plan.tiles, height), plan.pieces) * height, plan.tiles);
  const int64_t points = plan.size * plan.size;
  plan.input_stride = staggered(tiles * WINOGRAD_SLICE);
  plan.sum_stride = staggered(tiles * width);
  const int64_t points_size = ceil_div(plan.inputs, WINOGRAD_SLICE) * points * plan.input_stride;
  const int64_t sums_size = plan.sum_stride * plan.sum_size * plan.sum_size;
  plan.blocks = NEW_BUFFER(scratch, Block, workers);
  for (Block *block = plan.blocks; block < plan.blocks + workers; block++) {
    block->piece = -1;
    block->points = NEW_BUFFER(scratch, float, points_size);
    block->sums = NEW_BUFFER(scratch, float, sums_size);
    block->squares = NEW_BUFFER(scratch, float, round_up(plan.inputs, WINOGRAD_SLICE));
  }
  pool_run(pool, plan.pieces * shape->groups * plan.panels, convolve_panel, &plan);
}

// [panel][slice][matrix][channel][panel_width]
static void store_matrices(void (*store)(const float *, int64_t, float *), int matrices,
                           const ConvolutionShape *shape, const FilterPiece *piece, float *packed) {
  const int64_t channel =
      piece->panel * (shape->input_channels / shape->groups) + piece->first_channel;
  store(piece->rows, piece->channels, packed + channel * matrices * gemm_kernels()->panel_width);
}

static void tabulate_shares(const float *shares, int64_t channels, float *table) {
  for (int64_t channel = 0; channel < channels; channel++, table++) {
    float sum = 0, least = INFINITY;
    for (int tap = 0; tap < WINOGRAD_TAPS; tap++, shares++) {
      table[tap * channels] = *shares;
      sum += *shares;
      least = fminf(least, *shares);
    }
    table[MEAN_SHARE * channels] = sum / WINOGRAD_TAPS;
    table[LEAST_SHARE * channels] = least;
  }
}

static float *new_weights(const ConvolutionMethod *method, const FilterSource *source) {
  const int64_t size = packed_size(method, source->shape), channels = source->shape->input_channels;
  float *packed = filter_floats(source, size + SHARE_ROWS * channels);
  tabulate_shares(source->shares, channels, packed + size);
  return packed;
}

#define DEFINE_METHOD(form, store)                                                                 \
  static void store_##form(const ConvolutionShape *shape, const FilterPiece *piece,                \
                           float *packed) {                                                        \
    store_matrices(store, winograd_matrices(&winograd_##form##_convolution), shape, piece,         \
                   packed);                                                                        \
  }                                                                                                \
  static void pack_##form(const FilterSource *source) {                                            \
    float *packed = new_weights(&winograd_##form##_convolution, source);                           \
    filter_visit(source, WINOGRAD_SLICE, store_##form, packed);                                    \
  }                                                                                                \
  const ConvolutionMethod winograd_##form##_convolution = {pack_##form, run_winograd};
DEFINE_METHOD(2, winograd_kernels()->tile_2.weights)
DEFINE_METHOD(4, winograd_kernels()->tile_4.weights)
DEFINE_METHOD(bare, winograd_product_kernels()->bare_weights)
DEFINE_METHOD(strided, winograd_kernels()->strided.weights)
