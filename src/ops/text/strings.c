// Operators on whole strings: joining, matching, normalizing and hashing.
#include <string.h>

#include "ops/ml/common.h"
#include "ops/ml/lookup.h"
#include "ops/movement/copy.h"
#include "ops/text/regex.h"
#include "ops/text/unicode.h"

// ---- StringConcat

static Status infer_string_concat(InferContext *ctx, const void *state) {
  TRY(require_same_type(ctx, 1, 0));
  Dim dims[MAX_RANK];
  Fact shape = {.dims = dims};
  for (int i = 0; i < 2; i++)
    TRY(infer_broadcast(ctx, dims, &shape.rank, ctx->inputs[i]->dims, ctx->inputs[i]->rank));
  infer_output_like(ctx, 0, TYPE_STRING, &shape);
  return OK;
}

static const String *broadcast_strings(RunContext *ctx, const Tensor *input) {
  const Tensor *output = ctx->outputs[0];
  if (input->count == output->count) return input->data;
  int64_t strides[MAX_RANK];
  dims_strides(input->dims, input->rank, strides);
  StridedCopy copy;
  copy_begin(&copy, 0, 0);
  for (int axis = 0; axis < output->rank; axis++) {
    const int own = axis - (output->rank - input->rank);
    copy_add_source_axis(&copy, output->dims[axis],
                         own >= 0 && input->dims[own] > 1 ? strides[own] : 0);
  }
  Tensor *expanded = tensor_new(ctx->scratch, TYPE_STRING, output->rank, output->dims);
  strided_copy(ctx->pool, &copy, input, expanded);
  return expanded->data;
}

static Status run_string_concat(RunContext *ctx, const void *state) {
  const String *heads = broadcast_strings(ctx, ctx->inputs[0]);
  const String *tails = broadcast_strings(ctx, ctx->inputs[1]);
  String *output = ctx->outputs[0]->data;
  for (int64_t i = 0; i < ctx->outputs[0]->count; i++) {
    const String head = heads[i], tail = tails[i];
    char *bytes = NEW_ARRAY(ctx->lasting, char, head.size + tail.size + 1);
    if (head.size) memcpy(bytes, head.bytes, head.size);
    if (tail.size) memcpy(bytes + head.size, tail.bytes, tail.size);
    output[i] = (String){bytes, head.size + tail.size};
  }
  return OK;
}

// ---- RegexFullMatch

static Status parse_full_match(ParseContext *ctx, void *state) {
  return regex_compile(ctx->arena, parse_string(ctx, "pattern", ""), state);
}

static Status infer_full_match(InferContext *ctx, const void *state) {
  infer_output_like(ctx, 0, TYPE_BOOL, infer_input(ctx, 0));
  return OK;
}

static Status run_full_match(RunContext *ctx, const void *state) {
  const Regex *regex = *(const Regex *const *)state;
  const String *input = ctx->inputs[0]->data;
  uint8_t *output = ctx->outputs[0]->data;
  Matcher *matcher = matcher_new(ctx->scratch);
  for (int64_t i = 0; i < ctx->outputs[0]->count; i++) {
    Match match = {0};
    if (utf8_is_valid(input[i].bytes, input[i].size))
      TRY(regex_find(matcher, regex, input[i], 0, true, &match));
    output[i] = match.found && match.end == input[i].size;
  }
  return OK;
}

// ---- StringNormalizer

typedef struct {
  enum { CASE_KEPT, CASE_LOWER, CASE_UPPER } action;
  bool has_stop_words, ignores_case;
  bool keeps_to_ascii; // As the C locale does
  Lookup stop_words;   // In lower case if that is ignored
} StringNormalizer;

static Status change_all(const StringNormalizer *op, Arena *arena, const Tensor *strings,
                         bool upper, const Tensor **changed) {
  TRY(require_utf8(strings));
  Tensor *result = tensor_new(arena, TYPE_STRING, strings->rank, strings->dims);
  *changed = result;
  for (int64_t i = 0; i < strings->count; i++)
    TRY(change_case(arena, ((const String *)strings->data)[i], upper, op->keeps_to_ascii,
                    (String *)result->data + i));
  return OK;
}

// Cases change by Unicode's common rules, but these languages have a dotless i.
static bool has_own_cases(const char *locale) {
  static const char *const languages[] = {"az", "crh", "ku", "tr", "tt"};
  const size_t length = strcspn(locale, "_-.@");
  for (int i = 0; i < COUNT_OF(languages); i++)
    if (length == strlen(languages[i]) && !strncmp(locale, languages[i], length)) return true;
  return false;
}

static Status parse_string_normalizer(ParseContext *ctx, void *state) {
  StringNormalizer *op = state;
  op->action = parse_choice(ctx, "case_change_action", "NONE LOWER UPPER", CASE_KEPT);
  op->ignores_case = !parse_flag(ctx, "is_case_sensitive", false);
  const Tensor *words = parse_vector(ctx, "stopwords", TYPE_STRING);
  const char *locale = parse_string(ctx, "locale", "");
  op->keeps_to_ascii = !strcmp(locale, "C") || !strcmp(locale, "POSIX");
  if (has_own_cases(locale) && (op->action != CASE_KEPT || (words && op->ignores_case)))
    return fail(UNSUPPORTED, "the locale \"%s\" has rules for cases that are not supported",
                locale);
  if (!words) return OK;
  if (op->ignores_case) TRY(change_all(op, ctx->arena, words, false, &words));
  op->has_stop_words = true;
  op->stop_words = lookup_new(ctx->arena, words);
  return OK;
}

// Where nothing is left, one empty string stands in.
static Status infer_string_normalizer(InferContext *ctx, const void *state) {
  const StringNormalizer *op = state;
  const Fact *input = infer_input(ctx, 0);
  TRY(require_rank(ctx, 0, 1, 2));
  if (input->rank == 2)
    TRY(require_equal(ctx, input->dims[0], dim_of(1), "the input's number of rows and one"));
  Fact *output = infer_output_like(ctx, 0, TYPE_STRING, input);
  Dim *length = &output->dims[input->rank - 1];
  if (op->has_stop_words) *length = infer_unknown(ctx);
  if (dim_is(*length, 0)) *length = dim_of(1);
  return OK;
}

static Status run_string_normalizer(RunContext *ctx, const void *state) {
  const StringNormalizer *op = state;
  const Tensor *input = ctx->inputs[0], *changed = input, *compared = input;
  if (op->action != CASE_KEPT)
    TRY(change_all(op, ctx->lasting, input, op->action == CASE_UPPER, &changed));
  const int64_t *stops = NULL;
  if (op->has_stop_words) {
    if (op->ignores_case) TRY(change_all(op, ctx->scratch, input, false, &compared));
    stops = lookup_all(ctx->scratch, &op->stop_words, compared);
    int64_t kept = 0;
    for (int64_t i = 0; i < input->count; i++)
      kept += stops[i] == NOT_FOUND;
    const int64_t dims[] = {1, max_i64(kept, 1)};
    TRY(run_allocate(ctx, 0, TYPE_STRING, input->rank, dims + 2 - input->rank));
  }
  String *output = ctx->outputs[0]->data;
  *output = (String){0};
  for (int64_t i = 0; i < input->count; i++)
    if (!stops || stops[i] == NOT_FOUND) *output++ = ((const String *)changed->data)[i];
  return OK;
}

static void lanes_string_normalizer(Lanes *lanes, const void *state) {
  if (!((const StringNormalizer *)state)->has_stop_words)
    lane_through(lanes, lanes->inputs[0]->rank - 1);
}

// ---- MurmurHash3

typedef struct {
  uint32_t seed;
  bool is_unsigned;
} Murmur;

static uint32_t rotate_left(uint32_t value, int bits) {
  return value << bits | value >> (32 - bits);
}

// Austin Appleby's MurmurHash3_x86_32.
static uint32_t murmur_hash(const char *bytes, size_t size, uint32_t hash) {
  for (size_t start = 0; start < size; start += 4) {
    uint32_t block = 0;
    memcpy(&block, bytes + start, min_i64(4, size - start));
    hash ^= rotate_left(block * 0xCC9E2D51, 15) * 0x1B873593;
    if (size - start >= 4) hash = rotate_left(hash, 13) * 5 + 0xE6546B64;
  }
  hash ^= (uint32_t)size;
  hash = (hash ^ hash >> 16) * 0x85EBCA6B;
  hash = (hash ^ hash >> 13) * 0xC2B2AE35;
  return hash ^ hash >> 16;
}

static Status parse_murmur(ParseContext *ctx, void *state) {
  *(Murmur *)state = (Murmur){parse_integer(ctx, "seed", 0), parse_flag(ctx, "positive", true)};
  return OK;
}

static Status infer_murmur(InferContext *ctx, const void *state) {
  const Murmur *op = state;
  infer_output_like(ctx, 0, op->is_unsigned ? TYPE_U32 : TYPE_I32, infer_input(ctx, 0));
  return OK;
}

static Status run_murmur(RunContext *ctx, const void *state) {
  const Tensor *input = ctx->inputs[0];
  const size_t size = type_size(input->type);
  uint32_t *output = ctx->outputs[0]->data;
  for (int64_t i = 0; i < input->count; i++) {
    const String key = input->type == TYPE_STRING
                           ? ((const String *)input->data)[i]
                           : (String){(const char *)input->data + i * size, size};
    output[i] = murmur_hash(key.bytes, key.size, ((const Murmur *)state)->seed);
  }
  return OK;
}

const Operator text_string_operators[] = {
    {"StringConcat", .since = 20, .min_inputs = 2, .types = TYPE_BIT(TYPE_STRING),
     .infer = infer_string_concat, .run = run_string_concat, .lanes = lanes_elementwise},
    {"RegexFullMatch", .since = 20, .min_inputs = 1, .types = TYPE_BIT(TYPE_STRING),
     .state_size = sizeof(const Regex *), .parse = parse_full_match, .infer = infer_full_match,
     .run = run_full_match, .lanes = lanes_all_through},
    {"StringNormalizer", .since = 10, .min_inputs = 1, .types = TYPE_BIT(TYPE_STRING),
     .state_size = sizeof(StringNormalizer), .parse = parse_string_normalizer,
     .infer = infer_string_normalizer, .run = run_string_normalizer,
     .lanes = lanes_string_normalizer},
    {"MurmurHash3", "com.microsoft", .min_inputs = 1,
     .types = TYPES_FEATURE | TYPE_BIT(TYPE_U32) | TYPE_BIT(TYPE_U64) | TYPE_BIT(TYPE_STRING),
     .state_size = sizeof(Murmur), .parse = parse_murmur, .infer = infer_murmur, .run = run_murmur,
     .lanes = lanes_all_through},
    {0},
};
