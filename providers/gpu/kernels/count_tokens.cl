// Counts the ones in each row of a mask of the type Flag. Without a mask the rows are empty.

KERNEL {
  const Operands operands = OPERANDS;
  const int length = arguments.of.rows.length;
  if (POSITION >= arguments.count) return;
  int count = 0;
  for (int i = 0; i < length; i++)
    count += OPERAND(Flag, SOURCE)[POSITION * length + i] == 1;
  OPERAND(int, TARGET)[POSITION] = count;
}
