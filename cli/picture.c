#include "picture.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "console.h"

enum { MOST_PIXELS = 1 << 27 };

static Picture picture_new(int64_t height, int64_t width, int channels) {
  if ((double)height * width > MOST_PIXELS)
    fatal("an image of %" PRId64 " x %" PRId64 " has more than %d pixels", width, height,
          MOST_PIXELS);
  Picture picture = {height, width, channels, calloc(height * width * channels + 1, sizeof(float))};
  if (!picture.samples) fatal("out of memory for an image");
  return picture;
}

#ifdef HAVE_STB
#include <stb/stb_image.h>

static unsigned read_16(const uint8_t *bytes, bool big_endian) {
  return big_endian ? bytes[0] << 8 | bytes[1] : bytes[1] << 8 | bytes[0];
}

// Cameras store the sensor's rows, and say in the Exif data how to turn them: from 1 (not) to 8.
static unsigned orientation_of(const char *path) {
  enum { SEGMENT_SIZE = 1 << 16, ENTRY_SIZE = 12, ORIENTATION_TAG = 0x112 };
  // Offsets have 16 bits, so with this room none leads outside.
  uint8_t *head = ALLOCATE(uint8_t, 4 * SEGMENT_SIZE);
  FILE *file = fopen(path, "rb");
  if (!file) return 1;
  size_t size = fread(head, 1, SEGMENT_SIZE, file);
  fclose(file);
  const uint8_t *tiff = head[0] == 0xFF ? memmem(head, size, "Exif\0", 6) : NULL;
  if (!tiff) return 1;
  tiff += 6;
  bool big_endian = tiff[0] == 'M';
  const uint8_t *entry = tiff + read_16(tiff + (big_endian ? 6 : 4), big_endian) + 2;
  for (unsigned count = read_16(entry - 2, big_endian); count-- && entry < head + size;
       entry += ENTRY_SIZE)
    if (read_16(entry, big_endian) == ORIENTATION_TAG) return read_16(entry + 8, big_endian);
  return 1;
}

Picture picture_load(const char *path, int channels) {
  int width, height, stored_channels;
  if (stbi_info(path, &width, &height, &stored_channels) && (double)width * height > MOST_PIXELS)
    fatal("\"%s\" is %d x %d, which is more than %d pixels", path, width, height, MOST_PIXELS);
  uint8_t *bytes = stbi_load(path, &width, &height, &stored_channels, channels);
  if (!bytes) fatal("\"%s\" is not a sound PNG or JPEG image (%s)", path, stbi_failure_reason());

  unsigned turn = orientation_of(path);
  bool transposed = turn >= 5 && turn <= 8;
  bool mirror_x = turn == 2 || turn == 3 || turn == 7 || turn == 8;
  bool mirror_y = turn == 3 || turn == 4 || turn == 6 || turn == 7;
  Picture picture = picture_new(transposed ? width : height, transposed ? height : width, channels);
  float *sample = picture.samples;
  for (int64_t row = 0; row < picture.height; row++)
    for (int64_t column = 0; column < picture.width; column++) {
      int64_t x = transposed ? row : column, y = transposed ? column : row;
      int64_t pixel = (mirror_y ? height - 1 - y : y) * width + (mirror_x ? width - 1 - x : x);
      for (int channel = 0; channel < channels; channel++)
        *sample++ = bytes[pixel * channels + channel];
    }
  stbi_image_free(bytes);
  return picture;
}
#else
Picture picture_load(const char *path, int channels) {
  fatal("\"%s\" is an image, and this build cannot read those; install stb (libstb-dev) and build "
        "again, or save the input as .npy",
        path);
}
#endif

// Resamples the middle `extent` rows into `count`, and transposes, so that two calls do both axes.
static Picture resample_rows(Picture source, double extent, int64_t count) {
  Picture target = picture_new(source.width, count, source.channels);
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

Picture picture_resize(Picture picture, int64_t height, int64_t width, bool crop) {
  double rows = picture.height, columns = picture.width;
  if (crop) {
    double step = fmin(rows / height, columns / width);
    rows = step * height;
    columns = step * width;
  }
  return resample_rows(resample_rows(picture, rows, height), columns, width);
}
