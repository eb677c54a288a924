// Scales each dense row to a mean square of 1, after taking away its mean if it is CENTERED.

KERNEL {
  const Operands operands = OPERANDS;
  const Normalization *sizes = &arguments.of.normalization;
  SHARED float partials[PARTIALS];
  const int start = GROUP * sizes->length, end = start + sizes->length;

  // A row whose squares might overflow is first multiplied by 2^-80, which rounds nothing that counts.
  float largest = 0;
  for (int i = start + THREAD; i < end; i += ROW_THREADS)
    largest = larger(largest, fabs(READ(SOURCE, i)));
  const bool is_huge = combine_group(LARGEST, partials, largest) > 3e13f;
  const float shrink = is_huge ? 8.271806125530277e-25f : 1;
  const float epsilon = is_huge ? 2e-38f : sizes->epsilon;

  float mean = 0, squares = 0;
#if CENTERED
  // Measured from the first element, so that a row of equal ones has no deviation.
  const float first = start < end ? READ(SOURCE, start) * shrink : 0;
  for (int i = start + THREAD; i < end; i += ROW_THREADS)
    mean += READ(SOURCE, i) * shrink - first;
  mean = first + combine_group(SUM, partials, mean) / sizes->length;
#endif
  for (int i = start + THREAD; i < end; i += ROW_THREADS)
    squares += (READ(SOURCE, i) * shrink - mean) * (READ(SOURCE, i) * shrink - mean);
  const float variance = combine_group(SUM, partials, squares) / sizes->length;
  const float factor = 1 / sqrt(variance + epsilon);

  for (int i = start + THREAD; i < end; i += ROW_THREADS) {
    float result =
        (READ(SOURCE, i) * shrink - mean) * factor * READ(SECOND, locate(&sizes->scale, i));
    if (operands.at[THIRD]) result += READ(THIRD, locate(&sizes->bias, i));
    WRITE(TARGET, i, result);
  }
  if (THREAD == 0 && operands.at[EXTRA]) WRITE(EXTRA, GROUP, mean / shrink);
  if (THREAD == 0 && operands.at[EXTRA + 1])
    WRITE(EXTRA + 1, GROUP, variance == 0 ? 1 / sqrt(sizes->epsilon) : factor * shrink);
}
