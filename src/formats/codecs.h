// The decoders behind picture_decode. Each gives INVALID_FILE with the bare cause of any damage.
#pragma once

#include "formats/picture.h"

Status decode_png(Arena *arena, Bytes bytes, Picture *picture);
Status decode_jpeg(Arena *arena, Bytes bytes, Picture *picture);
Status decode_webp(Arena *arena, Bytes bytes, Picture *picture);
Status decode_bmp(Arena *arena, Bytes bytes, Picture *picture);
Status decode_pnm(Arena *arena, Bytes bytes, Picture *picture);

Status picture_check_size(const Picture *picture);
// Checks the size, and makes room for the samples.
Status picture_allocate(Arena *arena, Picture *picture);

static inline int64_t picture_row_bytes(const Picture *picture) {
  return picture->width * picture->channels * (picture->bits / 8);
}

// What precedes Exif data in a JPEG file, and sometimes in others.
#define EXIF_MARK "Exif\0\0"
enum { EXIF_MARK_SIZE = 6 };
bool has_exif_mark(Bytes bytes);
