#include "formats/codecs.h"

#if defined(HAVE_WEBP) && defined(HAVE_WEBP_DEMUX)
#include <webp/decode.h>
#include <webp/demux.h>

static Status find_exif(Bytes bytes, Bytes *exif) {
  WebPDemuxer *chunks = WebPDemux(&(WebPData){bytes.data, bytes.size});
  if (!chunks) return fail(INVALID_FILE, "it is truncated, or its chunks are malformed");
  WebPChunkIterator found;
  if (WebPDemuxGetChunk(chunks, "EXIF", 1, &found))
    *exif = (Bytes){found.chunk.bytes, found.chunk.size};
  WebPDemuxDelete(chunks);
  return OK;
}

Status decode_webp(Arena *arena, Bytes bytes, Picture *picture) {
  WebPBitstreamFeatures features;
  if (WebPGetFeatures(bytes.data, bytes.size, &features) != VP8_STATUS_OK)
    return fail(INVALID_FILE, "its header cannot be read");
  if (features.has_animation)
    return fail(UNSUPPORTED, "this is an animated WebP image; save the frame that is wanted");
  TRY(find_exif(bytes, &picture->exif));
  picture->width = features.width;
  picture->height = features.height;
  picture->channels = 4;
  TRY(picture_allocate(arena, picture));
  const int64_t stride = picture_row_bytes(picture);
  if (WebPDecodeRGBAInto(bytes.data, bytes.size, picture->samples, stride * picture->height,
                         (int)stride))
    return OK;
  return fail(INVALID_FILE, "its pixels cannot be read");
}
#else
Status decode_webp(Arena *arena, Bytes bytes, Picture *picture) {
  return fail_without_library("WebP", "libwebp-dev");
}
#endif
