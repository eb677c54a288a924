// What the operators of ai.onnx.ml share: lists in attributes, rows of features, and scores.
#pragma once

#include "ops/core/operator.h"

#define ML_DOMAIN "ai.onnx.ml"
#define TYPES_FEATURE (TYPE_BIT(TYPE_F32) | TYPE_BIT(TYPE_F64) | TYPES_INDEX)

// A list attribute of floats, int64 or strings as a vector; NULL if it is absent or empty.
const Tensor *parse_vector(ParseContext *ctx, const char *name, ElementType type);
// The one of the two lists that is given.
Status parse_labels(ParseContext *ctx, const char *integers, const char *strings,
                    const Tensor **labels);
// An error that names the attribute, unless it has `expected` entries.
Status require_entries(const char *name, int64_t count, int64_t expected);

// Input 0 is [rows, features], or [features] for one row.
Status infer_feature_rows(InferContext *ctx, Dim *rows, Dim *features);
static inline int64_t feature_count(const Tensor *input) { return input->dims[input->rank - 1]; }
static inline int64_t feature_rows(const Tensor *input) {
  return input->rank == 2 ? input->dims[0] : 1;
}
void lanes_feature_rows(Lanes *lanes, const void *state);
// Declares an output of [rows, columns].
void infer_scores(InferContext *ctx, int index, ElementType type, Dim rows, int64_t columns);
// Declares a classifier's outputs: a label and `columns` scores for each row.
void infer_classes(InferContext *ctx, const Tensor *labels, Dim rows, int64_t columns);

// In the order of TreeEnsemble's numbers.
typedef enum {
  POST_NONE,
  POST_SOFTMAX,
  POST_LOGISTIC,
  POST_SOFTMAX_ZERO,
  POST_PROBIT
} PostTransform;

PostTransform parse_post_transform(ParseContext *ctx);
// The first of the largest.
int64_t best_score(const double *scores, int64_t count);
// Transforms the scores of a row, and writes them to that row of `output`, which may be NULL.
void write_scores(PostTransform transform, double *scores, Tensor *output, int64_t row);
// Copies one of `labels` to `output`, which may be NULL.
void write_label(const Tensor *labels, int64_t label, Tensor *output, int64_t row);
