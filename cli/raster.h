// Pictures as floats, which can be resized.
#pragma once

#include "formats/picture.h"

// Row by row, with the channels of a pixel together. The caller frees `samples`.
typedef struct {
  int64_t height, width;
  int channels;
  float *samples;
} Raster;

// Grey, RGB or RGBA for 1, 3 or 4 channels, turned upright from that Exif orientation.
Raster raster_of(const Picture *picture, int orientation, int channels);
// Bilinear, and averaging when it shrinks. With `crop`, the middle part that has the new
// proportions is taken. Frees the original.
Raster raster_resize(Raster raster, int64_t height, int64_t width, bool crop);
