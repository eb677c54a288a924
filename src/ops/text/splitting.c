// StringSplit and Tokenizer, which cut each string into a padded row of pieces.
#include <string.h>

#include "ops/core/operator.h"
#include "ops/text/regex.h"
#include "ops/text/unicode.h"

typedef LIST(String) PieceList;

// The pieces of all strings, one after another.
typedef struct {
  Arena *scratch, *lasting;
  PieceList list;
  int64_t *counts; // For each string
} Pieces;

static Pieces start_pieces(const RunContext *ctx) {
  return (Pieces){ctx->scratch, ctx->lasting,
                  .counts = NEW_ARRAY(ctx->scratch, int64_t, ctx->inputs[0]->count)};
}

static void add_piece(Pieces *pieces, String text, size_t begin, size_t end) {
  PUSH(pieces->scratch, pieces->list, substring(pieces->lasting, text, begin, end));
}

// The input's shape with one more axis, whose size depends on the strings.
static void infer_pieces(InferContext *ctx) {
  const Fact *input = infer_input(ctx, 0);
  Fact *output = infer_output(ctx, 0, TYPE_STRING, input->rank + 1);
  for (int axis = 0; axis < input->rank; axis++)
    output->dims[axis] = input->dims[axis];
  output->dims[input->rank] = infer_unknown(ctx);
}

static Status write_pieces(RunContext *ctx, const Pieces *pieces, String padding) {
  const Tensor *input = ctx->inputs[0];
  if (!ctx->outputs[0]) return OK;
  int64_t dims[MAX_RANK + 1], width = 0;
  for (int64_t i = 0; i < input->count; i++)
    width = max_i64(width, pieces->counts[i]);
  memcpy(dims, input->dims, sizeof input->dims);
  dims[input->rank] = width;
  TRY(run_allocate(ctx, 0, TYPE_STRING, input->rank + 1, dims));
  String *output = ctx->outputs[0]->data;
  for (int64_t i = 0, next = 0; i < input->count; i++)
    for (int64_t column = 0; column < width; column++)
      *output++ = column < pieces->counts[i] ? pieces->list.items[next++] : padding;
  return OK;
}

// Rows differ only in how much padding follows them.
static void lanes_pieces(Lanes *lanes, const void *state) {
  for (int axis = 0; axis < lanes->inputs[0]->rank; axis++)
    lane_through(lanes, axis);
}

// ---- StringSplit

typedef struct {
  const char *delimiter; // Empty for runs of white space
  int64_t most_splits;   // Negative for any number
} StringSplit;

static Status parse_string_split(ParseContext *ctx, void *state) {
  *(StringSplit *)state =
      (StringSplit){parse_string(ctx, "delimiter", ""), parse_integer(ctx, "maxsplit", -1)};
  return OK;
}

static Status infer_string_split(InferContext *ctx, const void *state) {
  infer_pieces(ctx);
  infer_output_like(ctx, 1, TYPE_I64, infer_input(ctx, 0));
  return OK;
}

static bool is_white(char byte) { return byte == ' ' || (byte >= '\t' && byte <= '\r'); }

static void split_at_white_space(Pieces *pieces, String text, int64_t most_splits) {
  size_t position = 0, end = text.size;
  while (end > 0 && is_white(text.bytes[end - 1]))
    end--;
  for (int64_t splits = 0; position < end; splits++) {
    while (is_white(text.bytes[position]))
      position++;
    const size_t begin = position;
    while (position < end && (splits == most_splits || !is_white(text.bytes[position])))
      position++;
    add_piece(pieces, text, begin, position);
  }
}

static void split_at_delimiter(Pieces *pieces, String text, const StringSplit *op) {
  const size_t length = strlen(op->delimiter);
  size_t begin = 0;
  for (int64_t splits = 0; splits != op->most_splits && begin < text.size; splits++) {
    const char *found = memmem(text.bytes + begin, text.size - begin, op->delimiter, length);
    if (!found) break;
    add_piece(pieces, text, begin, found - text.bytes);
    begin = found - text.bytes + length;
  }
  add_piece(pieces, text, begin, text.size);
}

static Status run_string_split(RunContext *ctx, const void *state) {
  const StringSplit *op = state;
  const Tensor *input = ctx->inputs[0];
  Pieces pieces = start_pieces(ctx);
  for (int64_t i = 0; i < input->count; i++) {
    const String text = ((const String *)input->data)[i];
    const int before = pieces.list.count;
    if (*op->delimiter)
      split_at_delimiter(&pieces, text, op);
    else
      split_at_white_space(&pieces, text, op->most_splits);
    pieces.counts[i] = pieces.list.count - before;
  }
  Tensor counts = tensor_shaped(TYPE_I64, input->rank, input->dims);
  counts.data = pieces.counts;
  run_set_output(ctx, 1, &counts);
  return write_pieces(ctx, &pieces, (String){0});
}

// ---- Tokenizer

// With neither a token nor separators, each character is a token.
typedef struct {
  const Regex *token, **separators;
  int64_t separator_count, fewest_characters;
  bool marks_ends;
  String padding;
} Tokenizer;

static Status parse_tokenizer(ParseContext *ctx, void *state) {
  Tokenizer *op = state;
  op->marks_ends = parse_flag(ctx, "mark", false);
  op->fewest_characters = parse_bounded(ctx, "mincharnum", 1, 1, INT64_MAX);
  const char *padding = parse_string(ctx, "pad_value", "");
  op->padding = (String){padding, strlen(padding)};
  const Strings separators = parse_strings(ctx, "separators");
  const char *token = parse_string(ctx, "tokenexp", "");
  if (!*token == !separators.count)
    return fail(INVALID_MODEL,
                "exactly one of the attributes \"tokenexp\" and \"separators\" must be given");
  if (*token) return regex_compile(ctx->arena, token, &op->token);
  if (separators.count == 1 && separators.items[0].size == 0) return OK;

  op->separators = NEW_ARRAY(ctx->arena, const Regex *, separators.count);
  for (int64_t i = 0; i < separators.count; i++)
    if (separators.items[i].size)
      TRY(regex_compile(ctx->arena, separators.items[i].bytes,
                        &op->separators[op->separator_count++]));
  return OK;
}

// An empty input keeps its shape.
static Status infer_tokenizer(InferContext *ctx, const void *state) {
  TRY(require_rank(ctx, 0, 1, 2));
  if (dim_is(fact_count(infer_input(ctx, 0)), 0)) return infer_same(ctx, state);
  infer_pieces(ctx);
  return OK;
}

static bool is_long_enough(const Tokenizer *op, String text, size_t begin, size_t end) {
  int64_t characters = 0;
  for (; begin < end && characters < op->fewest_characters; characters++)
    begin = next_character(text, begin);
  return characters == op->fewest_characters;
}

static Status find_tokens(const Tokenizer *op, Matcher *matcher, Pieces *pieces, String text) {
  for (size_t start = 0; start < text.size;) {
    Match match = {true, start, next_character(text, start)};
    if (op->token) TRY(regex_find(matcher, op->token, text, start, false, &match));
    if (!match.found) break;
    const bool is_token = is_long_enough(op, text, match.begin, match.end);
    if (is_token) add_piece(pieces, text, match.begin, match.end);
    start = is_token ? match.end : next_character(text, match.begin);
  }
  return OK;
}

// Appends the parts between the separator's matches, which are not followed by a zero.
static Status separate(const Tokenizer *op, Matcher *matcher, const Regex *separator, String text,
                       Arena *arena, PieceList *parts) {
  for (size_t begin = 0, start = 0; begin < text.size;) {
    Match match = {0};
    if (start < text.size) TRY(regex_find(matcher, separator, text, start, false, &match));
    if (match.found && match.begin == match.end) {
      start = next_character(text, match.begin);
      continue;
    }
    const size_t end = match.found ? match.begin : text.size;
    if (is_long_enough(op, text, begin, end))
      PUSH(arena, *parts, (String){text.bytes + begin, end - begin});
    begin = start = match.found ? match.end : text.size;
  }
  return OK;
}

// Each separator cuts what the ones before it have left.
static Status cut_at_separators(const Tokenizer *op, Matcher *matcher, Pieces *pieces,
                                String text) {
  PieceList parts = {0}, finer = {0};
  if (text.size) PUSH(pieces->scratch, parts, text);
  for (int64_t i = 0; i < op->separator_count; i++) {
    finer.count = 0;
    for (int part = 0; part < parts.count; part++)
      TRY(separate(op, matcher, op->separators[i], parts.items[part], pieces->scratch, &finer));
    const PieceList spare = parts;
    parts = finer;
    finer = spare;
  }
  for (int part = 0; part < parts.count; part++) {
    const size_t begin = parts.items[part].bytes - text.bytes;
    add_piece(pieces, text, begin, begin + parts.items[part].size);
  }
  return OK;
}

static Status run_tokenizer(RunContext *ctx, const void *state) {
  const Tokenizer *op = state;
  const Tensor *input = ctx->inputs[0];
  TRY(require_utf8(input));
  Matcher *matcher = matcher_new(ctx->scratch);
  Pieces pieces = start_pieces(ctx);
  for (int64_t i = 0; i < input->count; i++) {
    const String text = ((const String *)input->data)[i];
    const int before = pieces.list.count;
    if (op->marks_ends) PUSH(ctx->scratch, pieces.list, (String){"\x02", 1});
    TRY((op->separators ? cut_at_separators : find_tokens)(op, matcher, &pieces, text));
    if (op->marks_ends) PUSH(ctx->scratch, pieces.list, (String){"\x03", 1});
    pieces.counts[i] = pieces.list.count - before;
  }
  // Without any token there are no marks either.
  if (op->marks_ends && pieces.list.count == 2 * input->count)
    memset(pieces.counts, 0, input->count * sizeof *pieces.counts);
  return write_pieces(ctx, &pieces, op->padding);
}

const Operator text_splitting_operators[] = {
    {"StringSplit", .since = 20, .min_inputs = 1, .max_outputs = 2, .types = TYPE_BIT(TYPE_STRING),
     .state_size = sizeof(StringSplit), .parse = parse_string_split, .infer = infer_string_split,
     .run = run_string_split, .lanes = lanes_pieces},
    {"Tokenizer", "com.microsoft", .min_inputs = 1, .types = TYPE_BIT(TYPE_STRING),
     .state_size = sizeof(Tokenizer), .parse = parse_tokenizer, .infer = infer_tokenizer,
     .run = run_tokenizer, .lanes = lanes_pieces},
    {0},
};
