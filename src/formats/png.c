#include "formats/codecs.h"

#ifdef HAVE_PNG
#include <png.h>
#include <stdio.h>
#include <string.h>

typedef struct {
  png_structp reader;
  png_infop info;
  Bytes rest;
  bool has_pixels;
  char cause[128];
} Png;

static void leave_png(png_structp reader, const char *cause) {
  Png *png = png_get_error_ptr(reader);
  snprintf(png->cause, sizeof png->cause, "%s", cause);
  png_longjmp(reader, 1);
}

static void keep_silent(png_structp reader, const char *warning) {}

static void free_png(void *resource) {
  Png *png = resource;
  png_destroy_read_struct(&png->reader, &png->info, NULL);
}

static void take_bytes(png_structp reader, png_bytep target, size_t size) {
  Png *png = png_get_io_ptr(reader);
  if (size > png->rest.size) png_error(reader, "it is truncated");
  memcpy(target, png->rest.data, size);
  png->rest = (Bytes){png->rest.data + size, png->rest.size - size};
}

static Status read_pixels(Arena *arena, Png *png, Picture *picture) {
  png_set_read_fn(png->reader, png, take_bytes);
  png_set_user_limits(png->reader, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
  png_read_info(png->reader, png->info);
  picture->width = png_get_image_width(png->reader, png->info);
  picture->height = png_get_image_height(png->reader, png->info);
  TRY(picture_check_size(picture));
  png_set_expand(png->reader); // Palettes, transparent colours and samples of under 8 bits
  png_set_swap(png->reader);
  const int passes = png_set_interlace_handling(png->reader);
  png_read_update_info(png->reader, png->info);
  picture->channels = png_get_channels(png->reader, png->info);
  picture->bits = png_get_bit_depth(png->reader, png->info);
  TRY(picture_allocate(arena, picture));
  for (int pass = 0; pass < passes; pass++)
    for (int64_t row = 0; row < picture->height; row++)
      png_read_row(png->reader, (uint8_t *)picture->samples + row * picture_row_bytes(picture),
                   NULL);
  png->has_pixels = true;
  png_read_end(png->reader, png->info);
  return OK;
}

// What is wrong after the last pixel does no harm.
static Status read_png(Arena *arena, Png *png, Picture *picture) {
  if (setjmp(png_jmpbuf(png->reader)))
    return png->has_pixels ? OK : fail(INVALID_FILE, "%s", png->cause);
  return read_pixels(arena, png, picture);
}

// ImageMagick writes Exif data as text: a name, a length, and lines of hexadecimal digits.
static Bytes exif_from_text(Arena *arena, const char *text) {
  static const char digits[] = "0123456789abcdef";
  uint8_t *bytes = NEW_ARRAY(arena, uint8_t, strlen(text) / 2 + 1);
  size_t count = 0;
  for (int lines = 0; *text; lines += *text++ == '\n') {
    const char *digit = strchr(digits, *text);
    if (lines < 3 || !digit) continue;
    bytes[count / 2] = bytes[count / 2] << 4 | (digit - digits);
    count++;
  }
  return (Bytes){bytes, count / 2};
}

static Bytes find_exif(Arena *arena, const Png *png) {
  png_bytep data;
  png_uint_32 size;
  if (png_get_eXIf_1(png->reader, png->info, &size, &data)) return (Bytes){data, size};
  png_textp texts;
  const int count = png_get_text(png->reader, png->info, &texts, NULL);
  for (int i = 0; i < count; i++)
    if (!strcmp(texts[i].key, "Raw profile type exif")) return exif_from_text(arena, texts[i].text);
  return (Bytes){0};
}

Status decode_png(Arena *arena, Bytes bytes, Picture *picture) {
  Png *png = NEW(arena, Png);
  arena_defer(arena, free_png, png);
  png->rest = bytes;
  png->reader = png_create_read_struct(PNG_LIBPNG_VER_STRING, png, leave_png, keep_silent);
  png->info = png_create_info_struct(png->reader);
  if (!png->info) return fail(OUT_OF_MEMORY, "out of memory for a PNG decoder");
  TRY(read_png(arena, png, picture));
  picture->exif = find_exif(arena, png);
  return OK;
}
#else
Status decode_png(Arena *arena, Bytes bytes, Picture *picture) {
  return fail_without_library("PNG", "libpng-dev");
}
#endif
