#include "image.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "handles.h"
#include "raster.h"
#include "values.h"

enum { MOST_CHANNELS = 4 };
enum { RESIZE_STRETCH, RESIZE_CROP };

static bool holds_channels(const gimbal_port *port, int axis) {
  int64_t size = gimbal_port_size(port, axis);
  return size == 1 || size == 3 || size == 4;
}

// A letter for each axis: N for rows, and C, H and W.
static const char *layout_of(const gimbal_port *port) {
  int rank = gimbal_port_kind(port) == GIMBAL_TENSOR ? gimbal_port_rank(port) : 0;
  if (rank == 4 && holds_channels(port, 1)) return "NCHW";
  if (rank == 4 && holds_channels(port, 3)) return "NHWC";
  if (rank == -1 || (rank == 4 && gimbal_port_size(port, 1) < 0)) return "NCHW";
  if (rank == 3 && gimbal_port_size(port, 0) == 3) return "CHW";
  if (rank == 3) return holds_channels(port, 2) ? "HWC" : "NHW";
  fatal("input \"%s\" is %s, which is not the shape of an image; expected [N,C,H,W] or [N,H,W,C] "
        "with 1, 3 or 4 channels, or one of those without N or C",
        gimbal_port_name(port), port_text(port));
}

// What the model or --dim asks for; else `fallback`.
static int64_t size_of(const Arguments *arguments, const gimbal_port *port, const char *layout,
                       char letter, int64_t fallback) {
  int axis = strchr(layout, letter) - layout;
  if (gimbal_port_rank(port) < 0) return fallback;
  const char *symbol = gimbal_port_symbol(port, axis);
  int64_t size = symbol ? size_of_symbol(arguments, symbol) : gimbal_port_size(port, axis);
  return size < 0 ? fallback : size;
}

static void read_per_channel(const Arguments *arguments, Flag flag, const char *fallback,
                             int channels, double *numbers) {
  const char *text = has_flag(arguments, flag) ? flag_text(arguments, flag) : fallback;
  Words words = split_words(text, ",");
  if (words.count != 1 && words.count != channels)
    wrong_usage("\"%s\" has %d numbers, but the image has %d channel%s", text, words.count,
                channels, channels == 1 ? "" : "s");
  for (int channel = 0; channel < channels; channel++) {
    numbers[channel] = real_argument(flag, words.items[channel % words.count]);
    if (flag == FLAG_STD && numbers[channel] == 0) wrong_usage("--std must not be 0");
  }
}

static void normalize(const Arguments *arguments, Raster raster, double scale, bool planar,
                      double *target) {
  double mean[MOST_CHANNELS], deviation[MOST_CHANNELS];
  read_per_channel(arguments, FLAG_MEAN, "0", raster.channels, mean);
  read_per_channel(arguments, FLAG_STD, "1", raster.channels, deviation);
  bool swaps = has_flag(arguments, FLAG_BGR) && raster.channels >= 3;
  int64_t pixels = raster.height * raster.width;
  for (int channel = 0; channel < raster.channels; channel++) {
    const float *samples = raster.samples + (swaps && channel < 3 ? 2 - channel : channel);
    for (int64_t pixel = 0; pixel < pixels; pixel++)
      target[planar ? channel * pixels + pixel : pixel * raster.channels + channel] =
          (samples[pixel * raster.channels] * scale - mean[channel]) / deviation[channel];
  }
}

// Rounds to the port's type, and refuses what is out of its range. Frees the doubles.
static gimbal_value *narrowed(gimbal_value *doubles, const char *path, const gimbal_port *port) {
  gimbal_type type = gimbal_port_type(port);
  double *before = gimbal_value_data(doubles);
  size_t count = gimbal_value_count(doubles);
  bool is_whole = is_integer(type);
  for (size_t index = 0; is_whole && index < count; index++)
    before[index] = round(before[index]);
  gimbal_value *value = converted(doubles, type), *back = converted(value, GIMBAL_DOUBLE);
  const double *after = gimbal_value_data(back);
  for (size_t index = 0; index < count; index++) {
    // In a mask, whatever is not black is true.
    bool fits =
        is_whole ? after[index] == before[index] || type == GIMBAL_BOOL : isfinite(after[index]);
    if (!fits)
      fatal("a pixel of \"%s\" comes to %g, which does not fit in input \"%s\" (%s); bring it into "
            "range with --scale or --mean",
            path, before[index], gimbal_port_name(port), gimbal_type_name(type));
  }
  gimbal_value_free(back);
  gimbal_value_free(doubles);
  return value;
}

static bool has_transparency(const Picture *picture) {
  for (int64_t index = 0; index < picture->height * picture->width; index++)
    if (picture_pixel(picture, index).alpha < picture_peak(picture)) return true;
  return false;
}

static Raster fitted_raster(const Arguments *arguments, const char *path, const Picture *picture,
                            const gimbal_port *port, const char *layout) {
  const char *name = gimbal_port_name(port);
  int64_t channels = strchr(layout, 'C') ? size_of(arguments, port, layout, 'C', 3) : 1;
  if (channels != 1 && channels != 3 && channels != 4)
    fatal("input \"%s\" must have 1, 3 or 4 channels to take an image", name);
  bool crop = flag_choice(arguments, FLAG_RESIZE, RESIZE_STRETCH) == RESIZE_CROP;
  if (channels < 4 && has_transparency(picture))
    note("\"%s\" has transparent pixels; input \"%s\" gets the colours beneath them", path, name);

  int orientation;
  require(
      status_prefix(picture_orientation(command_arena, picture, &orientation), "\"%s\": ", path));
  Raster raster = raster_of(picture, orientation, channels);
  int64_t height = size_of(arguments, port, layout, 'H', raster.height);
  int64_t width = size_of(arguments, port, layout, 'W', raster.width);
  if (!height || !width) fatal("input \"%s\" has no room for a pixel", name);
  if (height == raster.height && width == raster.width) return raster;
  return raster_resize(raster, height, width, crop);
}

gimbal_value *input_from_picture(const Arguments *arguments, const char *path,
                                 const Picture *picture, const gimbal_port *port) {
  const char *layout = layout_of(port);
  Raster raster = fitted_raster(arguments, path, picture, port, layout);
  bool is_whole = is_integer(gimbal_port_type(port));
  double scale = flag_real(arguments, FLAG_SCALE, is_whole ? 1 : 1.0 / picture_peak(picture));
  if (picture->bits == 16)
    note("\"%s\" has 16 bits a sample, so its white is %g after --scale", path,
         picture_peak(picture) * scale);

  int64_t shape[4];
  size_t rank = strlen(layout);
  for (size_t axis = 0; axis < rank; axis++) {
    char letter = layout[axis];
    shape[axis] = letter == 'H'   ? raster.height
                  : letter == 'W' ? raster.width
                  : letter == 'C' ? raster.channels
                                  : 1;
  }
  gimbal_value *doubles;
  require(gimbal_value_new(GIMBAL_DOUBLE, shape, rank, &doubles));
  normalize(arguments, raster, scale, layout[rank - 1] != 'C', gimbal_value_data(doubles));
  free(raster.samples);
  return narrowed(doubles, path, port);
}
