#include "ops/ml/common.h"

#include <inttypes.h>
#include <math.h>

#include "ops/movement/copy.h"
#include "tensor/convert.h"

const Tensor *parse_vector(ParseContext *ctx, const char *name, ElementType type) {
  const void *items;
  int64_t count;
  if (type == TYPE_F32) {
    const Reals list = parse_reals(ctx, name);
    items = list.items, count = list.count;
  } else if (type == TYPE_I64) {
    const Integers list = parse_integers(ctx, name);
    items = list.items, count = list.count;
  } else {
    const Strings list = parse_strings(ctx, name);
    items = list.items, count = list.count;
  }
  if (count == 0) return NULL;
  Tensor *vector = NEW(ctx->arena, Tensor);
  *vector = tensor_shaped(type, 1, &count);
  vector->data = (void *)items;
  return vector;
}

Status parse_labels(ParseContext *ctx, const char *integers, const char *strings,
                    const Tensor **labels) {
  const Tensor *numbers = parse_vector(ctx, integers, TYPE_I64);
  const Tensor *words = parse_vector(ctx, strings, TYPE_STRING);
  *labels = numbers ? numbers : words;
  if (!numbers != !words) return OK;
  return fail(INVALID_MODEL, "exactly one of the attributes \"%s\" and \"%s\" must have entries",
              integers, strings);
}

Status require_entries(const char *name, int64_t count, int64_t expected) {
  if (count == expected) return OK;
  return fail(INVALID_MODEL, "attribute \"%s\" has %" PRId64 " entries, but must have %" PRId64,
              name, count, expected);
}

Status infer_feature_rows(InferContext *ctx, Dim *rows, Dim *features) {
  TRY(require_rank(ctx, 0, 1, 2));
  const Fact *input = infer_input(ctx, 0);
  *rows = input->rank == 2 ? input->dims[0] : dim_of(1);
  *features = input->dims[input->rank - 1];
  return OK;
}

void lanes_feature_rows(Lanes *lanes, const void *state) {
  if (lanes->inputs[0]->rank == 2) lane_through(lanes, 0);
}

void infer_scores(InferContext *ctx, int index, ElementType type, Dim rows, int64_t columns) {
  Fact *scores = infer_output(ctx, index, type, 2);
  scores->dims[0] = rows;
  scores->dims[1] = dim_of(columns);
}

void infer_classes(InferContext *ctx, const Tensor *labels, Dim rows, int64_t columns) {
  infer_output(ctx, 0, labels->type, 1)->dims[0] = rows;
  infer_scores(ctx, 1, TYPE_F32, rows, columns);
}

PostTransform parse_post_transform(ParseContext *ctx) {
  return parse_choice(ctx, "post_transform", "NONE SOFTMAX LOGISTIC SOFTMAX_ZERO PROBIT",
                      POST_NONE);
}

int64_t best_score(const double *scores, int64_t count) {
  int64_t best = 0;
  for (int64_t i = 1; i < count; i++)
    if (scores[i] > scores[best]) best = i;
  return best;
}

// With `keeps_zeros`, a score of zero stands for "no vote" and gets no share.
static void softmax_scores(double *scores, int64_t count, bool keeps_zeros) {
  double largest = -INFINITY, sum = 0;
  for (int64_t i = 0; i < count; i++)
    if (!keeps_zeros || fabs(scores[i]) > 1e-7) largest = fmax(largest, scores[i]);
  for (int64_t i = 0; i < count; i++)
    sum += scores[i] = keeps_zeros && fabs(scores[i]) <= 1e-7 ? 0 : exp(scores[i] - largest);
  for (int64_t i = 0; i < count; i++)
    scores[i] = sum == 0 ? 1.0 / count : scores[i] / sum;
}

// Winitzki's approximation of the inverse error function, which the standard's reference uses.
static double probit(double probability) {
  const double shape = 0.147, x = 2 * probability - 1, logarithm = log((1 - x) * (1 + x));
  const double middle = 2 / (M_PI * shape) + logarithm / 2;
  return copysign(M_SQRT2 * sqrt(sqrt(middle * middle - logarithm / shape) - middle), x);
}

// Two classes mostly have opposite scores, and then one exponential serves both.
static void logistic_of_opposites(double *scores) {
  const int larger = scores[1] > 0;
  const double odds = exp(-fabs(scores[1]));
  scores[larger] = 1 / (1 + odds);
  scores[!larger] = odds * scores[larger];
}

static void transform_scores(PostTransform transform, double *scores, int64_t count) {
  if (transform == POST_LOGISTIC && count == 2 && scores[0] == -scores[1])
    logistic_of_opposites(scores);
  else if (transform == POST_SOFTMAX || transform == POST_SOFTMAX_ZERO)
    softmax_scores(scores, count, transform == POST_SOFTMAX_ZERO);
  else if (transform != POST_NONE)
    for (int64_t i = 0; i < count; i++)
      scores[i] = transform == POST_PROBIT ? probit(scores[i]) : 1 / (1 + exp(-scores[i]));
}

void write_scores(PostTransform transform, double *scores, Tensor *output, int64_t row) {
  if (!output) return;
  const int64_t columns = output->dims[1];
  transform_scores(transform, scores, columns);
  if (output->type == TYPE_F32) // The general call would cost more than a row's few elements.
    for (int64_t i = 0; i < columns; i++)
      ((float *)output->data)[row * columns + i] = (float)scores[i];
  else
    convert_elements(TYPE_F64, scores, 0, output->type, output->data, row * columns, columns);
}

void write_label(const Tensor *labels, int64_t label, Tensor *output, int64_t row) {
  if (!output) return;
  const size_t size = type_size(labels->type);
  copy_block((char *)output->data + row * size, (const char *)labels->data + label * size, size);
}
