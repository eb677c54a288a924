// What the parts of a search share. At each step, every row's logits become scores, the rules of
// score_rules.c adjust those, and a method chooses the rows' next tokens.
#pragma once

#include "ops/generation/decoder.h"

// The attributes that name Whisper's tokens. Each is -1 if absent.
typedef struct {
  int32_t translate, transcribe, start_of_lm, no_speech, no_timestamps, first_timestamp;
} SpeechTokens;

typedef struct {
  const Node *node;
  const struct SearchForm *form;
  DecoderLayout layout;
  int32_t end, padding, start;
  SpeechTokens speech;
  int64_t vocabulary; // The logits beyond it are padding. Not positive if there is none
  int64_t banned_ngram;
  bool stops_early;
  // Of Sampling
  float temperature, top_p, filtered_score, presence_penalty;
  int64_t fewest_kept;
  bool keeps_from_top; // Probabilities are added up from the likeliest token, and not to it
} SearchSettings;

// One run. A row is one beam of one entry of the batch.
typedef struct {
  RunContext *ctx;
  const SearchSettings *settings;
  int64_t entries, beams, rows, returned, vocabulary;
  int64_t prompt_length, length, min_length, max_length;
  float length_penalty, repetition_penalty, temperature;
  const int32_t *vocabulary_mask, *prefix_mask, *presence_mask; // Each may be NULL
  bool has_timestamps;
  int64_t seed;

  Decoder *decoder;
  int32_t *sequences; // [row, max_length]
  float *scores;      // [row, vocabulary]
  bool *is_seen;      // The same, for the repetition penalty. All false between its uses
  // What the method chooses: by row, the row that it continues, and with which token
  int64_t *parents;
  int32_t *choices;
  bool *is_done; // By entry
  void *memory;  // The method's own
} Search;

typedef struct {
  Status (*begin)(Search *search); // Optional. The first logits are there
  // Turns a row's logits into scores, and prepares the choice. Rows are done on several threads.
  void (*score)(const Search *search, int64_t row, float *scores);
  void (*choose)(Search *search);
  Status (*finish)(Search *search); // Makes the outputs
} SearchMethod;

extern const SearchMethod beam_method, greedy_method, sampling_method;

// The outputs of the beam searches. The others have only the first.
enum { SEQUENCES, SEQUENCE_SCORES, TOKEN_SCORES, CROSS_ATTENTION, NO_SPEECH };
enum { LENGTH_PENALTY = 5 }; // The input whose type their scores have

static inline const int32_t *sequence_of(const Search *search, int64_t row) {
  return search->sequences + row * search->max_length;
}

// The penalties, masks, temperature and timestamps.
void apply_score_rules(const Search *search, int64_t row, float *scores);
