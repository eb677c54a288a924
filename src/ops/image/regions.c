// RoiAlign and MaxRoiPool, which pool regions of interest into grids of a fixed size.
#include "ops/image/image.h"
#include "ops/image/interpolation.h"
#include "tensor/convert.h"

#include <math.h>

enum { REGIONS = 1, IMAGE_INDICES, MOST_SAMPLES = 1 << 16 };

typedef struct {
  bool aligns, maximum, half_pixel;
  int64_t bins[2], samples; // Samples along each axis of a bin; 0 for one to each pixel
  double scale;
} Regions;

static Status parse_align(ParseContext *ctx, void *state) {
  *(Regions *)state = (Regions){true,
                                parse_choice(ctx, "mode", "avg max", 0),
                                parse_choice(ctx, "coordinate_transformation_mode",
                                             "output_half_pixel half_pixel", ctx->opset >= 16),
                                {parse_bounded(ctx, "output_height", 1, 1, INT32_MAX),
                                 parse_bounded(ctx, "output_width", 1, 1, INT32_MAX)},
                                parse_bounded(ctx, "sampling_ratio", 0, 0, MOST_SAMPLES),
                                parse_real(ctx, "spatial_scale", 1)};
  return OK;
}

static Status parse_pool(ParseContext *ctx, void *state) {
  const Integers bins = parse_integers(ctx, "pooled_shape");
  if (bins.count != 2 || bins.items[0] < 1 || bins.items[1] < 1)
    return fail(INVALID_MODEL, "pooled_shape is %s; expected a positive height and width",
                dims_format(ctx->arena, bins.items, (int)min_i64(bins.count, MAX_RANK)));
  *(Regions *)state = (Regions){.bins = {bins.items[0], bins.items[1]},
                                .scale = parse_real(ctx, "spatial_scale", 1)};
  return OK;
}

static Status infer(InferContext *ctx, const void *state) {
  const Regions *regions = state;
  TRY(require_rank(ctx, 0, 4, 4));
  TRY(require_same_type(ctx, REGIONS, 0));
  TRY(require_rank(ctx, REGIONS, 2, 2));
  const Dim count = ctx->inputs[REGIONS]->dims[0];
  TRY(require_shape(ctx, REGIONS, 2, (Dim[]){count, dim_of(regions->aligns ? 4 : 5)}));
  TRY(require_type(ctx, IMAGE_INDICES, TYPES_INDEX));
  TRY(require_shape(ctx, IMAGE_INDICES, 1, &count));
  const Dim dims[] = {count, ctx->inputs[0]->dims[1], dim_of(regions->bins[0]),
                      dim_of(regions->bins[1])};
  memcpy(infer_output(ctx, 0, ctx->inputs[0]->type, 4)->dims, dims, sizeof dims);
  return OK;
}

// Two neighbouring positions on an axis, and their weights, which are zero outside the image.
typedef struct {
  int64_t positions[2];
  double weights[2];
} Sample;

typedef struct {
  int64_t image;
  double start[2], size[2]; // Down and across, in pixels
  int64_t samples[2];
} Region;

typedef struct {
  const Regions *regions;
  const Tensor *input;
  Tensor *output;
  const Region *list;
  Sample *samples; // Per worker, for the bins down and then for those across
  int64_t most_samples;
} Job;

static Status read_region(const RunContext *ctx, const Regions *regions, int64_t index,
                          Region *region) {
  const Tensor *boxes = ctx->inputs[REGIONS];
  const int64_t end = (index + 1) * boxes->dims[1], images = ctx->inputs[0]->dims[0];
  const double image = regions->aligns
                           ? (double)tensor_integer_at(ctx->inputs[IMAGE_INDICES], index)
                           : sample_value(boxes, end - 5);
  if (!(image >= 0 && image < (double)images))
    return fail(INVALID_ARGUMENT, "region %lld is in image %g, but the batch has %lld",
                (long long)index, image, (long long)images);
  region->image = (int64_t)image;
  for (int axis = 0; axis < 2; axis++) {
    double low = sample_value(boxes, end - 3 - axis) * regions->scale;
    double high = sample_value(boxes, end - 1 - axis) * regions->scale;
    if (boxes->type == TYPE_F32) {
      low = (float)low;
      high = (float)high;
    }
    const double size = regions->aligns ? high - low : round(high) - round(low) + 1;
    region->start[axis] = !regions->aligns ? round(low) : regions->half_pixel ? low - 0.5 : low;
    region->size[axis] = regions->half_pixel ? size : fmax(size, 1);
    const double samples = regions->samples
                               ? (double)regions->samples
                               : ceil(region->size[axis] / (double)regions->bins[axis]);
    if (!isfinite(size) || (regions->aligns && samples > MOST_SAMPLES))
      return fail(INVALID_ARGUMENT,
                  "region %lld is %g pixels long; expected at most %d for each bin",
                  (long long)index, size, MOST_SAMPLES);
    region->samples[axis] = regions->aligns && samples > 0 ? (int64_t)samples : 0;
  }
  return OK;
}

static Sample sample_at(double x, int64_t size) {
  if (x < -1 || x > (double)size) return (Sample){{0, 0}, {0, 0}};
  x = fmin(fmax(x, 0), (double)(size - 1));
  const int64_t low = (int64_t)x;
  return (Sample){{low, min_i64(low + 1, size - 1)}, {1 - (x - (double)low), x - (double)low}};
}

// As the specification has it, the maximum is over the four weighted terms of every sample.
static double align_bin(const Job *job, const Region *region, int64_t plane, const Sample *down,
                        const Sample *across) {
  if (region->samples[0] == 0 || region->samples[1] == 0 || job->input->count == 0) return 0;
  const bool maximum = job->regions->maximum;
  double result = maximum ? -INFINITY : 0;
  for (int64_t y = 0; y < 2 * region->samples[0]; y++) {
    const int64_t row =
        (plane * job->input->dims[2] + down[y / 2].positions[y % 2]) * job->input->dims[3];
    double line = maximum ? -INFINITY : 0;
    for (const Sample *x = across; x < across + region->samples[1]; x++) {
      const double left = x->weights[0] * sample_value(job->input, row + x->positions[0]);
      const double right = x->weights[1] * sample_value(job->input, row + x->positions[1]);
      line = maximum ? fmax(line, fmax(left, right)) : line + (left + right);
    }
    line *= down[y / 2].weights[y % 2];
    result = maximum ? fmax(result, line) : result + line;
  }
  return maximum ? result : result / (double)(region->samples[0] * region->samples[1]);
}

static double pool_bin(const Job *job, const Region *region, int64_t plane, const int64_t *bin) {
  int64_t begin[2], end[2];
  for (int axis = 0; axis < 2; axis++) {
    const double limit = (double)job->input->dims[2 + axis],
                 bins = (double)job->regions->bins[axis];
    const double low = floor((double)bin[axis] * region->size[axis] / bins);
    const double high = ceil((double)(bin[axis] + 1) * region->size[axis] / bins);
    begin[axis] = (int64_t)fmin(fmax(region->start[axis] + low, 0), limit);
    end[axis] = (int64_t)fmin(fmax(region->start[axis] + high, 0), limit);
    if (end[axis] <= begin[axis]) return 0;
  }
  double largest = -INFINITY;
  for (int64_t y = begin[0]; y < end[0]; y++)
    for (int64_t x = begin[1]; x < end[1]; x++)
      largest =
          fmax(largest, sample_value(job->input,
                                     (plane * job->input->dims[2] + y) * job->input->dims[3] + x));
  return largest;
}

static void pool_region(void *context, int64_t index, int worker) {
  const Job *job = context;
  const Region *region = &job->list[index];
  const int64_t *bins = job->regions->bins, channels = job->input->dims[1];
  Sample *down = job->samples + worker * job->most_samples;
  Sample *across = down + bins[0] * region->samples[0], *sample = down;
  for (int axis = 0; axis < 2; axis++) {
    const int64_t count = bins[axis] * region->samples[axis];
    for (int64_t i = 0; i < count; i++)
      *sample++ =
          sample_at(region->start[axis] + ((double)i + 0.5) * region->size[axis] / (double)count,
                    job->input->dims[2 + axis]);
  }
  int64_t place = index * channels * bins[0] * bins[1];
  for (int64_t plane = region->image * channels; plane < (region->image + 1) * channels; plane++) {
    for (int64_t y = 0; y < bins[0]; y++) {
      for (int64_t x = 0; x < bins[1]; x++, place++) {
        const double value = job->regions->aligns
                                 ? align_bin(job, region, plane, down + y * region->samples[0],
                                             across + x * region->samples[1])
                                 : pool_bin(job, region, plane, (int64_t[]){y, x});
        if (job->output->type == TYPE_F32)
          ((float *)job->output->data)[place] = (float)value;
        else
          ((double *)job->output->data)[place] = value;
      }
    }
  }
}

static Status run(RunContext *ctx, const void *state) {
  const Regions *regions = state;
  const int64_t count = ctx->outputs[0]->dims[0];
  Region *list = NEW_ARRAY(ctx->scratch, Region, count);
  Job job = {regions, ctx->inputs[0], ctx->outputs[0], list};
  for (int64_t i = 0; i < count; i++) {
    TRY(read_region(ctx, regions, i, &list[i]));
    job.most_samples = max_i64(job.most_samples, regions->bins[0] * list[i].samples[0] +
                                                     regions->bins[1] * list[i].samples[1]);
  }
  job.samples = NEW_BUFFER(ctx->scratch, Sample, (job.most_samples * pool_size(ctx->pool)));
  pool_run(ctx->pool, count, pool_region, &job);
  return OK;
}

static void region_lanes(Lanes *lanes, const void *state) {
  lane_output(lanes, 0, 0, 0);
  lane_input(lanes, 0, REGIONS, 0);
  lane_input(lanes, 0, IMAGE_INDICES, 0);
  lane_through(lanes, 1);
}

#define REGION_POOLING                                                                             \
  .types = TYPES_FLOAT, .compute = COMPUTE_WIDENED, .state_size = sizeof(Regions), .infer = infer, \
  .run = run, .lanes = region_lanes

const Operator region_operators[] = {
    {"RoiAlign", REGION_POOLING, .since = 10, .min_inputs = 3, .parse = parse_align},
    {"MaxRoiPool", REGION_POOLING, .min_inputs = 2, .parse = parse_pool},
    {0},
};
