// Checks a GroupQueryAttention's lengths and positions, and says where its tokens go. One group
// does all of it, so that no cache is touched if anything is wrong, here or earlier in the run.

// The finding is never 0 and never overflows, at the price of the exact number where it is absurd.
FUNCTION long shifted(long last) {
  const long most = 0x7fffffffffffffff - LAST_SHIFT;
  return last == -LAST_SHIFT ? -1 : (last < most ? last : most) + LAST_SHIFT;
}

KERNEL {
  const Operands operands = OPERANDS;
  const Placing *job = OWN_ARGUMENTS(const Placing, arguments);
  SHARED int has_failed;
  GLOBAL long *check = OPERAND(long, PLACE_CHECK);
  GLOBAL int *counts = OPERAND(int, PLACE_OUTPUT), *kept = counts + job->batch,
             *positions = kept + job->batch;
  const long total = read_integer(operands.at[PLACE_TOTAL], job->total_size, 0);
  // The new tokens are then all there is, and shorter entries are padded at their end.
  const bool is_first = total == job->tokens;
  if (THREAD == 0) has_failed = false;
  BARRIER;

  for (int i = THREAD; i < job->earlier_checks; i += ROW_THREADS)
    if (check[-1 - i]) has_failed = true;
  for (int entry = THREAD; entry < job->batch; entry += ROW_THREADS) {
    const long last = read_integer(operands.at[PLACE_LASTS], job->last_size, entry);
    if (last >= (is_first ? -1 : job->tokens - 1) && last < total && last < job->room) continue;
    *check = shifted(last);
    has_failed = true;
  }
  BARRIER;
  const int tokens = has_failed || !job->rotation.pairs ? 0 : job->batch * job->tokens;
  BARRIER;

  for (int token = THREAD; token < tokens; token += ROW_THREADS) {
    const int count =
        read_integer(operands.at[PLACE_LASTS], job->last_size, token / job->tokens) + 1;
    const int row = token % job->tokens;
    positions[token] = find_position(&job->rotation, operands, is_first, token, row,
                                     max(count - job->tokens, 0) + row);
    if (positions[token] < 0) has_failed = true;
  }
  BARRIER;

  for (int entry = THREAD; entry < job->batch; entry += ROW_THREADS) {
    counts[entry] =
        has_failed ? 0 : read_integer(operands.at[PLACE_LASTS], job->last_size, entry) + 1;
    kept[entry] = has_failed ? -1 : max(counts[entry] - job->added, 0);
  }
}
