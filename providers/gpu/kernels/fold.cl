// Folds each part of each row into a value for TARGET, and gives EXTRA the place of its extreme.
// Where SOURCE has the results of parts, SECOND has their places.

typedef struct {
  long value;
  int priority; // Among equal values
} Candidate;

FUNCTION Candidate join(int how, Candidate a, Candidate b) {
  if (how == FOLD_SUM) a.value = (unsigned long)a.value + b.value;
  if (how == FOLD_PRODUCT) a.value = (unsigned long)a.value * b.value;
  const bool loses = b.value > a.value || (b.value == a.value && b.priority > a.priority);
  return how >= FOLD_LARGEST && loses ? b : a;
}

KERNEL {
  const Operands operands = OPERANDS;
  const Fold *fold = OWN_ARGUMENTS(const Fold, arguments);
  SHARED Candidate candidates[THREADS];
  const int part = GROUP * (THREADS / fold->sharers) + THREAD / fold->sharers;
  const int sharer = THREAD % fold->sharers, size = fold->element_size;
  const int start = locate(&fold->rows.starts, part / fold->parts);
  const int begin = part % fold->parts * fold->part_length;
  const int end = part < arguments.count ? min(begin + fold->part_length, fold->rows.length) : 0;
  // The smallest has the largest complement.
  const long flip = fold->how == FOLD_SMALLEST ? -1 : 0;
  const int order = fold->is_reversed ? 0 : -1;

  Candidate best = {fold->neutral ^ flip, -0x7fffffff};
  for (int i = begin + sharer; i < end; i += fold->sharers) {
    const long rank = read_rank(size, operands, start + locate(&fold->rows.elements, i));
    const Candidate next = {!size && rank == 0x7fffffff ? rank : rank ^ flip, i ^ order};
    best = join(fold->how, best, next);
  }
  candidates[THREAD] = best;
  for (int span = fold->sharers / 2; span; span /= 2) {
    BARRIER;
    if (sharer < span)
      candidates[THREAD] = join(fold->how, candidates[THREAD], candidates[THREAD + span]);
  }
  if (sharer || part >= arguments.count) return;

  const int place = candidates[THREAD].priority ^ order;
  if (operands.at[EXTRA])
    OPERAND(long, EXTRA)[part] = operands.at[SECOND] ? OPERAND(long, SECOND)[start + place] : place;
  if (operands.at[TARGET] && size)
    write_integer(size, operands.at[TARGET], part, candidates[THREAD].value ^ flip);
  if (operands.at[TARGET] && !size)
    WRITE(TARGET, part, READ(SOURCE, start + locate(&fold->rows.elements, place)));
}
