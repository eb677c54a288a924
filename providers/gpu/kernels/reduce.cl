// Makes AFTER of the combination, by HOW, of BEFORE of each element of a row.

KERNEL {
  const Operands operands = OPERANDS;
  const Rows *rows = &arguments.of.rows;
  SHARED float partials[PARTIALS];
  const int start = locate(&rows->starts, GROUP);
  float result = neutral(HOW);
  for (int i = THREAD; i < rows->length; i += ROW_THREADS) {
    const float x = READ(SOURCE, start + locate(&rows->elements, i));
    result = combine(HOW, result, BEFORE);
  }
  const float x = combine_group(HOW, partials, result);
  if (THREAD == 0) WRITE(TARGET, GROUP, AFTER);
}
