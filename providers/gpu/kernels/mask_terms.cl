// Turns a mask of bools or integers into terms to add to an attention's scores.

KERNEL {
  const Operands operands = OPERANDS;
  const MaskTerms *mask = OWN_ARGUMENTS(const MaskTerms, arguments);
  if (POSITION >= arguments.count) return;
  const int row = POSITION / mask->keys, key = POSITION % mask->keys;
  const long given = read_integer(operands.at[SOURCE], mask->element_size,
                                  mask->has_ends ? row : POSITION);
  const long start = mask->has_starts ? read_integer(operands.at[SOURCE], mask->element_size,
                                                     arguments.count / mask->keys + row)
                                      : 0;
  const bool shows = mask->has_ends ? key >= start && key < given : given > 0;
  OPERAND(float, TARGET)[POSITION] = shows ? 0 : mask->hidden;
}
