// JPEG through libjpeg, whose pixels are those that models are trained on.
#include "formats/codecs.h"

#ifdef HAVE_JPEG
#include <setjmp.h>
#include <stdio.h>

// After stdio.h, which it needs.
#include <jpeglib.h>

// After jpeglib.h, which says what messages there are.
#include <jerror.h>

typedef struct {
  struct jpeg_decompress_struct decoder;
  struct jpeg_error_mgr errors;
  jmp_buf escape;
} Jpeg;

static void leave_jpeg(j_common_ptr decoder) { longjmp(((Jpeg *)decoder)->escape, 1); }
static void free_jpeg(void *jpeg) { jpeg_destroy_decompress(jpeg); }

// After these warnings libjpeg would make up the pixels that it could not read.
static void leave_on_loss(j_common_ptr decoder, int level) {
  const int code = decoder->err->msg_code;
  if (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE ||
      code == JWRN_MUST_RESYNC)
    leave_jpeg(decoder);
}

static Status error_of(Jpeg *jpeg) {
  char cause[JMSG_LENGTH_MAX];
  jpeg->errors.format_message((j_common_ptr)jpeg, cause);
  const int code = jpeg->errors.msg_code;
  if (code == JERR_BAD_PRECISION || code == JERR_SOF_UNSUPPORTED)
    return fail(UNSUPPORTED, "this is a kind of JPEG that is not read: %s", cause);
  return fail(code == JERR_OUT_OF_MEMORY ? OUT_OF_MEMORY : INVALID_FILE, "%s", cause);
}

// In place. The inks are stored inverted, as Adobe's programs write them.
static void rgb_from_cmyk(Picture *picture) {
  uint8_t *samples = picture->samples;
  for (int64_t pixel = 0; pixel < picture->width * picture->height; pixel++) {
    const int light = samples[4 * pixel + 3];
    for (int channel = 0; channel < 3; channel++)
      samples[3 * pixel + channel] = (samples[4 * pixel + channel] * light + 127) / 255;
  }
  picture->channels = 3;
}

static Status read_jpeg(Arena *arena, struct jpeg_decompress_struct *decoder, Picture *picture) {
  jpeg_save_markers(decoder, JPEG_APP0 + 1, 0xFFFF);
  jpeg_read_header(decoder, TRUE);
  for (jpeg_saved_marker_ptr marker = decoder->marker_list; marker; marker = marker->next) {
    const Bytes segment = {marker->data, marker->data_length};
    if (!picture->exif.size && has_exif_mark(segment)) picture->exif = segment;
  }
  const bool has_inks = decoder->out_color_space == JCS_CMYK;
  if (!has_inks) decoder->out_color_space = JCS_RGB;
  picture->width = decoder->image_width;
  picture->height = decoder->image_height;
  picture->channels = has_inks ? 4 : 3;
  TRY(picture_allocate(arena, picture));
  jpeg_start_decompress(decoder);
  while (decoder->output_scanline < decoder->output_height) {
    JSAMPROW row =
        (uint8_t *)picture->samples + decoder->output_scanline * picture_row_bytes(picture);
    jpeg_read_scanlines(decoder, &row, 1);
  }
  if (has_inks) rgb_from_cmyk(picture);
  return OK;
}

Status decode_jpeg(Arena *arena, Bytes bytes, Picture *picture) {
  Jpeg *volatile jpeg = NEW(arena, Jpeg);
  jpeg->decoder.err = jpeg_std_error(&jpeg->errors);
  jpeg->errors.error_exit = leave_jpeg;
  jpeg->errors.emit_message = leave_on_loss;
  arena_defer(arena, free_jpeg, jpeg);
  if (setjmp(jpeg->escape)) return error_of(jpeg);
  jpeg_create_decompress(&jpeg->decoder);
  jpeg_mem_src(&jpeg->decoder, bytes.data, bytes.size);
  return read_jpeg(arena, &jpeg->decoder, picture);
}
#else
Status decode_jpeg(Arena *arena, Bytes bytes, Picture *picture) {
  return fail_without_library("JPEG", "libjpeg-dev");
}
#endif
