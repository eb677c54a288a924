// What comes before and after a library's attention, so that a query whose softmax is undefined gets
// what the operator says.

FUNCTION bool hides_every_key(Operands operands, int slot, int start, int stride, int keys) {
  for (int key = 0; key < keys; key++)
    if (READ(slot, start + key * stride) != -INFINITY) return false;
  return true;
}

#ifdef COPIES_MASK
// Copies a mask into rows of its own for each query.
KERNEL {
  const Operands operands = OPERANDS;
  const MaskCopy *mask = OWN_ARGUMENTS(const MaskCopy, arguments);
  if (POSITION >= arguments.count) return;
  const int key = POSITION % mask->padded_keys;
  const int start = locate(&mask->rows, POSITION / mask->padded_keys);
  float x = key < mask->keys ? READ(SOURCE, start + key * mask->column) : 0;
  if (mask->poisons && key == 0 && hides_every_key(operands, SOURCE, start, mask->column, mask->keys))
    x = FLOAT_OF(0x7fc00000u);
  WRITE(TARGET, POSITION, x);
}
#else
// Where a query's weights were NaN, so is all its output. They become zeros, which leave a NaN only
// in the columns where a value is not finite. With a mask in SECOND, this is only for the
// queries that it hides every key from.
KERNEL {
  const Operands operands = OPERANDS;
  const Clearing *sizes = OWN_ARGUMENTS(const Clearing, arguments);
  if (POSITION >= arguments.count) return;
  const int row = locate(&sizes->rows, POSITION), values = locate(&sizes->values, POSITION);
  for (int column = 0; column < sizes->value_size; column++) {
    const float x = READ(TARGET, row + column);
    if (x == x) return;
    if (column == 0 && operands.at[SECOND] &&
        !hides_every_key(operands, SECOND, locate(&sizes->mask_rows, POSITION), sizes->mask_column,
                         sizes->keys))
      return;
    float sum = 0;
    for (int key = 0; key < sizes->keys; key++)
      sum += 0 * READ(SOURCE, values + key * sizes->value_row + column);
    WRITE(TARGET, row + column, sum);
  }
}
#endif
