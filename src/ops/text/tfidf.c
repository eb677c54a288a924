// TfIdfVectorizer: counts the n-grams of a pool in each row.
#include <inttypes.h>
#include <string.h>

#include "ops/ml/common.h"
#include "ops/ml/lookup.h"

// A node of the trie of n-grams, which is found by its first two members.
typedef struct Gram {
  const struct Gram *prefix; // NULL for a single word
  int64_t word;
  int64_t column; // NOT_FOUND if it is only the start of longer ones
} Gram;
enum { GRAM_KEY_SIZE = offsetof(Gram, column) };

typedef struct {
  enum { MODE_TF, MODE_IDF, MODE_TFIDF } mode;
  int64_t shortest, longest, most_skipped, columns;
  Lookup words;
  Map grams;
  Reals weights; // By column
} TfIdf;

static Gram *find_gram(const TfIdf *op, const Gram *prefix, int64_t word) {
  return map_get_bytes(&op->grams, &(Gram){prefix, word}, GRAM_KEY_SIZE);
}

static void add_gram(TfIdf *op, const int64_t *words, int64_t length, int64_t column) {
  Gram *gram = NULL;
  for (int64_t i = 0; i < length; i++) {
    const Gram *prefix = gram;
    gram = find_gram(op, prefix, words[i]);
    if (gram) continue;
    gram = NEW(op->grams.arena, Gram);
    *gram = (Gram){prefix, words[i], NOT_FOUND};
    map_set_bytes(&op->grams, gram, GRAM_KEY_SIZE, gram);
  }
  gram->column = column;
}

// The pool lists the n-grams of each length in turn, and `ngram_counts` has where those start.
static Status parse_pool(ParseContext *ctx, TfIdf *op, Integers columns) {
  const Tensor *pool;
  TRY(parse_labels(ctx, "pool_int64s", "pool_strings", &pool));
  op->words = lookup_new(ctx->arena, pool);
  op->grams = (Map){ctx->arena};
  const int64_t *words = lookup_all(ctx->arena, &op->words, pool);
  const Integers starts = parse_integers(ctx, "ngram_counts");
  int64_t grams = 0;
  for (int64_t length = 1; length <= starts.count; length++) {
    const int64_t begin = starts.items[length - 1];
    const int64_t end = length < starts.count ? starts.items[length] : pool->count;
    if (begin < 0 || end < begin || end > pool->count || (end - begin) % length)
      return fail(INVALID_MODEL,
                  "entries %" PRId64 " to %" PRId64 " of a pool of %" PRId64
                  " are no list of %" PRId64 "-grams",
                  begin, end, pool->count, length);
    for (int64_t start = begin; start < end; start += length, grams++)
      if (grams < columns.count) add_gram(op, words + start, length, columns.items[grams]);
  }
  return grams <= columns.count ? OK : require_entries("ngram_indexes", columns.count, grams);
}

static Status parse_tfidf(ParseContext *ctx, void *state) {
  static const char *const required[] = {"mode",           "min_gram_length", "max_gram_length",
                                         "max_skip_count", "ngram_counts",    "ngram_indexes"};
  TfIdf *op = state;
  for (int i = 0; i < COUNT_OF(required); i++)
    parse_require(ctx, required[i]);
  op->mode = parse_choice(ctx, "mode", "TF IDF TFIDF", MODE_TF);
  op->shortest = parse_bounded(ctx, "min_gram_length", 1, 1, INT64_MAX);
  op->longest = parse_bounded(ctx, "max_gram_length", 1, op->shortest, INT64_MAX);
  op->most_skipped = parse_bounded(ctx, "max_skip_count", 0, 0, INT64_MAX);
  const Integers columns = parse_integers(ctx, "ngram_indexes");
  for (int64_t i = 0; i < columns.count; i++) {
    if (columns.items[i] < 0)
      return fail(INVALID_MODEL, "attribute \"ngram_indexes\" has the negative entry %" PRId64,
                  columns.items[i]);
    op->columns = max_i64(op->columns, saturating_add(columns.items[i], 1));
  }
  if (op->mode != MODE_TF)
    op->weights = parse_reals(ctx, "weights");
  else
    parse_ignore(ctx, "weights");
  if (op->weights.count && op->weights.count < op->columns)
    TRY(require_entries("weights", op->weights.count, op->columns));
  return parse_pool(ctx, op, columns);
}

static Status infer_tfidf(InferContext *ctx, const void *state) {
  const TfIdf *op = state;
  TRY(require_type(ctx, 0, op->words.type == TYPE_STRING ? TYPE_BIT(TYPE_STRING) : TYPES_INDEX));
  TRY(require_rank(ctx, 0, 1, 2));
  Fact *output = infer_output_like(ctx, 0, TYPE_F32, infer_input(ctx, 0));
  output->dims[output->rank - 1] = dim_of(op->columns);
  return OK;
}

static void count_grams(const TfIdf *op, const int64_t *words, int64_t count, float *output) {
  const int64_t widest = op->longest > 1 ? min_i64(op->most_skipped, count) + 1 : 1;
  for (int64_t start = 0; start < count; start++) {
    const Gram *first = words[start] == NOT_FOUND ? NULL : find_gram(op, NULL, words[start]);
    if (!first) continue;
    if (op->shortest == 1 && first->column != NOT_FOUND) output[first->column]++;
    for (int64_t step = 1; step <= widest; step++) {
      const Gram *gram = first;
      for (int64_t length = 2, i = start + step; length <= op->longest && i < count && gram;
           length++, i += step) {
        gram = find_gram(op, gram, words[i]);
        if (gram && length >= op->shortest && gram->column != NOT_FOUND) output[gram->column]++;
      }
    }
  }
}

static Status run_tfidf(RunContext *ctx, const void *state) {
  const TfIdf *op = state;
  const Tensor *input = ctx->inputs[0];
  const int64_t *words = lookup_all(ctx->scratch, &op->words, input), count = feature_count(input);
  float *output = memset(ctx->outputs[0]->data, 0, tensor_bytes(ctx->outputs[0]));
  for (int64_t row = 0; row < feature_rows(input); row++, output += op->columns) {
    count_grams(op, words + row * count, count, output);
    for (int64_t column = 0; op->mode != MODE_TF && column < op->columns; column++) {
      if (output[column] == 0) continue;
      if (op->mode == MODE_IDF) output[column] = 1;
      if (op->weights.count) output[column] *= op->weights.items[column];
    }
  }
  return OK;
}

const Operator text_tfidf_operators[] = {
    {"TfIdfVectorizer", .since = 9, .min_inputs = 1, .state_size = sizeof(TfIdf),
     .parse = parse_tfidf, .infer = infer_tfidf, .run = run_tfidf, .lanes = lanes_feature_rows},
    {0},
};
