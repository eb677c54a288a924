// The two layouts of an image tensor.
//
// ONNX's is planar: [batch, channels, spatial...]. An operator of DOMAIN_INTERNAL that is named
// like a standard one, and has no attribute to say otherwise, takes and gives images with their
// channels last.
#pragma once

#include "ops/core/operator.h"

#include <string.h>

static inline int channel_axis(int rank, bool channels_last) {
  return channels_last ? rank - 1 : 1;
}
static inline int first_spatial_axis(bool channels_last) { return channels_last ? 1 : 2; }

static inline bool parse_channels_last(const ParseContext *ctx) {
  return strcmp(ctx->node->domain, DOMAIN_INTERNAL) == 0;
}

// An element is at image * channels * pixels + channel * channel_stride + pixel * pixel_stride.
typedef struct {
  int64_t batch, channels, pixels;
  int64_t channel_stride, pixel_stride;
} ImageLayout;

// The rank is at least 2.
static inline ImageLayout image_layout(const Tensor *tensor, bool channels_last) {
  const int first = first_spatial_axis(channels_last);
  const int64_t channels = tensor->dims[channel_axis(tensor->rank, channels_last)];
  const int64_t pixels = dims_product(tensor->dims, first, first + tensor->rank - 2);
  return (ImageLayout){tensor->dims[0], channels, pixels, channels_last ? 1 : pixels,
                       channels_last ? channels : 1};
}

// Where a plane starts. Planes are numbered by image, and then by channel.
static inline int64_t plane_start(const ImageLayout *layout, int64_t plane) {
  return plane / layout->channels * layout->channels * layout->pixels +
         plane % layout->channels * layout->channel_stride;
}
