// Divides each row by its norm of the order POWER. A row whose norm is zero becomes zeros.

KERNEL {
  const Operands operands = OPERANDS;
  const Rows *rows = &arguments.of.rows;
  SHARED float partials[PARTIALS];
  const int start = locate(&rows->starts, GROUP);
  float sum = 0;
  for (int i = THREAD; i < rows->length; i += ROW_THREADS) {
    const float x = READ(SOURCE, start + locate(&rows->elements, i));
    sum += POWER == 1 ? fabs(x) : x * x;
  }
  sum = combine_group(SUM, partials, sum);
  const float norm = sum == 0 ? INFINITY : POWER == 1 ? sum : sqrt(sum);
  for (int i = THREAD; i < rows->length; i += ROW_THREADS) {
    const int at = start + locate(&rows->elements, i);
    WRITE(TARGET, at, READ(SOURCE, at) / norm);
  }
}
