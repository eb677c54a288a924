// Support vector machines, laid out as libsvm lays them out.
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "ops/ml/common.h"
#include "tensor/convert.h"

typedef enum { KERNEL_LINEAR, KERNEL_POLYNOMIAL, KERNEL_RADIAL, KERNEL_SIGMOID } SvmKernel;

// Without support vectors the coefficients take their place, one vector for each score.
typedef struct {
  SvmKernel kernel;
  double gamma, offset, degree;
  const float *vectors;
  int64_t vector_count, features;
  const float *coefficients; // NULL without support vectors
  const float *rho;
  int64_t rho_count;
  PostTransform transform;
  int64_t columns;

  bool is_one_class;

  const Tensor *labels;  // NULL for a regressor
  const int64_t *starts; // Of each class's vectors, and their end
  int64_t pair_count;
  const float *slopes, *intercepts; // Turn a pair's score into a probability; may be NULL
} Svm;

static Status parse_machine(ParseContext *ctx, Svm *op, int64_t supports, int64_t plain_scores) {
  const Reals parameters = parse_reals(ctx, "kernel_params"), rho = parse_reals(ctx, "rho");
  const Reals coefficients = parse_reals(ctx, "coefficients");
  const Reals stated = parse_reals(ctx, "support_vectors"),
              vectors = supports ? stated : coefficients;
  const int kernel = parse_choice(ctx, "kernel_type", "LINEAR POLY RBF SIGMOID", KERNEL_LINEAR);
  if (parameters.count) {
    TRY(require_entries("kernel_params", parameters.count, 3));
    op->gamma = parameters.items[0];
    op->offset = parameters.items[1];
    op->degree = parameters.items[2];
  }
  if (supports) {
    op->kernel = kernel; // Without support vectors the machine is linear
    op->coefficients = coefficients.items;
    TRY(require_entries("coefficients", coefficients.count,
                        saturating_mul(supports, op->labels ? op->labels->count - 1 : 1)));
  }
  op->vector_count = supports ? supports : plain_scores;
  if (vectors.count == 0 || vectors.count % op->vector_count)
    return fail(INVALID_MODEL, "%" PRId64 " numbers cannot be shared among %" PRId64 " vectors",
                vectors.count, op->vector_count);
  op->vectors = vectors.items;
  op->features = vectors.count / op->vector_count;
  op->rho = rho.items;
  op->rho_count = rho.count;
  op->transform = parse_post_transform(ctx);
  return rho.count ? OK : fail(INVALID_MODEL, "attribute \"rho\" is missing");
}

static Status parse_svm_regressor(ParseContext *ctx, void *state) {
  Svm *op = state;
  op->is_one_class = parse_flag(ctx, "one_class", false);
  op->columns = 1;
  return parse_machine(ctx, op, parse_bounded(ctx, "n_supports", 0, 0, INT32_MAX), 1);
}

static Status parse_svm_classifier(ParseContext *ctx, void *state) {
  Svm *op = state;
  TRY(parse_labels(ctx, "classlabels_ints", "classlabels_strings", &op->labels));
  const int64_t classes = op->columns = op->labels->count;
  const Integers counts = parse_integers(ctx, "vectors_per_class");
  int64_t *starts = NEW_ARRAY(ctx->arena, int64_t, counts.count + 1);
  for (int64_t i = 0; i < counts.count; i++) {
    if (counts.items[i] < 0)
      return fail(INVALID_MODEL, "class %" PRId64 " has a negative number of vectors", i);
    starts[i + 1] = saturating_add(starts[i], counts.items[i]);
  }
  TRY(parse_machine(ctx, op, starts[counts.count], classes));
  const Reals slopes = parse_reals(ctx, "prob_a"), intercepts = parse_reals(ctx, "prob_b");
  if (starts[counts.count] == 0) return OK;

  op->starts = starts;
  op->pair_count = classes * (classes - 1) / 2;
  TRY(require_entries("vectors_per_class", counts.count, classes));
  TRY(require_entries("rho", op->rho_count, op->pair_count));
  if (slopes.count == 0) {
    op->columns = max_i64(op->pair_count, 2);
    return OK;
  }
  op->slopes = slopes.items;
  op->intercepts = intercepts.items;
  TRY(require_entries("prob_a", slopes.count, op->pair_count));
  return require_entries("prob_b", intercepts.count, op->pair_count);
}

static Status infer_svm(InferContext *ctx, const void *state) {
  const Svm *op = state;
  Dim rows, features;
  TRY(infer_feature_rows(ctx, &rows, &features));
  if (op->labels)
    infer_classes(ctx, op->labels, rows, op->columns);
  else
    infer_scores(ctx, 0, TYPE_F32, rows, 1);
  return require_equal(ctx, features, dim_of(op->features),
                       "the numbers of features in the input and in the vectors");
}

typedef float Quad __attribute__((vector_size(16), aligned(4), may_alias));

// The dot product, or the squared distance. The latter is not worked out from products, which
// cancel where features have a large mean.
static inline double compare_vectors(const float *a, const float *b, int64_t count, bool distance) {
  Quad sums[2] = {0};
  int64_t i = 0;
  for (; i + 8 <= count; i += 8)
#pragma GCC unroll 2
    for (int half = 0; half < 2; half++) {
      const Quad x = ((const Quad *)(a + i))[half], y = ((const Quad *)(b + i))[half];
      sums[half] += distance ? (x - y) * (x - y) : x * y;
    }
  sums[0] += sums[1];
  float sum = (sums[0][0] + sums[0][1]) + (sums[0][2] + sums[0][3]);
  for (; i < count; i++)
    sum += distance ? (a[i] - b[i]) * (a[i] - b[i]) : a[i] * b[i];
  return sum;
}

static double apply_kernel(const Svm *op, const float *row, const float *vector) {
  if (op->kernel == KERNEL_RADIAL)
    return expf((float)(-op->gamma * compare_vectors(row, vector, op->features, true)));
  const double product = compare_vectors(row, vector, op->features, false);
  if (op->kernel == KERNEL_LINEAR) return product;
  const double scaled = op->gamma * product + op->offset;
  if (op->kernel == KERNEL_SIGMOID) return tanhf((float)scaled);
  if (op->degree == 2 || op->degree == 3) return scaled * scaled * (op->degree == 3 ? scaled : 1);
  return pow(scaled, op->degree);
}

static double weigh(const float *weights, const double *kernels, int64_t begin, int64_t end) {
  double sum = 0;
  for (int64_t i = begin; i < end; i++)
    sum += weights[i] * kernels[i];
  return sum;
}

// Scores each pair of classes, and returns the class that wins most often.
static int64_t score_pairs(const Svm *op, const double *kernels, double *scores, double *wins) {
  const int64_t classes = op->labels->count, *starts = op->starts;
  memset(wins, 0, classes * sizeof *wins);
  for (int64_t i = 0, pair = 0; i < classes; i++)
    for (int64_t j = i + 1; j < classes; j++, pair++) {
      scores[pair] =
          op->rho[pair] +
          weigh(op->coefficients + (j - 1) * op->vector_count, kernels, starts[i], starts[i + 1]) +
          weigh(op->coefficients + i * op->vector_count, kernels, starts[j], starts[j + 1]);
      wins[scores[pair] > 0 ? i : j]++;
    }
  return best_score(wins, classes);
}

// The matrix Q of Wu, Lin and Weng's second method of pairwise coupling.
static void fill_coupling(const Svm *op, const double *scores, double *matrix) {
  const int64_t classes = op->labels->count;
  memset(matrix, 0, classes * classes * sizeof *matrix);
  for (int64_t i = 0, pair = 0; i < classes; i++)
    for (int64_t j = i + 1; j < classes; j++, pair++) {
      const double raw = 1 / (1 + exp(scores[pair] * op->slopes[pair] + op->intercepts[pair]));
      const double first = fmin(fmax(raw, 1e-7), 1 - 1e-7), second = 1 - first;
      matrix[i * classes + i] += second * second;
      matrix[j * classes + j] += first * first;
      matrix[i * classes + j] = matrix[j * classes + i] = -first * second;
    }
}

// Minimizes p'Qp over probabilities p, one coordinate at a time. It stops where libsvm stops,
// since models are trained and checked against that.
static void couple(const double *matrix, int64_t classes, double *shares, double *gradient) {
  for (int64_t i = 0; i < classes; i++)
    shares[i] = 1.0 / classes;
  for (int64_t sweep = 0; sweep < max_i64(100, classes); sweep++) {
    double value = 0, error = 0;
    for (int64_t i = 0; i < classes; i++) {
      gradient[i] = 0;
      for (int64_t j = 0; j < classes; j++)
        gradient[i] += matrix[i * classes + j] * shares[j];
      value += shares[i] * gradient[i];
    }
    for (int64_t i = 0; i < classes; i++)
      error = fmax(error, fabs(gradient[i] - value));
    if (error < 0.005 / classes) return;

    for (int64_t i = 0; i < classes; i++) {
      const double *row = matrix + i * classes;
      const double step = (value - gradient[i]) / row[i], shrink = 1 / (1 + step);
      shares[i] += step;
      value = (value + step * (step * row[i] + 2 * gradient[i])) * shrink * shrink;
      for (int64_t j = 0; j < classes; j++) {
        gradient[j] = (gradient[j] + step * row[j]) * shrink;
        shares[j] *= shrink;
      }
    }
  }
}

// `scores` is followed by room for a vector and, with probabilities, a matrix over the classes.
static int64_t classify(const Svm *op, const double *kernels, double *scores) {
  const int64_t classes = op->labels->count;
  if (!op->starts) {
    for (int64_t i = 0; i < classes; i++)
      scores[i] = kernels[i] + op->rho[op->rho_count == classes ? i : 0];
    return best_score(scores, classes);
  }
  double *vector = scores + max_i64(op->pair_count, classes), *matrix = vector + classes;
  const int64_t winner = score_pairs(op, kernels, scores, vector);
  if (op->slopes) {
    fill_coupling(op, scores, matrix);
    couple(matrix, classes, scores, vector);
  } else if (op->pair_count == 1) {
    scores[1] = scores[0];
    scores[0] = -scores[1];
  }
  return winner;
}

typedef struct {
  const Svm *op;
  const RunContext *ctx;
  const float *input;
  double *memory;
  int64_t memory_size; // For each worker
} SvmRun;

static void evaluate_rows(void *context, int64_t begin, int64_t end, int worker) {
  const SvmRun *run = context;
  const Svm *op = run->op;
  double *kernels = run->memory + worker * run->memory_size, *scores = kernels + op->vector_count;
  for (int64_t row = begin; row < end; row++) {
    for (int64_t i = 0; i < op->vector_count; i++)
      kernels[i] =
          apply_kernel(op, run->input + row * op->features, op->vectors + i * op->features);
    if (op->labels) {
      write_label(op->labels, classify(op, kernels, scores), run->ctx->outputs[0], row);
    } else {
      *scores = op->coefficients ? weigh(op->coefficients, kernels, 0, op->vector_count) : *kernels;
      *scores += op->rho[0];
      if (op->is_one_class) *scores = *scores > 0 ? 1 : -1;
    }
    write_scores(op->transform, scores, run_output(run->ctx, op->labels != NULL), row);
  }
}

static Status run_svm(RunContext *ctx, const void *state) {
  const Svm *op = state;
  const int64_t classes = op->labels ? op->labels->count : 1;
  const int64_t size = round_up(
      op->vector_count + op->pair_count + 2 * classes + (op->slopes ? classes * classes : 0), 8);
  SvmRun run = {op, ctx, tensor_as(ctx->scratch, ctx->inputs[0], TYPE_F32)->data,
                NEW_BUFFER(ctx->scratch, double, size *pool_size(ctx->pool)), size};
  const int64_t grain = ceil_div(20000, op->vector_count * (op->features + 20));
  pool_run_ranges(ctx->pool, feature_rows(ctx->inputs[0]), grain, evaluate_rows, &run);
  return OK;
}

#define SVM                                                                                        \
  .min_inputs = 1, .types = TYPES_FEATURE, .state_size = sizeof(Svm), .infer = infer_svm,          \
  .run = run_svm, .lanes = lanes_feature_rows

const Operator ml_svm_operators[] = {
    {"SVMRegressor", ML_DOMAIN, SVM, .parse = parse_svm_regressor},
    {"SVMClassifier", ML_DOMAIN, SVM, .max_outputs = 2, .parse = parse_svm_classifier},
    {0},
};
