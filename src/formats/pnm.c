// Binary PGM and PPM. They are not left to stb, which ignores the value of white and swaps the
// bytes of 16-bit samples, nor to libnetpbm, which ends the process on an error.
#include <ctype.h>
#include <math.h>

#include "base/integers.h"
#include "formats/codecs.h"

// Skips white space and comments. Gives 0 if no number follows.
static int64_t next_number(Bytes bytes, size_t *at) {
  for (bool in_comment = false; *at < bytes.size; ++*at) {
    const uint8_t byte = bytes.data[*at];
    in_comment = byte == '#' || (in_comment && byte != '\n' && byte != '\r');
    if (!in_comment && !isspace(byte)) break;
  }
  int64_t number = 0;
  for (; *at < bytes.size && isdigit(bytes.data[*at]); ++*at)
    number = min_i64(10 * number + bytes.data[*at] - '0', INT32_MAX);
  return number;
}

Status decode_pnm(Arena *arena, Bytes bytes, Picture *picture) {
  size_t at = 2;
  picture->channels = bytes.data[1] == '5' ? 1 : 3;
  picture->width = next_number(bytes, &at);
  picture->height = next_number(bytes, &at);
  const int64_t white = next_number(bytes, &at);
  if (!picture->width || !picture->height || !white || white > UINT16_MAX)
    return fail(INVALID_FILE, "its header cannot be read");
  picture->bits = white > UINT8_MAX ? 16 : 8;
  TRY(picture_check_size(picture));
  if (++at + picture->height * picture_row_bytes(picture) > bytes.size)
    return fail(INVALID_FILE, "it is truncated");
  TRY(picture_allocate(arena, picture));

  const uint8_t *stored = bytes.data + at;
  for (int64_t i = 0; i < picture->height * picture->width * picture->channels; i++) {
    const int64_t sample = picture->bits == 8 ? stored[i] : stored[2 * i] << 8 | stored[2 * i + 1];
    if (sample > white) return fail(INVALID_FILE, "a sample is brighter than its header's white");
    const long scaled = lrint((double)sample / (double)white * picture_peak(picture));
    if (picture->bits == 8)
      ((uint8_t *)picture->samples)[i] = scaled;
    else
      ((uint16_t *)picture->samples)[i] = scaled;
  }
  return OK;
}
