#include "image.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "handles.h"
#include "picture.h"
#include "values.h"

enum { MOST_CHANNELS = 4 };
enum { RESIZE_STRETCH, RESIZE_CROP };

bool is_image(const char *path) {
  // Looking into a pipe would use up its bytes.
  struct stat status;
  if (stat(path, &status) || !S_ISREG(status.st_mode)) return false;
  char head[4] = {0};
  FILE *file = fopen(path, "rb");
  if (!file) return false;
  size_t size = fread(head, 1, sizeof head, file);
  fclose(file);
  return size == sizeof head && (!memcmp(head, "\x89PNG", 4) || !memcmp(head, "\xFF\xD8\xFF", 3));
}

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

static void normalize(const Arguments *arguments, Picture picture, bool planar, bool integers,
                      float *target) {
  double scale = flag_real(arguments, FLAG_SCALE, integers ? 1 : 1 / 255.0);
  double mean[MOST_CHANNELS], deviation[MOST_CHANNELS];
  read_per_channel(arguments, FLAG_MEAN, "0", picture.channels, mean);
  read_per_channel(arguments, FLAG_STD, "1", picture.channels, deviation);
  bool swaps = has_flag(arguments, FLAG_BGR) && picture.channels >= 3;
  int64_t pixels = picture.height * picture.width;
  for (int channel = 0; channel < picture.channels; channel++) {
    const float *samples = picture.samples + (swaps && channel < 3 ? 2 - channel : channel);
    for (int64_t pixel = 0; pixel < pixels; pixel++) {
      double x = (samples[pixel * picture.channels] * scale - mean[channel]) / deviation[channel];
      target[planar ? channel * pixels + pixel : pixel * picture.channels + channel] =
          integers ? round(x) : x;
    }
  }
}

gimbal_value *load_image(const Arguments *arguments, const char *path, const gimbal_port *port) {
  const char *layout = layout_of(port), *name = gimbal_port_name(port);
  int64_t channels = strchr(layout, 'C') ? size_of(arguments, port, layout, 'C', 3) : 1;
  if (channels != 1 && channels != 3 && channels != 4)
    fatal("input \"%s\" must have 1, 3 or 4 channels to take an image", name);
  bool crop = flag_choice(arguments, FLAG_RESIZE, RESIZE_STRETCH) == RESIZE_CROP;

  Picture picture = picture_load(path, channels);
  int64_t height = size_of(arguments, port, layout, 'H', picture.height);
  int64_t width = size_of(arguments, port, layout, 'W', picture.width);
  if (!height || !width) fatal("input \"%s\" has no room for a pixel", name);
  if (height != picture.height || width != picture.width)
    picture = picture_resize(picture, height, width, crop);

  int64_t shape[4];
  size_t rank = strlen(layout);
  for (size_t axis = 0; axis < rank; axis++) {
    char letter = layout[axis];
    shape[axis] = letter == 'H' ? height : letter == 'W' ? width : letter == 'C' ? channels : 1;
  }
  gimbal_value *value;
  require(gimbal_value_new(GIMBAL_FLOAT, shape, rank, &value));
  normalize(arguments, picture, layout[rank - 1] != 'C', is_integer(gimbal_port_type(port)),
            gimbal_value_data(value));
  free(picture.samples);
  return value;
}
