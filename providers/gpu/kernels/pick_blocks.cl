// Each block of TARGET is the one of SOURCE that SECOND names, or with -1 its own of THIRD.

KERNEL {
  const Operands operands = OPERANDS;
  const Picking *job = OWN_ARGUMENTS(const Picking, arguments);
  if (POSITION >= arguments.count) return;
  const int block = OPERAND(int, SECOND)[POSITION / job->block_size], size = job->element_size;
  write_integer(size, operands.at[TARGET], POSITION,
                block < 0 ? read_integer(size, operands.at[THIRD], POSITION)
                          : read_integer(size, operands.at[SOURCE],
                                         block * job->block_size + POSITION % job->block_size));
}
