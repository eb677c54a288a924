// A product as one call of cuBLASLt, with the bias and the residual that are added to it next.
//
// Activations stay in our own kernels: the library's GELU is only the tanh form, and its ReLU is
// not documented to pass a NaN on.
#include <string.h>

#include "gpu/cuda/cublas_lt.h"
#include "gpu/operators/operators.h"

// What NVIDIA recommends for Hopper, and at most this share of gpu_mem_limit.
enum { MOST_WORKSPACE = 32 << 20, SHARE_OF_LIMIT = 16 };

// A tensor, and the step at which to attach it.
typedef struct {
  const gimbal_tensor *tensor;
  int step;
} Use;

typedef struct {
  Use bias, residual, output;
} Epilogue;

static int alignment_of(const gimbal_tensor *tensor, int start) {
  const bool is_ours = tensor->place == GIMBAL_IN_WORKSPACE || tensor->place == GIMBAL_IN_WEIGHT;
  const size_t bits =
      start * element_size(tensor->type) | (is_ours ? WORKSPACE_ALIGNMENT : TENSOR_ALIGNMENT);
  return (int)(bits & -bits);
}

// The library is column-major, so it is given the transposed product: right times left. `along` is
// the axis that comes first for it. False if neither axis is dense.
static bool describe_factor(const gimbal_tensor *tensor, Axis along, Axis across,
                            const Layout *batches, LtMatrix *matrix) {
  const bool is_transposed = along.stride != 1 && along.size > 1;
  const Axis dense = is_transposed ? across : along, other = is_transposed ? along : across;
  *matrix = (LtMatrix){.type = tensor->type,
                       .rows = (int)dense.size,
                       .columns = (int)other.size,
                       .leading = (int)(other.size > 1 ? other.stride : dense.size),
                       .batch_stride = batches->term_count ? batches->terms[0].stride : 0,
                       .alignment = alignment_of(tensor, batches->base),
                       .is_transposed = is_transposed};
  return (dense.stride == 1 || dense.size == 1) && matrix->leading >= matrix->rows;
}

// What the step after `result` adds to it, if nothing else needs it and all three have one type.
static const gimbal_tensor *find_addend(const Planner *planner, Use result) {
  const Value *value = planner_value(planner, result.step, result.tensor);
  const int next = result.step + 1;
  if (!value || value->last_step != next || next == (int)planner->schedule->step_count) return NULL;
  const gimbal_step *step = &planner->schedule->steps[next];
  if (strcmp(step->node->op_type, "Add") != 0) return NULL;
  const gimbal_tensor *addend =
      step->inputs[planner_value(planner, next, step->inputs[0]) == value];
  const gimbal_tensor *sum = step->outputs[0];
  return planner_value(planner, next, addend) != value && addend->type == result.tensor->type &&
                 sum->type == addend->type && sum->bytes == result.tensor->bytes
             ? addend
             : NULL;
}

static bool is_row(const gimbal_tensor *addend, const gimbal_tensor *sum, int columns) {
  const Layout layout = broadcast_layout(addend, sum);
  return layout.term_count == 1 && layout.terms[0].divisor == 1 &&
         (int)layout.terms[0].size == columns;
}

static void take_additions(const Planner *planner, const Product *product, Epilogue *epilogue) {
  for (const gimbal_tensor *addend; (addend = find_addend(planner, epilogue->output));) {
    const int step = epilogue->output.step + 1;
    const gimbal_tensor *sum = planner->schedule->steps[step].outputs[0];
    if (!epilogue->bias.tensor && product->batches == 1 && is_row(addend, sum, product->columns))
      epilogue->bias = (Use){addend, step};
    else if (!epilogue->residual.tensor && addend->bytes == sum->bytes)
      epilogue->residual = (Use){addend, step};
    else
      return;
    epilogue->output = (Use){sum, step};
  }
}

static bool describe(const Planner *planner, const Multiplication *multiplication,
                     const Epilogue *epilogue, LtProblem *problem) {
  const Product *product = &multiplication->product;
  const gimbal_tensor *output = epilogue->output.tensor, *residual = epilogue->residual.tensor;
  const uint64_t share = planner->weights->pool->limit / SHARE_OF_LIMIT;
  *problem = (LtProblem){
      .d = {.type = output->type,
            .rows = product->columns,
            .columns = product->rows,
            .leading = product->columns,
            .batch_stride = product->rows * product->columns,
            .alignment = alignment_of(output, 0)},
      .batches = product->batches,
      .bias_alignment = epilogue->bias.tensor ? alignment_of(epilogue->bias.tensor, 0) : 0,
      .allows_tf32 = multiplication->left->type == GIMBAL_FLOAT && planner->settings->allows_tf32,
      .most_workspace = share < MOST_WORKSPACE ? (int)share : MOST_WORKSPACE,
      .alpha = product->alpha,
      .beta = residual ? 1 : 0};
  if (residual && alignment_of(residual, 0) < problem->d.alignment)
    problem->d.alignment = alignment_of(residual, 0);
  return describe_factor(multiplication->right, (Axis){product->columns, product->right_column},
                         (Axis){product->depth, product->right_depth}, &product->right_batches,
                         &problem->a) &&
         describe_factor(multiplication->left, (Axis){product->depth, product->left_depth},
                         (Axis){product->rows, product->left_row}, &product->left_batches,
                         &problem->b);
}

static void attach_use(Planner *planner, Launch *launch, int slot, Use use) {
  planner->step = use.step;
  attach(planner, launch, slot, use.tensor);
}

bool cublas_lt_plan_product(Planner *planner, const Multiplication *multiplication) {
  const Product *product = &multiplication->product;
  const gimbal_tensor *bias = multiplication->bias, *output = multiplication->output;
  const gimbal_type type = multiplication->left->type;
  if (!suits_library(product) || multiplication->right->type != type ||
      (output->type != type && output->type != GIMBAL_FLOAT) ||
      (bias && bias->type != output->type))
    return false;

  // Any other bias than a row is spread over the output first.
  const int step = planner->step;
  const bool spreads =
      bias && (output->type != type || product->batches > 1 || product->beta != 1 ||
               product->bias_row || product->bias_column != 1);
  Epilogue epilogue = {{spreads ? NULL : bias, step}, {NULL, step}, {output, step}};
  if (!spreads && output->type == type && output == planner->schedule->steps[step].outputs[0])
    take_additions(planner, product, &epilogue);
  LtProblem problem;
  if (!describe(planner, multiplication, &epilogue, &problem)) return false;
  if (spreads) problem.beta = product->beta;
  size_t workspace_bytes;
  Routine *routine = cublas_lt_prepare(planner, &problem, &workspace_bytes);
  if (!routine) return false;

  if (spreads) {
    const Axis axes[] = {{product->batches, product->bias_batch},
                         {product->rows, product->bias_row},
                         {product->columns, product->bias_column}};
    emit_move(planner, bias, output, element_count(output), (Move){layout_of(axes, 3), DENSE});
  }
  Launch launch = {0};
  const gimbal_tensor workspace = add_temporary(planner, GIMBAL_UINT8, (int64_t)workspace_bytes);
  attach(planner, &launch, LT_WORKSPACE, &workspace);
  attach_factors(planner, &launch, multiplication);
  attach_use(planner, &launch, LT_BIAS, epilogue.bias);
  attach_use(planner, &launch, LT_C, epilogue.residual);
  attach_use(planner, &launch, TARGET, epilogue.output);
  emit_routine(planner, &launch, routine);
  return true;
}
