// The searches that follow one sequence for each entry: by the likeliest token, or by a draw.
#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "kernels/reduce/softmax.h"
#include "ops/generation/search.h"

// The end token itself is replaced by padding.
static void end_sequences(Search *search) {
  for (int64_t row = 0; row < search->rows; row++) {
    search->is_done[row] |= search->choices[row] == search->settings->end;
    if (search->is_done[row]) search->choices[row] = search->settings->padding;
    search->parents[row] = row;
  }
}

static Status output_sequences(Search *search) {
  for (int64_t row = 0; row < search->rows; row++)
    for (int64_t i = search->length; i < search->max_length; i++)
      search->sequences[row * search->max_length + i] = search->settings->padding;
  Tensor sequences = tensor_shaped(TYPE_I32, 2, (int64_t[]){search->rows, search->max_length});
  sequences.data = search->sequences;
  run_set_output(search->ctx, SEQUENCES, &sequences);
  return OK;
}

static void choose_likeliest(const Search *search, int64_t row, float *scores) {
  apply_score_rules(search, row, scores);
  int32_t best = 0;
  for (int64_t token = 1; token < search->vocabulary; token++)
    if (scores[token] > scores[best]) best = (int32_t)token;
  search->choices[row] = best;
}

const SearchMethod greedy_method = {
    .score = choose_likeliest, .choose = end_sequences, .finish = output_sequences};

typedef struct {
  float key;
  int32_t token;
} Ranked;

typedef struct {
  uint64_t generator;
  double *draws;        // By row, for the next step
  Ranked *ranked;       // [row, vocabulary]
  float *probabilities; // The same
} Sampler;

// Park and Miller's generator, two of whose numbers make a fraction. That is C++'s default engine
// with GCC, so a seed gives the same text as ONNX Runtime does on Linux.
enum { MULTIPLIER = 16807, MODULUS = 2147483647 };

static void draw_for_rows(const Search *search) {
  Sampler *sampler = search->memory;
  const double range = MODULUS - 1;
  for (int64_t row = 0; row < search->rows; row++) {
    const uint64_t low = sampler->generator * MULTIPLIER % MODULUS;
    sampler->generator = low * MULTIPLIER % MODULUS;
    sampler->draws[row] =
        ((double)(low - 1) + (double)(sampler->generator - 1) * range) / (range * range);
  }
}

static Status begin_sampling(Search *search) {
  Arena *scratch = search->ctx->scratch;
  const int64_t count = search->rows * search->vocabulary;
  Sampler *sampler = search->memory = NEW(scratch, Sampler);
  *sampler = (Sampler){.generator = (uint64_t)max_i64(search->seed % MODULUS, 1),
                       .draws = NEW_BUFFER(scratch, double, search->rows),
                       .ranked = NEW_BUFFER(scratch, Ranked, count),
                       .probabilities = NEW_BUFFER(scratch, float, count)};
  draw_for_rows(search);
  return OK;
}

static int compare_ranked(const void *first, const void *second) {
  const Ranked *a = first, *b = second;
  return a->key != b->key ? (a->key > b->key) - (a->key < b->key) : a->token - b->token;
}

// Keeps the likeliest tokens, as many as it takes to reach a probability of top_p.
static void keep_nucleus(const Search *search, int64_t row, float *scores) {
  const SearchSettings *settings = search->settings;
  const Sampler *sampler = search->memory;
  const int64_t count = search->vocabulary;
  Ranked *ranked = sampler->ranked + row * count;
  float *probabilities = sampler->probabilities + row * count;
  for (int64_t token = 0; token < count; token++) {
    const float score = isnan(scores[token]) ? -INFINITY : scores[token];
    ranked[token] = (Ranked){settings->keeps_from_top ? -score : score, (int32_t)token};
  }
  qsort(ranked, (size_t)count, sizeof *ranked, compare_ranked);
  for (int64_t i = 0; i < count; i++)
    probabilities[i] = scores[ranked[i].token];
  softmax_kernels()->row(probabilities, probabilities, count, false);
  float sum = 0;
  for (int64_t i = 0; i < count; i++) {
    const float before = sum;
    sum += probabilities[i];
    if (settings->keeps_from_top ? i > 0 && before > settings->top_p
                                 : i < count - settings->fewest_kept && sum <= 1 - settings->top_p)
      scores[ranked[i].token] = settings->filtered_score;
  }
}

static double weight_of(float score, float largest) {
  enum { VANISHING = -750 };
  const double exponent = (double)score - largest;
  return isfinite(score) && exponent > VANISHING ? exp(exponent) : 0;
}

static void choose_by_draw(const Search *search, int64_t row, float *scores) {
  apply_score_rules(search, row, scores);
  keep_nucleus(search, row, scores);
  float largest = -FLT_MAX;
  for (int64_t token = 0; token < search->vocabulary; token++)
    if (isfinite(scores[token]) && scores[token] > largest) largest = scores[token];
  double total = 0, sum = 0;
  for (int64_t token = 0; token < search->vocabulary; token++)
    total += weight_of(scores[token], largest);
  const double drawn = ((const Sampler *)search->memory)->draws[row] * total;
  int32_t token = 0;
  for (; token < search->vocabulary - 1; token++) {
    sum += weight_of(scores[token], largest);
    if (sum > drawn) break;
  }
  search->choices[row] = token;
}

static void end_samples(Search *search) {
  end_sequences(search);
  draw_for_rows(search);
}

const SearchMethod sampling_method = {.begin = begin_sampling,
                                      .score = choose_by_draw,
                                      .choose = end_samples,
                                      .finish = output_sequences};
