// Beam search: each entry keeps its likeliest sequences so far, and the best ones that have ended.
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "kernels/reduce/softmax.h"
#include "ops/generation/search.h"
#include "tensor/convert.h"

// A row continued by a token.
typedef struct {
  float sum; // Of the logarithms of its tokens' probabilities
  int32_t token;
  int64_t row;
} Candidate;

typedef struct {
  float score;
  int32_t *tokens; // Padded to max_length
} Hypothesis;

// Every beam may end at once, so twice as many candidates are kept as there are beams.
typedef struct {
  float *sums;                     // By row
  Candidate *of_rows, *of_entries; // Best first
  Hypothesis *hypotheses;          // For each entry as many as it has beams, best first
  int64_t *ended;                  // By entry: how many of those there are
  float *no_speech;                // By entry
} Beams;

static ElementType score_type(const Search *search) {
  const Tensor *penalty = run_input(search->ctx, LENGTH_PENALTY);
  return penalty ? penalty->type : TYPE_F32;
}

static Status begin_beams(Search *search) {
  RunContext *ctx = search->ctx;
  if (search->vocabulary < 2) return fail(RUN_FAILED, "a beam search needs at least two tokens");
  Beams *beams = search->memory = NEW(ctx->scratch, Beams);
  *beams = (Beams){.sums = NEW_ARRAY(ctx->scratch, float, search->rows),
                   .of_rows = NEW_ARRAY(ctx->scratch, Candidate, search->rows * 2 * search->beams),
                   .of_entries = NEW_ARRAY(ctx->scratch, Candidate, search->rows * 2),
                   .hypotheses = NEW_ARRAY(ctx->scratch, Hypothesis, search->rows),
                   .ended = NEW_ARRAY(ctx->scratch, int64_t, search->entries),
                   .no_speech = NEW_ARRAY(ctx->scratch, float, search->entries)};
  for (int64_t row = 0; row < search->rows; row++) {
    // The beams of an entry begin alike, and only one of them is to count.
    beams->sums[row] = row % search->beams ? -1e9F : 0;
    beams->hypotheses[row].tokens = NEW_BUFFER(ctx->scratch, int32_t, search->max_length);
  }
  const int32_t no_speech = search->settings->speech.no_speech;
  if (run_output(ctx, NO_SPEECH) && (no_speech < 0 || no_speech >= search->vocabulary))
    return fail(RUN_FAILED, "no_speech_token_id is %d, but must be from 0 to %" PRId64, no_speech,
                search->vocabulary - 1);
  if (!run_output(ctx, TOKEN_SCORES)) return OK;
  const int64_t dims[] = {search->max_length - search->prompt_length, search->entries,
                          search->beams, search->vocabulary};
  return run_allocate(ctx, TOKEN_SCORES, score_type(search), 4, dims);
}

// Into a list of `count`, in place of its last. Of equals, the earlier one stays ahead.
static void insert_candidate(Candidate *list, int64_t count, Candidate candidate) {
  int64_t at = count - 1;
  for (; at > 0 && candidate.sum > list[at - 1].sum; at--)
    list[at] = list[at - 1];
  list[at] = candidate;
}

static int64_t candidates_of_row(const Search *search) {
  return min_i64(2 * search->beams, search->vocabulary);
}

static void score_beam(const Search *search, int64_t row, float *scores) {
  const Beams *beams = search->memory;
  const int64_t vocabulary = search->vocabulary, count = candidates_of_row(search),
                step = search->length - search->prompt_length;
  softmax_kernels()->row(scores, scores, vocabulary, true);
  if (step == 0 && row % search->beams == 0 && run_output(search->ctx, NO_SPEECH))
    beams->no_speech[row / search->beams] = expf(scores[search->settings->speech.no_speech]);
  apply_score_rules(search, row, scores);

  Candidate *best = beams->of_rows + row * count;
  const float so_far = beams->sums[row];
  float worst = 0;
  for (int64_t token = 0; token < vocabulary; token++) {
    const float sum = scores[token] += so_far;
    if (token >= count && !(sum > worst)) continue;
    insert_candidate(best, min_i64(token + 1, count), (Candidate){sum, (int32_t)token, row});
    worst = best[min_i64(token, count - 1)].sum;
  }
  Tensor *all = run_output(search->ctx, TOKEN_SCORES);
  if (all)
    convert_elements(TYPE_F32, scores, 0, all->type, all->data,
                     (step * search->rows + row) * vocabulary, vocabulary);
}

static void merge_candidates(const Search *search, int64_t entry) {
  const Beams *beams = search->memory;
  const int64_t offered = search->beams * candidates_of_row(search), count = 2 * search->beams;
  const Candidate *offers = beams->of_rows + entry * offered;
  Candidate *best = beams->of_entries + entry * count;
  for (int64_t i = 0; i < offered; i++)
    if (i < count || offers[i].sum > best[count - 1].sum)
      insert_candidate(best, min_i64(i + 1, count), offers[i]);
}

static float penalized(const Search *search, float sum) {
  return sum / powf((float)search->length, search->length_penalty);
}

// The row's sequence as it stands, without an end token.
static void add_hypothesis(const Search *search, int64_t row, float sum) {
  const Beams *beams = search->memory;
  const int64_t entry = row / search->beams;
  Hypothesis *list = beams->hypotheses + entry * search->beams;
  int64_t at = min_i64(beams->ended[entry], search->beams - 1);
  const Hypothesis added = {penalized(search, sum), list[at].tokens};
  if (beams->ended[entry] < search->beams)
    beams->ended[entry]++;
  else if (added.score <= list[at].score)
    return;
  for (int64_t i = 0; i < search->max_length; i++)
    added.tokens[i] = i < search->length ? sequence_of(search, row)[i] : search->settings->padding;
  for (; at > 0 && added.score > list[at - 1].score; at--)
    list[at] = list[at - 1];
  list[at] = added;
}

// Whether a sequence that goes on might yet beat the worst that has ended.
static bool may_improve(const Search *search, int64_t entry) {
  const Beams *beams = search->memory;
  const float best = beams->of_entries[entry * 2 * search->beams].sum;
  return beams->hypotheses[(entry + 1) * search->beams - 1].score < penalized(search, best);
}

static void continue_entry(Search *search, int64_t entry) {
  const Beams *beams = search->memory;
  const Candidate *candidates = beams->of_entries + entry * 2 * search->beams;
  for (int64_t rank = 0, row = entry * search->beams; row < (entry + 1) * search->beams; rank++) {
    const Candidate *candidate = &candidates[rank];
    if (candidate->token != search->settings->end) {
      beams->sums[row] = candidate->sum;
      search->parents[row] = candidate->row;
      search->choices[row++] = candidate->token;
    } else if (rank < search->beams) {
      add_hypothesis(search, candidate->row, candidate->sum);
    }
  }
  search->is_done[entry] = beams->ended[entry] == search->beams &&
                           (search->settings->stops_early || !may_improve(search, entry));
}

static void pad_entry(Search *search, int64_t entry) {
  for (int64_t row = entry * search->beams; row < (entry + 1) * search->beams; row++) {
    ((Beams *)search->memory)->sums[row] = 0;
    search->parents[row] = row;
    search->choices[row] = search->settings->padding;
  }
}

static void choose_beams(Search *search) {
  for (int64_t entry = 0; entry < search->entries; entry++) {
    merge_candidates(search, entry);
    (search->is_done[entry] ? pad_entry : continue_entry)(search, entry);
  }
}

static Status output_scores(const Search *search, int index, int rank, const float *scores) {
  RunContext *ctx = search->ctx;
  Tensor *output = run_output(ctx, index);
  if (!output) return OK;
  const int64_t dims[] = {search->entries, search->returned};
  TRY(run_allocate(ctx, index, score_type(search), rank, dims));
  convert_elements(TYPE_F32, scores, 0, output->type, output->data, 0, output->count);
  return OK;
}

static Status finish_beams(Search *search) {
  RunContext *ctx = search->ctx;
  const Beams *beams = search->memory;
  for (int64_t row = 0; row < search->rows; row++)
    if (!search->is_done[row / search->beams]) add_hypothesis(search, row, beams->sums[row]);

  const int64_t dims[] = {search->entries, search->returned, search->max_length};
  Tensor *sequences = tensor_new(ctx->scratch, TYPE_I32, 3, dims);
  float *scores = NEW_BUFFER(ctx->scratch, float, dims[0] * dims[1]);
  for (int64_t i = 0; i < dims[0] * dims[1]; i++) {
    const Hypothesis *hypothesis = &beams->hypotheses[i / dims[1] * search->beams + i % dims[1]];
    memcpy((int32_t *)sequences->data + i * dims[2], hypothesis->tokens,
           (size_t)dims[2] * sizeof(int32_t));
    scores[i] = hypothesis->score;
  }
  run_set_output(ctx, SEQUENCES, sequences);
  const Tensor *all = run_output(ctx, TOKEN_SCORES);
  if (all) {
    const int64_t used =
        tensor_bytes(all) / all->dims[0] * (search->length - search->prompt_length);
    memset((char *)all->data + used, 0, (size_t)(tensor_bytes(all) - used));
  }
  TRY(output_scores(search, SEQUENCE_SCORES, 2, scores));
  return output_scores(search, NO_SPEECH, 1, beams->no_speech);
}

const SearchMethod beam_method = {
    .begin = begin_beams, .score = score_beam, .choose = choose_beams, .finish = finish_beams};
