// Resize, and Upsample, which it replaced.
#include "kernels/image/resample.h"
#include "ops/image/image.h"
#include "ops/image/interpolation.h"
#include "tensor/convert.h"

#include <math.h>

typedef enum { NEAREST, LINEAR, CUBIC } Mode;
typedef enum {
  HALF_PIXEL,
  HALF_PIXEL_SYMMETRIC,
  PYTORCH_HALF_PIXEL,
  ALIGN_CORNERS,
  ASYMMETRIC,
  HALF_PIXEL_FOR_NEAREST,
  CROP_AND_RESIZE,
} Transform;
// Before opset 11, the direction depends on whether the axis grows.
typedef enum { PREFER_FLOOR, PREFER_CEIL, FLOOR, CEIL, BY_SCALE } NearestMode;
typedef enum { STRETCH, NOT_LARGER, NOT_SMALLER } AspectPolicy;

typedef struct {
  Mode mode;
  Transform transform;
  NearestMode rounding;
  AspectPolicy policy;
  bool antialias, exclude_outside;
  bool channels_last; // The operands and `axes` still speak of the planar order
  float cubic_a, filler;
  Integers axes;
  Reals stated_scales;       // Upsample's, before opset 9
  int region, scales, sizes; // Inputs, or VARIADIC for none
} Resize;

// An axis is scaled by `numerator / denominator`, which keeps coordinates from sizes exact.
typedef struct {
  double numerator, denominator;
  int entry; // In the operands, or -1
  bool from_scale;
} AxisScale;

typedef struct {
  int entries;
  AxisScale axes[MAX_RANK];
} Plan;

static Status parse_upsample(ParseContext *ctx, void *state) {
  Resize *resize = state;
  const int mode = parse_choice(ctx, "mode", "nearest linear bilinear", NEAREST);
  *resize = (Resize){mode ? LINEAR : NEAREST,
                     ASYMMETRIC,
                     BY_SCALE,
                     .channels_last = parse_channels_last(ctx),
                     .region = VARIADIC,
                     .scales = 1,
                     .sizes = VARIADIC};
  if (ctx->opset >= 9) return OK;
  if (ctx->opset >= 7) {
    parse_require(ctx, "scales");
    parse_unless_input(ctx, "scales", 1);
    resize->stated_scales = parse_reals(ctx, "scales");
    return OK;
  }
  parse_require(ctx, "height_scale");
  parse_require(ctx, "width_scale");
  const float scales[] = {1, 1, parse_real(ctx, "height_scale", 1),
                          parse_real(ctx, "width_scale", 1)};
  resize->stated_scales = (Reals){arena_copy(ctx->arena, scales, sizeof scales), COUNT_OF(scales)};
  return OK;
}

static Status parse_resize(ParseContext *ctx, void *state) {
  if (ctx->opset < 11) return parse_upsample(ctx, state);
  *(Resize *)state = (Resize){
      parse_choice(ctx, "mode", "nearest linear cubic", NEAREST),
      parse_choice(ctx, "coordinate_transformation_mode",
                   "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric "
                   "tf_half_pixel_for_nn tf_crop_and_resize",
                   HALF_PIXEL),
      parse_choice(ctx, "nearest_mode", "round_prefer_floor round_prefer_ceil floor ceil", 0),
      parse_choice(ctx, "keep_aspect_ratio_policy", "stretch not_larger not_smaller", STRETCH),
      .antialias = parse_flag(ctx, "antialias", false),
      .exclude_outside = parse_flag(ctx, "exclude_outside", false),
      .channels_last = parse_channels_last(ctx),
      .cubic_a = parse_real(ctx, "cubic_coeff_a", -0.75f),
      .filler = parse_real(ctx, "extrapolation_value", 0),
      .axes = parse_integers(ctx, "axes"),
      .region = 1,
      .scales = 2,
      .sizes = 3};
  return OK;
}

// An empty tensor stands for an operand that is left out.
static bool is_given(const Fact *fact) { return fact && !dim_is(fact_count(fact), 0); }

static Status find_entries(const Resize *resize, int rank, Plan *plan) {
  unsigned mask;
  if (resize->axes.count) TRY(resolve_axes(resize->axes.items, resize->axes.count, rank, &mask));
  plan->entries = resize->axes.count ? (int)resize->axes.count : rank;
  for (int axis = 0; axis < rank; axis++)
    plan->axes[axis] = (AxisScale){1, 1, -1};
  for (int entry = 0; entry < plan->entries; entry++) {
    int axis = resize->axes.count ? (int)(resize->axes.items[entry] + rank) % rank : entry;
    if (resize->channels_last && axis > 0) axis = axis == 1 ? rank - 1 : axis - 1;
    plan->axes[axis].entry = entry;
  }
  return OK;
}

// False if it is not known.
static bool find_scale(const Resize *resize, const Fact *scales, int entry, float *scale) {
  if (resize->stated_scales.count)
    *scale = resize->stated_scales.items[entry];
  else if (scales->constant)
    *scale = (float)tensor_real_at(scales->constant, entry);
  return resize->stated_scales.count || scales->constant;
}

static Dim scaled_size(InferContext *ctx, Dim size, float scale) {
  for (int64_t divisor = 1; divisor <= 1024 && scale < 0x1p24f; divisor *= 2) {
    const float multiple = scale * (float)divisor;
    if (multiple == floorf(multiple))
      return dim_floor_div(dim_mul(size, dim_of((int64_t)multiple)), dim_of(divisor));
  }
  if (!dim_is_integer(size)) return infer_unknown(ctx);
  // In float, so that 10 times 0.7 is 7 though the nearest float is a little less than 0.7.
  const double product = (double)size.value * scale;
  return dim_of((int64_t)fmin(size.value < 1 << 24 ? (float)product : product, 0x1p62));
}

static Status apply_scales(InferContext *ctx, const Resize *resize, Plan *plan, Fact *output) {
  if (resize->stated_scales.count && resize->stated_scales.count != plan->entries)
    return fail(INVALID_MODEL, "scales has %lld entries; expected %d",
                (long long)resize->stated_scales.count, plan->entries);
  TRY(require_type(ctx, resize->scales, TYPES_FLOAT));
  TRY(require_shape(ctx, resize->scales, 1, &(Dim){.value = plan->entries}));
  for (int axis = 0; axis < output->rank; axis++) {
    AxisScale *along = &plan->axes[axis];
    float scale = 1;
    if (along->entry < 0) continue;
    if (!find_scale(resize, infer_input(ctx, resize->scales), along->entry, &scale)) {
      output->dims[axis] = infer_unknown(ctx);
      continue;
    }
    if (!(scale > 0) || isinf(scale))
      return fail(INVALID_ARGUMENT, "scale %d is %g; expected a positive number", along->entry,
                  scale);
    along->numerator = scale;
    along->from_scale = true;
    output->dims[axis] = scaled_size(ctx, output->dims[axis], scale);
  }
  return OK;
}

static void keep_aspect_ratio(InferContext *ctx, AspectPolicy policy, Plan *plan, Fact *output) {
  const Dim *input = ctx->inputs[0]->dims;
  AxisScale chosen = {.entry = -1};
  bool known = true;
  for (int axis = 0; axis < output->rank; axis++) {
    const AxisScale along = plan->axes[axis];
    if (along.entry < 0) continue;
    known &= dim_is_integer(input[axis]) && dim_is_integer(output->dims[axis]);
    const bool smaller =
        along.numerator * chosen.denominator < chosen.numerator * along.denominator;
    if (chosen.entry < 0 || smaller == (policy == NOT_LARGER)) chosen = along;
  }
  for (int axis = 0; axis < output->rank; axis++) {
    AxisScale *along = &plan->axes[axis];
    if (along->entry < 0) continue;
    *along = (AxisScale){chosen.numerator, chosen.denominator, along->entry};
    const double size =
        known ? (double)input[axis].value * chosen.numerator / chosen.denominator : 0;
    output->dims[axis] = known ? dim_of((int64_t)fmin(size + 0.5, 0x1p62)) : infer_unknown(ctx);
  }
}

static Status apply_sizes(InferContext *ctx, const Resize *resize, Plan *plan, Fact *output) {
  const Dim *sizes;
  int count;
  TRY(require_shape(ctx, resize->sizes, 1, &(Dim){.value = plan->entries}));
  TRY(infer_values(ctx, resize->sizes, MAX_RANK, &sizes, &count));
  for (int axis = 0; axis < output->rank; axis++) {
    AxisScale *along = &plan->axes[axis];
    if (along->entry < 0) continue;
    const Dim from = output->dims[axis];
    const Dim to = output->dims[axis] = sizes ? sizes[along->entry] : infer_unknown(ctx);
    if (!sizes || !dim_is_integer(from) || !dim_is_integer(to)) continue;
    if (to.value < 0 || (from.value == 0 && to.value > 0))
      return fail(INVALID_ARGUMENT, "an axis of size %lld cannot be resized to %lld",
                  (long long)from.value, (long long)to.value);
    if (from.value > 0) *along = (AxisScale){(double)to.value, (double)from.value, along->entry};
  }
  if (resize->policy != STRETCH) keep_aspect_ratio(ctx, resize->policy, plan, output);
  return OK;
}

static Status infer(InferContext *ctx, const void *state) {
  const Resize *resize = state;
  const Fact *input = ctx->inputs[0];
  if (resize->mode != NEAREST) TRY(require_type(ctx, 0, TYPES_NUMBER | TYPES_COMPLEX));
  Plan *plan = NEW(ctx->arena, Plan);
  TRY(find_entries(resize, input->rank, plan));
  if (resize->transform == CROP_AND_RESIZE && is_given(infer_input(ctx, resize->region))) {
    TRY(require_type(ctx, resize->region, TYPES_FLOAT));
    TRY(require_shape(ctx, resize->region, 1, &(Dim){.value = 2 * plan->entries}));
  }
  const bool has_scales = resize->stated_scales.count || is_given(infer_input(ctx, resize->scales));
  const bool has_sizes = is_given(infer_input(ctx, resize->sizes));
  if (has_scales && has_sizes && ctx->analysis &&
      !(fact_is_concrete(ctx->inputs[resize->scales]) &&
        fact_is_concrete(ctx->inputs[resize->sizes])))
    return infer_unknown_output(ctx, 0, input->type, input->rank);
  if (has_scales == has_sizes && input->rank > 0)
    return fail(INVALID_MODEL, "%s given; expected exactly one of them",
                has_scales ? "both scales and sizes are" : "neither scales nor sizes is");

  Fact *output = infer_output(ctx, 0, input->type, input->rank);
  for (int axis = 0; axis < input->rank; axis++)
    output->dims[axis] = input->dims[axis];
  if (!ctx->analysis) ctx->plan = plan;
  if (input->rank == 0) return OK;
  return has_scales ? apply_scales(ctx, resize, plan, output)
                    : apply_sizes(ctx, resize, plan, output);
}

// All that maps the positions of one axis.
typedef struct {
  AxisScale scale;
  int64_t input, output;
  double start, end; // Of the region
  // A scale is a float, and so are the coordinates made from it. That way 6 / 1.2 is 5.
  bool in_float;
} Mapping;

static double unscaled(const Mapping *map, double position) {
  const double result = position * map->scale.denominator / map->scale.numerator;
  return map->in_float ? (float)result : result;
}

// Corners are those of the whole output, as in PyTorch and ONNX Runtime. ONNX's reference takes the
// length that a scale gives before it is floored.
static double source_coordinate(const Resize *resize, const Mapping *map, double position) {
  const double input = (double)map->input, output = (double)map->output;
  switch (resize->transform) {
  case ASYMMETRIC: return unscaled(map, position);
  case HALF_PIXEL_FOR_NEAREST: return unscaled(map, position + 0.5);
  case ALIGN_CORNERS: return map->output > 1 ? position * (input - 1) / (output - 1) : 0;
  case CROP_AND_RESIZE:
    if (map->output == 1) return (map->start + map->end) * (input - 1) / 2;
    return map->start * (input - 1) +
           position * (map->end - map->start) * (input - 1) / (output - 1);
  case HALF_PIXEL_SYMMETRIC: return (input - 1) / 2 + unscaled(map, position - (output - 1) / 2);
  case PYTORCH_HALF_PIXEL: return map->output > 1 ? unscaled(map, position + 0.5) - 0.5 : 0;
  default: return unscaled(map, position + 0.5) - 0.5;
  }
}

static double nearest_position(NearestMode rounding, const Mapping *map, double x) {
  switch (rounding) {
  case PREFER_FLOOR: return ceil(x - 0.5);
  case PREFER_CEIL: return floor(x + 0.5);
  case FLOOR: return floor(x);
  case CEIL: return ceil(x);
  default: return map->scale.numerator < map->scale.denominator ? ceil(x) : floor(x);
  }
}

// `squeeze` is below 1 where the filter is widened against aliasing.
static void weigh_taps(const Resize *resize, const Mapping *map, double x, double squeeze,
                       int64_t taps, int64_t *sources, double *weights) {
  const int64_t first = (int64_t)floor(x) + 1 - taps / 2;
  double total = 0;
  for (int64_t tap = 0; tap < taps; tap++) {
    const double distance = ((double)(first + tap) - x) * squeeze;
    sources[tap] = clamp_i64(first + tap, 0, map->input - 1);
    weights[tap] = resize->mode == CUBIC ? cubic_weight(distance, resize->cubic_a)
                                         : fmax(1 - fabs(distance), 0);
    if (resize->exclude_outside && sources[tap] != first + tap) weights[tap] = 0;
    total += weights[tap];
  }
  for (int64_t tap = 0; tap < taps && total != 0; tap++)
    weights[tap] /= total;
}

static bool is_identity(const Mapping *map) {
  return map->scale.numerator == map->scale.denominator && map->start == 0 && map->end == 1;
}

static ResampledAxis tabulate(Arena *arena, const Resize *resize, const Mapping *map) {
  const bool identity = is_identity(map), copies = identity || resize->mode == NEAREST;
  const double squeeze =
      resize->antialias ? fmin(map->scale.numerator / map->scale.denominator, 1) : 1;
  const int64_t taps = copies ? 1 : 2 * (int64_t)ceil((resize->mode == CUBIC ? 2 : 1) / squeeze);
  int64_t *sources = NEW_ARRAY(arena, int64_t, saturating_mul(map->output, taps));
  double *weights = copies ? NULL : NEW_ARRAY(arena, double, (map->output * taps));
  const double last = (double)(map->input - 1);
  for (int64_t i = 0; i < map->output; i++) {
    const double x = identity ? (double)i : source_coordinate(resize, map, (double)i);
    if (resize->transform == CROP_AND_RESIZE && !(x >= 0 && x <= last))
      sources[i * taps] = -1;
    else if (copies)
      sources[i] = (int64_t)fmin(fmax(nearest_position(resize->rounding, map, x), 0), last);
    else
      weigh_taps(resize, map, x, squeeze, taps, sources + i * taps, weights + i * taps);
  }
  return (ResampledAxis){map->input, map->output, taps, sources, weights};
}

// The axes after the last one that changes become `inner`.
static Resampling tabulate_axes(RunContext *ctx, const Resize *resize) {
  const Plan *plan = ctx->plan;
  const Tensor *input = ctx->inputs[0], *region = run_input(ctx, resize->region);
  ResampledAxis *axes = NEW_ARRAY(ctx->scratch, ResampledAxis, MAX_RANK);
  Resampling job = {axes, .inner = 1};
  for (int axis = input->rank - 1; axis >= 0; axis--) {
    const AxisScale scale = plan->axes[axis];
    Mapping map = {scale, input->dims[axis], ctx->outputs[0]->dims[axis], 0, 1};
    map.in_float = scale.from_scale && input->type != TYPE_F64 && map.input < 1 << 22;
    if (resize->transform == CROP_AND_RESIZE && region && region->count && scale.entry >= 0) {
      map.start = tensor_real_at(region, scale.entry);
      map.end = tensor_real_at(region, plan->entries + scale.entry);
    }
    if (job.rank == 0 && is_identity(&map)) {
      job.inner *= map.input;
      continue;
    }
    if (job.rank == 0) job.rank = axis + 1;
    axes[axis] = tabulate(ctx->scratch, resize, &map);
  }
  return job;
}

// PyTorch and ONNX Runtime copy an image whose scales are too near 1 to change its shape. They
// differ on cubic interpolation, which therefore follows the specification.
static bool changes_nothing(const Resize *resize, const Tensor *input, const Tensor *output) {
  return resize->mode != CUBIC && resize->transform != CROP_AND_RESIZE &&
         tensor_same_shape(input, output);
}

static Status run(RunContext *ctx, const void *state) {
  const Resize *resize = state;
  const Tensor *input = ctx->inputs[0];
  Tensor *output = ctx->outputs[0];
  Resampling job = tabulate_axes(ctx, resize);
  if (job.rank == 0 || changes_nothing(resize, input, output)) {
    memcpy(output->data, input->data, tensor_bytes(input));
    return OK;
  }
  ElementType type = input->type;
  if (type_in(type, TYPES_COMPLEX)) {
    type = type == TYPE_COMPLEX64 ? TYPE_F32 : TYPE_F64;
    job.inner *= 2;
  }
  const bool widens = resize->mode != NEAREST && type_in(type, TYPES_INTEGER);
  if (widens) input = tensor_as(ctx->scratch, input, type = TYPE_F64);
  String filler = {0}; // As large and as aligned as any element
  if (type != TYPE_STRING) convert_elements(TYPE_F32, &resize->filler, 0, type, &filler, 0, 1);
  job.element_size = type_size(type);
  job.input = input->data;
  job.filler = &filler;
  job.output = widens ? NEW_BUFFER(ctx->scratch, double, output->count) : output->data;
  resample(ctx->pool, ctx->scratch, &job);
  if (widens) store_interpolated(job.output, output);
  return OK;
}

static bool leaves_axis_alone(const Lanes *lanes, const Resize *resize, const Plan *plan,
                              int axis) {
  const int entry = plan->axes[axis].entry;
  if (entry < 0) return true;
  const Fact *region = resize->region < lanes->input_count ? lanes->inputs[resize->region] : NULL;
  if (resize->transform == CROP_AND_RESIZE && is_given(region) &&
      !(region->constant && tensor_real_at(region->constant, entry) == 0 &&
        tensor_real_at(region->constant, plan->entries + entry) == 1))
    return false;
  if (resize->sizes < lanes->input_count && is_given(lanes->inputs[resize->sizes]))
    return resize->policy == STRETCH &&
           dim_equal(lanes->inputs[0]->dims[axis], lanes->outputs[0]->dims[axis]);
  float scale = 0;
  const Fact *scales = resize->scales < lanes->input_count ? lanes->inputs[resize->scales] : NULL;
  return find_scale(resize, scales, entry, &scale) && scale == 1;
}

static void resize_lanes(Lanes *lanes, const void *state) {
  Plan plan;
  status_free(find_entries(state, lanes->inputs[0]->rank, &plan)); // The rule has accepted them
  for (int axis = 0; axis < lanes->inputs[0]->rank; axis++)
    if (leaves_axis_alone(lanes, state, &plan, axis)) lane_through(lanes, axis);
}

#define RESIZE                                                                                     \
  .min_inputs = 1, .types = TYPES_UNPACKED, .compute = COMPUTE_WIDENED,                            \
  .state_size = sizeof(Resize), .infer = infer, .run = run, .lanes = resize_lanes

const Operator resize_operators[] = {
    {"Resize", RESIZE, .since = 10, .max_inputs = 4, .parse = parse_resize,
     .size_inputs = INPUT_BIT(3), .steering_inputs = INPUT_BIT(1) | INPUT_BIT(2),
     .axes = AXES_OF_IMAGE, .arithmetic = DOES_SUM},
    {"Upsample", RESIZE, .max_inputs = 2, .parse = parse_upsample, .steering_inputs = INPUT_BIT(1),
     .axes = AXES_OF_IMAGE},
    {"Resize", DOMAIN_INTERNAL, RESIZE, .max_inputs = 4, .parse = parse_resize},
    {"Upsample", DOMAIN_INTERNAL, RESIZE, .max_inputs = 2, .parse = parse_upsample},
    {0},
};
