// Copies a tensor [entry, head, row, column] to another layout or type.

KERNEL {
  const Operands operands = OPERANDS;
  const HeadsCopy *copy = OWN_ARGUMENTS(const HeadsCopy, arguments);
  if (POSITION >= arguments.count) return;
  const int column = POSITION % copy->columns, line = POSITION / copy->columns;
  const int row = line % copy->rows, head = line / copy->rows % copy->heads,
            entry = line / copy->rows / copy->heads;
  GLOBAL const int *live_rows = OPERAND(int, COPY_LIVE_ROWS);
  float x = 0;
  if (row < (live_rows ? live_rows[entry] : copy->live_rows))
    x = READ(SOURCE, entry * copy->from.entry + head / copy->group * copy->from.head +
                         row * copy->from.row + column * copy->from.column);
  if (operands.at[COPY_BIAS]) x += READ(COPY_BIAS, head * copy->columns + column);
  const int start = entry * copy->to.entry + head * copy->to.head + row * copy->to.row;
  WRITE(TARGET, start + column * copy->to.column, x);
}
