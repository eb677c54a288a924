// Operators that prepare numeric features.
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "ops/ml/common.h"
#include "ops/movement/copy.h"
#include "ops/movement/gather.h"
#include "tensor/convert.h"

// Parameters are given once, or for each feature on the last axis.
static Status require_per_feature(InferContext *ctx, int64_t count, const char *what) {
  if (count == 1) return OK;
  TRY(require_rank(ctx, 0, 1, MAX_RANK));
  const Fact *input = infer_input(ctx, 0);
  return require_equal(ctx, input->dims[input->rank - 1], dim_of(count), what);
}

static void lanes_before_last(Lanes *lanes, const void *state) {
  for (int axis = 0; axis < lanes->inputs[0]->rank - 1; axis++)
    lane_through(lanes, axis);
}

// The state starts with the number of features that have parameters of their own.
static void lanes_per_feature(Lanes *lanes, const void *state) {
  (*(const int64_t *)state == 1 ? lanes_all_through : lanes_before_last)(lanes, state);
}

// ---- Scaler

typedef struct {
  int64_t features;
  float *offsets, *scales;
} Scaler;

static Status parse_each_feature(ParseContext *ctx, const char *name, int64_t features,
                                 float fallback, float **values) {
  const Reals given = parse_reals(ctx, name);
  if (given.count > 1) TRY(require_entries(name, given.count, features));
  *values = NEW_BUFFER(ctx->arena, float, features);
  for (int64_t i = 0; i < features; i++)
    (*values)[i] = given.count ? given.items[i % given.count] : fallback;
  return OK;
}

static Status parse_scaler(ParseContext *ctx, void *state) {
  Scaler *op = state;
  op->features =
      max_i64(1, max_i64(parse_reals(ctx, "offset").count, parse_reals(ctx, "scale").count));
  TRY(parse_each_feature(ctx, "offset", op->features, 0, &op->offsets));
  return parse_each_feature(ctx, "scale", op->features, 1, &op->scales);
}

static Status infer_scaler(InferContext *ctx, const void *state) {
  const Scaler *op = state;
  infer_output_like(ctx, 0, TYPE_F32, infer_input(ctx, 0));
  return require_per_feature(ctx, op->features, "the numbers of features and of scales");
}

// Only doubles are scaled as doubles: a tree that follows may turn on the last bit.
static Status run_scaler(RunContext *ctx, const void *state) {
  const Scaler *op = state;
  const bool is_double = ctx->inputs[0]->type == TYPE_F64;
  const Tensor *input = tensor_as(ctx->scratch, ctx->inputs[0], is_double ? TYPE_F64 : TYPE_F32);
  const double *doubles = input->data;
  const float *floats = input->data;
  float *output = ctx->outputs[0]->data;
  for (int64_t row = 0; row < input->count; row += op->features)
    for (int64_t i = 0; i < op->features; i++)
      output[row + i] = is_double ? (float)((doubles[row + i] - op->offsets[i]) * op->scales[i])
                                  : (floats[row + i] - op->offsets[i]) * op->scales[i];
  return OK;
}

// ---- Imputer

typedef struct {
  int64_t features;
  const Tensor *imputed;
  double replaced_real;
  int64_t replaced_integer;
} Imputer;

static Status parse_imputer(ParseContext *ctx, void *state) {
  const Tensor *reals = parse_vector(ctx, "imputed_value_floats", TYPE_F32);
  const Tensor *integers = parse_vector(ctx, "imputed_value_int64s", TYPE_I64);
  if (!reals == !integers)
    return fail(INVALID_MODEL, "exactly one of the attributes \"imputed_value_*\" must be given");
  const Tensor *imputed = reals ? reals : integers;
  *(Imputer *)state = (Imputer){imputed->count, imputed, parse_real(ctx, "replaced_value_float", 0),
                                parse_integer(ctx, "replaced_value_int64", 0)};
  return OK;
}

static Status infer_imputer(InferContext *ctx, const void *state) {
  const Imputer *op = state;
  TRY(require_type(ctx, 0, op->imputed->type == TYPE_F32 ? TYPES_FLOAT : TYPES_INDEX));
  TRY(require_per_feature(ctx, op->features, "the numbers of features and of imputed values"));
  return infer_same(ctx, state);
}

static Status run_imputer(RunContext *ctx, const void *state) {
  const Imputer *op = state;
  const Tensor *input = ctx->inputs[0];
  const bool is_real = op->imputed->type == TYPE_F32;
  const void *wide = tensor_as(ctx->scratch, input, is_real ? TYPE_F64 : TYPE_I64)->data;
  const double *reals = wide;
  const int64_t *integers = wide;
  const Tensor *imputed = tensor_as(ctx->scratch, op->imputed, input->type);
  copy_tensor(ctx->pool, input, ctx->outputs[0]);
  for (int64_t i = 0; i < input->count; i++)
    if (is_real ? reals[i] == op->replaced_real || (isnan(reals[i]) && isnan(op->replaced_real))
                : integers[i] == op->replaced_integer)
      write_label(imputed, i % op->features, ctx->outputs[0], i);
  return OK;
}

// ---- Binarizer

static Status parse_binarizer(ParseContext *ctx, void *state) {
  *(float *)state = parse_real(ctx, "threshold", 0);
  return OK;
}

static Status run_binarizer(RunContext *ctx, const void *state) {
  Tensor *output = ctx->outputs[0];
  const double *input = tensor_as(ctx->scratch, ctx->inputs[0], TYPE_F64)->data;
  uint8_t *above = NEW_BUFFER(ctx->scratch, uint8_t, output->count);
  for (int64_t i = 0; i < output->count; i++)
    above[i] = input[i] > *(const float *)state;
  convert_elements(TYPE_U8, above, 0, output->type, output->data, 0, output->count);
  return OK;
}

// ---- Normalizer

typedef enum { NORM_MAX, NORM_L1, NORM_L2 } RowNorm;

static Status parse_normalizer(ParseContext *ctx, void *state) {
  *(RowNorm *)state = parse_choice(ctx, "norm", "MAX L1 L2", NORM_MAX);
  return OK;
}

static Status infer_normalizer(InferContext *ctx, const void *state) {
  infer_output_like(ctx, 0, TYPE_F32, infer_input(ctx, 0));
  return require_rank(ctx, 0, 1, 2);
}

static double norm_of(RowNorm norm, const double *row, int64_t count) {
  if (norm == NORM_MAX) return row[best_score(row, count)];
  double sum = 0;
  for (int64_t i = 0; i < count; i++)
    sum += norm == NORM_L1 ? fabs(row[i]) : row[i] * row[i];
  return norm == NORM_L1 ? sum : sqrt(sum);
}

static Status run_normalizer(RunContext *ctx, const void *state) {
  const Tensor *input = ctx->inputs[0];
  const int64_t features = feature_count(input);
  if (!input->count) return OK;
  // Short rows are converted several at a time, or the calls would cost more than the work.
  const int64_t stretch = features * ceil_div(256, features);
  double *converted = NEW_BUFFER(ctx->scratch, double, stretch);
  float *output = ctx->outputs[0]->data;
  const double *row = converted + stretch;
  for (int64_t start = 0; start < input->count; start += features, row += features) {
    if (row == converted + stretch) {
      convert_elements(input->type, input->data, start, TYPE_F64, converted, 0,
                       min_i64(stretch, input->count - start));
      row = converted;
    }
    const double norm = norm_of(*(const RowNorm *)state, row, features);
    for (int64_t i = 0; i < features; i++)
      output[start + i] = (float)(norm == 0 ? row[i] : row[i] / norm);
  }
  return OK;
}

// ---- FeatureVectorizer

typedef struct {
  Integers widths; // An input is cut to its width, or filled up with zeros
  int64_t total;
} FeatureVectorizer;

static Status parse_feature_vectorizer(ParseContext *ctx, void *state) {
  FeatureVectorizer *op = state;
  op->widths = parse_integers(ctx, "inputdimensions");
  for (int64_t i = 0; i < op->widths.count; i++) {
    if (op->widths.items[i] < 0)
      return fail(INVALID_MODEL, "attribute \"inputdimensions\" has the negative entry %" PRId64,
                  op->widths.items[i]);
    op->total = saturating_add(op->total, op->widths.items[i]);
  }
  return require_entries("inputdimensions", op->widths.count, ctx->node->input_count);
}

static Status infer_feature_vectorizer(InferContext *ctx, const void *state) {
  Dim rows = dim_of(1);
  for (int i = 0; i < ctx->input_count; i++) {
    TRY(require_type(ctx, i, TYPES_FEATURE));
    TRY(require_rank(ctx, i, 1, MAX_RANK));
    const Dim own = ctx->inputs[i]->rank > 1 ? ctx->inputs[i]->dims[0] : dim_of(1);
    if (i > 0) TRY(require_equal(ctx, rows, own, "the inputs' numbers of rows"));
    rows = i > 0 ? dim_merge(rows, own) : own;
  }
  infer_scores(ctx, 0, TYPE_F32, rows, ((const FeatureVectorizer *)state)->total);
  return OK;
}

static Status run_feature_vectorizer(RunContext *ctx, const void *state) {
  const FeatureVectorizer *op = state;
  Tensor *output = ctx->outputs[0];
  memset(output->data, 0, tensor_bytes(output));
  int64_t start = 0;
  for (int i = 0; i < ctx->input_count; start += op->widths.items[i++]) {
    const Tensor *input = ctx->inputs[i];
    const int64_t width = input->count / output->dims[0];
    for (int64_t row = 0; row < output->dims[0] && width; row++)
      convert_elements(input->type, input->data, row * width, TYPE_F32, output->data,
                       row * op->total + start, min_i64(width, op->widths.items[i]));
  }
  return OK;
}

static void lanes_feature_vectorizer(Lanes *lanes, const void *state) {
  for (int i = 0; i < lanes->input_count; i++)
    if (lanes->inputs[i]->rank < 2) return;
  for (int i = 0; i < lanes->input_count; i++)
    lane_input(lanes, 0, i, 0);
  lane_output(lanes, 0, 0, 0);
}

// ---- ArrayFeatureExtractor

// A vector gives a matrix of one row.
static Status infer_extractor(InferContext *ctx, const void *state) {
  TRY(require_rank(ctx, 0, 1, MAX_RANK));
  TRY(require_type(ctx, 1, TYPE_BIT(TYPE_I64)));
  const Fact *input = infer_input(ctx, 0);
  Fact *output = infer_output(ctx, 0, input->type, input->rank == 1 ? 2 : input->rank);
  for (int axis = 0; axis < output->rank - 1; axis++)
    output->dims[axis] = input->rank == 1 ? dim_of(1) : input->dims[axis];
  output->dims[output->rank - 1] = fact_count(infer_input(ctx, 1));
  return OK;
}

static Status run_extractor(RunContext *ctx, const void *state) {
  const Tensor *input = ctx->inputs[0], *indices = ctx->inputs[1];
  const int64_t size = feature_count(input), *picks = indices->data;
  for (int64_t i = 0; i < indices->count; i++)
    if (picks[i] < 0 || picks[i] >= size)
      return fail(INVALID_ARGUMENT, "index %" PRId64 " is out of range for %" PRId64 " features",
                  picks[i], size);
  gather_blocks(ctx->pool, input, input->count / size, size, 1, picks, indices->count,
                ctx->outputs[0]);
  return OK;
}

// Classifiers look up their labels with one index for each row.
static void lanes_extractor(Lanes *lanes, const void *state) {
  lanes_before_last(lanes, state);
  const Fact *indices = lanes->inputs[1];
  const int last = lanes->outputs[0]->rank - 1;
  if (indices->rank < 1 || !dim_is(dim_product(indices->dims, 1, indices->rank), 1)) return;
  lane_input(lanes, last, 1, 0);
  lane_output(lanes, last, 0, last);
}

const Operator ml_feature_operators[] = {
    {"Scaler", ML_DOMAIN, .min_inputs = 1, .types = TYPES_FEATURE, .state_size = sizeof(Scaler),
     .parse = parse_scaler, .infer = infer_scaler, .run = run_scaler, .lanes = lanes_per_feature},
    {"Imputer", ML_DOMAIN, .min_inputs = 1, .types = TYPES_FEATURE, .state_size = sizeof(Imputer),
     .parse = parse_imputer, .infer = infer_imputer, .run = run_imputer,
     .lanes = lanes_per_feature},
    {"Binarizer", ML_DOMAIN, .min_inputs = 1, .types = TYPES_FEATURE, .state_size = sizeof(float),
     .parse = parse_binarizer, .infer = infer_same, .run = run_binarizer,
     .lanes = lanes_all_through, .arithmetic = DOES_STEP},
    {"Normalizer", ML_DOMAIN, .min_inputs = 1, .types = TYPES_FEATURE,
     .state_size = sizeof(RowNorm), .parse = parse_normalizer, .infer = infer_normalizer,
     .run = run_normalizer, .lanes = lanes_before_last},
    {"FeatureVectorizer", ML_DOMAIN, .min_inputs = 1, .max_inputs = VARIADIC,
     .state_size = sizeof(FeatureVectorizer), .parse = parse_feature_vectorizer,
     .infer = infer_feature_vectorizer, .run = run_feature_vectorizer,
     .lanes = lanes_feature_vectorizer},
    {"ArrayFeatureExtractor", ML_DOMAIN, .min_inputs = 2,
     .types = TYPES_FEATURE | TYPE_BIT(TYPE_STRING), .infer = infer_extractor, .run = run_extractor,
     .lanes = lanes_extractor},
    {0},
};
