// Einsum, as a chain of batched matrix products from left to right.
#include "ops/elementwise/elementwise.h"
#include "ops/matmul/equation.h"
#include "ops/matmul/product.h"
#include "ops/movement/copy.h"
#include "ops/reduce/fold.h"
#include "tensor/convert.h"

// Each label of an input gets its size, where 1 broadcasts. A diagonal must be square.
static Status gather_sizes(InferContext *ctx, const Subscripts *term, const Fact *input,
                           Dim *sizes) {
  for (int axis = 0; axis < input->rank; axis++) {
    int label = label_of_axis(term, input->rank, axis), rank = 1;
    for (int earlier = 0; earlier < axis; earlier++)
      if (label_of_axis(term, input->rank, earlier) == label)
        TRY(require_equal(ctx, input->dims[earlier], input->dims[axis], "the axes of a diagonal"));
    Dim size[MAX_RANK] = {sizes[label]};
    TRY(infer_broadcast(ctx, size, &rank, &input->dims[axis], 1));
    sizes[label] = size[0];
  }
  return OK;
}

static Status infer_einsum(InferContext *ctx, const void *state) {
  const Equation *equation = state;
  Dim sizes[MAX_LABELS];
  for (int label = 0; label < MAX_LABELS; label++)
    sizes[label] = dim_of(1);
  int widest = 0;
  for (int i = 0; i < ctx->input_count; i++) {
    const Subscripts *term = &equation->terms[i];
    int extra = ellipsis_rank(term, ctx->inputs[i]->rank);
    if (extra < 0)
      return fail(RUN_FAILED, "input %d has %d axes, but its term of the equation names %d", i,
                  ctx->inputs[i]->rank, term->count);
    widest = extra > widest ? extra : widest;
    TRY(require_same_type(ctx, i, 0));
    TRY(gather_sizes(ctx, term, ctx->inputs[i], sizes));
  }
  const Subscripts *term = &equation->terms[ctx->input_count];
  Fact *output =
      infer_output(ctx, 0, ctx->inputs[0]->type, term->count + (term->ellipsis < 0 ? 0 : widest));
  for (int axis = 0; axis < output->rank; axis++)
    output->dims[axis] = sizes[label_of_axis(term, output->rank, axis)];
  return OK;
}

// How many axes of an input have the label, and the last of them.
static int find_label(const Subscripts *term, int rank, int label, int *found) {
  int count = 0;
  *found = -1;
  for (int axis = 0; axis < rank; axis++) {
    if (label_of_axis(term, rank, axis) != label) continue;
    *found = axis;
    count++;
  }
  return count;
}

static void lanes_einsum(Lanes *lanes, const void *state) {
  const Subscripts *terms = ((const Equation *)state)->terms;
  int rank = lanes->outputs[0]->rank, found;
  for (int axis = 0; axis < rank; axis++) {
    int label = label_of_axis(&terms[lanes->input_count], rank, axis);
    bool is_diagonal = false;
    for (int i = 0; i < lanes->input_count; i++)
      is_diagonal |= find_label(&terms[i], lanes->inputs[i]->rank, label, &found) > 1;
    if (is_diagonal) continue;
    lane_output(lanes, axis, 0, axis);
    for (int i = 0; i < lanes->input_count; i++)
      if (find_label(&terms[i], lanes->inputs[i]->rank, label, &found))
        lane_input(lanes, axis, i, found);
  }
}

// From here on the labels are numbered afresh, those of the output first and in its order, and axes
// of size 1 have none. Within a set, labels always lie in rising order.
typedef uint64_t LabelSet;
// Three sets, from the outermost axes of a dense array to the innermost.
typedef struct {
  LabelSet sets[3];
} Layout;

typedef struct {
  void *data;
  LabelSet labels;
  int64_t strides[MAX_LABELS];
} Factor;

typedef struct {
  RunContext *ctx;
  ElementType type;
  int64_t sizes[MAX_LABELS];
  int renumbered[MAX_LABELS], label_count; // From 1, and 0 if not met yet
  LabelSet output;
} Contraction;

static int renumber(Contraction *job, const Subscripts *term, const Tensor *tensor, int axis) {
  int *number = &job->renumbered[label_of_axis(term, tensor->rank, axis)];
  if (!*number) *number = ++job->label_count;
  job->sizes[*number - 1] = tensor->dims[axis];
  return *number - 1;
}

static Factor factor_of(Contraction *job, const Subscripts *term, const Tensor *tensor) {
  Factor factor = {tensor->data};
  for (int axis = 0; axis < tensor->rank; axis++) {
    if (tensor->dims[axis] == 1) continue;
    int label = renumber(job, term, tensor, axis);
    factor.labels |= (LabelSet)1 << label;
    factor.strides[label] += dims_product(tensor->dims, axis + 1, tensor->rank);
  }
  return factor;
}

static Tensor shape_of(const Contraction *job, Layout layout) {
  int64_t dims[3] = {1, 1, 1};
  for (int i = 0; i < 3; i++)
    for (LabelSet rest = layout.sets[i]; rest; rest &= rest - 1)
      dims[i] = saturating_mul(dims[i], job->sizes[__builtin_ctzll(rest)]);
  return tensor_shaped(job->type, 3, dims);
}

static Factor dense_factor(const Contraction *job, Layout layout, void *data) {
  Factor factor = {data, layout.sets[0] | layout.sets[1] | layout.sets[2]};
  int64_t stride = 1;
  for (int i = 2; i >= 0; i--) {
    for (int label = job->label_count - 1; label >= 0; label--) {
      if (!(layout.sets[i] >> label & 1)) continue;
      factor.strides[label] = stride;
      stride = saturating_mul(stride, job->sizes[label]);
    }
  }
  return factor;
}

static bool has_layout(const Contraction *job, const Factor *factor, Layout layout) {
  Factor dense = dense_factor(job, layout, NULL);
  for (int label = 0; label < job->label_count; label++)
    if (dense.strides[label] != factor->strides[label]) return false;
  return true;
}

// The factor as a tensor of three axes: in `into`, or if that is NULL, copied only if it has to be.
static Tensor arranged(const Contraction *job, const Factor *factor, Layout layout, void *into) {
  Tensor from = shape_of(job, layout), to = from;
  from.data = factor->data;
  if ((!into || into == from.data) && has_layout(job, factor, layout)) return from;
  to.data = into ? into : arena_buffer(job->ctx->scratch, to.count, type_size(job->type));
  StridedCopy copy;
  copy_begin(&copy, 0, 0);
  for (int i = 0; i < 3; i++)
    for (LabelSet rest = layout.sets[i]; rest; rest &= rest - 1)
      copy_add_source_axis(&copy, job->sizes[__builtin_ctzll(rest)],
                           factor->strides[__builtin_ctzll(rest)]);
  strided_copy(job->ctx->pool, &copy, &from, &to);
  return to;
}

static void sum_all_but(const Contraction *job, Factor *factor, LabelSet needed) {
  LabelSet kept = factor->labels & needed, summed = factor->labels & ~needed;
  if (!summed) return;
  Layout layout = {{0, kept, summed}}, turned = {{summed, kept, 0}};
  Tensor terms = arranged(job, factor, has_layout(job, factor, turned) ? turned : layout, NULL);
  *factor =
      dense_factor(job, (Layout){{kept}}, fold_axes(job->ctx, FOLD_SUM, &terms, 1 | 4, NULL).data);
}

// As a stack of matrices, or of their transposes if that saves a copy.
static Tensor as_matrices(const Contraction *job, const Factor *factor, Layout layout,
                          bool *transposed) {
  Layout turned = {{layout.sets[0], layout.sets[2], layout.sets[1]}};
  *transposed = !has_layout(job, factor, layout) && has_layout(job, factor, turned);
  return arranged(job, factor, *transposed ? turned : layout, NULL);
}

// The result goes to `into` if that is not NULL and the output has the result's layout.
static Factor contract(const Contraction *job, const Factor *a, const Factor *b, LabelSet needed,
                       void *into) {
  LabelSet shared = a->labels & b->labels, batch = shared & needed, depth = shared & ~needed;
  LabelSet rows = a->labels & ~shared, columns = b->labels & ~shared;
  if (rows && columns && __builtin_ctzll(columns) < __builtin_ctzll(rows))
    return contract(job, b, a, needed, into);
  Product product = {.alpha = 1};
  Tensor left = as_matrices(job, a, (Layout){{batch, rows, depth}}, &product.transposed[0]);
  Tensor right = as_matrices(job, b, (Layout){{batch, depth, columns}}, &product.transposed[1]);
  Layout layout = {{batch, rows, columns}};
  Tensor result = shape_of(job, layout);
  Factor factor = dense_factor(job, layout, into);
  if (!into || !has_layout(job, &factor, (Layout){{job->output}}))
    factor.data = arena_buffer(job->ctx->scratch, result.count, type_size(job->type));
  result.data = factor.data;
  RunContext ctx = *job->ctx;
  ctx.inputs = (const Tensor *[]){&left, &right};
  if (job->type == TYPE_F32)
    multiply_floats(&ctx, &product, (Epilogue){0}, &result);
  else
    multiply_plainly(&ctx, &product, &result);
  return factor;
}

static Status run_einsum(RunContext *ctx, const void *state) {
  const Subscripts *terms = ((const Equation *)state)->terms;
  Tensor *output = ctx->outputs[0];
  int count = ctx->input_count;
  Contraction job = {ctx, type_in(output->type, TYPES_INTEGER) ? TYPE_U64
                                                               : arithmetic_type(output->type)};
  job.output = factor_of(&job, &terms[count], output).labels;
  Factor *factors = NEW_BUFFER(ctx->scratch, Factor, count);
  LabelSet *needed = NEW_BUFFER(ctx->scratch, LabelSet, count); // After each input
  for (int i = 0; i < count; i++) {
    if (ctx->inputs[i]->count == 0) {
      fill_tensor(ctx->pool, NULL, 0, output);
      return OK;
    }
    factors[i] = factor_of(&job, &terms[i], tensor_as(ctx->scratch, ctx->inputs[i], job.type));
  }
  needed[count - 1] = job.output;
  for (int i = count - 1; i > 0; i--)
    needed[i - 1] = needed[i] | factors[i].labels;

  void *into = job.type == output->type ? output->data : NULL;
  Factor *total = &factors[0];
  sum_all_but(&job, total, needed[0]);
  for (int i = 1; i < count; i++) {
    sum_all_but(&job, &factors[i], needed[i] | total->labels);
    *total = contract(&job, total, &factors[i], needed[i], i == count - 1 ? into : NULL);
    if (__builtin_popcountll(total->labels) > 2 * MAX_RANK)
      return fail(UNSUPPORTED, "the product of the first %d inputs has more than %d axes", i + 1,
                  2 * MAX_RANK);
  }
  Tensor result = arranged(&job, total, (Layout){{job.output}}, into);
  if (!into)
    convert_elements(job.type, result.data, 0, output->type, output->data, 0, output->count);
  return OK;
}

const Operator einsum_operators[] = {
    {"Einsum", .min_inputs = 1, .max_inputs = VARIADIC, .types = TYPES_NUMBER,
     .state_size = sizeof(Equation), .parse = parse_equation, .infer = infer_einsum,
     .run = run_einsum, .lanes = lanes_einsum, .flags = OP_SHAPED_BY_SHAPES},
    {0},
};
