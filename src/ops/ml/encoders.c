// Operators that translate categories: LabelEncoder, CategoryMapper and OneHotEncoder.
#include <inttypes.h>
#include <string.h>

#include "ops/ml/common.h"
#include "ops/ml/lookup.h"
#include "ops/movement/gather.h"
#include "tensor/convert.h"

typedef struct {
  Lookup keys;
  const Tensor *values; // The default, and then one for each key
} Translation;

// The older operators translate either way, and the input's type tells which.
typedef struct {
  Translation translations[2];
  int count;
} Encoder;

// The attribute that suits the values' type, as one element of that type.
static Status parse_default(ParseContext *ctx, ElementType type, const Tensor **fallback) {
  // Writers fill in the defaults of all types, of which one applies.
  parse_ignore(ctx, "default_string");
  parse_ignore(ctx, "default_int64");
  const bool takes_any_type = node_is_in(ctx->node, DOMAIN_ML, "LabelEncoder") && ctx->opset != 1;
  if (takes_any_type) parse_ignore(ctx, "default_float");
  const Tensor *given = takes_any_type ? parse_tensor(ctx, "default_tensor") : NULL;
  if (given && (given->count != 1 || given->type != type))
    return fail(INVALID_MODEL, "the default has %" PRId64 " elements of %s, but must be one of %s",
                given->count, type_name(given->type), type_name(type));
  if (given) {
    *fallback = given;
  } else if (type == TYPE_STRING) {
    const char *text = parse_string(ctx, "default_string", "_Unused");
    *fallback = tensor_of(ctx->arena, type, 0, NULL, &(String){text, strlen(text)});
  } else if (type_in(type, TYPES_FLOAT)) {
    const float real = parse_real(ctx, "default_float", -0.0F);
    *fallback = tensor_as(ctx->arena, tensor_of(ctx->arena, TYPE_F32, 0, NULL, &real), type);
  } else {
    const int64_t integer = parse_integer(ctx, "default_int64", -1);
    *fallback = tensor_as(ctx->arena, tensor_of(ctx->arena, TYPE_I64, 0, NULL, &integer), type);
  }
  return OK;
}

static Status add_translation(ParseContext *ctx, Encoder *encoder, const Tensor *keys,
                              const Tensor *values) {
  if (keys->count != values->count)
    return fail(INVALID_MODEL, "there are %" PRId64 " keys but %" PRId64 " values", keys->count,
                values->count);
  const Tensor *fallback = NULL;
  TRY(parse_default(ctx, values->type, &fallback));
  Tensor *table = tensor_new(ctx->arena, values->type, 1, (int64_t[]){values->count + 1});
  const size_t size = type_size(values->type);
  memcpy(table->data, fallback->data, size);
  if (values->count) memcpy((char *)table->data + size, values->data, values->count * size);
  encoder->translations[encoder->count++] = (Translation){lookup_new(ctx->arena, keys), table};
  return OK;
}

static Status add_both_ways(ParseContext *ctx, Encoder *encoder, const Tensor *strings,
                            const Tensor *integers) {
  if (!strings || !integers) return fail(INVALID_MODEL, "the list of categories is missing");
  TRY(add_translation(ctx, encoder, strings, integers));
  return add_translation(ctx, encoder, integers, strings);
}

static Status parse_category_mapper(ParseContext *ctx, void *state) {
  return add_both_ways(ctx, state, parse_vector(ctx, "cats_strings", TYPE_STRING),
                       parse_vector(ctx, "cats_int64s", TYPE_I64));
}

static Status parse_first_label_encoder(ParseContext *ctx, void *state) {
  const Tensor *classes = parse_vector(ctx, "classes_strings", TYPE_STRING);
  Tensor *positions = classes ? tensor_new(ctx->arena, TYPE_I64, 1, classes->dims) : NULL;
  for (int64_t i = 0; positions && i < positions->count; i++)
    ((int64_t *)positions->data)[i] = i;
  return add_both_ways(ctx, state, classes, positions);
}

// The one attribute that is given among SIDE_strings, SIDE_int64s, SIDE_floats and SIDE_tensor.
static Status parse_side(ParseContext *ctx, const char *side, const Tensor **found) {
  static const char *const suffixes[] = {"strings", "int64s", "floats"};
  static const ElementType types[] = {TYPE_STRING, TYPE_I64, TYPE_F32};
  const Tensor *tensor = parse_tensor(ctx, arena_format(ctx->arena, "%s_tensor", side));
  *found = tensor ? tensor_clone(ctx->arena, tensor) : NULL;
  int given = tensor != NULL;
  for (int i = 0; i < COUNT_OF(types); i++) {
    const char *name = arena_format(ctx->arena, "%s_%s", side, suffixes[i]);
    const Tensor *list = parse_vector(ctx, name, types[i]);
    given += list != NULL;
    if (list) *found = list;
    if (!*found && parse_has(ctx, name))
      *found = tensor_new(ctx->arena, types[i], 1, (int64_t[]){0});
  }
  if (!*found || given > 1)
    return fail(INVALID_MODEL, "exactly one of the attributes \"%s_*\" must be given", side);
  if (type_in((*found)->type, TYPES_NUMBER | TYPE_BIT(TYPE_STRING))) return OK;
  return fail(INVALID_MODEL, "the %s are of type %s, but must be numbers or strings", side,
              type_name((*found)->type));
}

static Status parse_label_encoder(ParseContext *ctx, void *state) {
  const Tensor *keys, *values;
  TRY(parse_side(ctx, "keys", &keys));
  TRY(parse_side(ctx, "values", &values));
  return add_translation(ctx, state, keys, values);
}

static const Translation *translation_for(const Encoder *encoder, ElementType type) {
  for (int i = 0; i < encoder->count; i++)
    if (encoder->translations[i].keys.type == lookup_type(type)) return &encoder->translations[i];
  return NULL;
}

static Status infer_encoder(InferContext *ctx, const void *state) {
  const Fact *input = infer_input(ctx, 0);
  const Translation *translation = translation_for(state, input->type);
  if (!translation)
    return fail(INVALID_MODEL, "the input is of type %s, but the keys are not",
                type_name(input->type));
  infer_output_like(ctx, 0, translation->values->type, input);
  return OK;
}

static Status run_encoder(RunContext *ctx, const void *state) {
  const Tensor *input = ctx->inputs[0];
  const Translation *translation = translation_for(state, input->type);
  int64_t *positions = lookup_all(ctx->scratch, &translation->keys, input);
  for (int64_t i = 0; i < input->count; i++)
    positions[i] -= NOT_FOUND;
  gather_blocks(ctx->pool, translation->values, 1, translation->values->count, 1, positions,
                input->count, ctx->outputs[0]);
  return OK;
}

// ---- OneHotEncoder

typedef struct {
  Lookup categories;
  int64_t count;
  bool allows_unknown;
} OneHotEncoder;

static Status parse_one_hot_encoder(ParseContext *ctx, void *state) {
  const Tensor *categories;
  TRY(parse_labels(ctx, "cats_int64s", "cats_strings", &categories));
  *(OneHotEncoder *)state = (OneHotEncoder){lookup_new(ctx->arena, categories), categories->count,
                                            parse_flag(ctx, "zeros", true)};
  return OK;
}

static Status infer_one_hot_encoder(InferContext *ctx, const void *state) {
  const OneHotEncoder *op = state;
  TRY(require_type(ctx, 0,
                   op->categories.type == TYPE_STRING ? TYPE_BIT(TYPE_STRING) : TYPES_FEATURE));
  const Fact *input = infer_input(ctx, 0);
  Fact *output = infer_output(ctx, 0, TYPE_F32, input->rank + 1);
  for (int axis = 0; axis < input->rank; axis++)
    output->dims[axis] = input->dims[axis];
  output->dims[input->rank] = dim_of(op->count);
  return OK;
}

static Status run_one_hot_encoder(RunContext *ctx, const void *state) {
  const OneHotEncoder *op = state;
  const int64_t *positions = lookup_all(ctx->scratch, &op->categories, ctx->inputs[0]);
  float *output = memset(ctx->outputs[0]->data, 0, tensor_bytes(ctx->outputs[0]));
  for (int64_t i = 0; i < ctx->inputs[0]->count; i++) {
    if (positions[i] != NOT_FOUND)
      output[i * op->count + positions[i]] = 1;
    else if (!op->allows_unknown)
      return fail(RUN_FAILED, "an element is none of the %" PRId64 " categories, and `zeros` is 0",
                  op->count);
  }
  return OK;
}

static void lanes_one_hot_encoder(Lanes *lanes, const void *state) {
  for (int axis = 0; axis < lanes->inputs[0]->rank; axis++)
    lane_through(lanes, axis);
}

#define ENCODER                                                                                    \
  .min_inputs = 1, .types = TYPES_NUMBER | TYPE_BIT(TYPE_STRING), .state_size = sizeof(Encoder),   \
  .infer = infer_encoder, .run = run_encoder, .lanes = lanes_all_through

const Operator ml_encoder_operators[] = {
    {"CategoryMapper", ML_DOMAIN, ENCODER, .parse = parse_category_mapper},
    {"LabelEncoder", ML_DOMAIN, .until = 1, ENCODER, .parse = parse_first_label_encoder,
     .arithmetic = DOES_STEP},
    {"LabelEncoder", ML_DOMAIN, .since = 2, ENCODER, .parse = parse_label_encoder,
     .arithmetic = DOES_STEP},
    {"OneHotEncoder", ML_DOMAIN, .min_inputs = 1, .state_size = sizeof(OneHotEncoder),
     .parse = parse_one_hot_encoder, .infer = infer_one_hot_encoder, .run = run_one_hot_encoder,
     .lanes = lanes_one_hot_encoder, .arithmetic = DOES_STEP},
    {0},
};
