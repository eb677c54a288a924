// No branch here depends on a key, since it would be mispredicted half the time.
#include "ops/reduce/candidates.h"

#include "base/integers.h"

typedef uint64_t Key __attribute__((may_alias));

static uint64_t median_of(uint64_t a, uint64_t b, uint64_t c) {
  const uint64_t low = a < b ? a : b, high = a < b ? b : a;
  return c < low ? low : c > high ? high : c;
}

// The k-th largest of the keys, which are used up. `ties` gets the number of its equals among the
// k largest. After many rounds the pivots halve the range of keys, which bounds the time.
static uint64_t select_key(Key *keys, Key *spare, int64_t count, int64_t k, int64_t *ties) {
  enum { LUCKY_ROUNDS = 32 };
  uint64_t low = 0, high = UINT64_MAX;
  for (int round = 0;; round++) {
    const uint64_t pivot = round < LUCKY_ROUNDS
                               ? median_of(keys[count / 4], keys[count / 2], keys[count * 3 / 4])
                               : low + (high - low) / 2;
    int64_t above = 0, below = 0;
    for (int64_t i = 0; i < count; i++) {
      const uint64_t key = keys[i];
      spare[above] = keys[below] = key;
      above += key > pivot;
      below += key < pivot;
    }
    if (k <= above) {
      Key *larger = spare;
      spare = keys;
      keys = larger;
      count = above;
      low = pivot + 1;
    } else if (k > count - below) {
      k -= count - below;
      count = below;
      high = pivot - 1;
    } else {
      *ties = k - above;
      return pivot;
    }
  }
}

int64_t keep_best(Candidate *candidates, int64_t count, int64_t k, Candidate *spare) {
  Key *keys = (Key *)spare;
  for (int64_t i = 0; i < count; i++)
    keys[i] = candidates[i].key;
  int64_t ties, least = 0;
  const uint64_t bar = select_key(keys, keys + count, count, k, &ties);
  for (int64_t i = 0, kept = 0; i < count; i++) {
    const Candidate next = candidates[kept] = candidates[i];
    const int64_t is_tie = (next.key == bar) & (ties > 0);
    least = is_tie ? kept : least;
    ties -= is_tie;
    kept += (next.key > bar) | is_tie;
  }
  return least;
}

// Two runs of the same length, from both ends at once, which halves the chain of dependent loads.
static void merge_equal_runs(const Candidate *from, int64_t length, Candidate *to) {
  int64_t left = 0, right = length, left_end = length - 1, right_end = 2 * length - 1;
  for (int64_t i = 0; i < length; i++) {
    const int64_t takes_right = from[right].key > from[left].key;
    to[i] = from[left + ((right - left) & -takes_right)];
    right += takes_right;
    left += 1 - takes_right;
    const int64_t takes_left = from[left_end].key < from[right_end].key;
    to[2 * length - 1 - i] = from[right_end + ((left_end - right_end) & -takes_left)];
    left_end -= takes_left;
    right_end -= 1 - takes_left;
  }
}

static void merge_runs(const Candidate *left, const Candidate *middle, const Candidate *end,
                       Candidate *to) {
  const Candidate *right = middle;
  while (left < middle && right < end) {
    const int64_t takes_right = right->key > left->key;
    *to++ = left[(right - left) & -takes_right];
    right += takes_right;
    left += 1 - takes_right;
  }
  while (left < middle)
    *to++ = *left++;
  while (right < end)
    *to++ = *right++;
}

Candidate *sort_candidates(Candidate *from, Candidate *to, int64_t count) {
  for (int64_t width = 1; width < count; width *= 2) {
    int64_t start = 0;
    for (; start + 2 * width <= count; start += 2 * width)
      merge_equal_runs(from + start, width, to + start);
    merge_runs(from + start, from + min_i64(start + width, count), from + count, to + start);
    Candidate *sorted = to;
    to = from;
    from = sorted;
  }
  return from;
}
