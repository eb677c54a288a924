// com.microsoft's BeamSearch, WhisperBeamSearch, GreedySearch and Sampling, which generate whole
// sequences with the language model in their graph attributes.
#include "ops/generation/search.h"

#include <inttypes.h>
#include <string.h>

#include "ops/movement/operands.h"
#include "tensor/convert.h"

enum { MOST_BEAMS = 128, LONGEST_BEAM = 4096, LONGEST_SEQUENCE = 16384 };
enum { SOURCE, MAX_LENGTH, MIN_LENGTH, NUM_BEAMS, NUM_RETURNED };
enum { PROMPT = 10, LOGITS_PROCESSOR, EXTRA_TOKENS = 13, TEMPERATURE };
// From the operator's repetition penalty on.
enum { VOCABULARY_MASK = 1, PREFIX_MASK, ATTENTION_MASK, PRESENCE_MASK, SEED };

typedef struct SearchForm {
  const SearchMethod *method;
  int repetition_penalty; // Its input
  Family first_family, last_family;
} SearchForm;

static bool has_beams(const SearchSettings *op) { return op->form->method == &beam_method; }

static int32_t parse_token(ParseContext *ctx, const char *name) {
  return (int32_t)parse_bounded(ctx, name, -1, -1, INT32_MAX);
}

static Status parse_search(ParseContext *ctx, void *state) {
  SearchSettings *op = state;
  const SearchForm *form = op->form = ctx->variant;
  op->node = ctx->node;
  op->speech = (SpeechTokens){.translate = -1,
                              .transcribe = -1,
                              .start_of_lm = -1,
                              .no_speech = -1,
                              .no_timestamps = -1,
                              .first_timestamp = -1};
  parse_require(ctx, "eos_token_id");
  parse_require(ctx, "pad_token_id");
  op->end = parse_token(ctx, "eos_token_id");
  op->padding = parse_token(ctx, "pad_token_id");
  op->start = parse_token(ctx, "decoder_start_token_id");
  op->vocabulary = parse_bounded(ctx, "vocab_size", -1, -1, INT32_MAX);
  op->banned_ngram = parse_bounded(ctx, "no_repeat_ngram_size", 0, 0, INT32_MAX);
  if (has_beams(op)) op->stops_early = parse_flag(ctx, "early_stopping", false);
  const Family family = (Family)parse_bounded(ctx, "model_type", form->first_family,
                                              form->first_family, form->last_family);
  if (ctx->error) return OK;
  if (has_beams(op) && !(node_input(ctx->node, NUM_BEAMS) && node_input(ctx->node, NUM_RETURNED)))
    return fail(INVALID_MODEL, "the inputs num_beams and num_return_sequences are required");
  const bool has_prompt =
      family == FAMILY_GPT || (family == FAMILY_WHISPER && node_input(ctx->node, PROMPT));
  if (!has_prompt && op->start < 0)
    return fail(INVALID_MODEL, "the attribute \"decoder_start_token_id\" is needed");
  return decoder_parse(ctx, family, &op->layout);
}

static Status parse_whisper(ParseContext *ctx, void *state) {
  const SpeechTokens speech = {.translate = parse_token(ctx, "translate_token_id"),
                               .transcribe = parse_token(ctx, "transcribe_token_id"),
                               .start_of_lm = parse_token(ctx, "start_of_lm_token_id"),
                               .no_speech = parse_token(ctx, "no_speech_token_id"),
                               .no_timestamps = parse_token(ctx, "no_timestamps_token_id"),
                               .first_timestamp = parse_token(ctx, "beginning_timestamp_token_id")};
  parse_fixed(ctx, "decoder_output_cross_qk", 0);
  if (node_output(ctx->node, CROSS_ATTENTION))
    return fail(UNSUPPORTED, "the output cross_qk is not supported");
  TRY(parse_search(ctx, state));
  ((SearchSettings *)state)->speech = speech;
  return OK;
}

static Status parse_sampling(ParseContext *ctx, void *state) {
  SearchSettings *op = state;
  op->temperature = parse_real(ctx, "temperature", 1);
  op->top_p = parse_real(ctx, "top_p", 0);
  op->filtered_score = parse_real(ctx, "filter_value", -1e20F);
  op->presence_penalty = parse_real(ctx, "presence_penalty", 0);
  op->fewest_kept = parse_bounded(ctx, "min_tokens_to_keep", 0, 0, INT32_MAX);
  op->keeps_from_top = parse_flag(ctx, "custom", false);
  if (node_output(ctx->node, 1))
    return fail(UNSUPPORTED, "the output filtered_logits is not supported");
  return parse_search(ctx, state);
}

// A size that an input gives, if that is known to be a sound one.
static Dim size_in(InferContext *ctx, int index) {
  const Tensor *given = infer_constant(ctx, index);
  const bool is_size =
      given && given->type == TYPE_I32 && given->count == 1 && tensor_integer_at(given, 0) > 0;
  return is_size ? dim_of(tensor_integer_at(given, 0)) : infer_unknown(ctx);
}

static Status infer_search(InferContext *ctx, const void *state) {
  const SearchSettings *op = state;
  const Fact *source = ctx->inputs[SOURCE], *penalty = infer_input(ctx, LENGTH_PENALTY);
  const int rank = op->layout.family == FAMILY_WHISPER ? 3 : 2;
  Fact known = {.type = source->type, .rank = rank, .dims = NEW_ARRAY(ctx->arena, Dim, rank)};
  for (int axis = 0; axis < rank; axis++)
    known.dims[axis] = source->rank == rank ? source->dims[axis] : infer_unknown(ctx);
  decoder_infer(ctx, &op->layout, &known);

  const Dim entries = known.dims[0], length = size_in(ctx, MAX_LENGTH);
  if (!has_beams(op)) {
    infer_output_like(ctx, SEQUENCES, TYPE_I32,
                      &(Fact){.rank = 2, .dims = (Dim[]){entries, length}});
    return OK;
  }
  const ElementType type = penalty ? penalty->type : TYPE_F32;
  Dim kept[] = {entries, size_in(ctx, NUM_RETURNED), length},
      all[] = {infer_unknown(ctx), entries, size_in(ctx, NUM_BEAMS), infer_unknown(ctx)};
  infer_output_like(ctx, SEQUENCES, TYPE_I32, &(Fact){.rank = 3, .dims = kept});
  infer_output_like(ctx, SEQUENCE_SCORES, type, &(Fact){.rank = 2, .dims = kept});
  infer_output_like(ctx, TOKEN_SCORES, type, &(Fact){.rank = 4, .dims = all});
  infer_output_like(ctx, NO_SPEECH, type, &(Fact){.rank = 1, .dims = kept});
  return OK;
}

// An input, if it is present, has one of the types and this shape, in which -1 is any size but 0.
static Status check_input(const Search *search, int index, const char *name, TypeSet types,
                          int rank, const int64_t *dims) {
  const Tensor *input = run_input(search->ctx, index);
  if (!input) return OK;
  bool fits = type_in(input->type, types) && input->count &&
              (dims ? input->rank == rank : input->count == 1);
  for (int axis = 0; fits && axis < rank; axis++)
    fits = dims[axis] < 0 || dims[axis] == input->dims[axis];
  if (fits) return OK;
  Arena *scratch = search->ctx->scratch;
  const char *shape =
      !dims ? "with one element"
      : dims[rank - 1] < 0
          ? arena_format(scratch, "with %d axes, a row for each entry, and some elements", rank)
          : dims_format(scratch, dims, rank);
  return status_from_input(fail(INVALID_ARGUMENT, "%s is %s %s, but must be %s %s", name,
                                type_name(input->type),
                                dims_format(scratch, input->dims, input->rank),
                                type_in(TYPE_I32, types) ? "int32" : "floats", shape),
                           search->settings->node->inputs[index]);
}

// These leave `*value` alone if the input is absent.
static Status read_integer(const Search *search, int index, const char *name, int64_t low,
                           int64_t high, int64_t *value) {
  TRY(check_input(search, index, name, TYPE_BIT(TYPE_I32), 0, NULL));
  const Tensor *input = run_input(search->ctx, index);
  if (!input) return OK;
  *value = tensor_integer_at(input, 0);
  if (*value >= low && *value <= high) return OK;
  return fail(RUN_FAILED, "%s is %" PRId64 ", but must be from %" PRId64 " to %" PRId64, name,
              *value, low, high);
}

static Status read_real(const Search *search, int index, const char *name, float *value) {
  TRY(check_input(search, index, name, TYPES_FLOAT, 0, NULL));
  if (run_input(search->ctx, index)) *value = (float)tensor_real_at(search->ctx->inputs[index], 0);
  return OK;
}

static Status read_beam_options(Search *search) {
  int64_t processor = 0;
  TRY(read_integer(search, NUM_BEAMS, "num_beams", 1, MOST_BEAMS, &search->beams));
  TRY(read_integer(search, NUM_RETURNED, "num_return_sequences", 1, search->beams,
                   &search->returned));
  TRY(read_real(search, LENGTH_PENALTY, "length_penalty", &search->length_penalty));
  TRY(read_real(search, TEMPERATURE, "temperature", &search->temperature));
  TRY(read_integer(search, LOGITS_PROCESSOR, "logits_processor", 0, 1, &processor));
  search->has_timestamps = processor && search->settings->layout.family == FAMILY_WHISPER;
  if (search->has_timestamps && search->settings->speech.first_timestamp < 0)
    return fail(UNSUPPORTED, "logits_processor 1 needs the attribute beginning_timestamp_token_id "
                             "of WhisperBeamSearch");
  const Tensor *extra = run_input(search->ctx, EXTRA_TOKENS);
  return extra && extra->count ? fail(UNSUPPORTED, "extra_decoding_ids must be empty") : OK;
}

static Status read_options(Search *search) {
  const SearchSettings *op = search->settings;
  const int first = op->form->repetition_penalty;
  TRY(read_integer(search, MAX_LENGTH, "max_length", search->prompt_length + 1,
                   has_beams(op) ? LONGEST_BEAM : LONGEST_SEQUENCE, &search->max_length));
  TRY(read_integer(search, MIN_LENGTH, "min_length", INT32_MIN, INT32_MAX, &search->min_length));
  TRY(read_real(search, first, "repetition_penalty", &search->repetition_penalty));
  if (!(search->repetition_penalty > 0))
    return fail(RUN_FAILED, "repetition_penalty is %g, but must be positive",
                search->repetition_penalty);
  if (has_beams(op)) return read_beam_options(search);
  return read_integer(search, first + SEED, "seed", 0, INT32_MAX, &search->seed);
}

static Status read_start(Search *search, DecoderStart *start) {
  const SearchSettings *op = search->settings;
  const RunContext *ctx = search->ctx;
  const TypeSet integers = TYPE_BIT(TYPE_I32);
  const Tensor *source = start->source = ctx->inputs[SOURCE];
  if (op->layout.family == FAMILY_WHISPER) {
    TRY(check_input(search, SOURCE, "input_features", TYPES_FLOAT, 3, (int64_t[]){-1, -1, -1}));
    TRY(check_input(search, PROMPT, "decoder_input_ids", integers, 2,
                    (int64_t[]){source->dims[0], -1}));
    start->prompt = run_input(ctx, PROMPT);
  } else {
    const int mask = op->form->repetition_penalty + ATTENTION_MASK;
    TRY(check_input(search, SOURCE, "input_ids", integers, 2, (int64_t[]){-1, -1}));
    TRY(check_input(search, mask, "attention_mask", integers, 2, source->dims));
    start->mask = run_input(ctx, mask);
    if (op->layout.family == FAMILY_GPT) start->prompt = source;
  }
  search->entries = source->dims[0];
  if (!start->prompt) {
    start->prompt = tensor_new(ctx->scratch, TYPE_I32, 2, (int64_t[]){search->entries, 1});
    for (int64_t entry = 0; entry < search->entries; entry++)
      ((int32_t *)start->prompt->data)[entry] = op->start;
  }
  search->length = search->prompt_length = start->prompt->dims[1];
  return OK;
}

static Status read_mask(const Search *search, int offset, const char *name, int rank,
                        const int32_t **mask) {
  const int index = search->settings->form->repetition_penalty + offset;
  const int64_t dims[] = {search->entries, search->vocabulary};
  TRY(check_input(search, index, name, TYPE_BIT(TYPE_I32), rank, dims + 2 - rank));
  *mask = run_input(search->ctx, index) ? search->ctx->inputs[index]->data : NULL;
  return OK;
}

// What depends on the size of the vocabulary, which the first logits tell.
static Status read_vocabulary(Search *search) {
  const SearchSettings *op = search->settings;
  const int64_t width = decoder_width(search->decoder);
  search->vocabulary = op->vocabulary > 0 ? op->vocabulary : min_i64(width, INT32_MAX);
  if (search->vocabulary > width)
    return fail(RUN_FAILED, "vocab_size is %" PRId64 ", but there are only %" PRId64 " logits",
                search->vocabulary, width);
  if (search->has_timestamps && op->speech.first_timestamp >= search->vocabulary)
    return fail(RUN_FAILED,
                "beginning_timestamp_token_id is %d, but there are only %" PRId64 " tokens",
                op->speech.first_timestamp, search->vocabulary);
  TRY(read_mask(search, VOCABULARY_MASK, "vocab_mask", 1, &search->vocabulary_mask));
  TRY(read_mask(search, PREFIX_MASK, "prefix_vocab_mask", 2, &search->prefix_mask));
  return has_beams(op)
             ? OK
             : read_mask(search, PRESENCE_MASK, "presence_mask", 2, &search->presence_mask);
}

static Status begin_search(Search *search) {
  Arena *scratch = search->ctx->scratch;
  DecoderStart start = {.padding = search->settings->padding};
  TRY(read_start(search, &start));
  TRY(read_options(search));
  start.beams = search->beams;
  start.max_length = search->max_length;
  TRY(decoder_begin(search->ctx, &search->settings->layout, &start, &search->decoder));
  TRY(read_vocabulary(search));

  const int64_t rows = search->rows = search->entries * search->beams,
                count = saturating_mul(rows, search->vocabulary);
  search->sequences = NEW_BUFFER(scratch, int32_t, rows * search->max_length);
  search->scores = NEW_BUFFER(scratch, float, count);
  if (search->repetition_penalty != 1) search->is_seen = NEW_ARRAY(scratch, bool, count);
  search->parents = NEW_ARRAY(scratch, int64_t, rows);
  search->choices = NEW_ARRAY(scratch, int32_t, rows);
  search->is_done = NEW_ARRAY(scratch, bool, search->entries);
  for (int64_t row = 0; row < rows; row++)
    memcpy(search->sequences + row * search->max_length,
           (const int32_t *)start.prompt->data + row / search->beams * search->length,
           (size_t)search->length * sizeof(int32_t));
  return OK;
}

static void score_row(void *context, int64_t row, int worker) {
  const Search *search = context;
  float *scores = search->scores + row * search->vocabulary;
  decoder_read_logits(search->decoder, row, scores, search->vocabulary);
  search->settings->form->method->score(search, row, scores);
}

// Writes the longer sequences to `spare`, and returns the memory of the shorter ones.
static int32_t *append_choices(Search *search, int32_t *spare) {
  for (int64_t row = 0; row < search->rows; row++) {
    int32_t *sequence = spare + row * search->max_length;
    memcpy(sequence, sequence_of(search, search->parents[row]),
           (size_t)search->length * sizeof *sequence);
    sequence[search->length] = search->choices[row];
  }
  int32_t *old = search->sequences;
  search->sequences = spare;
  search->length++;
  return old;
}

static Status run_search(RunContext *ctx, const void *state) {
  const SearchSettings *op = state;
  const SearchMethod *method = op->form->method;
  Search search = {.ctx = ctx,
                   .settings = op,
                   .beams = 1,
                   .length_penalty = 1,
                   .repetition_penalty = 1,
                   .temperature = op->temperature};
  TRY(begin_search(&search));
  if (method->begin) TRY(method->begin(&search));
  int32_t *spare = NEW_BUFFER(ctx->scratch, int32_t, search.rows * search.max_length);
  for (;;) {
    pool_run(ctx->pool, search.rows, score_row, &search);
    method->choose(&search);
    spare = append_choices(&search, spare);
    if (search.length == search.max_length ||
        !memchr(search.is_done, false, (size_t)search.entries))
      return method->finish(&search);
    TRY(decoder_step(search.decoder, search.sequences, search.length, search.parents));
  }
}

const DecoderLayout *search_layout(const Operation *operation) {
  const SearchSettings *op = operation->state;
  return operation->op->run == run_search ? &op->layout : NULL;
}

static const SearchForm beam_search = {&beam_method, 6, .last_family = FAMILY_WHISPER},
                        whisper_search = {&beam_method, 6, .first_family = FAMILY_WHISPER,
                                          .last_family = FAMILY_WHISPER},
                        greedy_search = {&greedy_method, 3}, sampling = {&sampling_method, 3};

#define SEARCH(form)                                                                               \
  .min_inputs = 2, .flags = OP_PARTIAL_FACTS, .variant = &(form),                                  \
  .state_size = sizeof(SearchSettings), .infer = infer_search, .run = run_search

const Operator search_operators[] = {
    {"BeamSearch", DOMAIN_MICROSOFT, SEARCH(beam_search), .max_inputs = 12, .max_outputs = 3,
     .parse = parse_search},
    {"WhisperBeamSearch", DOMAIN_MICROSOFT, SEARCH(whisper_search), .max_inputs = 15,
     .max_outputs = 5, .parse = parse_whisper},
    {"GreedySearch", DOMAIN_MICROSOFT, SEARCH(greedy_search), .max_inputs = 7,
     .parse = parse_search},
    {"Sampling", DOMAIN_MICROSOFT, SEARCH(sampling), .max_inputs = 9, .max_outputs = 2,
     .parse = parse_sampling},
    {0},
};
