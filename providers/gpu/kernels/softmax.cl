// Softmax, or with LOGARITHM its logarithm. A row's elements are evenly spaced.

KERNEL {
  const Operands operands = OPERANDS;
  const Rows *rows = &arguments.of.rows;
  SHARED float partials[PARTIALS];
  const int start = locate(&rows->starts, GROUP), stride = rows->elements.terms[0].stride;

  float largest = -INFINITY, sum = 0;
  for (int i = THREAD; i < rows->length; i += ROW_THREADS)
    largest = larger(largest, READ(SOURCE, start + i * stride));
  largest = combine_group(LARGEST, partials, largest);
  // For the logarithm, the terms that are 1 are counted apart, or they would drown the small ones.
  float ones = 0;
  for (int i = THREAD; i < rows->length; i += ROW_THREADS) {
    const float x = READ(SOURCE, start + i * stride) - largest;
    if (LOGARITHM && x == 0)
      ones += 1;
    else
      sum += exp(x);
  }
  sum = combine_group(SUM, partials, sum);
  if (LOGARITHM) sum += combine_group(SUM, partials, ones) - 1;
  for (int i = THREAD; i < rows->length; i += ROW_THREADS) {
    const float x = READ(SOURCE, start + i * stride) - largest;
    WRITE(TARGET, start + i * stride, LOGARITHM ? x - log1p(sum) : exp(x) / sum);
  }
}
