// ONNX Runtime's CropAndResize, which is TensorFlow's for planar images.
#include "ops/core/operator.h"
#include "ops/movement/operands.h"

#include <math.h>

enum { BOXES = 1, IMAGE_INDICES, CROP_SIZE };

typedef struct {
  bool nearest;
  float outside; // The value of points that are off the image
} Cropper;

static Status parse_cropper(ParseContext *ctx, void *state) {
  *(Cropper *)state = (Cropper){parse_choice(ctx, "mode", "bilinear nearest", 0),
                                parse_real(ctx, "extrapolation_value", 0)};
  return OK;
}

static Status infer_cropper(InferContext *ctx, const void *state) {
  const Fact *input = ctx->inputs[0];
  TRY(require_rank(ctx, 0, 4, 4));
  TRY(require_same_type(ctx, BOXES, 0));
  TRY(require_type(ctx, IMAGE_INDICES, TYPE_BIT(TYPE_I32)));
  TRY(require_rank(ctx, IMAGE_INDICES, 1, 1));
  const Dim boxes = ctx->inputs[IMAGE_INDICES]->dims[0];
  TRY(require_shape(ctx, BOXES, 2, (Dim[]){boxes, dim_of(4)}));
  TRY(require_shape(ctx, CROP_SIZE, 1, (Dim[]){dim_of(2)}));
  const Dim *sizes;
  int count;
  TRY(infer_values(ctx, CROP_SIZE, 2, &sizes, &count));
  Dim *dims = infer_output(ctx, 0, input->type, 4)->dims;
  dims[0] = boxes;
  dims[1] = input->dims[1];
  TRY(size_from_operand(ctx, sizes, 0, &dims[2]));
  return size_from_operand(ctx, sizes, 1, &dims[3]);
}

// The pixels on either side of a point along one axis. `low` is -1 if it is off the image.
typedef struct {
  int64_t low, high;
  float fraction;
} Neighbours;

// A box is [top, left, bottom, right], where 0 and 1 are the centres of the outermost pixels.
static Neighbours neighbours(const Cropper *op, const float *edges, int64_t index, int64_t count,
                             int64_t size) {
  const float last = (float)(size - 1), begin = edges[0], end = edges[2];
  float x = count == 1 ? (begin + end) / 2 * last : index == 0 ? begin * last : end * last;
  if (index > 0 && index < count - 1)
    x = begin * last + (float)index * ((end - begin) * last / (float)(count - 1));
  if (!(x >= 0 && x <= last)) return (Neighbours){-1};
  if (op->nearest) x = roundf(x);
  return (Neighbours){min_i64((int64_t)x, size - 1), min_i64((int64_t)ceilf(x), size - 1),
                      x - floorf(x)};
}

static float between(float low, float high, float fraction) {
  return fraction ? low + (high - low) * fraction : low;
}

typedef struct {
  const Cropper *op;
  const RunContext *ctx;
  Neighbours *columns; // A row of them for each worker
} Cropping;

static void crop_box(void *context, int64_t box, int worker) {
  const Cropping *job = context;
  const Tensor *input = job->ctx->inputs[0], *output = job->ctx->outputs[0];
  const int64_t channels = input->dims[1], height = input->dims[2], width = input->dims[3],
                rows = output->dims[2], count = output->dims[3];
  const int64_t image = ((const int32_t *)job->ctx->inputs[IMAGE_INDICES]->data)[box];
  const float *edges = (const float *)job->ctx->inputs[BOXES]->data + 4 * box;
  Neighbours *columns = job->columns + worker * count;
  for (int64_t column = 0; column < count; column++)
    columns[column] = neighbours(job->op, edges + 1, column, count, width);
  float *to = (float *)output->data + box * channels * rows * count;
  for (int64_t line = 0; line < channels * rows; line++) {
    const Neighbours y = neighbours(job->op, edges, line % rows, rows, height);
    const int64_t plane = (image * channels + line / rows) * height;
    for (const Neighbours *x = columns; x < columns + count; x++, to++) {
      *to = job->op->outside;
      if (y.low < 0 || x->low < 0) continue;
      const float *top = (const float *)input->data + (plane + y.low) * width,
                  *bottom = top + (y.high - y.low) * width;
      *to = between(between(top[x->low], top[x->high], x->fraction),
                    between(bottom[x->low], bottom[x->high], x->fraction), y.fraction);
    }
  }
}

static Status run_cropper(RunContext *ctx, const void *state) {
  const Tensor *indices = ctx->inputs[IMAGE_INDICES];
  const int64_t images = ctx->inputs[0]->dims[0];
  for (int64_t box = 0; box < indices->count; box++) {
    const int32_t image = ((const int32_t *)indices->data)[box];
    if (image < 0 || image >= images)
      return fail(INVALID_ARGUMENT, "batch_indices holds %d, but there are %lld images", image,
                  (long long)images);
  }
  const int64_t columns = saturating_mul(pool_size(ctx->pool), ctx->outputs[0]->dims[3]);
  pool_run(ctx->pool, indices->count, crop_box,
           &(Cropping){state, ctx, NEW_BUFFER(ctx->scratch, Neighbours, columns)});
  return OK;
}

static void lanes_cropper(Lanes *lanes, const void *state) {
  lane_input(lanes, 0, BOXES, 0);
  lane_input(lanes, 0, IMAGE_INDICES, 0);
  lane_output(lanes, 0, 0, 0);
  lane_through(lanes, 1);
}

const Operator crop_and_resize_operators[] = {
    {"CropAndResize", DOMAIN_MICROSOFT, .min_inputs = 4, .types = TYPE_BIT(TYPE_F32) | TYPES_HALF,
     .compute = COMPUTE_WIDENED, .state_size = sizeof(Cropper), .parse = parse_cropper,
     .infer = infer_cropper, .run = run_cropper, .lanes = lanes_cropper,
     .size_inputs = INPUT_BIT(CROP_SIZE)},
    {0},
};
