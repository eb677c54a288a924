#include "formats/codecs.h"

#ifdef HAVE_STB
#include <limits.h>
#include <stb/stb_image.h>
#include <stdlib.h>
#include <string.h>

// Where the header has these. That of OS/2 is shorter, and has no compression.
enum { AT_PIXELS = 10, AT_HEADER_SIZE = 14, AT_BITS = 28, AT_COMPRESSION = 30 };
enum { OS2_HEADER_SIZE = 12, OS2_AT_BITS = 24 };
enum { UNCOMPRESSED = 0, BIT_FIELDS = 3 };

static int64_t field_at(Bytes bytes, size_t offset, size_t size) {
  uint32_t number = 0;
  if (offset + size <= bytes.size) memcpy(&number, bytes.data + offset, size);
  return number;
}

Status decode_bmp(Arena *arena, Bytes bytes, Picture *picture) {
  const bool is_os2 = field_at(bytes, AT_HEADER_SIZE, 4) == OS2_HEADER_SIZE;
  const int64_t compression = is_os2 ? UNCOMPRESSED : field_at(bytes, AT_COMPRESSION, 4);
  if (compression != UNCOMPRESSED && compression != BIT_FIELDS)
    return fail(UNSUPPORTED, "this is a compressed BMP image; save it as PNG");
  int width, height, size = bytes.size < INT_MAX ? (int)bytes.size : INT_MAX;
  if (!stbi_info_from_memory(bytes.data, size, &width, &height, &picture->channels))
    return fail(INVALID_FILE, "its header cannot be read");
  picture->width = llabs(width);
  picture->height = llabs(height); // Negative if the top row comes first
  TRY(picture_check_size(picture));

  // stb would make the missing rows black.
  const int64_t row_bits = picture->width * field_at(bytes, is_os2 ? OS2_AT_BITS : AT_BITS, 2);
  if (field_at(bytes, AT_PIXELS, 4) + (row_bits + 31) / 32 * 4 * picture->height > size)
    return fail(INVALID_FILE, "it is truncated");
  picture->samples =
      stbi_load_from_memory(bytes.data, size, &width, &height, &picture->channels, 0);
  arena_defer(arena, stbi_image_free, picture->samples);
  return picture->samples ? OK : fail(INVALID_FILE, "%s", stbi_failure_reason());
}
#else
Status decode_bmp(Arena *arena, Bytes bytes, Picture *picture) {
  return fail_without_library("BMP", "libstb-dev");
}
#endif
