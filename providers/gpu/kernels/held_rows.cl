// Normalizes the rows of a sum of 1 + ADDENDS operands, which are read once: each thread holds
// VECTORS vectors in its registers. A row that a group cannot hold is cut into segments. One launch
// then MEASURES each of them, and a second MERGES those of a row, and reads them again.

enum { WARP = 32 };

FUNCTION float join(bool sums, float a, float b) { return sums ? a + b : larger(a, b); }

// Every thread brings a value, and gets the sum or the largest of those of its `lanes` threads.
FUNCTION float join_lanes(bool sums, LOCAL float *partials, int lanes, float x) {
  const int near = min(lanes, (int)WARP);
#ifdef __CUDACC_RTC__
  for (int step = 1; step < near; step *= 2)
    x = join(sums, x, __shfl_xor_sync(0xffffffff, x, step));
  if (lanes <= WARP) return x;
  BARRIER;
#else
  partials[THREAD] = x;
  BARRIER;
  for (int i = 1; !(THREAD & (near - 1)) && i < near; i++)
    x = join(sums, x, partials[THREAD + i]);
#endif
  if (!(THREAD & (near - 1))) partials[THREADS + THREAD] = x;
  BARRIER;
  LOCAL const float *heads = partials + THREADS + (THREAD & -lanes);
  x = heads[0];
  for (int i = WARP; i < lanes; i += WARP)
    x = join(sums, x, heads[i]);
  return x;
}

// A vector lies either along the operand or within the repetitions of one of its elements.
FUNCTION Vector read_repeated(const HeldRows *job, Operands operands, int slot, unsigned position) {
  const Repetition own = job->of[slot];
  if (own.divisor > 1) return repeated(READ(slot, position / own.divisor % own.size));
  return READ_VECTOR(slot, position < own.size ? position : position % own.size);
}

FUNCTION Vector read_sum(const HeldRows *job, Operands operands, int position) {
  Vector sum = READ_VECTOR(SOURCE, position);
  EACH(which, ADDENDS) {
    const Vector addend = read_repeated(job, operands, FIRST_ADDEND + which, position);
    EACH(i, WIDTH) sum.at[i] += addend.at[i];
  }
  return sum;
}

// A row whose squares might overflow is first multiplied by 2^-80, which rounds nothing that counts.
FUNCTION float shrink_for(float largest) { return largest > 3e13f ? 8.271806125530277e-25f : 1; }

typedef struct {
  float shrink, mean, variance; // The last two are those of the shrunk row
} Statistics;

// The mean is measured from the first element, so that a row of equal ones has no deviation.
FUNCTION float origin_at(float first, float shrink) {
  return fabs(first) < INFINITY ? first * shrink : 0;
}

FUNCTION Statistics measure(const Vector *held, int count, float first, int length,
                            LOCAL float *partials, int lanes) {
  float largest = 0, sum = 0, squares = 0;
  EACH(k, VECTORS) EACH(i, WIDTH) largest = larger(largest, fabs(held[k].at[i]));
  Statistics found = {shrink_for(join_lanes(false, partials, lanes, largest)), 0, 0};
#if CENTERED
  first = origin_at(first, found.shrink);
  EACH(k, VECTORS) EACH(i, WIDTH) sum += k < count ? held[k].at[i] * found.shrink - first : 0;
  found.mean = first + join_lanes(true, partials, lanes, sum) / length;
#endif
  EACH(k, VECTORS) EACH(i, WIDTH) {
    const float deviation = k < count ? held[k].at[i] * found.shrink - found.mean : 0;
    squares += deviation * deviation;
  }
  found.variance = join_lanes(true, partials, lanes, squares) / length;
  return found;
}

enum { SEGMENT = THREADS * VECTORS * WIDTH };

// From the mean and the standard deviation of each segment.
FUNCTION Statistics merge(const HeldRows *job, GLOBAL const float *pairs, LOCAL float *partials) {
  float largest = 0, sum = 0, squares = 0;
  for (int i = THREAD; i < 2 * job->segments; i += THREADS)
    largest = larger(largest, fabs(pairs[i]));
  Statistics found = {shrink_for(join_lanes(false, partials, THREADS, largest)), 0, 0};
  const float first = origin_at(pairs[0], found.shrink);
  for (int i = THREAD; i < job->segments; i += THREADS)
    sum += (pairs[2 * i] * found.shrink - first) * min(job->length - i * SEGMENT, (int)SEGMENT);
  found.mean = first + join_lanes(true, partials, THREADS, sum) / job->length;
  for (int i = THREAD; i < job->segments; i += THREADS) {
    const float between = pairs[2 * i] * found.shrink - found.mean;
    const float within = pairs[2 * i + 1] * found.shrink;
    squares += (between * between + within * within) * min(job->length - i * SEGMENT, (int)SEGMENT);
  }
  found.variance = join_lanes(true, partials, THREADS, squares) / job->length;
  return found;
}

KERNEL {
  const Operands operands = OPERANDS;
  const HeldRows *job = OWN_ARGUMENTS(const HeldRows, arguments);
  SHARED float partials[2 * THREADS];
  const int lanes = job->lanes, lane = THREAD & (lanes - 1);
  const int piece = GROUP * (THREADS / lanes) + THREAD / lanes;
  const int segments = MEASURES || MERGES ? job->segments : 1;
  const int row = piece / segments, skipped = piece % segments * SEGMENT;
  const int length = row < job->rows ? min(job->length - skipped, (int)SEGMENT) : 0;
  const int start = length ? row * job->length + skipped : 0;

  Vector held[VECTORS];
  int count = 0;
  EACH(k, VECTORS) {
    const int offset = (k * lanes + lane) * WIDTH;
    held[k] = offset < length ? read_sum(job, operands, start + offset) : repeated(0);
    count += offset < length;
  }
#if MERGES
  const Statistics found =
      merge(job, OPERAND(float, SEGMENT_STATISTICS) + 2 * row * segments, partials);
#else
  const float first = CENTERED && length ? read_sum(job, operands, start).at[0] : 0;
  const Statistics found = measure(held, count, first, length, partials, lanes);
#endif

#if MEASURES
  if (lane) return;
  OPERAND(float, SEGMENT_STATISTICS)[2 * piece] = found.mean / found.shrink;
  OPERAND(float, SEGMENT_STATISTICS)[2 * piece + 1] = sqrt(found.variance) / found.shrink;
#else
  const float factor = 1 / sqrt(found.variance + (found.shrink < 1 ? 2e-38f : job->epsilon));
  EACH(k, VECTORS) {
    if (k >= count) continue;
    const int position = start + (k * lanes + lane) * WIDTH;
    if (ADDENDS && operands.at[SUMS]) WRITE_VECTOR(SUMS, position, held[k]);
    const Vector scale = read_repeated(job, operands, SECOND, position);
    const Vector bias =
        operands.at[THIRD] ? read_repeated(job, operands, THIRD, position) : repeated(-0.0f);
    Vector result;
    EACH(i, WIDTH) {
      result.at[i] = (held[k].at[i] * found.shrink - found.mean) * factor * scale.at[i] + bias.at[i];
    }
    WRITE_VECTOR(TARGET, position, result);
  }
  if (lane || skipped || row >= job->rows) return;
  if (operands.at[MEANS]) WRITE(MEANS, row, found.mean / found.shrink);
  if (operands.at[FACTORS])
    WRITE(FACTORS, row, found.variance == 0 ? 1 / sqrt(job->epsilon) : factor * found.shrink);
#endif
}
