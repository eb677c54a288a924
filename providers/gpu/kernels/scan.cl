// Running sums. Each of a row's threads sums a stretch of it, and then goes over that again, starting
// from the total of the stretches before. A row's elements are evenly spaced.

typedef struct {
  float real;
  unsigned long integer;
} Total;

FUNCTION Total add_element(Total total, int size, Operands operands, int index) {
  if (size)
    total.integer += read_integer(size, operands.at[SOURCE], index);
  else
    total.real += READ(SOURCE, index);
  return total;
}

KERNEL {
  const Operands operands = OPERANDS;
  const Fold *fold = OWN_ARGUMENTS(const Fold, arguments);
  SHARED Total totals[THREADS];
  const int row = GROUP * (THREADS / fold->sharers) + THREAD / fold->sharers;
  const int sharer = THREAD % fold->sharers, size = fold->element_size, length = fold->rows.length;
  const int stretch = (length + fold->sharers - 1) / fold->sharers, begin = sharer * stretch;
  const int end = row < arguments.count ? min(begin + stretch, length) : 0;
  const int stride = fold->rows.elements.terms[0].stride, step = fold->is_reversed ? -stride : stride;
  const int start = locate(&fold->rows.starts, row) + (fold->is_reversed ? (length - 1) * stride : 0);

  const Total zero = {0, 0};
  Total total = zero;
  for (int i = begin; i < end && end < length; i++)
    total = add_element(total, size, operands, start + i * step);
  totals[THREAD] = total;
  BARRIER;
  total = zero;
  for (int other = THREAD - sharer; other < THREAD; other++) {
    total.real += totals[other].real;
    total.integer += totals[other].integer;
  }
  for (int i = begin; i < end; i++) {
    const Total next = add_element(total, size, operands, start + i * step);
    if (size)
      write_integer(size, operands.at[TARGET], start + i * step,
                    fold->is_exclusive ? total.integer : next.integer);
    else
      WRITE(TARGET, start + i * step, fold->is_exclusive ? total.real : next.real);
    total = next;
  }
}
