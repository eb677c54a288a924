// The best elements of each row, in order, for TARGET, and their places for EXTRA. A thread counts
// how many beat its element, and most give up early. A row's elements are evenly spaced.

KERNEL {
  const Operands operands = OPERANDS;
  const Fold *fold = OWN_ARGUMENTS(const Fold, arguments);
  if (POSITION >= arguments.count) return;
  const int length = fold->rows.length, size = fold->element_size;
  const int stride = max(fold->rows.elements.terms[0].stride, 1);
  const int place = POSITION / stride % length, start = POSITION - place * stride;
  const long flip = fold->how == FOLD_SMALLEST ? -1 : 0;
  const long own = read_rank(size, operands, POSITION) ^ flip;
  int better = 0;
  for (int i = 0; i < length && better < fold->kept; i++) {
    const long other = read_rank(size, operands, start + i * stride) ^ flip;
    better += other > own || (other == own && i < place);
  }
  if (better == fold->kept) return;
  const int target = (POSITION / stride / length * fold->kept + better) * stride + POSITION % stride;
  if (operands.at[EXTRA]) OPERAND(long, EXTRA)[target] = place;
  if (operands.at[TARGET] && size) write_integer(size, operands.at[TARGET], target, own ^ flip);
  if (operands.at[TARGET] && !size) WRITE(TARGET, target, READ(SOURCE, POSITION));
}
