// For kernels that are told their elements' size, so that one text serves every integer type, and
// moves any other.

// A single byte has no sign.
FUNCTION long read_integer(int size, GLOBAL const char *elements, int index) {
  if (size == 8) return ((GLOBAL const long *)elements)[index];
  if (size == 4) return ((GLOBAL const int *)elements)[index];
  if (size == 2) return ((GLOBAL const short *)elements)[index];
  return ((GLOBAL const unsigned char *)elements)[index];
}

FUNCTION void write_integer(int size, GLOBAL char *elements, int index, long x) {
  if (size == 8) ((GLOBAL long *)elements)[index] = x;
  if (size == 4) ((GLOBAL int *)elements)[index] = (int)x;
  if (size == 2) ((GLOBAL short *)elements)[index] = (short)x;
  if (size == 1) elements[index] = (char)x;
}

// What orders as the element does, with NaN above all else. A size of 0 stands for real numbers.
FUNCTION long read_rank(int size, Operands operands, int index) {
  if (size) return read_integer(size, operands.at[SOURCE], index);
  const unsigned bits = BITS_OF(READ(SOURCE, index));
  const long magnitude = bits & 0x7fffffff;
  return magnitude > 0x7f800000 ? 0x7fffffff : bits >> 31 ? -magnitude : magnitude;
}
