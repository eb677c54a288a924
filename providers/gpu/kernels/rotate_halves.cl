// x * cosines + Concat(-second half of x, first half of x) * sines, along the last axis.

KERNEL {
  const Operands operands = OPERANDS;
  const RotaryHalves *job = OWN_ARGUMENTS(const RotaryHalves, arguments);
  if (POSITION >= arguments.count) return;
  const int own = locate(&job->source, POSITION), pairs = job->columns / 2;
  const bool is_second = POSITION % job->columns >= pairs;
  const float other = READ(SOURCE, is_second ? own - pairs : own + pairs);
  WRITE(TARGET, POSITION,
        READ(SOURCE, own) * READ(SECOND, locate(&job->cosines, POSITION)) +
            (is_second ? other : -other) * READ(THIRD, locate(&job->sines, POSITION)));
}
