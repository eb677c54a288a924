// Starts the states from SOURCE and SECOND, and the last ones as the zeros that an empty sequence
// leaves. A length that is out of range is left in THIRD.

KERNEL {
  const Operands operands = OPERANDS;
  const Recurrence *job = OWN_ARGUMENTS(const Recurrence, arguments);
  if (POSITION >= arguments.count) return;
  const int row = POSITION / job->hidden, entry = row % job->entries;
  const int given = job->is_batch_first ? (entry * job->directions + row / job->entries) * job->hidden +
                                              POSITION % job->hidden
                                        : POSITION;
  GLOBAL float *states = OPERAND(float, STATES) + POSITION;
  states[0] = states[arguments.count] = operands.at[SOURCE] ? READ(SOURCE, given) : 0;
  states[CELL_PLANE * arguments.count] = operands.at[SECOND] ? READ(SECOND, given) : 0;
  states[RESET_PLANE * arguments.count] = 0;
  if (operands.at[LAST_HIDDEN]) WRITE(LAST_HIDDEN, given, 0);
  if (operands.at[LAST_CELL]) WRITE(LAST_CELL, given, 0);
  const int length = operands.at[LENGTHS] ? OPERAND(int, LENGTHS)[entry] : 0;
  if (length < 0 || length > job->steps) *OPERAND(long, THIRD) = length;
}
