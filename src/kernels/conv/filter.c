// Packs a filter for the method that suits its shape and its weights.
#include "kernels/conv/convolution_method.h"
#include "kernels/conv/filter_survey.h"
#include "kernels/elementwise/conversion.h"
#include "kernels/matmul/subnormals.h"

// Packed weights name their method by its place here.
static const ConvolutionMethod *const methods[] = {&product_convolution,
                                                   &strip_convolution,
                                                   &tap_convolution,
                                                   &dot_convolution,
                                                   &depthwise_convolution,
                                                   &line_convolution,
                                                   &transposed_convolution,
                                                   &winograd_2_convolution,
                                                   &winograd_4_convolution,
                                                   &winograd_bare_convolution,
                                                   &winograd_strided_convolution,
                                                   &folded_convolution};

static int index_of(const ConvolutionMethod *method) {
  int index = 0;
  while (methods[index] != method)
    index++;
  return index;
}

FilterPlan plan_filter(const ConvolutionShape *shape, bool allow_winograd) {
  const ConvolutionMethod *exact = choose_method(*shape, false);
  return (FilterPlan){allow_winograd ? index_of(choose_method(*shape, true)) : index_of(exact),
                      index_of(exact),
                      allow_winograd && exact == &product_convolution && shape->groups == 1 &&
                          isa_features() & CPU_SPARE_ADDERS};
}

// By the makers' figures, AMX multiplies 16 times as fast as the FMA units, which no other method
// makes up for, and AVX-512 BF16 at most twice as fast, which Winograd's methods do.
FilterPlan plan_with_rounding(const ConvolutionShape *shape, FilterPlan plan) {
  const WeightSource matrix = filter_matrix(shape, OPERAND_F32, NULL);
  const int product = index_of(&product_convolution);
  if (shape->transposed || !gains_from_rounding(&matrix)) return plan;
  if (plan.fastest != product && !(isa_features() & CPU_AMX)) return plan;
  return (FilterPlan){.fastest = product, .exact = product, .rounds = true};
}

WeightSource filter_matrix(const ConvolutionShape *shape, OperandType type, const void *weights) {
  const int64_t taps = window_taps(&shape->window),
                channels = shape->input_channels / shape->groups;
  return (WeightSource){.type = type,
                        .data = weights,
                        .groups = shape->groups,
                        .columns = shape->output_channels / shape->groups,
                        .channels = channels,
                        .taps = taps,
                        .column_stride = channels * taps,
                        .channel_stride = taps,
                        .scale = 1};
}

static const void *as_floats(Arena *arena, OperandType type, const void *weights, int64_t count) {
  if (type == OPERAND_F32) return weights;
  float *floats = NEW_BUFFER(arena, float, count);
  const ConversionKernels *kernels = conversion_kernels();
  (type == OPERAND_F16 ? kernels->widen_float16 : kernels->widen_bfloat16)(weights, floats, count);
  return floats;
}

// Looks at the weights themselves.
static const ConvolutionMethod *settle_method(FilterSource *source, FilterPlan plan) {
  const ConvolutionMethod *method = methods[plan.fastest];
  source->matrix.may_pair = plan.may_pair;
  source->matrix.rounds = plan.rounds;
  // Pairing judges the weights of a matrix by itself, but knows nothing of taps.
  if (plan.fastest != plan.exact || (plan.may_pair && source->matrix.taps > 1)) {
    source->shares = survey_filters(source->packer->pool, source->packer->scratch, source->shape,
                                    source->weights);
    source->matrix.may_pair &= source->shares != NULL;
    if (!source->shares) method = methods[plan.exact];
  }
  // An infinite weight makes NaN of the padding's zeros, so they cannot be left out.
  if (method == &tap_convolution && !are_weights_finite(source->shape, source->weights))
    return &product_convolution;
  return method;
}

Packed pack_filter(const Packer *packer, const ConvolutionShape *shape, FilterPlan plan,
                   OperandType type, const void *weights) {
  Packed packed = {0};
  FilterSource source = {.packer = packer,
                         .shape = shape,
                         .matrix = filter_matrix(shape, type, weights),
                         .packed = &packed};
  const int64_t count = shape->output_channels * source.matrix.column_stride;
  source.weights = as_floats(packer->scratch, type, weights, count);
  const bool flushes = packer->lasts && has_ordinary_weight(source.weights, count, sizeof(float));
  const ConvolutionMethod *method = settle_method(&source, plan);
  method->pack(&source);
  packed.traits.method = index_of(method);
  if (method != &product_convolution)
    packed.traits.is_finite = settle_weights(packer->pool, packed.parts[0],
                                             packed.sizes[0] / (int64_t)sizeof(float), flushes);
  return packed;
}

Filter filter_of(const ConvolutionShape *shape, const Packed *weights) {
  return (Filter){.method = methods[weights->traits.method],
                  .weights = weights,
                  .packed = weights->parts[0],
                  .may_be_sparse = shape->zeros > 0};
}

Filter filter_new(const Packer *packer, const ConvolutionShape *shape, const void *weights,
                  bool allow_winograd) {
  Packed *packed = NEW(packer->arena, Packed);
  *packed = pack_filter(packer, shape, plan_filter(shape, allow_winograd), OPERAND_F32, weights);
  return filter_of(shape, packed);
}
