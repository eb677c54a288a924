#include "ops/elementwise/elementwise.h"

#include "base/vectorize.h"
#include "tensor/convert.h"

#include <stdatomic.h>
#include <string.h>

enum {
  BUFFER_BYTES = 4096,
  DIRECT_TILE = 4096, // Elements, where nothing is buffered
  SHORT_ROW = 16,     // Shorter rows are joined in a buffer, where they fill whole vectors
  ADDITIONS_PER_TASK = 32768,
};

// The output's axes, innermost first, with neighbours merged where all inputs move alike. A tile is
// a rectangle of axes 0 and 1, and is contiguous in the output.
typedef struct {
  const Elementwise *job;
  int input_count, rank;
  int64_t dims[MAX_RANK], strides[MAX_OPERANDS][MAX_RANK];
  int64_t tile_columns, tile_rows;
  ElementType input_types[MAX_OPERANDS], output_type;
  size_t input_sizes[MAX_OPERANDS], output_size; // Of the tensors' own elements
  bool strided;
  atomic_bool refused;
} Walk;

typedef struct {
  _Alignas(64) char bytes[BUFFER_BYTES];
  // What it holds, which a broadcast input often needs again for the next tile.
  const void *source;
  int64_t count;
} Buffer;

static void merge_axes(Walk *walk) {
  const Tensor *output = walk->job->output;
  int64_t passed[MAX_OPERANDS] = {1, 1, 1};
  unsigned previous = ~0U;
  walk->rank = 0;
  for (int back = 1; back <= output->rank; back++) {
    int64_t size = output->dims[output->rank - back];
    if (size == 1) continue;
    unsigned moving = 0;
    for (int i = 0; i < walk->input_count; i++) {
      const Tensor *input = walk->job->inputs[i];
      moving |= (unsigned)(back <= input->rank && input->dims[input->rank - back] != 1) << i;
    }
    if (moving != previous) {
      for (int i = 0; i < walk->input_count; i++)
        walk->strides[i][walk->rank] = moving >> i & 1 ? passed[i] : 0;
      walk->dims[walk->rank++] = 1;
    }
    walk->dims[walk->rank - 1] *= size;
    for (int i = 0; i < walk->input_count; i++)
      passed[i] *= moving >> i & 1 ? size : 1;
    previous = moving;
  }
  for (; walk->rank < 2; walk->rank++) {
    walk->dims[walk->rank] = 1;
    for (int i = 0; i < walk->input_count; i++)
      walk->strides[i][walk->rank] = walk->rank == 0;
  }
}

static inline __attribute__((always_inline)) void spread_sized(const Operand *from, size_t size,
                                                               const Tile *tile, char *to) {
  for (int64_t row = 0; row < tile->rows; row++, to += tile->columns * size) {
    const char *source = (const char *)from->data + row * from->row_stride * size;
    if (from->step) {
      memcpy(to, source, tile->columns * size);
    } else {
      String element;
      memcpy(&element, source, size);
      if (size == sizeof(uint32_t)) {
        uint32_t word;
        memcpy(&word, source, sizeof word);
        FOR_EACH_INDEX(i, tile->columns)
          ((uint32_t *)to)[i] = word;
      } else {
        for (int64_t i = 0; i < tile->columns; i++)
          memcpy(to + i * size, &element, size);
      }
    }
  }
}

// Writes out the broadcast.
static void spread(const Operand *from, size_t size, const Tile *tile, void *to) {
  switch (size) {
  case 1: spread_sized(from, 1, tile, to); break;
  case 2: spread_sized(from, 2, tile, to); break;
  case 4: spread_sized(from, 4, tile, to); break;
  case 8: spread_sized(from, 8, tile, to); break;
  default: spread_sized(from, 16, tile, to);
  }
}

// Makes input `index` of the tile dense, and of the loop's type.
static void load(const Walk *walk, int index, Tile *tile, Buffer *buffer, void *spare) {
  Operand *operand = &tile->inputs[index];
  ElementType own = walk->job->inputs[index]->type, wanted = walk->input_types[index];
  bool dense = operand->step && (tile->rows == 1 || operand->row_stride == tile->columns);
  if (!dense || own != wanted) {
    if (buffer->source != operand->data || buffer->count < tile->count) {
      if (!dense)
        spread(operand, walk->input_sizes[index], tile, own == wanted ? buffer->bytes : spare);
      if (own != wanted)
        convert_elements(own, dense ? operand->data : spare, 0, wanted, buffer->bytes, 0,
                         tile->count);
      buffer->source = operand->data;
      buffer->count = tile->count;
    }
    operand->data = buffer->bytes;
  }
  operand->row_stride = tile->columns;
  operand->step = 1;
}

static void run_tile(Walk *walk, const int64_t *position, Buffer *buffers) {
  const Elementwise *job = walk->job;
  Tile tile = {.columns = min_i64(walk->tile_columns, walk->dims[0] - position[0]),
               .rows = min_i64(walk->tile_rows, walk->dims[1] - position[1]),
               .parameters = job->parameters};
  tile.count = tile.rows * tile.columns;
  void *spare = buffers[MAX_OPERANDS].bytes;
  for (int i = 0; i < walk->input_count; i++) {
    const int64_t *strides = walk->strides[i];
    int64_t offset = 0;
    for (int axis = 0; axis < walk->rank; axis++)
      offset += position[axis] * strides[axis];
    const char *data = (const char *)job->inputs[i]->data + offset * walk->input_sizes[i];
    tile.inputs[i] = (Operand){data, strides[1], strides[0]};
    if (!walk->strided) load(walk, i, &tile, &buffers[i], spare);
  }
  if (!walk->strided) {
    tile.rows = 1;
    tile.columns = tile.count;
  }
  int64_t start = 0;
  for (int axis = walk->rank - 1; axis >= 0; axis--)
    start = start * walk->dims[axis] + position[axis];
  bool converts = walk->output_type != job->output->type;
  tile.output = converts ? spare : (char *)job->output->data + start * walk->output_size;
  job->loop(&tile);
  if (converts)
    convert_elements(walk->output_type, spare, 0, job->output->type, job->output->data, start,
                     tile.count);
  if (tile.refused) atomic_store_explicit(&walk->refused, true, memory_order_relaxed);
}

static int64_t tile_extent(const Walk *walk, int axis) {
  return axis == 0 ? walk->tile_columns : axis == 1 ? walk->tile_rows : 1;
}

static void run_tiles(void *context, int64_t begin, int64_t end, int worker) {
  Walk *walk = context;
  Buffer buffers[MAX_OPERANDS + 1];
  for (int i = 0; i < MAX_OPERANDS; i++)
    buffers[i].source = NULL;
  int64_t position[MAX_RANK] = {0};
  for (int64_t axis = 0, rest = begin; rest > 0; axis++) {
    int64_t extent = tile_extent(walk, axis), count = ceil_div(walk->dims[axis], extent);
    position[axis] = rest % count * extent;
    rest /= count;
  }
  for (int64_t tile = begin; tile < end; tile++) {
    run_tile(walk, position, buffers);
    for (int axis = 0; axis < walk->rank; axis++) {
      position[axis] += tile_extent(walk, axis);
      if (position[axis] < walk->dims[axis]) break;
      position[axis] = 0;
    }
  }
}

// Notes the types, and returns the number of elements that a tile may have.
static int64_t plan_tiles(Walk *walk) {
  const Elementwise *job = walk->job;
  walk->output_type = job->output_type ? job->output_type : job->output->type;
  walk->output_size = type_size(job->output->type);
  bool converts = walk->output_type != job->output->type, broadcasts = false;
  size_t widest = type_size(walk->output_type);
  for (int i = 0; i < walk->input_count; i++) {
    const Tensor *input = job->inputs[i];
    walk->input_types[i] = job->input_types[i] ? job->input_types[i] : input->type;
    walk->input_sizes[i] = type_size(input->type);
    converts |= walk->input_types[i] != input->type;
    broadcasts |= input->count != job->output->count;
    widest = max_i64(widest, max_i64(walk->input_sizes[i], type_size(walk->input_types[i])));
  }
  walk->strided =
      job->takes_strides && !converts && (walk->dims[0] >= SHORT_ROW || walk->dims[1] == 1);
  return walk->strided || !(converts || broadcasts) ? DIRECT_TILE : BUFFER_BYTES / widest;
}

// Most calls in shape arithmetic and in decoders are one tile with nothing to buffer.
static bool as_one_tile(const Elementwise *job, Tile *tile) {
  const Tensor *output = job->output;
  if (output->count > DIRECT_TILE || (job->output_type && job->output_type != output->type))
    return false;
  for (int i = 0; i < MAX_OPERANDS && job->inputs[i]; i++) {
    const Tensor *input = job->inputs[i];
    bool whole = input->count == output->count;
    if (!whole && !(input->count == 1 && job->takes_strides)) return false;
    if (job->input_types[i] && job->input_types[i] != input->type) return false;
    tile->inputs[i] = (Operand){input->data, 0, whole};
  }
  tile->output = output->data;
  tile->count = tile->columns = output->count;
  tile->rows = 1;
  tile->parameters = job->parameters;
  tile->refused = false;
  return true;
}

bool map_elements(Pool *pool, const Elementwise *job) {
  if (job->output->count == 0) return true;
  Tile tile;
  if (as_one_tile(job, &tile)) {
    job->loop(&tile);
    return !tile.refused;
  }
  Walk walk;
  walk.job = job;
  walk.input_count = job->inputs[2] ? 3 : job->inputs[1] ? 2 : 1;
  atomic_init(&walk.refused, false);
  merge_axes(&walk);
  int64_t limit = plan_tiles(&walk);
  walk.tile_columns = min_i64(limit, walk.dims[0]);
  walk.tile_rows = min_i64(limit / walk.tile_columns, walk.dims[1]);
  int64_t tiles = 1;
  for (int axis = 0; axis < walk.rank; axis++)
    tiles *= ceil_div(walk.dims[axis], tile_extent(&walk, axis));
  int64_t cost = walk.tile_rows * walk.tile_columns * (job->cost + (walk.strided ? 1 : 2));
  pool_run_ranges(pool, tiles, ceil_div(ADDITIONS_PER_TASK, cost), run_tiles, &walk);
  return !atomic_load_explicit(&walk.refused, memory_order_relaxed);
}
