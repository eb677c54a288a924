// Divides integers. The place of a division by zero, plus one, is left in THIRD.

KERNEL {
  const Operands operands = OPERANDS;
  const Division *job = OWN_ARGUMENTS(const Division, arguments);
  if (POSITION >= arguments.count) return;
  const long a = read_integer(job->element_size, operands.at[SOURCE], locate(&job->dividends, POSITION));
  const long b = read_integer(job->element_size, operands.at[SECOND], locate(&job->divisors, POSITION));
  if (!b) *OPERAND(long, THIRD) = POSITION + 1;
  // The smallest integer over -1 wraps around.
  const long divisor = b == 0 || b == -1 ? 1 : b, quotient = a / divisor, rest = a % divisor;
  long result = b == -1 ? 0 - (unsigned long)a : quotient;
  if (job->result != QUOTIENT)
    result = job->result == REST_AS_DIVISOR && rest && (rest < 0) != (b < 0) ? rest + b : rest;
  write_integer(job->element_size, operands.at[TARGET], POSITION, result);
}
