// Range. Each element is start + i * delta, so that no error builds up.
#include "kernels/elementwise/typed_loops.h"
#include "ops/elementwise/broadcast.h"
#include "tensor/convert.h"

#include <math.h>

static Status parse_range(ParseContext *ctx, void *state) {
  parse_ignore(ctx, "stash_type"); // Every element is computed in double
  return OK;
}

static Status fail_zero_step(void) {
  return fail(INVALID_ARGUMENT, "delta is 0, so the range has no end");
}

static Dim integer_length(int64_t start, int64_t limit, int64_t delta) {
  if (delta > 0 ? limit <= start : limit >= start) return dim_of(0);
  uint64_t distance = delta > 0 ? (uint64_t)limit - start : (uint64_t)start - limit;
  uint64_t last = (distance - 1) / (delta > 0 ? (uint64_t)delta : -(uint64_t)delta);
  return dim_of(last >= INT64_MAX ? INT64_MAX : (int64_t)last + 1);
}

// ONNX Runtime's own Range may leave it out.
static const Tensor *delta_or_one(const Tensor *delta) {
  static const int64_t number = 1;
  static const Tensor one = {.type = TYPE_I64, .count = 1, .data = (void *)&number};
  return delta ? delta : &one;
}

static Status constant_length(const InferContext *ctx, Dim *length) {
  const Tensor *start = infer_constant(ctx, 0), *limit = infer_constant(ctx, 1),
               *delta = delta_or_one(infer_constant(ctx, 2));
  if (tensor_real_at(delta, 0) == 0) return fail_zero_step();
  if (type_in(start->type, TYPES_INTEGER)) {
    *length = integer_length(tensor_integer_at(start, 0), tensor_integer_at(limit, 0),
                             tensor_integer_at(delta, 0));
    return OK;
  }
  double steps =
      ceil((tensor_real_at(limit, 0) - tensor_real_at(start, 0)) / tensor_real_at(delta, 0));
  if (!(steps < 0x1p62)) return fail(INVALID_ARGUMENT, "the range would have %g elements", steps);
  *length = dim_of(steps > 0 ? (int64_t)steps : 0);
  return OK;
}

static Status infer_range(InferContext *ctx, const void *state) {
  Dim bounds[3] = {[2] = dim_of(1)};
  bool constant = true, known = ctx->analysis != NULL;
  for (int i = 0; i < 3 && infer_input(ctx, i); i++) {
    TRY(require_same_type(ctx, i, 0));
    TRY(require_scalar(ctx, i));
    constant = constant && infer_constant(ctx, i);
    known = known && known_element(ctx, i, 0, &bounds[i]);
  }
  Fact *output = infer_output(ctx, 0, ctx->inputs[0]->type, 1);
  if (constant) {
    TRY(constant_length(ctx, output->dims));
    if (known) output->dims[0].origin = bounds[1].origin;
    return OK;
  }
  if (!known) return infer_unknown_output(ctx, 0, output->type, 1);
  if (dim_is(bounds[2], 0)) return fail_zero_step();
  Dim distance = dim_sub(bounds[1], bounds[0]), step = bounds[2];
  if (dim_at_most(step, dim_of(0))) {
    distance = dim_sub(bounds[0], bounds[1]);
    step = dim_mul(step, dim_of(-1));
  }
  output->dims[0] = dim_max(dim_ceil_div(distance, step), dim_of(0));
  if (!is_trackable(ctx, output)) return OK;
  Dim *values = NEW_ARRAY(ctx->arena, Dim, output->dims[0].value);
  for (int64_t i = 0; i < output->dims[0].value; i++)
    values[i] = dim_add(bounds[0], dim_mul(bounds[2], dim_of(i)));
  output->values = values;
  return OK;
}

static void count_reals(double first, double step, Tensor *output) {
  enum { BLOCK = 1024 };
  const TypedLoops *loops = typed_loops();
  for (int64_t done = 0; done < output->count; done += BLOCK) {
    const int32_t count = (int32_t)min_i64(BLOCK, output->count - done);
    if (output->type == TYPE_F32) {
      loops->count_floats(first, step, done, (float *)output->data + done, count);
    } else if (output->type == TYPE_F64) {
      loops->count_doubles(first, step, done, (double *)output->data + done, count);
    } else {
      double block[BLOCK];
      loops->count_doubles(first, step, done, block, count);
      convert_elements(TYPE_F64, block, 0, output->type, output->data, done, count);
    }
  }
}

static Status run_range(RunContext *ctx, const void *state) {
  const Tensor *start = ctx->inputs[0], *delta = delta_or_one(run_input(ctx, 2));
  Tensor *output = ctx->outputs[0];
  if (!type_in(output->type, TYPES_INTEGER))
    count_reals(tensor_real_at(start, 0), tensor_real_at(delta, 0), output);
  else if (output->count)
    typed_loops()->count_integers[width_index(type_size(output->type))](
        tensor_integer_at(start, 0), tensor_integer_at(delta, 0), output->data, output->count);
  return OK;
}

const Operator range_operators[] = {
    {"Range", .min_inputs = 3, .types = TYPES_FLOAT | TYPES_SIGNED, .parse = parse_range,
     .infer = infer_range, .run = run_range, .size_inputs = ALL_INPUTS, .arithmetic = DOES_STEP},
    {"Range", DOMAIN_MICROSOFT, .min_inputs = 2, .max_inputs = 3,
     .types = TYPES_FLOAT | TYPES_SIGNED, .infer = infer_range, .run = run_range,
     .size_inputs = ALL_INPUTS, .arithmetic = DOES_STEP},
    {0},
};
