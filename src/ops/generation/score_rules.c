// What a search's options do to the scores of a row's next token.
#include <float.h>
#include <math.h>
#include <string.h>

#include "ops/generation/search.h"

#define BANNED (-FLT_MAX)

// Token numbers come from the model and from the prompt, so they may be anything.
static void ban_range(const Search *search, float *scores, int64_t first, int64_t end) {
  for (int64_t token = max_i64(first, 0); token < min_i64(end, search->vocabulary); token++)
    scores[token] = BANNED;
}

static void ban(const Search *search, float *scores, int64_t token) {
  ban_range(search, scores, token, token + 1);
}

static void ban_masked(const Search *search, float *scores, const int32_t *mask) {
  for (int64_t token = 0; token < search->vocabulary; token++)
    if (!mask[token]) scores[token] = BANNED;
}

// Once for each token, however often it has occurred.
static void penalize_repetition(const Search *search, int64_t row, float *scores) {
  const int32_t *sequence = sequence_of(search, row);
  bool *is_seen = search->is_seen + row * search->vocabulary;
  const float penalty = search->repetition_penalty;
  for (int is_marking = 1; is_marking >= 0; is_marking--)
    for (int64_t i = 0; i < search->length; i++) {
      const int32_t token = sequence[i];
      if (token < 0 || token >= search->vocabulary) continue;
      if (is_marking && !is_seen[token])
        scores[token] = scores[token] < 0 ? scores[token] * penalty : scores[token] / penalty;
      is_seen[token] = is_marking;
    }
}

static void ban_repeated_ngrams(const Search *search, const int32_t *sequence, float *scores) {
  const int64_t lead = search->settings->banned_ngram - 1;
  for (int64_t i = 0; i + lead < search->length; i++)
    if (!memcmp(sequence + i, sequence + search->length - lead, (size_t)lead * sizeof *sequence))
      ban(search, scores, sequence[i + lead]);
}

static float largest_of(const float *scores, int64_t first, int64_t end) {
  float largest = -INFINITY;
  for (int64_t token = first; token < end; token++)
    if (scores[token] > largest) largest = scores[token];
  return largest;
}

// If the timestamps together are likelier than any one other token, one of them must follow.
static void favour_timestamps(const Search *search, float *scores) {
  const int64_t first = search->settings->speech.first_timestamp;
  const float largest = largest_of(scores, first, search->vocabulary);
  float sum = 0;
  for (int64_t token = first; token < search->vocabulary; token++)
    if (scores[token] > BANNED) sum += expf(scores[token] - largest);
  if (sum > 0 && logf(sum) + largest > largest_of(scores, 0, first))
    ban_range(search, scores, 0, first);
}

// Whisper's timestamps are the last tokens of its vocabulary. After the first, they come in pairs,
// which end one segment and begin the next, and they never go back.
static void keep_timestamps_in_order(const Search *search, const int32_t *sequence, float *scores) {
  enum { LATEST_FIRST_TIMESTAMP = 50 }; // One second
  const SearchSettings *settings = search->settings;
  const int64_t first = settings->speech.first_timestamp, last = search->length - 1;
  int64_t latest = -1;
  for (int64_t i = 0; i < last; i++)
    if (sequence[i] >= first) latest = sequence[i];
  const bool has_begun = latest >= 0, follows_timestamp = sequence[last] >= first,
             is_in_pair = follows_timestamp && has_begun && sequence[last - 1] < first;

  ban(search, scores, settings->speech.no_timestamps);
  ban(search, scores, settings->speech.start_of_lm);
  if (has_begun) {
    ban(search, scores, settings->start);
    ban(search, scores, settings->speech.translate);
    ban(search, scores, settings->speech.transcribe);
  } else {
    ban_range(search, scores, first + LATEST_FIRST_TIMESTAMP + 1, INT64_MAX);
  }
  if (is_in_pair) {
    ban_range(search, scores, 0, settings->end);
    ban_range(search, scores, first, sequence[last]);
  } else {
    ban_range(search, scores, first, follows_timestamp ? INT64_MAX : latest + 1);
  }
  favour_timestamps(search, scores);
}

void apply_score_rules(const Search *search, int64_t row, float *scores) {
  const SearchSettings *settings = search->settings;
  const int64_t vocabulary = search->vocabulary, entry_start = row / search->beams * vocabulary;
  if (search->is_seen) penalize_repetition(search, row, scores);
  if (settings->banned_ngram > 0) ban_repeated_ngrams(search, sequence_of(search, row), scores);
  if (search->vocabulary_mask) ban_masked(search, scores, search->vocabulary_mask);
  if (search->prefix_mask && search->length == search->prompt_length)
    ban_masked(search, scores, search->prefix_mask + entry_start);
  if (search->length < search->min_length) ban(search, scores, settings->end);
  const float temperature = search->temperature;
  for (int64_t token = 0; temperature > 0 && temperature != 1 && token < vocabulary; token++)
    scores[token] /= temperature;
  for (int64_t token = 0; search->presence_mask && token < vocabulary; token++)
    scores[token] -= (float)search->presence_mask[entry_start + token] * settings->presence_penalty;
  if (search->has_timestamps) keep_timestamps_in_order(search, sequence_of(search, row), scores);
}
