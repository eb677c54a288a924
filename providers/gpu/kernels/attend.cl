// Attention whose scores never leave the group. A group takes a tile of rows, and goes through its
// part of their visible keys a block at a time. Each row keeps its largest score so far, and its
// sum of weights and its output shrink when that grows.
//
// The rows are the queries of all the heads that share one head's keys, so those are read once. In
// the two products a thread has ROWS rows, by 4 keys and then by SPAN of the output's columns.
// Between them each row is weighed by a team of its own.

enum {
  SIDE = 16,
  TILE = SIDE * ROWS,
  COLUMNS = SIDE * SPAN,
  KEY_SPAN = BLOCK_KEYS / SIDE,
  TEAM = THREADS / TILE,
  DEPTH = ROWS == 1 ? 64 : 32,             // So many columns of the keys are loaded at a time,
  SLICE = DEPTH * BLOCK_KEYS / COLUMNS,    // and so many rows of the values
  PITCH = DEPTH + 4,                       // Rows stay aligned, and begin in different banks
  SCORE_PITCH = BLOCK_KEYS + 4,
  // The queries and keys, or the scores and values. All stays under OpenCL's least, 32 kB.
  FOR_SCORING = (TILE + BLOCK_KEYS) * PITCH,
  FOR_MIXING = TILE * SCORE_PITCH + SLICE * COLUMNS,
  ROOM = FOR_SCORING > FOR_MIXING ? FOR_SCORING : FOR_MIXING,
};

// A GPU wants all of a thread's loads on their way together. A CPU only compiles that slowly.
#if defined(__OPENCL_VERSION__) && (defined(__x86_64__) || defined(__aarch64__))
enum { AT_ONCE = 1 };
#else
enum { AT_ONCE = 16 };
#endif

typedef struct {
  int begin, end;
} Keys;

typedef struct {
  int entry, key_head, part, first_column;
  int first_row, rows;
  int key_count;
  Keys keys; // That this part takes
} Tile;

FUNCTION Keys visible_keys(const Attending *job, int count, int query) {
  const int offset = max(job->offset + (job->offsets_by_count ? count : 0), 0);
  const int next = offset + query + 1, end = job->causal ? max(min(count, next), 0) : count;
  const Keys keys = {job->window > 0 && next > job->window ? min(next - job->window, end) : 0, end};
  return keys;
}

FUNCTION Tile find_tile(const Attending *job, Operands operands) {
  const int rows = job->queries * job->group, key_heads = job->heads / job->group;
  const int across = (job->value_size + COLUMNS - 1) / COLUMNS, down = (rows + TILE - 1) / TILE;
  const int index = GROUP / job->parts / across;
  Tile tile;
  tile.part = GROUP % job->parts;
  tile.first_column = GROUP / job->parts % across * COLUMNS;
  // The last queries see the most keys, so they start first.
  tile.first_row = (down - 1 - index % down) * TILE;
  tile.rows = min((int)TILE, rows - tile.first_row);
  tile.key_head = index / down % key_heads;
  tile.entry = index / down / key_heads;
  GLOBAL const int *counts = OPERAND(int, ATTEND_KEY_COUNTS);
  tile.key_count = counts ? counts[tile.entry] : job->keys;
  const int last_row = tile.first_row + tile.rows - 1;
  const int begin = visible_keys(job, tile.key_count, tile.first_row / job->group).begin,
            end = visible_keys(job, tile.key_count, last_row / job->group).end;
  const int step = job->parts * BLOCK_KEYS, share = (end - begin + step - 1) / step * BLOCK_KEYS;
  tile.keys.begin = begin + tile.part * share;
  tile.keys.end = min(tile.keys.begin + share, end);
  return tile;
}

// Rows past the tile's end stand for its last one.
FUNCTION int query_of(const Attending *job, Tile tile, int row) {
  return (tile.first_row + min(row, tile.rows - 1)) / job->group;
}
FUNCTION int head_of(const Attending *job, Tile tile, int row) {
  return tile.key_head * job->group + (tile.first_row + min(row, tile.rows - 1)) % job->group;
}

// Both loads repeat the last key and column past their ends, so that no branch holds them up. What
// comes of those is never used, except in a score's sum, where they become zeros.
FUNCTION void load_factors(const Attending *job, Operands operands, Tile tile, int block, int depth,
                           LOCAL const int *query_starts, LOCAL float *room) {
  const int own = THREAD % DEPTH, column = min(depth + own, job->key_size - 1);
  const int start = row_start(&job->key, tile.entry, tile.key_head, 0) + column * job->key.column;
  const bool counts = column == depth + own;
#pragma unroll AT_ONCE
  for (int i = 0; i < TILE * DEPTH / THREADS; i++) {
    const int row = THREAD / DEPTH + i * (THREADS / DEPTH);
    const float x = READ(ATTEND_QUERY, query_starts[row] + column * job->query.column);
    room[row * PITCH + own] = counts ? job->scale * x : 0;
  }
#pragma unroll AT_ONCE
  for (int i = 0; i < BLOCK_KEYS * DEPTH / THREADS; i++) {
    const int key = THREAD / DEPTH + i * (THREADS / DEPTH);
    const float x = READ(ATTEND_KEY, start + min(block + key, tile.keys.end - 1) * job->key.row);
    room[(TILE + key) * PITCH + own] = counts ? x : 0;
  }
}

FUNCTION void load_values(const Attending *job, Operands operands, Tile tile, int first,
                          LOCAL float *values) {
  const int column = min(tile.first_column + THREAD % COLUMNS, job->value_size - 1);
  const int start =
      row_start(&job->value, tile.entry, tile.key_head, 0) + column * job->value.column;
#pragma unroll AT_ONCE
  for (int i = 0; i < SLICE * COLUMNS / THREADS; i++) {
    const int key = first + THREAD / COLUMNS + i * (THREADS / COLUMNS);
    values[i * THREADS + THREAD] =
        READ(ATTEND_VALUE, start + min(key, tile.keys.end - 1) * job->value.row);
  }
}

// A thread's rows, keys and columns. The last come in fours, which are loaded at once.
FUNCTION int own_row(int i) { return THREAD / SIDE + i * SIDE; }
FUNCTION int own_key(int j) { return THREAD % SIDE + j * SIDE; }
FUNCTION int own_column(int j) { return (THREAD % SIDE + j / 4 * SIDE) * 4 + j % 4; }

FUNCTION void multiply_factors(LOCAL const float *room, float *scores) {
#pragma unroll 1
  for (int depth = 0; depth < DEPTH; depth += 4)
#pragma unroll
    for (int i = 0; i < ROWS * KEY_SPAN; i++)
#pragma unroll
      for (int k = 0; k < 4; k++)
        scores[i] += room[own_row(i / KEY_SPAN) * PITCH + depth + k] *
                     room[(TILE + own_key(i % KEY_SPAN)) * PITCH + depth + k];
}

// A key that is hidden by its position has a negative weight, and its value is not looked at.
FUNCTION void mix_values(LOCAL const float *weights, LOCAL const float *values, float *outputs) {
#pragma unroll 1
  for (int key = 0; key < SLICE; key += 4)
#pragma unroll
    for (int i = 0; i < 4 * ROWS; i++) {
      const float weight = weights[own_row(i / 4) * SCORE_PITCH + key + i % 4];
#pragma unroll
      for (int j = 0; j < SPAN; j++) {
        const float sum =
            outputs[i / 4 * SPAN + j] + weight * values[(key + i % 4) * COLUMNS + own_column(j)];
        outputs[i / 4 * SPAN + j] = weight < 0 ? outputs[i / 4 * SPAN + j] : sum;
      }
    }
}

// What a member of a team knows of its row. The sum is only of its own keys.
typedef struct {
  Terms terms;
  Keys keys;
  float largest, sum;
} Softmax;

// The weights add up to at most 1, so the outputs overflow no sooner than the values do.
FUNCTION float weight_of(const Attending *job, float score, float largest) {
  return exp(score - shift_for(largest)) * (1.0f / (job->keys + 1));
}

FUNCTION Softmax begin_softmax(const Attending *job, Operands operands, Tile tile) {
  const int row = THREAD / TEAM, query = query_of(job, tile, row), head = head_of(job, tile, row);
  Softmax softmax = {find_terms(job, tile.entry, head, query),
                     visible_keys(job, tile.key_count, query), -INFINITY, 0};
  softmax.keys.end = row < tile.rows ? min(softmax.keys.end, tile.keys.end) : 0;
  if (job->has_sinks && tile.part == 0) {
    softmax.largest = operands.at[ATTEND_SINKS] ? READ(ATTEND_SINKS, head) : 0;
    if (THREAD % TEAM == 0) softmax.sum = weight_of(job, softmax.largest, softmax.largest);
  }
  return softmax;
}

// Turns a block's scores into weights, and says by how much each row's earlier ones shrink.
FUNCTION void weigh_block(const Attending *job, Operands operands, int block, Softmax *softmax,
                          LOCAL float *room, LOCAL float *partials, LOCAL float *shrinks) {
  LOCAL float *scores = room + THREAD / TEAM * SCORE_PITCH;
  const int begin = softmax->keys.begin - block, end = softmax->keys.end - block;
  float largest = softmax->largest;
#pragma unroll 1
  for (int i = 0; i < BLOCK_KEYS / TEAM; i++) {
    const int key = i * TEAM + THREAD % TEAM;
    if (key < begin || key >= end) continue;
    scores[key] = adjust_score(job, operands, softmax->terms, block + key, scores[key]);
    largest = fmax(largest, scores[key]);
  }
  partials[THREAD] = largest;
  BARRIER;
#pragma unroll
  for (int i = 0; i < TEAM; i++)
    largest = fmax(largest, partials[THREAD / TEAM * TEAM + i]);
  const float shrink = exp(softmax->largest - shift_for(largest));
  if (THREAD % TEAM == 0) shrinks[THREAD / TEAM] = shrink;
  softmax->largest = largest;
  softmax->sum *= shrink;
#pragma unroll 1
  for (int i = 0; i < BLOCK_KEYS / TEAM; i++) {
    const int key = i * TEAM + THREAD % TEAM;
    const bool is_hidden = key < begin || key >= end;
    const float weight = weight_of(job, scores[key], largest);
    scores[key] = is_hidden ? -1 : weight;
    softmax->sum += is_hidden ? 0 : weight;
  }
  BARRIER;
}

// Each team writes its row, whose outputs and sums are in shared memory.
FUNCTION void write_row(const Attending *job, Operands operands, Tile tile, float largest,
                        LOCAL const float *outputs, LOCAL const float *sums, int first_column) {
  const int row = THREAD / TEAM, query = query_of(job, tile, row), head = head_of(job, tile, row);
  float sum = 0;
#pragma unroll
  for (int i = 0; i < TEAM; i++)
    sum += sums[row * TEAM + i];
  const int start = row_start(&job->output, tile.entry, head, query);
  const int part =
      ((tile.entry * job->heads + head) * job->queries + query) * job->parts + tile.part;
  GLOBAL float *floats = OPERAND(float, ATTEND_FLOATS);
  const int first = floats ? part * (job->value_size + PART_EXTRAS) : 0;
#pragma unroll 1
  for (int i = 0; i < BLOCK_KEYS / TEAM; i++) {
    const int own = i * TEAM + THREAD % TEAM, column = first_column + own;
    if (row >= tile.rows || column >= job->value_size) continue;
    const float output = outputs[row * SCORE_PITCH + own];
    if (!floats) {
      WRITE(ATTEND_OUTPUT, start + column * job->output.column, normalize_by(job, sum, output));
      continue;
    }
    floats[first + column] = output;
    if (column) continue;
    floats[first + job->value_size] = largest;
    floats[first + job->value_size + 1] = sum;
  }
}

KERNEL {
  const Operands operands = OPERANDS;
  const Attending *job = OWN_ARGUMENTS(const Attending, arguments);
  SHARED float room[ROOM] __attribute__((aligned(16)));
  SHARED float partials[THREADS], shrinks[TILE];
  SHARED int query_starts[TILE];
  LOCAL float *values = room + TILE * SCORE_PITCH;
  const Tile tile = find_tile(job, operands);
  const bool has_rows = own_row(0) < tile.rows;
  if (THREAD < TILE)
    query_starts[THREAD] =
        row_start(&job->query, tile.entry, head_of(job, tile, THREAD), query_of(job, tile, THREAD));
  Softmax softmax = begin_softmax(job, operands, tile);
  float outputs[ROWS * SPAN] = {0};
  BARRIER;

  for (int block = tile.keys.begin; block < tile.keys.end; block += BLOCK_KEYS) {
    float scores[ROWS * KEY_SPAN] = {0};
    for (int depth = 0; depth < job->key_size; depth += DEPTH) {
      load_factors(job, operands, tile, block, depth, query_starts, room);
      BARRIER;
      if (has_rows) multiply_factors(room, scores);
      BARRIER;
    }
#pragma unroll
    for (int i = 0; i < ROWS * KEY_SPAN; i++)
      room[own_row(i / KEY_SPAN) * SCORE_PITCH + own_key(i % KEY_SPAN)] = scores[i];
    BARRIER;
    weigh_block(job, operands, block, &softmax, room, partials, shrinks);
#pragma unroll
    for (int i = 0; i < ROWS * SPAN; i++)
      outputs[i] *= shrinks[own_row(i / SPAN)];
#pragma unroll 1
    for (int key = 0; key < BLOCK_KEYS && block + key < tile.keys.end; key += SLICE) {
      load_values(job, operands, tile, block + key, values);
      BARRIER;
      if (has_rows) mix_values(room + key, values, outputs);
      BARRIER;
    }
  }

  partials[THREAD] = softmax.sum;
#pragma unroll
  for (int j = 0; j < SPAN; j += 4) {
#pragma unroll
    for (int i = 0; i < ROWS * 4; i++)
      room[own_row(i / 4) * SCORE_PITCH + own_column(i % 4)] = outputs[i / 4 * SPAN + j + i % 4];
    BARRIER;
    write_row(job, operands, tile, softmax.largest, room, partials, tile.first_column + j * SIDE);
    BARRIER;
  }
}
