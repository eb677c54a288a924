// Decoding images, for the ImageDecoder operator and for the command's inputs.
#pragma once

#include "formats/recognize.h"

// Row by row as the file stores them, with the channels of a pixel together.
typedef struct {
  int64_t height, width;
  int channels; // Grey, grey and alpha, RGB or RGBA
  int bits;     // 8 for samples of uint8_t, or 16 for uint16_t
  void *samples;
  Bytes exif; // Empty if the file has none
} Picture;

// A few bytes can claim any size, so there is a limit.
enum { MOST_PIXELS = 1 << 28 };

// For bytes of which format_is_picture holds. The result lives in the arena, and may borrow from
// the bytes. A damaged image is INVALID_FILE, and a sound one that cannot be read UNSUPPORTED.
Status picture_decode(Arena *arena, Bytes bytes, Picture *picture);

// How to turn the picture upright, in Exif's numbers: from 1 (not at all) to 8.
Status picture_orientation(Arena *arena, const Picture *picture, int *orientation);

typedef struct {
  uint32_t red, green, blue, alpha;
} Pixel;

static inline uint32_t picture_peak(const Picture *picture) { return (1U << picture->bits) - 1; }

static inline uint32_t picture_sample(const Picture *picture, int64_t index) {
  return picture->bits == 8 ? ((const uint8_t *)picture->samples)[index]
                            : ((const uint16_t *)picture->samples)[index];
}

static inline Pixel picture_pixel(const Picture *picture, int64_t index) {
  const int64_t first = index * picture->channels, step = picture->channels >= 3;
  return (Pixel){.red = picture_sample(picture, first),
                 .green = picture_sample(picture, first + step),
                 .blue = picture_sample(picture, first + 2 * step),
                 .alpha = picture->channels % 2
                              ? picture_peak(picture)
                              : picture_sample(picture, first + picture->channels - 1)};
}

// The luma of ITU-R BT.601, in 16-bit fixed point.
static inline uint32_t pixel_grey(Pixel pixel) {
  return (19595 * pixel.red + 38470 * pixel.green + 7471 * pixel.blue + 32768) >> 16;
}
