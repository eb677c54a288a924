// Keeps the elements on one side of a diagonal.

KERNEL {
  const Operands operands = OPERANDS;
  const Triangle *job = OWN_ARGUMENTS(const Triangle, arguments);
  if (POSITION >= arguments.count) return;
  const int diagonal = POSITION % job->columns - POSITION / job->columns % job->rows;
  const bool is_kept = job->is_upper ? diagonal >= job->diagonal : diagonal <= job->diagonal;
  write_integer(job->element_size, operands.at[TARGET], POSITION,
                is_kept ? read_integer(job->element_size, operands.at[SOURCE], POSITION) : 0);
}
