#include "raster.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "console.h"

static Raster raster_new(int64_t height, int64_t width, int channels) {
  if ((double)height * width > MOST_PIXELS)
    fatal("an image of %" PRId64 " x %" PRId64 " has more than %d pixels", width, height,
          MOST_PIXELS);
  Raster raster = {.height = height,
                   .width = width,
                   .channels = channels,
                   .samples = calloc(height * width * channels + 1, sizeof(float))};
  if (!raster.samples) fatal("out of memory for an image");
  return raster;
}

Raster raster_of(const Picture *picture, int orientation, int channels) {
  int64_t height = picture->height, width = picture->width;
  bool transposed = orientation >= 5;
  bool mirror_x = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
  bool mirror_y = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  Raster raster = raster_new(transposed ? width : height, transposed ? height : width, channels);
  float *sample = raster.samples;
  for (int64_t row = 0; row < raster.height; row++)
    for (int64_t column = 0; column < raster.width; column++) {
      int64_t x = transposed ? row : column, y = transposed ? column : row;
      Pixel pixel = picture_pixel(picture, (mirror_y ? height - 1 - y : y) * width +
                                               (mirror_x ? width - 1 - x : x));
      uint32_t levels[] = {channels == 1 ? pixel_grey(pixel) : pixel.red, pixel.green, pixel.blue,
                           pixel.alpha};
      for (int channel = 0; channel < channels; channel++)
        *sample++ = levels[channel];
    }
  return raster;
}

// Resamples the middle `extent` rows into `count`, and transposes, so that two calls do both axes.
static Raster resample_rows(Raster source, double extent, int64_t count) {
  Raster target = raster_new(source.width, count, source.channels);
  double step = extent / count, radius = fmax(step, 1);
  for (int64_t row = 0; row < count; row++) {
    double center = (source.height - extent) / 2 + (row + 0.5) * step - 0.5, total = 0;
    int64_t first = fmax(ceil(center - radius), 0);
    int64_t last = fmin(floor(center + radius), source.height - 1);
    for (int64_t tap = first; tap <= last; tap++)
      total += radius - fabs(tap - center);
    for (int64_t tap = first; tap <= last; tap++) {
      float weight = (radius - fabs(tap - center)) / total;
      const float *sample = source.samples + tap * source.width * source.channels;
      for (int64_t column = 0; column < source.width; column++)
        for (int channel = 0; channel < source.channels; channel++)
          target.samples[(column * count + row) * source.channels + channel] += weight * *sample++;
    }
  }
  free(source.samples);
  return target;
}

Raster raster_resize(Raster raster, int64_t height, int64_t width, bool crop) {
  double rows = raster.height, columns = raster.width;
  if (crop) {
    double step = fmin(rows / height, columns / width);
    rows = step * height;
    columns = step * width;
  }
  return resample_rows(resample_rows(raster, rows, height), columns, width);
}
