#include <inttypes.h>

#include "formats/codecs.h"

Status picture_check_size(const Picture *picture) {
  if (picture->width * picture->height <= MOST_PIXELS) return OK;
  return fail(UNSUPPORTED,
              "the image has %" PRId64 " by %" PRId64 " pixels, but the limit is %d in all",
              picture->width, picture->height, MOST_PIXELS);
}

Status picture_allocate(Arena *arena, Picture *picture) {
  TRY(picture_check_size(picture));
  picture->samples = arena_buffer(arena, picture->height, picture_row_bytes(picture));
  return OK;
}

Status picture_decode(Arena *arena, Bytes bytes, Picture *picture) {
  static Status (*const decoders[])(Arena *, Bytes, Picture *) = {
      [FORMAT_PNG] = decode_png, [FORMAT_JPEG] = decode_jpeg, [FORMAT_WEBP] = decode_webp,
      [FORMAT_BMP] = decode_bmp, [FORMAT_PNM] = decode_pnm,
  };
  const Recognized what = format_recognize(bytes);
  *picture = (Picture){.bits = 8};
  Status status = decoders[what.format](arena, bytes, picture);
  if (!status || status_code(status) != INVALID_FILE) return status;
  return status_prefix(status, "this is %s, but damaged: ", what.name);
}
