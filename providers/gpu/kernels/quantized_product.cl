// Weights of BITS bits, with a scale and a zero point for each block of a column. With ROWS of 0
// the kernel writes them out as reals. Otherwise it multiplies so many rows by them as they are.

enum { IN_WORD = 32 / BITS, MASK = (1 << BITS) - 1 };

FUNCTION float read_zero(const QuantizedProduct *job, Operands operands, int column, int block) {
  if (!operands.at[ZERO_POINTS]) return 1 << (BITS - 1);
  if (REAL_ZEROS) return READ(ZERO_POINTS, column * job->blocks + block);
  const int byte = column * ((job->blocks * BITS + 7) / 8) + block * BITS / 8;
  return OPERAND(unsigned char, ZERO_POINTS)[byte] >> (block * BITS % 8) & MASK;
}

// The level goes into the last bits of 2^23, since GPUs convert integers slowly.
FUNCTION float less_zero(unsigned word, int index, float zero) {
  const float raised = FLOAT_OF(0x4b000000 | (word >> (index * BITS) & MASK));
  return REAL_ZEROS ? raised - 8388608.0f - zero : raised - (8388608.0f + zero);
}

#if !ROWS
KERNEL {
  const Operands operands = OPERANDS;
  const QuantizedProduct *job = OWN_ARGUMENTS(const QuantizedProduct, arguments);
  if (POSITION >= arguments.count) return;
  const int position = POSITION * WIDTH, column = position / job->depth, k = position % job->depth;
  const int block = k >> job->block_shift;
  const float scale = READ(SCALES, column * job->blocks + block);
  const float zero = read_zero(job, operands, column, block);
  GLOBAL const unsigned *words =
      OPERAND(unsigned, LEVELS) + column * ((job->blocks << job->block_shift) / IN_WORD) + k / IN_WORD;
  Vector weights;
  EACH(i, WIDTH) weights.at[i] = less_zero(words[i / IN_WORD], (k + i) % IN_WORD, zero) * scale;
  WRITE_VECTOR(TARGET, position, weights);
}
#else
// A thread reads one load of WORDS words from each of its columns at a time, all from one block.
enum { IN_LOAD = WORDS * IN_WORD, RESULTS = ROWS * TEAM_COLUMNS };

typedef struct {
  unsigned words[4];
  float scale, zero;
} Load;

FUNCTION Load read_load(const QuantizedProduct *job, Operands operands, int column, int k) {
  const int index = column * ((job->blocks << job->block_shift) / IN_LOAD) + k / IN_LOAD;
  Load load;
#if WORDS == 4
  const uint4 loaded = OPERAND(uint4, LEVELS)[index];
  load.words[0] = loaded.x;
  load.words[1] = loaded.y;
  load.words[2] = loaded.z;
  load.words[3] = loaded.w;
#else
  EACH(i, WORDS) load.words[i] = OPERAND(unsigned, LEVELS)[index * WORDS + i];
#endif
  load.scale = READ(SCALES, column * job->blocks + (k >> job->block_shift));
  load.zero = read_zero(job, operands, column, k >> job->block_shift);
  return load;
}

// Rows and columns past the last repeat it, and their sums are dropped.
FUNCTION void add_products(const QuantizedProduct *job, Operands operands, int first_row,
                           int first_column, int k, float *sums) {
  Load loads[TEAM_COLUMNS];
  EACH(c, TEAM_COLUMNS) loads[c] = read_load(job, operands, min(first_column + c, job->columns - 1), k);
  float unscaled[RESULTS] = {0};
  EACH(part, IN_LOAD / WIDTH) {
    Vector inputs[ROWS];
    EACH(r, ROWS) {
      const int start = min(first_row + r, job->rows - 1) * job->depth, at = k + part * WIDTH;
      inputs[r] = at < job->depth ? READ_VECTOR(SOURCE, start + at) : repeated(0);
    }
    EACH(c, TEAM_COLUMNS) EACH(i, WIDTH) {
      const int at = part * WIDTH + i;
      const float weight = less_zero(loads[c].words[at / IN_WORD], at % IN_WORD, loads[c].zero);
      EACH(r, ROWS) unscaled[r * TEAM_COLUMNS + c] += inputs[r].at[i] * weight;
    }
  }
  EACH(i, RESULTS) sums[i] += unscaled[i] * loads[i % TEAM_COLUMNS].scale;
}

KERNEL {
  const Operands operands = OPERANDS;
  const QuantizedProduct *job = OWN_ARGUMENTS(const QuantizedProduct, arguments);
  SHARED float partials[RESULTS][THREADS + 1];
  const int lanes = job->lanes, teams = THREADS / lanes, width = teams * TEAM_COLUMNS;
  const int down = (job->rows + ROWS - 1) / ROWS;
  const int first_row = GROUP % down * ROWS, first_column = GROUP / down * width;

  float sums[RESULTS] = {0};
  const int team = THREAD / lanes, own_column = first_column + team * TEAM_COLUMNS;
  const int end = team < teams && own_column < job->columns ? job->depth : 0;
  for (int k = THREAD % lanes * IN_LOAD; k < end; k += lanes * IN_LOAD)
    add_products(job, operands, first_row, own_column, k, sums);
  EACH(i, RESULTS) partials[i][THREAD] = sums[i];
  BARRIER;

  for (int result = THREAD; result < ROWS * width; result += THREADS) {
    const int r = result / width, c = result % width;
    const int row = first_row + r, column = first_column + c;
    if (row >= job->rows || column >= job->columns) continue;
    float sum = 0;
    for (int lane = 0; lane < lanes; lane++)
      sum += partials[r * TEAM_COLUMNS + c % TEAM_COLUMNS][c / TEAM_COLUMNS * lanes + lane];
    if (operands.at[COLUMN_BIAS]) sum += READ(COLUMN_BIAS, column);
    WRITE(TARGET, row * job->columns + column, sum);
  }
}
#endif
