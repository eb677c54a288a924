// The bodies of a search, seen as one language model: it is given tokens, keeps its KV caches, and
// yields the logits of the next token. A row is one beam of one entry of the batch.
#pragma once

#include "ops/core/operator.h"

// The values of the attribute model_type.
typedef enum { FAMILY_GPT, FAMILY_T5, FAMILY_WHISPER } Family;

// What an input of the decoder is fed.
typedef enum {
  FEED_TOKENS,      // [row, token]
  FEED_POSITIONS,   // The same
  FEED_MASK,        // [row, position]: GPT's own, or that of T5's source
  FEED_SOURCE,      // [row, position]: the tokens that T5's encoder read
  FEED_ENCODED,     // [row, position, feature]
  FEED_CACHE,       // [row, head, position, column], which GPT has twice along a first axis
  FEED_CROSS_CACHE, // The same, of the source. It never changes
  // With these, the caches have room for the longest sequence from the start.
  FEED_PAST_LENGTH,
  FEED_BEAM_WIDTH,
  FEED_INDIRECTION,
} FeedKind;

typedef struct {
  FeedKind kind;
  Tensor shape; // As the body declares it, with -1 for the rows, the length and what is left open
} Feed;

typedef struct {
  Family family;
  int decoder;
  int opening; // The body that runs first: the encoder, GPT's init_decoder, or the decoder too
  bool opening_decodes;  // It gives the first logits and caches. Newer encoders of T5 do not
  bool takes_all_tokens; // At every step, and not only the last one
  bool has_fixed_caches;
  bool shares_cross_caches; // They have a row for each entry, which BeamAttention reads
  Feed *feeds;
  int feed_count, first_cache, cache_count;
} DecoderLayout;

// Reads the graph attributes, and checks that their operands are those of the family.
Status decoder_parse(ParseContext *ctx, Family family, DecoderLayout *layout);
// That of a parsed node, or NULL if it is no search.
const DecoderLayout *search_layout(const Operation *operation);
// Analyses the bodies. `source` is the node's first input.
void decoder_infer(InferContext *ctx, const DecoderLayout *layout, const Fact *source);

static inline bool is_shared_by_beams(const DecoderLayout *layout, int input) {
  return layout->shares_cross_caches && layout->feeds[input].kind == FEED_CROSS_CACHE;
}

// The axes of a fed tensor of that rank.
static inline int feed_row_axis(int rank) { return rank == 5; }
static inline int feed_length_axis(int rank) { return rank == 2 ? 1 : rank - 2; }

typedef struct {
  const Tensor *source; // The prompt for GPT, and what the encoder reads for the others
  const Tensor *mask;   // Of the source; may be NULL
  const Tensor *prompt; // [entry, token]: how the sequences begin
  int32_t padding;
  int64_t beams, max_length;
} DecoderStart;

// It lives in the kernel's scratch memory.
typedef struct Decoder Decoder;

// Runs the model on the prompt, once for each entry.
Status decoder_begin(RunContext *ctx, const DecoderLayout *layout, const DecoderStart *start,
                     Decoder **begun);
// Runs it on one more token. The rows of `sequences` are max_length apart and `length` long, and
// each continues the row `parents[row]` of the last step, which is of the same entry or an earlier.
Status decoder_step(Decoder *decoder, const int32_t *sequences, int64_t length,
                    const int64_t *parents);

// How many logits a row has. It never changes.
int64_t decoder_width(const Decoder *decoder);
// The first `count` of them. Any thread may call this.
void decoder_read_logits(const Decoder *decoder, int64_t row, float *logits, int64_t count);
