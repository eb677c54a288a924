// For kernels in which a group of ROW_THREADS works on one row.

enum { SUM, LARGEST, SMALLEST };
enum { FAN = 8, PARTIALS = ROW_THREADS + FAN };

FUNCTION float neutral(int how) {
  return how == SUM ? 0 : how == LARGEST ? -INFINITY : INFINITY;
}

FUNCTION float combine(int how, float a, float b) {
  return how == SUM ? a + b : how == LARGEST ? larger(a, b) : smaller(a, b);
}

FUNCTION float combine_fan(int how, LOCAL const float *values, int stride) {
  float result = values[0];
#pragma unroll
  for (int i = 1; i < FAN; i++)
    result = combine(how, result, values[i * stride]);
  return result;
}

// Every thread brings a value, and gets the combination of them all.
FUNCTION float combine_group(int how, LOCAL float *partials, float value) {
  partials[THREAD] = value;
  BARRIER;
  if (THREAD < FAN) partials[ROW_THREADS + THREAD] = combine_fan(how, partials + THREAD, FAN);
  BARRIER;
  return combine_fan(how, partials + ROW_THREADS, 1);
}
