// Cameras store the sensor's rows, and say in the Exif data how to turn them.
#include <string.h>

#include "base/text.h"
#include "formats/codecs.h"

bool has_exif_mark(Bytes bytes) {
  return bytes.size >= EXIF_MARK_SIZE && !memcmp(bytes.data, EXIF_MARK, EXIF_MARK_SIZE);
}

#ifdef HAVE_EXIF
#include <libexif/exif-data.h>

static Status read_orientation(Arena *arena, Bytes exif, int *orientation) {
  Text marked = {arena};
  if (!has_exif_mark(exif)) text_add_bytes(&marked, EXIF_MARK, EXIF_MARK_SIZE);
  text_add_bytes(&marked, exif.data, exif.size);
  ExifData *data = exif_data_new_from_data((const unsigned char *)marked.bytes, marked.length);
  if (!data) return fail_out_of_memory(marked.length);
  const ExifEntry *entry = exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  if (entry && entry->format == EXIF_FORMAT_SHORT && entry->size >= 2)
    *orientation = exif_get_short(entry->data, exif_data_get_byte_order(data));
  exif_data_unref(data);
  return OK;
}
#else
static Status read_orientation(Arena *arena, Bytes exif, int *orientation) {
  return fail_without_library("Exif data, which says which way up an image is", "libexif-dev");
}
#endif

Status picture_orientation(Arena *arena, const Picture *picture, int *orientation) {
  *orientation = 1;
  if (picture->exif.size) TRY(read_orientation(arena, picture->exif, orientation));
  if (*orientation < 1 || *orientation > 8) *orientation = 1;
  return OK;
}
