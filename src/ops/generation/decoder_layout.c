// Which operand of a search's bodies is which. They are told by their places and types, since
// rewrites keep those and need not keep names.
//
// GPT      decoder  tokens, positions, mask, caches -> logits, caches
// T5       encoder  source, mask -> cross caches
//               or  source, mask, tokens -> logits, encoded, caches, cross caches
//          decoder  tokens, [source], mask, [encoded], caches, cross caches -> logits, caches
// Whisper  encoder  features, tokens -> logits, encoded, caches, cross caches
//          decoder  tokens, [encoded], caches, cross caches -> logits, caches
//
// A decoder may also take the past length, or that, the beam width and the cache indirection.
#include "base/text.h"
#include "ops/control/iteration.h"
#include "ops/generation/decoder.h"

#define TYPES_OF_CACHE (TYPES_HALF | TYPE_BIT(TYPE_F32))

// NULL past the end, or if it is not declared as a tensor.
static const Declared *declared_input(const Graph *body, int index) {
  const Declared *declared =
      index < body->inputs.count ? body->inputs.items[index]->declared : NULL;
  return declared && declared->kind == KIND_TENSOR ? declared : NULL;
}

static bool is_declared(const Graph *body, int index, TypeSet types, int rank) {
  const Declared *declared = declared_input(body, index);
  return declared && type_in(declared->type, types) && declared->rank == rank;
}

static Status add_feeds(ParseContext *ctx, DecoderLayout *layout, FeedKind kind, int count,
                        int rank) {
  static const char *const descriptions[] = {
      "the tokens",     "their positions",        "the attention mask",      "the encoder's tokens",
      "its states",     "a cache of past tokens", "a cross-attention cache", "the past length",
      "the beam width", "the cache indirection"};
  const Graph *body = node_body(ctx->node, layout->decoder);
  const bool is_real = kind >= FEED_ENCODED && kind <= FEED_CROSS_CACHE;
  for (int i = 0; i < count; i++) {
    const int index = layout->feed_count;
    const Declared *declared = declared_input(body, index);
    if (is_real ? !is_declared(body, index, TYPES_OF_CACHE, rank)
                : !declared || declared->type != TYPE_I32)
      return fail(INVALID_MODEL, "the decoder's input %d must be %s, as %s with %d axes", index,
                  descriptions[kind], is_real ? "floats" : "int32", rank);
    Feed *feed = &layout->feeds[layout->feed_count++];
    *feed = (Feed){kind, {.type = declared->type, .rank = rank}};
    const Use *use = body->inputs.items[index]->uses;
    layout->shares_cross_caches |=
        use && node_is_in(use->node, DOMAIN_INTERNAL, "BeamAttention") && kind == FEED_CROSS_CACHE;
    for (int axis = 0; axis < rank; axis++) {
      const bool varies = axis == feed_row_axis(rank) || axis == feed_length_axis(rank);
      feed->shape.dims[axis] = is_real && !varies ? declared->axes[axis].size : -1;
    }
  }
  return OK;
}

static Status parse_feeds(ParseContext *ctx, DecoderLayout *layout) {
  const Graph *body = node_body(ctx->node, layout->decoder);
  const bool is_gpt = layout->family == FAMILY_GPT, is_t5 = layout->family == FAMILY_T5;
  layout->feeds = NEW_ARRAY(ctx->arena, Feed, body->inputs.count);
  layout->cache_count = body->outputs.count - 1;
  if (layout->cache_count < 1)
    return fail(INVALID_MODEL, "the decoder must give the logits and at least one cache");
  TRY(add_feeds(ctx, layout, FEED_TOKENS, 1, 2));
  TRY(add_feeds(ctx, layout, FEED_POSITIONS, is_gpt, 2));
  const Declared *third = declared_input(body, 2);
  TRY(add_feeds(ctx, layout, FEED_SOURCE, is_t5 && third && third->type == TYPE_I32, 2));
  TRY(add_feeds(ctx, layout, FEED_MASK, is_gpt || is_t5, 2));
  const bool takes_encoded = !is_gpt && is_declared(body, layout->feed_count, TYPES_OF_CACHE, 3);
  TRY(add_feeds(ctx, layout, FEED_ENCODED, takes_encoded, 3));
  layout->first_cache = layout->feed_count;
  TRY(add_feeds(ctx, layout, FEED_CACHE, layout->cache_count, is_gpt ? 5 : 4));
  TRY(add_feeds(ctx, layout, FEED_CROSS_CACHE, is_gpt ? 0 : layout->cache_count, 4));
  layout->has_fixed_caches = layout->feed_count < body->inputs.count;
  TRY(add_feeds(ctx, layout, FEED_PAST_LENGTH, layout->has_fixed_caches, 1));
  const bool follows_beams = layout->feed_count < body->inputs.count;
  TRY(add_feeds(ctx, layout, FEED_BEAM_WIDTH, follows_beams, 1));
  TRY(add_feeds(ctx, layout, FEED_INDIRECTION, follows_beams, 3));

  const Declared *tokens = declared_input(body, 0);
  layout->takes_all_tokens = !is_gpt && (tokens->rank != 2 || tokens->axes[1].size != 1);
  if (takes_encoded && !layout->opening_decodes)
    return fail(INVALID_MODEL, "the decoder takes the encoder's states, which that does not give");
  return status_prefix(require_body_operands(ctx->node, layout->decoder, layout->feed_count,
                                             1 + layout->cache_count),
                       "decoder: ");
}

// GPT's first caches are empty, so only the declarations tell their shapes.
static Status require_cache_sizes(const ParseContext *ctx, const DecoderLayout *layout) {
  const Graph *body = node_body(ctx->node, layout->decoder);
  for (int i = layout->first_cache; i < layout->first_cache + layout->cache_count; i++) {
    const int64_t *dims = layout->feeds[i].shape.dims;
    if (dims[0] != 2 || dims[2] <= 0 || dims[4] <= 0)
      return fail(INVALID_MODEL,
                  "the decoder's input \"%s\" is declared as %s, but must be [2,batch,heads,length,"
                  "size] with numbers for the heads and their size",
                  printable(ctx->arena, body->inputs.items[i]->name),
                  declared_shape_format(ctx->arena, declared_input(body, i)));
  }
  return OK;
}

Status decoder_parse(ParseContext *ctx, Family family, DecoderLayout *layout) {
  const bool is_gpt = family == FAMILY_GPT;
  const char *opening = is_gpt ? "init_decoder" : "encoder",
             *other = is_gpt ? "encoder" : "init_decoder";
  if (parse_has(ctx, other))
    return fail(INVALID_MODEL, "the attribute \"%s\" does not go with model_type %d", other,
                family);
  *layout = (DecoderLayout){family, parse_body(ctx, "decoder")};
  layout->opening = is_gpt && !parse_has(ctx, opening) ? layout->decoder : parse_body(ctx, opening);
  if (layout->decoder < 0 || layout->opening < 0) return OK; // parse_body has the error
  layout->opening_decodes =
      family != FAMILY_T5 || node_body(ctx->node, layout->opening)->inputs.count != 2;
  TRY(parse_feeds(ctx, layout));

  const int caches = layout->cache_count;
  int inputs = layout->feed_count, outputs = 1 + caches;
  if (is_gpt) {
    TRY(require_cache_sizes(ctx, layout));
  } else {
    inputs = family == FAMILY_T5 && layout->opening_decodes ? 3 : 2;
    outputs = layout->opening_decodes ? 2 + 2 * caches : caches;
  }
  return status_prefix(require_body_operands(ctx->node, layout->opening, inputs, outputs),
                       "%s: ", opening);
}

static Fact fact_of_rows(InferContext *ctx, ElementType type, int rank, const Dim *dims) {
  return (Fact){
      .type = type, .rank = rank, .dims = arena_copy(ctx->arena, dims, rank * sizeof *dims)};
}

// The decoder, or the body that stands in for it on GPT's prompt. decoder.c checks these facts.
static void infer_decoding(InferContext *ctx, const DecoderLayout *layout, int body) {
  const bool is_single = !layout->takes_all_tokens && body != layout->opening;
  const Dim rows = infer_unknown(ctx), tokens = is_single ? dim_of(1) : infer_unknown(ctx),
            past = infer_unknown(ctx), source = infer_unknown(ctx);
  Fact *inputs = NEW_ARRAY(ctx->arena, Fact, layout->feed_count);
  for (int i = 0; i < layout->feed_count; i++) {
    const FeedKind kind = layout->feeds[i].kind;
    const Tensor *shape = &layout->feeds[i].shape;
    Dim dims[MAX_RANK] = {dim_of(1)};
    for (int axis = 0; shape->rank > 1 && axis < shape->rank; axis++)
      dims[axis] = shape->dims[axis] < 0 ? infer_unknown(ctx) : dim_of(shape->dims[axis]);
    if (shape->rank > 1 && !is_shared_by_beams(layout, i)) dims[feed_row_axis(shape->rank)] = rows;
    if (kind == FEED_TOKENS || kind == FEED_POSITIONS) dims[1] = tokens;
    if (kind == FEED_CACHE) dims[shape->rank - 2] = past;
    if (kind == FEED_CROSS_CACHE) dims[shape->rank - 2] = source;
    inputs[i] = fact_of_rows(ctx, shape->type, shape->rank, dims);
  }
  infer_body(ctx, body, inputs, NEW_ARRAY(ctx->arena, Fact, 1 + layout->cache_count));
}

void decoder_infer(InferContext *ctx, const DecoderLayout *layout, const Fact *source) {
  infer_decoding(ctx, layout, layout->decoder);
  if (layout->family == FAMILY_GPT) {
    if (layout->opening != layout->decoder) infer_decoding(ctx, layout, layout->opening);
    return;
  }
  const bool is_t5 = layout->family == FAMILY_T5;
  const Dim prompt[] = {source->dims[0], is_t5 ? dim_of(1) : infer_unknown(ctx)};
  Fact inputs[3] = {fact_of_rows(ctx, source->type, source->rank, source->dims)};
  inputs[1] = inputs[0];
  inputs[1 + is_t5] = fact_of_rows(ctx, TYPE_I32, 2, prompt);
  infer_body(ctx, layout->opening, inputs,
             NEW_ARRAY(ctx->arena, Fact, 2 + 2 * layout->cache_count));
}
