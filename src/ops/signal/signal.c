// DFT and STFT, the window functions, and MelWeightMatrix.
#include "kernels/reduce/fourier.h"
#include "ops/core/operator.h"
#include "tensor/convert.h"

#include <math.h>
#include <string.h>

typedef struct {
  bool inverse, one_sided;
  int64_t axis; // Unless an input gives it
} Transform;

// A scalar input that is a size of at least `least`.
static Status infer_size(InferContext *ctx, int index, const char *name, int64_t least, Dim *size) {
  const Dim *values;
  int count;
  TRY(require_scalar(ctx, index));
  TRY(infer_values(ctx, index, 1, &values, &count));
  *size = values ? values[0] : infer_unknown(ctx);
  if (dim_is_integer(*size) && size->value < least)
    return fail(INVALID_ARGUMENT, "%s is %lld, but must be at least %lld", name,
                (long long)size->value, (long long)least);
  return OK;
}

static Dim one_sided_length(Dim length) {
  return dim_add(dim_floor_div(length, dim_of(2)), dim_of(1));
}

static Status check_parts(InferContext *ctx, const Transform *op, Dim parts) {
  if (op->one_sided && !op->inverse)
    return require_equal(ctx, parts, dim_of(1),
                         "the last axis of a one-sided transform's input and 1");
  if (!dim_is_integer(parts) || parts.value == 1 || parts.value == 2) return OK;
  return fail(RUN_FAILED,
              "the last axis has size %lld, but must have 1 for real numbers or 2 for complex ones",
              (long long)parts.value);
}

static Status parse_dft(ParseContext *ctx, void *state) {
  *(Transform *)state =
      (Transform){parse_flag(ctx, "inverse", false), parse_flag(ctx, "onesided", false),
                  parse_integer(ctx, "axis", ctx->opset < 20 ? 1 : -2)};
  parse_unless_input(ctx, "axis", 2);
  return OK;
}

static Status signal_axis(const Transform *op, int rank, const Tensor *given, int *axis) {
  TRY(resolve_axis(given ? tensor_integer_at(given, 0) : op->axis, rank, axis));
  if (*axis < rank - 1) return OK;
  return fail(INVALID_ARGUMENT,
              "cannot transform along the last axis, which holds the real and imaginary parts");
}

static Status infer_dft(InferContext *ctx, const void *state) {
  const Transform *op = state;
  const Fact *input = ctx->inputs[0];
  TRY(require_rank(ctx, 0, 2, MAX_RANK));
  TRY(check_parts(ctx, op, input->dims[input->rank - 1]));
  TRY(require_type(ctx, 2, TYPES_INDEX));
  TRY(require_scalar(ctx, 2));
  if (infer_input(ctx, 2) && !infer_constant(ctx, 2))
    return infer_unknown_output(ctx, 0, input->type, input->rank);
  int axis;
  TRY(signal_axis(op, input->rank, infer_constant(ctx, 2), &axis));
  bool makes_real = op->one_sided && op->inverse;
  Dim length =
      makes_real ? dim_mul(dim_sub(input->dims[axis], dim_of(1)), dim_of(2)) : input->dims[axis];
  if (infer_input(ctx, 1)) TRY(infer_size(ctx, 1, "dft_length", 1, &length));
  if (dim_at_most(length, dim_of(0)))
    return fail(RUN_FAILED, "axis %d is too short to transform", axis);
  Fact *output = infer_output_like(ctx, 0, input->type, input);
  output->dims[axis] = op->one_sided && !op->inverse ? one_sided_length(length) : length;
  output->dims[input->rank - 1] = dim_of(makes_real ? 1 : 2);
  return OK;
}

static void lanes_dft(Lanes *lanes, const void *state) {
  const Fact *given = lanes->input_count > 2 ? lanes->inputs[2] : NULL;
  if (given && !given->constant) return;
  int rank = lanes->inputs[0]->rank, transformed = 0;
  status_free(signal_axis(state, rank, given ? given->constant : NULL, &transformed));
  for (int axis = 0; axis < rank - 1; axis++)
    if (axis != transformed) lane_through(lanes, axis);
}

// Where signal (group, index) lies in a tensor. Strides count numbers, not complex pairs.
typedef struct {
  const Tensor *tensor;
  int64_t group_stride, index_stride, sample_stride, samples, parts;
} Signals;

typedef struct {
  const Transform *op;
  Signals from, to;
  int64_t length, group_size;
  const double *window;
  const Fourier *fourier;
  Complex *buffers;
} Spectra;

static void read_signal(const Spectra *job, int64_t start, Complex *signal) {
  const Signals *from = &job->from;
  bool mirrors = job->op->inverse && job->op->one_sided;
  int64_t count = min_i64(from->samples, mirrors ? job->length / 2 + 1 : job->length);
  memset(signal, 0, job->length * sizeof *signal);
  for (int64_t k = 0, at = start; k < count; k++, at += from->sample_stride) {
    // Between two conjugations, the forward transform is the inverse one.
    double weight = job->window ? job->window[k] : 1,
           real = weight * tensor_real_at(from->tensor, at);
    double imaginary = from->parts == 2 ? weight * tensor_real_at(from->tensor, at + 1) : 0;
    if (mirrors && k > 0) signal[job->length - k] = (Complex){real, imaginary};
    signal[k] = (Complex){real, job->op->inverse ? -imaginary : imaginary};
  }
}

static void write_signal(const Spectra *job, const Complex *signal, int64_t start) {
  const Signals *to = &job->to;
  double scale = job->op->inverse ? 1 / (double)job->length : 1;
  for (int64_t k = 0, at = start; k < to->samples; k++, at += to->sample_stride) {
    double parts[] = {signal[k].real * scale,
                      signal[k].imaginary * (job->op->inverse ? -scale : scale)};
    for (int64_t part = 0; part < to->parts; part++) {
      if (to->tensor->type == TYPE_F32)
        ((float *)to->tensor->data)[at + part] = (float)parts[part];
      else
        ((double *)to->tensor->data)[at + part] = parts[part];
    }
  }
}

static void transform_signals(void *context, int64_t begin, int64_t end, int worker) {
  const Spectra *job = context;
  Complex *buffer = job->buffers + worker * fourier_buffer_size(job->fourier);
  for (int64_t i = begin; i < end; i++) {
    int64_t group = i / job->group_size, index = i % job->group_size;
    read_signal(job, group * job->from.group_stride + index * job->from.index_stride, buffer);
    write_signal(job, fourier_transform(job->fourier, buffer),
                 group * job->to.group_stride + index * job->to.index_stride);
  }
}

static Status transform_all(RunContext *ctx, Spectra *job) {
  job->fourier = fourier_new(ctx->scratch, job->length);
  job->buffers =
      NEW_BUFFER(ctx->scratch, Complex, fourier_buffer_size(job->fourier) * pool_size(ctx->pool));
  int64_t count = job->to.tensor->count / (job->to.samples * job->to.parts);
  pool_run_ranges(ctx->pool, count, ceil_div(512, job->length), transform_signals, job);
  return OK;
}

static Signals signals_along(const Tensor *tensor, int axis) {
  int64_t stride = dims_product(tensor->dims, axis + 1, tensor->rank),
          parts = tensor->dims[tensor->rank - 1];
  return (Signals){tensor, stride * tensor->dims[axis], parts, stride, tensor->dims[axis], parts};
}

static Status run_dft(RunContext *ctx, const void *state) {
  const Transform *op = state;
  const Tensor *input = ctx->inputs[0], *length = run_input(ctx, 1);
  int axis;
  TRY(signal_axis(op, input->rank, run_input(ctx, 2), &axis));
  Spectra job = {op, signals_along(input, axis), signals_along(ctx->outputs[0], axis)};
  job.length = length        ? tensor_integer_at(length, 0)
               : op->inverse ? job.to.samples
                             : job.from.samples;
  job.group_size = job.to.sample_stride / job.to.parts;
  return transform_all(ctx, &job);
}

static Status parse_stft(ParseContext *ctx, void *state) {
  ((Transform *)state)->one_sided = parse_flag(ctx, "onesided", true);
  return OK;
}

// PyTorch exports real signals without their last axis.
static Status infer_stft(InferContext *ctx, const void *state) {
  const Transform *op = state;
  const Fact *signal = ctx->inputs[0], *window = infer_input(ctx, 2);
  TRY(require_rank(ctx, 0, 2, 3));
  if (signal->rank == 3) TRY(check_parts(ctx, op, signal->dims[2]));
  TRY(require_same_type(ctx, 2, 0));
  TRY(require_rank(ctx, 2, 1, 1));
  Dim step, length = window ? window->dims[0] : signal->dims[1];
  TRY(infer_size(ctx, 1, "frame_step", 1, &step));
  if (infer_input(ctx, 3)) TRY(infer_size(ctx, 3, "frame_length", 1, &length));
  if (window)
    TRY(require_equal(ctx, window->dims[0], length, "the window's size and frame_length"));
  if (window) length = dim_merge(window->dims[0], length);
  Dim spare = dim_sub(signal->dims[1], length);
  if (dim_is(length, 0) || dim_at_most(spare, dim_of(-1)))
    return fail(RUN_FAILED, "a frame has %s samples, but must have from 1 to the signal's %s",
                dim_format(ctx->arena, length), dim_format(ctx->arena, signal->dims[1]));
  Fact *output = infer_output(ctx, 0, signal->type, 4);
  output->dims[0] = signal->dims[0];
  output->dims[1] = dim_add(dim_floor_div(spare, step), dim_of(1));
  output->dims[2] = op->one_sided ? one_sided_length(length) : length;
  output->dims[3] = dim_of(2);
  return OK;
}

static Status run_stft(RunContext *ctx, const void *state) {
  const Tensor *signal = ctx->inputs[0], *window = run_input(ctx, 2), *given = run_input(ctx, 3),
               *output = ctx->outputs[0];
  int64_t samples = signal->dims[1], parts = signal->rank == 3 ? signal->dims[2] : 1;
  int64_t length = given ? tensor_integer_at(given, 0) : window ? window->count : samples;
  int64_t step = min_i64(tensor_integer_at(ctx->inputs[1], 0), samples), frames = output->dims[1],
          bins = output->dims[2];
  Spectra job = {state,
                 {signal, samples * parts, step * parts, parts, length, parts},
                 {output, frames * bins * 2, bins * 2, 2, bins, 2},
                 length,
                 frames,
                 window ? tensor_as(ctx->scratch, window, TYPE_F64)->data : NULL};
  return transform_all(ctx, &job);
}

// a - b * cos(x) + c * cos(2x)
typedef struct {
  double a, b, c;
} Cosines;

typedef struct {
  ElementType type;
  bool periodic;
  Cosines cosines;
} Table;

static Status parse_table(ParseContext *ctx, void *state) {
  Table *op = state;
  op->type = parse_type(ctx, "output_datatype", TYPE_F32);
  if (type_in(op->type, TYPES_NUMBER)) return OK;
  return fail(INVALID_MODEL, "output_datatype is %s, but must be a number type",
              type_name(op->type));
}

static Status parse_cosine_window(ParseContext *ctx, void *state) {
  Table *op = state;
  op->periodic = parse_flag(ctx, "periodic", true);
  op->cosines = *(const Cosines *)ctx->variant;
  return parse_table(ctx, op);
}

// Opset 29 rounded the coefficients, and made them attributes.
static Status parse_hamming_window(ParseContext *ctx, void *state) {
  TRY(parse_cosine_window(ctx, state));
  if (ctx->opset >= 29)
    ((Table *)state)->cosines =
        (Cosines){parse_real(ctx, "alpha", 0.54f), parse_real(ctx, "beta", 0.46f)};
  return OK;
}

static Status infer_cosine_window(InferContext *ctx, const void *state) {
  return infer_size(ctx, 0, "size", 0, infer_output(ctx, 0, ((const Table *)state)->type, 1)->dims);
}

static Status run_cosine_window(RunContext *ctx, const void *state) {
  const Table *op = state;
  Tensor *output = ctx->outputs[0];
  int64_t period = output->count - !op->periodic;
  for (int64_t i = 0; i < output->count; i++) {
    double angle =
        period ? 2 * M_PI * (double)i / (double)period : M_PI; // A lone sample is the peak
    double value = op->cosines.a - op->cosines.b * cos(angle) + op->cosines.c * cos(2 * angle);
    convert_elements(TYPE_F64, &value, 0, output->type, output->data, i, 1);
  }
  return OK;
}

static Status infer_mel(InferContext *ctx, const void *state) {
  Dim bands, length;
  TRY(infer_size(ctx, 0, "num_mel_bins", 0, &bands));
  TRY(infer_size(ctx, 1, "dft_length", 1, &length));
  for (int i = 2; i <= 4; i++) {
    TRY(require_type(ctx, i, i == 2 ? TYPES_INDEX : TYPES_FLOAT));
    TRY(require_scalar(ctx, i));
  }
  Fact *output = infer_output(ctx, 0, ((const Table *)state)->type, 2);
  output->dims[0] = one_sided_length(length);
  output->dims[1] = bands;
  return OK;
}

static double mel_of(double hertz) { return 2595 * log10(1 + hertz / 700); }

// Band i is a triangle over the spectrum's bins, from edge i over edge i + 1 to edge i + 2.
static Status run_mel(RunContext *ctx, const void *state) {
  Tensor *output = ctx->outputs[0];
  int64_t bins = output->dims[0], bands = output->dims[1];
  double length = tensor_real_at(ctx->inputs[1], 0), rate = tensor_real_at(ctx->inputs[2], 0);
  double low = tensor_real_at(ctx->inputs[3], 0), high = tensor_real_at(ctx->inputs[4], 0);
  double *edges = NEW_BUFFER(ctx->scratch, double, bands + 2);
  for (int64_t i = 0; i < bands + 2; i++) {
    double mel = mel_of(low) + (double)i * (mel_of(high) - mel_of(low)) / (double)(bands + 2);
    edges[i] = floor((length + 1) * 700 * (pow(10, mel / 2595) - 1) / rate);
  }
  if (!(rate > 0 && low >= 0 && low <= high && edges[bands + 1] <= (double)bins))
    return fail(
        INVALID_ARGUMENT,
        "the bands go from %g to %g Hz, but must lie between 0 and half the sample rate of %g", low,
        high, rate);
  for (int64_t at = 0; at < output->count; at++) {
    int64_t row = at / bands;
    const double *edge = edges + at % bands, bin = (double)row;
    double weight = bin == edge[1];
    if (bin > edge[0] && bin < edge[1]) weight = (bin - edge[0]) / (edge[1] - edge[0]);
    if (bin > edge[1] && bin < edge[2]) weight = (edge[2] - bin) / (edge[2] - edge[1]);
    convert_elements(TYPE_F64, &weight, 0, output->type, output->data, at, 1);
  }
  return OK;
}

#define TRANSFORM .types = TYPES_FLOAT, .compute = COMPUTE_WIDENED, .state_size = sizeof(Transform)
#define TABLE .types = TYPES_INDEX, .state_size = sizeof(Table)
#define WINDOW(...)                                                                                \
  TABLE, .min_inputs = 1, .variant = &(const Cosines){__VA_ARGS__}, .infer = infer_cosine_window,  \
         .run = run_cosine_window

const Operator signal_operators[] = {
    {"DFT", TRANSFORM, .min_inputs = 1, .max_inputs = 3, .parse = parse_dft, .infer = infer_dft,
     .run = run_dft, .lanes = lanes_dft},
    {"STFT", TRANSFORM, .min_inputs = 2, .max_inputs = 4, .parse = parse_stft, .infer = infer_stft,
     .run = run_stft, .lanes = lanes_leading},
    {"HannWindow", WINDOW(0.5, 0.5, 0), .parse = parse_cosine_window},
    {"HammingWindow", WINDOW(25.0 / 46, 21.0 / 46, 0), .parse = parse_hamming_window},
    {"BlackmanWindow", WINDOW(0.42, 0.5, 0.08), .parse = parse_cosine_window},
    {"MelWeightMatrix", TABLE, .min_inputs = 5, .parse = parse_table, .infer = infer_mel,
     .run = run_mel},
    {0},
};
