// RotaryEmbedding. The source and the target have one layout, with neighbouring columns.

KERNEL {
  const Operands operands = OPERANDS;
  const Rotary *job = OWN_ARGUMENTS(const Rotary, arguments);
  if (POSITION >= arguments.count) return;
  const int column = POSITION % job->columns, entry = POSITION / job->entry_stride;
  const int row = POSITION / job->row_stride % job->rows, token = entry * job->rows + row;
  const int position = find_position(&job->rotation, operands, job->is_consecutive, token, row,
                                     token % job->rotation.table_rows);
  WRITE(TARGET, POSITION,
        read_rotated(&job->rotation, operands, STORAGE_OF(SOURCE), operands.at[SOURCE],
                     POSITION - column, column, max(position, 0)));
}
