// What the kernels that read lengths or positions share.

// The elements are bools, int32 or int64.
FUNCTION long read_integer(GLOBAL const char *elements, int size, int index) {
  return size == 1   ? ((GLOBAL const unsigned char *)elements)[index]
         : size == 4 ? ((GLOBAL const int *)elements)[index]
                     : ((GLOBAL const long *)elements)[index];
}

// The row of the tables for the token with this index, which is that row of its entry. Without
// given positions it is `otherwise`. One that is out of range is reported, and gives -1.
FUNCTION int find_position(const Rotation *rotation, Operands operands, bool is_consecutive,
                           int token, int row, int otherwise) {
  long position = otherwise;
  if (operands.at[ROTATE_POSITIONS]) {
    position = read_integer(operands.at[ROTATE_POSITIONS], rotation->position_size,
                            is_consecutive ? 0 : token % rotation->position_count);
    if (is_consecutive && position >= 0 && position < rotation->table_rows) position += row;
  }
  if (position >= 0 && position < rotation->table_rows) return (int)position;
  *OPERAND(long, ROTATE_CHECK) = position;
  return -1;
}

// One column of a head that begins at `start`. Those that the tables have no angle for stay.
FUNCTION float read_rotated(const Rotation *rotation, Operands operands, int storage,
                            GLOBAL const char *elements, int start, int column, int position) {
  const float x = read_real(storage, elements, start + column);
  const int pairs = rotation->pairs;
  if (column >= 2 * pairs) return x;
  const bool is_second = rotation->interleaved ? column % 2 : column >= pairs;
  const int distance = rotation->interleaved ? 1 : pairs;
  const int angle = position * pairs + (rotation->interleaved ? column / 2 : column % pairs);
  const float other =
      read_real(storage, elements, start + column + (is_second ? -distance : distance));
  return x * READ(ROTATE_COSINES, angle) + (is_second ? other : -other) * READ(ROTATE_SINES, angle);
}
