// Reads two axes through tables. It blends real numbers; with MOVES, it copies other elements.

FUNCTION GLOBAL const Tap *find_taps(GLOBAL const Tap *table, SampledAxis axis, unsigned position) {
  return table + position / axis.term.divisor % axis.term.size * axis.taps;
}

KERNEL {
  const Operands operands = OPERANDS;
  const Resampling *job = OWN_ARGUMENTS(const Resampling, arguments);
  if (POSITION >= arguments.count) return;
  GLOBAL const Tap *outer = find_taps(OPERAND(const Tap, SECOND), job->outer, POSITION);
  GLOBAL const Tap *inner = find_taps(OPERAND(const Tap, THIRD), job->inner, POSITION);
  const int start = locate(&job->others, POSITION);
  const int outer_stride = job->outer.term.stride, inner_stride = job->inner.term.stride;
#ifdef MOVES
  const int source = start + outer->source * outer_stride + inner->source * inner_stride;
  write_integer(job->element_size, operands.at[TARGET], POSITION,
                read_integer(job->element_size, operands.at[SOURCE], source));
#else
  // Adding to minus zero changes nothing, not even a zero's sign.
  const bool is_filled = outer->source < 0 || inner->source < 0;
  float result = is_filled ? job->filler : -0.0f;
  for (int i = 0; i < job->outer.taps && !is_filled; i++) {
    const int line = start + outer[i].source * outer_stride;
    float sum = -0.0f;
    for (int j = 0; j < job->inner.taps; j++)
      sum += inner[j].weight * READ(SOURCE, line + inner[j].source * inner_stride);
    result += outer[i].weight * sum;
  }
  finish(&arguments.chain, operands, result, POSITION);
#endif
}
