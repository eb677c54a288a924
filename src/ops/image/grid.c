// GridSample and AffineGrid.
#include "ops/image/image.h"
#include "ops/image/interpolation.h"
#include "tensor/convert.h"

#include <math.h>

typedef enum { ZEROS, BORDER, REFLECTION } GridPadding;

typedef struct {
  int taps; // On each axis: 1 for the nearest pixel, 2 for linear and 4 for cubic interpolation
  GridPadding padding;
  bool align_corners;
} Grid;

static Status parse_affine(ParseContext *ctx, void *state) {
  ((Grid *)state)->align_corners = parse_flag(ctx, "align_corners", false);
  return OK;
}

static Status parse_sample(ParseContext *ctx, void *state) {
  static const int taps[] = {2, 2, 1, 4, 4};
  *(Grid *)state =
      (Grid){taps[parse_choice(ctx, "mode", "linear bilinear nearest cubic bicubic", 0)],
             parse_choice(ctx, "padding_mode", "zeros border reflection", ZEROS),
             parse_flag(ctx, "align_corners", false)};
  return OK;
}

static Status infer_sample(InferContext *ctx, const void *state) {
  const Fact *input = ctx->inputs[0], *grid = ctx->inputs[1];
  const int rank = input->rank;
  if (((const Grid *)state)->taps > 1) TRY(require_type(ctx, 0, TYPES_NUMBER | TYPES_COMPLEX));
  TRY(require_type(ctx, 1, TYPES_FLOAT));
  TRY(require_rank(ctx, 0, 3, MAX_RANK));
  TRY(require_rank(ctx, 1, rank, rank));
  TRY(require_equal(ctx, input->dims[0], grid->dims[0], "the batches of the input and the grid"));
  TRY(require_equal(ctx, grid->dims[rank - 1], dim_of(rank - 2),
                    "the grid's last axis and the number of spatial axes"));
  Fact *output = infer_output(ctx, 0, input->type, rank);
  output->dims[0] = dim_merge(input->dims[0], grid->dims[0]);
  output->dims[1] = input->dims[1];
  memcpy(output->dims + 2, grid->dims + 1, (rank - 2) * sizeof(Dim));
  return OK;
}

// The pixel that stands for this position of the padded axis, or -1 for a zero.
static int64_t padded_position(const Grid *grid, double position, int64_t size) {
  if (position >= 0 && position < (double)size) return (int64_t)position;
  if (grid->padding == ZEROS || size == 0) return -1;
  if (grid->padding == BORDER || size == 1 || !isfinite(position))
    return position > 0 ? size - 1 : 0;
  const int64_t period = 2 * (size - grid->align_corners);
  const int64_t folded = ((int64_t)fmod(position, (double)period) + period) % period;
  return folded < size ? folded : period - folded - !grid->align_corners;
}

typedef struct {
  int64_t pixel;
  double weight;
} Tap;

typedef struct {
  const Grid *grid;
  const Tensor *input, *coordinates; // Both float or double, unless the input is only copied
  void *output;
  ImageLayout from, to;
  Tap *taps; // Per worker
  int64_t most_taps;
} Sampler;

// The coordinate along an axis, in pixels.
static double pixel_coordinate(const Sampler *sampler, int64_t point, int axis) {
  const Grid *grid = sampler->grid;
  const int rank = sampler->input->rank - 2;
  const double size = (double)sampler->input->dims[2 + axis];
  const double unit = sample_value(sampler->coordinates, (point + 1) * rank - 1 - axis);
  double x = grid->align_corners ? (unit + 1) / 2 * (size - 1) : ((unit + 1) * size - 1) / 2;
  if (sampler->coordinates->type == TYPE_F32) x = (float)x;
  return isnan(x) ? -INFINITY : x;
}

// Returns how many taps fall on the input.
static int64_t find_taps(const Sampler *sampler, int64_t point, Tap *taps) {
  const Grid *grid = sampler->grid;
  int64_t count = 1;
  taps[0] = (Tap){0, 1};
  for (int axis = 0; axis < sampler->input->rank - 2; axis++) {
    const int64_t size = sampler->input->dims[2 + axis];
    const double x = pixel_coordinate(sampler, point, axis);
    const double base = grid->taps == 1 ? nearbyint(x) : floor(x),
                 fraction = isinf(x) ? 0 : x - base;
    Tap along[4];
    int used = 0;
    for (int i = -(grid->taps == 4); i <= grid->taps / 2; i++) {
      along[used] = (Tap){padded_position(grid, base + i, size),
                          grid->taps == 4   ? cubic_weight(i - fraction, -0.75)
                          : grid->taps == 2 ? 1 - fabs(i - fraction)
                                            : 1};
      used += along[used].pixel >= 0;
    }
    for (int64_t old = count - 1; old >= 0; old--)
      for (int i = used - 1; i >= 0; i--)
        taps[old * used + i] =
            (Tap){taps[old].pixel * size + along[i].pixel, taps[old].weight * along[i].weight};
    count *= used;
  }
  return count;
}

// Fills the output at `target`, from the plane that starts at `source`.
static void sample_plane(const Sampler *sampler, const Tap *taps, int64_t count, int64_t source,
                         int64_t target, size_t size) {
  char *to = (char *)sampler->output + target * size;
  const char *plane = (const char *)sampler->input->data + source * size;
  if (sampler->input->type == TYPE_F32) {
    float sum = 0;
    for (int64_t i = 0; i < count; i++)
      sum += (float)taps[i].weight * ((const float *)plane)[taps[i].pixel];
    *(float *)to = sum;
  } else if (sampler->grid->taps == 1) {
    if (count)
      memcpy(to, plane + taps[0].pixel * size, size);
    else
      memset(to, 0, size);
  } else {
    const bool single = sampler->input->type == TYPE_COMPLEX64;
    const int parts = type_in(sampler->input->type, TYPES_COMPLEX) ? 2 : 1;
    for (int part = 0; part < parts; part++) {
      double sum = 0;
      for (int64_t i = 0; i < count; i++) {
        const int64_t place = taps[i].pixel * parts + part;
        sum += taps[i].weight *
               (single ? ((const float *)plane)[place] : ((const double *)plane)[place]);
      }
      if (single)
        ((float *)to)[part] = (float)sum;
      else
        ((double *)to)[part] = sum;
    }
  }
}

// Points go a few at a time, so that each plane of the output is written in whole cache lines.
enum { POINTS = 32 };

static void sample_points(void *context, int64_t begin, int64_t end, int worker) {
  const Sampler *sampler = context;
  const int64_t channels = sampler->from.channels, pixels = sampler->to.pixels;
  const size_t size = type_size(sampler->input->type);
  Tap *taps = sampler->taps + (int64_t)worker * POINTS * sampler->most_taps;
  for (int64_t points; begin < end; begin += points) {
    const int64_t image = begin / pixels, pixel = begin % pixels;
    int64_t counts[POINTS];
    points = min_i64(min_i64(POINTS, end - begin), pixels - pixel);
    for (int64_t i = 0; i < points; i++)
      counts[i] = find_taps(sampler, begin + i, taps + i * sampler->most_taps);
    for (int64_t plane = image * channels; plane < (image + 1) * channels; plane++)
      for (int64_t i = 0; i < points; i++)
        sample_plane(sampler, taps + i * sampler->most_taps, counts[i],
                     plane * sampler->from.pixels, plane * pixels + pixel + i, size);
  }
}

static Status run_sample(RunContext *ctx, const void *state) {
  const Grid *grid = state;
  Tensor *output = ctx->outputs[0];
  const bool widens = grid->taps > 1 && type_in(output->type, TYPES_INTEGER);
  Sampler sampler = {grid,
                     widens ? tensor_as(ctx->scratch, ctx->inputs[0], TYPE_F64) : ctx->inputs[0],
                     ctx->inputs[1],
                     widens ? NEW_BUFFER(ctx->scratch, double, output->count) : output->data,
                     image_layout(ctx->inputs[0], false),
                     image_layout(output, false),
                     .most_taps = (int64_t)pow(grid->taps, output->rank - 2)};
  sampler.taps = NEW_BUFFER(ctx->scratch, Tap, (sampler.most_taps * POINTS * pool_size(ctx->pool)));
  pool_run_ranges(ctx->pool, sampler.to.batch * sampler.to.pixels,
                  ceil_div(2048, sampler.to.channels), sample_points, &sampler);
  if (widens) store_interpolated(sampler.output, output);
  return OK;
}

static void sample_lanes(Lanes *lanes, const void *state) {
  lane_through(lanes, 0);
  lane_input(lanes, 0, 1, 0);
  lane_through(lanes, 1);
  for (int axis = 2; axis < lanes->outputs[0]->rank; axis++) {
    lane_output(lanes, axis, 0, axis);
    lane_input(lanes, axis, 1, axis - 1);
  }
}

static Status infer_affine(InferContext *ctx, const void *state) {
  const Fact *theta = ctx->inputs[0];
  TRY(require_rank(ctx, 0, 3, 3));
  TRY(require_rank(ctx, 1, 1, 1));
  const Dim *size;
  int count;
  TRY(infer_values(ctx, 1, MAX_RANK, &size, &count));
  const Dim entries = ctx->inputs[1]->dims[0];
  if (!dim_is_integer(entries)) return infer_unknown_output(ctx, 0, theta->type, -1);
  if (entries.value != 4 && entries.value != 5)
    return fail(INVALID_MODEL, "size has %lld entries; expected 4 or 5", (long long)entries.value);
  const int rank = (int)entries.value - 2;
  TRY(require_shape(ctx, 0, 3,
                    (Dim[]){size ? size[0] : theta->dims[0], dim_of(rank), dim_of(rank + 1)}));
  Fact *output = infer_output(ctx, 0, theta->type, rank + 2);
  output->dims[0] = theta->dims[0];
  for (int axis = 0; axis < rank; axis++)
    output->dims[1 + axis] = size ? size[2 + axis] : infer_unknown(ctx);
  output->dims[rank + 1] = dim_of(rank);
  return OK;
}

static Status run_affine(RunContext *ctx, const void *state) {
  const bool align_corners = ((const Grid *)state)->align_corners;
  const Tensor *output = ctx->outputs[0];
  const int rank = output->rank - 2;
  double *to = output->data;
  for (int64_t point = 0; point < output->count / rank; point++) {
    double unit[3]; // The last axis comes first
    int64_t rest = point;
    for (int i = 0; i < rank; rest /= output->dims[rank - i++]) {
      const double size = (double)output->dims[rank - i],
                   x = (double)(rest % output->dims[rank - i]);
      unit[i] = !align_corners ? (2 * x + 1) / size - 1 : size > 1 ? 2 * x / (size - 1) - 1 : -1;
    }
    const double *theta = (const double *)ctx->inputs[0]->data + rest * rank * (rank + 1);
    for (int row = 0; row < rank; row++, theta += rank + 1, to++) {
      *to = theta[rank];
      for (int i = 0; i < rank; i++)
        *to += theta[i] * unit[i];
    }
  }
  return OK;
}

const Operator grid_operators[] = {
    {"GridSample", .since = 16, .min_inputs = 2, .types = TYPES_UNPACKED,
     .compute = COMPUTE_WIDENED, .state_size = sizeof(Grid), .parse = parse_sample,
     .infer = infer_sample, .run = run_sample, .lanes = sample_lanes},
    {"GridSample", DOMAIN_MICROSOFT, .min_inputs = 2, .types = TYPES_UNPACKED,
     .compute = COMPUTE_WIDENED, .state_size = sizeof(Grid), .parse = parse_sample,
     .infer = infer_sample, .run = run_sample, .lanes = sample_lanes},
    {"AffineGrid", .since = 20, .min_inputs = 2, .types = TYPES_FLOAT, .compute = COMPUTE_DOUBLE,
     .state_size = sizeof(Grid), .parse = parse_affine, .infer = infer_affine, .run = run_affine,
     .lanes = lanes_leading, .size_inputs = INPUT_BIT(1)},
    {0},
};
