// ImageDecoder, on whichever of libjpeg, libwebp and stb the build found. JPEG is not left to stb,
// whose pixels differ from those that models are trained on.
#include <inttypes.h>
#include <limits.h>
#include <setjmp.h>
#include <stdio.h>
#include <string.h>

#include "ops/core/operator.h"

#ifdef HAVE_JPEG
#include <jpeglib.h>
#endif
#ifdef HAVE_WEBP
#include <webp/decode.h>
#endif
#ifdef HAVE_STB
#include <stb/stb_image.h>
#endif

// A few bytes can claim any size.
enum { MAX_PIXELS = 1 << 28 };

// Its pixels live in the arena that was given for decoding, and are NULL if the bytes are damaged.
typedef struct {
  int width, height;
  uint8_t *rgb;
} Picture;

typedef Status (*Decode)(Arena *arena, const uint8_t *bytes, int size, Picture *picture);

__attribute__((unused)) static Status check_size(const Picture *picture) {
  if ((int64_t)picture->width * picture->height <= MAX_PIXELS) return OK;
  return fail(UNSUPPORTED, "the image has %d by %d pixels, but the limit is %d in all",
              picture->width, picture->height, MAX_PIXELS);
}

#ifdef HAVE_JPEG
typedef struct {
  struct jpeg_decompress_struct decoder;
  struct jpeg_error_mgr errors;
  jmp_buf escape;
} Jpeg;

static void leave_jpeg(j_common_ptr decoder) { longjmp(((Jpeg *)decoder)->escape, 1); }
static void keep_silent(j_common_ptr decoder) {}
static void free_jpeg(void *jpeg) { jpeg_destroy_decompress(jpeg); }

static Status read_jpeg(Arena *arena, struct jpeg_decompress_struct *decoder, Picture *picture) {
  jpeg_read_header(decoder, TRUE);
  *picture = (Picture){(int)decoder->image_width, (int)decoder->image_height};
  TRY(check_size(picture));
  decoder->out_color_space = JCS_RGB;
  jpeg_start_decompress(decoder);
  const int64_t stride = 3 * (int64_t)picture->width;
  uint8_t *rgb = NEW_BUFFER(arena, uint8_t, stride * picture->height);
  while (decoder->output_scanline < decoder->output_height)
    jpeg_read_scanlines(decoder, (JSAMPROW[]){rgb + decoder->output_scanline * stride}, 1);
  picture->rgb = rgb;
  return OK;
}

static Status decode_jpeg(Arena *arena, const uint8_t *bytes, int size, Picture *picture) {
  Jpeg *volatile jpeg = NEW(arena, Jpeg);
  jpeg->decoder.err = jpeg_std_error(&jpeg->errors);
  jpeg->errors.error_exit = leave_jpeg;
  jpeg->errors.output_message = keep_silent;
  arena_defer(arena, free_jpeg, jpeg);
  if (setjmp(jpeg->escape)) return OK;
  jpeg_create_decompress(&jpeg->decoder);
  jpeg_mem_src(&jpeg->decoder, bytes, size);
  return read_jpeg(arena, &jpeg->decoder, picture);
}
#else
#define decode_jpeg NULL
#endif

#ifdef HAVE_WEBP
static Status decode_webp(Arena *arena, const uint8_t *bytes, int size, Picture *picture) {
  if (!WebPGetInfo(bytes, size, &picture->width, &picture->height)) return OK;
  TRY(check_size(picture));
  picture->rgb = WebPDecodeRGB(bytes, size, &picture->width, &picture->height);
  arena_defer(arena, WebPFree, picture->rgb);
  return OK;
}
#else
#define decode_webp NULL
#endif

#ifdef HAVE_STB
static Status decode_with_stb(Arena *arena, const uint8_t *bytes, int size, Picture *picture) {
  int channels;
  if (!stbi_info_from_memory(bytes, size, &picture->width, &picture->height, &channels)) return OK;
  TRY(check_size(picture));
  picture->rgb =
      stbi_load_from_memory(bytes, size, &picture->width, &picture->height, &channels, 3);
  arena_defer(arena, stbi_image_free, picture->rgb);
  return OK;
}
#else
#define decode_with_stb NULL
#endif

static Status decode(Arena *arena, const Tensor *stream, Picture *picture) {
  static const struct {
    const char *name;
    int offset;
    const char *signature, *package;
    Decode decode;
  } formats[] = {
      {"JPEG", 0, "\xFF\xD8\xFF", "libjpeg-dev", decode_jpeg},
      {"WebP", 8, "WEBP", "libwebp-dev", decode_webp},
      {"PNG", 0, "\x89PNG", "libstb-dev", decode_with_stb},
      {"BMP", 0, "BM", "libstb-dev", decode_with_stb},
      {"PGM", 0, "P5", "libstb-dev", decode_with_stb},
      {"PPM", 0, "P6", "libstb-dev", decode_with_stb},
      {"TIFF", 0, "II*"},
      {"TIFF", 0, "MM"},
      {"JPEG 2000", 4, "jP  "},
      {"JPEG 2000", 0, "\xFF\x4F\xFF\x51"},
      {"PBM", 0, "P4"},
      {"PBM as text", 0, "P1"},
      {"PGM as text", 0, "P2"},
      {"PPM as text", 0, "P3"},
  };
  if (stream->count > INT_MAX)
    return fail(UNSUPPORTED, "the image has %" PRId64 " bytes, but the limit is %d", stream->count,
                INT_MAX);
  const uint8_t *bytes = stream->data;
  for (int i = 0; i < COUNT_OF(formats); i++) {
    const int64_t length = (int64_t)strlen(formats[i].signature);
    if (stream->count < formats[i].offset + length ||
        memcmp(bytes + formats[i].offset, formats[i].signature, length) != 0)
      continue;
    if (formats[i].decode) return formats[i].decode(arena, bytes, (int)stream->count, picture);
    if (!formats[i].package)
      return fail(UNSUPPORTED, "the image is %s, but must be JPEG, PNG, WebP, BMP, PGM or PPM",
                  formats[i].name);
    return fail(UNSUPPORTED, "this build cannot decode %s: install %s and build again",
                formats[i].name, formats[i].package);
  }
  return OK;
}

typedef enum { PIXELS_RGB, PIXELS_BGR, PIXELS_GRAY } PixelFormat;

static Status parse_image_decoder(ParseContext *ctx, void *state) {
  *(PixelFormat *)state = parse_choice(ctx, "pixel_format", "RGB BGR Grayscale", PIXELS_RGB);
  return OK;
}

static int channels_of(PixelFormat format) { return format == PIXELS_GRAY ? 1 : 3; }

static Status infer_image_decoder(InferContext *ctx, const void *state) {
  TRY(infer_unknown_output(ctx, 0, TYPE_U8, 3));
  ctx->outputs[0].dims[2] = dim_of(channels_of(*(const PixelFormat *)state));
  return OK;
}

// The specification asks for an empty result where the bytes are no image.
static Status run_image_decoder(RunContext *ctx, const void *state) {
  const PixelFormat format = *(const PixelFormat *)state;
  Picture picture = {0};
  TRY(decode(ctx->scratch, ctx->inputs[0], &picture));
  if (!picture.rgb) picture = (Picture){0};
  TRY(run_allocate(ctx, 0, TYPE_U8, 3,
                   (int64_t[]){picture.height, picture.width, channels_of(format)}));
  uint8_t *output = ctx->outputs[0]->data;
  for (int64_t i = 0; i < (int64_t)picture.width * picture.height; i++) {
    const uint8_t *pixel = picture.rgb + 3 * i;
    if (format == PIXELS_GRAY) // The luma of ITU-R BT.601, in 16-bit fixed point
      *output++ = (19595 * pixel[0] + 38470 * pixel[1] + 7471 * pixel[2] + 32768) >> 16;
    else
      for (int channel = 0; channel < 3; channel++)
        *output++ = pixel[format == PIXELS_BGR ? 2 - channel : channel];
  }
  return OK;
}

const Operator image_decoder_operators[] = {
    {"ImageDecoder", .since = 20, .min_inputs = 1, .types = TYPE_BIT(TYPE_U8),
     .state_size = sizeof(PixelFormat), .parse = parse_image_decoder, .infer = infer_image_decoder,
     .run = run_image_decoder},
    {0},
};
