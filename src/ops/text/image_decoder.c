// ImageDecoder. As in the reference, Exif data is not looked at.
#include "formats/picture.h"
#include "ops/core/operator.h"

// The specification asks for an empty result where the bytes are damaged, or in none of its
// formats.
static Status decode(Arena *arena, const Tensor *stream, Picture *picture) {
  const Bytes bytes = {stream->data, stream->count};
  const Recognized what = format_recognize(bytes);
  if (what.format == FORMAT_RARE_IMAGE)
    return fail(UNSUPPORTED, "this is %s, but must be JPEG, PNG, WebP, BMP, or binary PGM or PPM",
                what.name);
  if (!format_is_picture(what.format)) return OK;
  Status status = picture_decode(arena, bytes, picture);
  if (status && status_code(status) == INVALID_FILE) {
    status_free(status);
    *picture = (Picture){0};
    return OK;
  }
  if (status || picture->bits == 8) return status;
  return fail(UNSUPPORTED,
              "this is %s of 16 bits a sample, which the uint8 result cannot hold; convert it to 8",
              what.name);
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

static Status run_image_decoder(RunContext *ctx, const void *state) {
  const PixelFormat format = *(const PixelFormat *)state;
  Picture picture = {0};
  TRY(decode(ctx->scratch, ctx->inputs[0], &picture));
  TRY(run_allocate(ctx, 0, TYPE_U8, 3,
                   (int64_t[]){picture.height, picture.width, channels_of(format)}));
  uint8_t *output = ctx->outputs[0]->data;
  for (int64_t i = 0; i < picture.width * picture.height; i++) {
    const Pixel pixel = picture_pixel(&picture, i);
    if (format == PIXELS_GRAY) {
      *output++ = pixel_grey(pixel);
    } else {
      *output++ = format == PIXELS_BGR ? pixel.blue : pixel.red;
      *output++ = pixel.green;
      *output++ = format == PIXELS_BGR ? pixel.red : pixel.blue;
    }
  }
  return OK;
}

const Operator image_decoder_operators[] = {
    {"ImageDecoder", .since = 20, .min_inputs = 1, .types = TYPE_BIT(TYPE_U8),
     .state_size = sizeof(PixelFormat), .parse = parse_image_decoder, .infer = infer_image_decoder,
     .run = run_image_decoder},
    {0},
};
