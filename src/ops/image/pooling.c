// MaxPool, AveragePool and LpPool, their global forms, and ONNX Runtime's NhwcMaxPool.
#include "kernels/image/pooling.h"

#include "kernels/image/byte_images.h"
#include "ops/image/window.h"

#include <math.h>

typedef struct {
  WindowAttributes window;
  PoolKind kind;
  double power; // Of an Lp norm; 0 for the other kinds
  bool column_major_indices;
} Pooler;

static const Pooler maximum = {.kind = POOL_MAXIMUM}, average = {.kind = POOL_AVERAGE},
                    norm = {.kind = POOL_AVERAGE, .power = 2};

static Status parse_global(ParseContext *ctx, void *state) {
  Pooler *pooler = state;
  *pooler = *(const Pooler *)ctx->variant;
  pooler->window.input_channels_last = pooler->window.output_channels_last =
      parse_channels_last(ctx);
  if (pooler->power)
    pooler->power = ctx->opset < 2 ? parse_real(ctx, "p", 2) : (double)parse_integer(ctx, "p", 2);
  if (ctx->variant == &norm && !(pooler->power > 0))
    return fail(INVALID_MODEL, "p is %g; expected a positive number", pooler->power);
  return OK;
}

static Status parse_windowed(ParseContext *ctx, void *state) {
  Pooler *pooler = state;
  TRY(parse_global(ctx, state));
  parse_require(ctx, "kernel_shape");
  parse_window(ctx, WINDOW_OF_POOLING, &pooler->window);
  if (ctx->variant == &average && parse_flag(ctx, "count_include_pad", false))
    pooler->kind = POOL_PADDED_AVERAGE;
  pooler->column_major_indices =
      ctx->variant == &maximum && parse_flag(ctx, "storage_order", false);
  return OK;
}

static Status parse_nhwc_maximum(ParseContext *ctx, void *state) {
  Pooler *pooler = state;
  *pooler = maximum;
  pooler->window.input_channels_last = pooler->window.output_channels_last = true;
  parse_require(ctx, "kernel_shape");
  parse_window(ctx, WINDOW_OF_POOLING, &pooler->window);
  return OK;
}

static Status infer_windowed(InferContext *ctx, const void *state) {
  const Pooler *pooler = state;
  const Fact *input = ctx->inputs[0];
  TRY(require_rank(ctx, 0, 3, MAX_RANK));
  const int first = first_spatial_axis(pooler->window.input_channels_last);
  Fact *output = infer_output(ctx, 0, input->type, input->rank);
  memcpy(output->dims, input->dims, input->rank * sizeof(Dim));
  TRY(infer_window(ctx, &pooler->window, input->rank - 2, input->dims + first, NULL,
                   output->dims + first));
  if (ctx->output_count > 1) infer_output_like(ctx, 1, TYPE_I64, output);
  return OK;
}

static Status infer_global(InferContext *ctx, const void *state) {
  const Pooler *pooler = state;
  const Fact *input = ctx->inputs[0];
  TRY(require_rank(ctx, 0, 2, MAX_RANK));
  const int channels = channel_axis(input->rank, pooler->window.input_channels_last);
  Fact *output = infer_output(ctx, 0, input->type, input->rank);
  for (int axis = 0; axis < input->rank; axis++)
    output->dims[axis] = axis == 0 || axis == channels ? input->dims[axis] : dim_of(1);
  return OK;
}

typedef struct {
  const Pooler *pooler;
  const Window *window;
  ImageLayout from, to;
  const Tensor *input;
  Tensor *output;   // Or NULL
  int64_t *indices; // Or NULL
} PlainJob;

typedef struct {
  double value;
  int64_t pixel; // Of a maximum; -1 while there is none
} Pooled;

static inline double element_at(const Tensor *tensor, int64_t index) {
  switch (tensor->type) {
  case TYPE_F32: return ((const float *)tensor->data)[index];
  case TYPE_U8: return ((const uint8_t *)tensor->data)[index];
  case TYPE_I8: return ((const int8_t *)tensor->data)[index];
  default: return ((const double *)tensor->data)[index];
  }
}

// Minus infinity, the maximum of nothing, becomes an integer's lowest value.
static inline void set_element(Tensor *tensor, int64_t index, double value) {
  switch (tensor->type) {
  case TYPE_F32: ((float *)tensor->data)[index] = (float)value; break;
  case TYPE_U8: ((uint8_t *)tensor->data)[index] = (uint8_t)fmax(value, 0); break;
  case TYPE_I8: ((int8_t *)tensor->data)[index] = (int8_t)fmax(value, INT8_MIN); break;
  default: ((double *)tensor->data)[index] = value;
  }
}

// Takes in the taps along `axis` and all later axes. `pixel` is made of the earlier ones.
static void pool_taps(const PlainJob *job, int64_t plane, const int64_t *position, int axis,
                      int64_t pixel, Pooled *pooled) {
  if (axis == job->window->rank) {
    const double x = element_at(job->input, plane + pixel * job->from.pixel_stride);
    if (job->pooler->kind != POOL_MAXIMUM)
      pooled->value += job->pooler->power ? pow(fabs(x), job->pooler->power) : x;
    else if (pooled->pixel < 0 || x > pooled->value || (isnan(x) && !isnan(pooled->value)))
      *pooled = (Pooled){x, pixel};
    return;
  }
  const WindowAxis *along = &job->window->axes[axis];
  const Interval taps = window_taps_inside(along, position[axis]);
  const int64_t start = pixel * along->input + position[axis] * along->stride - along->pad;
  for (int64_t tap = taps.begin; tap < taps.end; tap++)
    pool_taps(job, plane, position, axis + 1, start + tap * along->dilation, pooled);
}

static int64_t column_major(const Window *window, int64_t pixel) {
  int64_t reversed = 0;
  for (int i = window->rank - 1; i >= 0; pixel /= window->axes[i--].input)
    reversed = reversed * window->axes[i].input + pixel % window->axes[i].input;
  return reversed;
}

static void pool_planes(void *context, int64_t begin, int64_t end, int worker) {
  const PlainJob *job = context;
  const Pooler *pooler = job->pooler;
  const Window *window = job->window;
  for (int64_t plane = begin; plane < end; plane++) {
    for (int64_t pixel = 0; pixel < job->to.pixels; pixel++) {
      int64_t position[MAX_WINDOW_RANK];
      double count = 1;
      for (int64_t i = window->rank - 1, rest = pixel; i >= 0; rest /= window->axes[i--].output) {
        position[i] = rest % window->axes[i].output;
        count *= (double)pooled_count(&window->axes[i], position[i], pooler->kind);
      }
      Pooled pooled = {pooler->kind == POOL_MAXIMUM ? -INFINITY : 0, -1};
      pool_taps(job, plane_start(&job->from, plane), position, 0, 0, &pooled);
      const int64_t place = plane_start(&job->to, plane) + pixel * job->to.pixel_stride;
      const double value = pooler->kind == POOL_MAXIMUM ? pooled.value
                           : pooler->power              ? pow(pooled.value, 1 / pooler->power)
                                                        : pooled.value / count;
      if (job->output) set_element(job->output, place, value);
      if (!job->indices) continue;
      if (pooled.pixel > 0 && pooler->column_major_indices)
        pooled.pixel = column_major(window, pooled.pixel);
      job->indices[place] = pooled.pixel < 0 ? -1 : plane * job->from.pixels + pooled.pixel;
    }
  }
}

static void pool_plainly(RunContext *ctx, const Pooler *pooler, const Window *window) {
  const bool channels_last = pooler->window.input_channels_last;
  Tensor *output = ctx->outputs[0], *indices = run_output(ctx, 1);
  if (!output && !indices) return;
  const Tensor *shaped = output ? output : indices;
  PlainJob job = {.pooler = pooler,
                  .window = window,
                  .from = image_layout(ctx->inputs[0], channels_last),
                  .to = image_layout(shaped, channels_last),
                  .input = ctx->inputs[0],
                  .output = output,
                  .indices = indices ? indices->data : NULL};
  pool_run_ranges(ctx->pool, job.to.batch * job.to.channels, ceil_div(1024, job.from.pixels + 1),
                  pool_planes, &job);
}

static Status run_windowed(RunContext *ctx, const void *state) {
  const Pooler *pooler = state;
  const Tensor *input = ctx->inputs[0];
  const Window *window = ctx->plan;
  if (input->type == TYPE_F64 || pooler->power || !ctx->outputs[0] || run_output(ctx, 1) ||
      window_taps(window) > MOST_POOLED_TAPS) {
    pool_plainly(ctx, pooler, window);
    return OK;
  }
  const ImageLayout layout = image_layout(input, pooler->window.input_channels_last);
  if (input->type != TYPE_F32) {
    pool_bytes(ctx->pool, ctx->scratch,
               &(BytePooling){window, layout.batch, layout.channels, POOL_MAXIMUM,
                              !pooler->window.input_channels_last, input->data,
                              ctx->outputs[0]->data, byte_format(1, 0, input->type == TYPE_I8)});
    return OK;
  }
  pool_windows(ctx->pool, ctx->scratch,
               &(Pooling){*window, layout.batch, layout.channels, pooler->kind,
                          !pooler->window.input_channels_last, input->data, ctx->outputs[0]->data});
  return OK;
}

static Status run_global(RunContext *ctx, const void *state) {
  const Pooler *pooler = state;
  const Tensor *input = ctx->inputs[0];
  const ImageLayout layout = image_layout(input, pooler->window.input_channels_last);
  if (input->type != TYPE_F32 || pooler->power)
    pool_plainly(ctx, pooler, &(Window){1, {{layout.pixels, 1, layout.pixels, 1, 1}}});
  else
    pool_globally(ctx->pool, pooler->kind, input->data, ctx->outputs[0]->data,
                  ctx->outputs[0]->count / layout.pixel_stride, layout.pixels, layout.pixel_stride);
  return OK;
}

static void global_lanes(Lanes *lanes, const void *state) {
  const Pooler *pooler = state;
  lane_through(lanes, 0);
  lane_through(lanes, channel_axis(lanes->inputs[0]->rank, pooler->window.input_channels_last));
}

// Indices count through the whole tensor, so with them nothing stands by itself.
static void windowed_lanes(Lanes *lanes, const void *state) {
  if (lanes->output_count > 1 && lanes->outputs[1]) return;
  global_lanes(lanes, state);
  lanes_of_window(lanes, &((const Pooler *)state)->window, -1);
}

#define POOLER                                                                                     \
  .min_inputs = 1, .flags = OP_SHAPED_BY_SHAPES, .compute = COMPUTE_WIDENED,                       \
  .state_size = sizeof(Pooler)
#define WINDOWED                                                                                   \
  POOLER, .parse = parse_windowed, .infer = infer_windowed, .run = run_windowed,                   \
          .lanes = windowed_lanes
#define GLOBAL                                                                                     \
  POOLER, .types = TYPES_FLOAT, .parse = parse_global, .infer = infer_global, .run = run_global,   \
          .lanes = global_lanes
#define TYPES_MAXIMUM (TYPES_FLOAT | TYPE_BIT(TYPE_I8) | TYPE_BIT(TYPE_U8))

const Operator pooling_operators[] = {
    {"MaxPool", WINDOWED, .max_outputs = 2, .types = TYPES_MAXIMUM, .variant = &maximum,
     .axes = AXES_OF_IMAGE, .arithmetic = DOES_SELECT},
    {"AveragePool", WINDOWED, .types = TYPES_FLOAT, .variant = &average, .axes = AXES_OF_IMAGE,
     .arithmetic = DOES_SUM},
    {"LpPool", WINDOWED, .types = TYPES_FLOAT, .variant = &norm},
    {"GlobalMaxPool", GLOBAL, .variant = &maximum, .axes = AXES_OF_IMAGE,
     .arithmetic = DOES_SELECT},
    {"GlobalAveragePool", GLOBAL, .variant = &average, .axes = AXES_OF_IMAGE,
     .arithmetic = DOES_SUM},
    {"GlobalLpPool", GLOBAL, .variant = &norm},
    {"NhwcMaxPool", DOMAIN_MICROSOFT, POOLER, .types = TYPES_MAXIMUM, .parse = parse_nhwc_maximum,
     .infer = infer_windowed, .run = run_windowed, .lanes = windowed_lanes,
     .arithmetic = DOES_SELECT},
    {"MaxPool", DOMAIN_INTERNAL, WINDOWED, .types = TYPES_MAXIMUM, .variant = &maximum},
    {"AveragePool", DOMAIN_INTERNAL, WINDOWED, .types = TYPES_FLOAT, .variant = &average},
    {"GlobalMaxPool", DOMAIN_INTERNAL, GLOBAL, .variant = &maximum},
    {"GlobalAveragePool", DOMAIN_INTERNAL, GLOBAL, .variant = &average},
    {0},
};
