#include "formats/recognize.h"

#include <string.h>

#include "base/integers.h"

// In a signature, '?' is any byte and '_' any white space.
#define SIGNATURE(text) text, sizeof(text) - 1

static const struct {
  const char *signature;
  size_t length;
  Recognized what;
} signatures[] = {
    {SIGNATURE("\x89PNG"), {FORMAT_PNG, "a PNG image"}},
    {SIGNATURE("\xFF\xD8\xFF"), {FORMAT_JPEG, "a JPEG image"}},
    {SIGNATURE("RIFF????WEBP"), {FORMAT_WEBP, "a WebP image"}},
    {SIGNATURE("BM?????????????\0\0\0"), {FORMAT_BMP, "a BMP image"}},
    {SIGNATURE("P5_"), {FORMAT_PNM, "a PGM image"}},
    {SIGNATURE("P6_"), {FORMAT_PNM, "a PPM image"}},
    {SIGNATURE("P1_"), {FORMAT_RARE_IMAGE, "a PBM image in text"}},
    {SIGNATURE("P2_"), {FORMAT_RARE_IMAGE, "a PGM image in text"}},
    {SIGNATURE("P3_"), {FORMAT_RARE_IMAGE, "a PPM image in text"}},
    {SIGNATURE("P4_"), {FORMAT_RARE_IMAGE, "a PBM image"}},
    {SIGNATURE("II*\0"), {FORMAT_RARE_IMAGE, "a TIFF image"}},
    {SIGNATURE("MM\0*"), {FORMAT_RARE_IMAGE, "a TIFF image"}},
    {SIGNATURE("II+\0"), {FORMAT_RARE_IMAGE, "a BigTIFF image"}},
    {SIGNATURE("MM\0+"), {FORMAT_RARE_IMAGE, "a BigTIFF image"}},
    {SIGNATURE("????jP  "), {FORMAT_RARE_IMAGE, "a JPEG 2000 image"}},
    {SIGNATURE("\xFF\x4F\xFF\x51"), {FORMAT_RARE_IMAGE, "a JPEG 2000 image"}},
    {SIGNATURE("PK\3\4"), {FORMAT_ZIP, "a zip archive"}},
    {SIGNATURE("PK\5\6"), {FORMAT_ZIP, "a zip archive"}},
    {SIGNATURE("GIF8?a"), {.name = "a GIF image"}},
    {SIGNATURE("????ftypavi"), {.name = "an AVIF image"}},
    {SIGNATURE("????ftyphe"), {.name = "a HEIC image"}},
    {SIGNATURE("????ftypm?f1"), {.name = "a HEIF image, such as HEIC or AVIF"}},
    {SIGNATURE("????ftyp"), {.name = "an MP4, M4A or QuickTime file"}},
    {SIGNATURE("????JXL "), {.name = "a JPEG XL image"}},
    {SIGNATURE("\xFF\x0A"), {.name = "a JPEG XL image"}},
    {SIGNATURE("Pf_"), {.name = "a PFM image"}},
    {SIGNATURE("PF_"), {.name = "a PFM image"}},
    {SIGNATURE("\x76\x2F\x31\x01"), {.name = "an OpenEXR image"}},
    {SIGNATURE("8BPS"), {.name = "a Photoshop image"}},
    {SIGNATURE("qoif"), {.name = "a QOI image"}},
    {SIGNATURE("\0\0\1\0"), {.name = "an ICO image"}},
    {SIGNATURE("%PDF"), {.name = "a PDF document"}},
    {SIGNATURE("RIFF????WAVE"), {.name = "a WAV recording"}},
    {SIGNATURE("FORM????AIF"), {.name = "an AIFF recording"}},
    {SIGNATURE("fLaC"), {.name = "a FLAC recording"}},
    {SIGNATURE("OggS"), {.name = "an Ogg recording"}},
    {SIGNATURE("ID3?\0"), {.name = "an MP3 recording"}},
    {SIGNATURE("\xFF\xFB"), {.name = "an MP3 recording"}},
    {SIGNATURE("\xFF\xF3"), {.name = "an MP3 recording"}},
    {SIGNATURE("RIFF????AVI "), {.name = "an AVI video"}},
    {SIGNATURE("\x1A\x45\xDF\xA3"), {.name = "a Matroska or WebM video"}},
    {SIGNATURE("\x08?\x12"), {.name = "an ONNX model"}},
    {SIGNATURE("\x08?\x3A"), {.name = "an ONNX model"}},
    {SIGNATURE("\x89HDF"), {.name = "an HDF5 file"}},
    {SIGNATURE("MATLAB "), {.name = "a MATLAB file"}},
    {SIGNATURE("PAR1"), {.name = "a Parquet table"}},
    {SIGNATURE("ARROW1"), {.name = "an Arrow table"}},
    {SIGNATURE("????\0\0\0\0{\""), {.name = "a safetensors file"}},
    {SIGNATURE("\x80\2"), {.name = "a Python pickle, such as an old PyTorch .pt"}},
    {SIGNATURE("\x80\3"), {.name = "a Python pickle"}},
    {SIGNATURE("\x80\4"), {.name = "a Python pickle"}},
    {SIGNATURE("\x80\5"), {.name = "a Python pickle"}},
    {SIGNATURE("\x1F\x8B"), {.name = "a gzip archive"}},
    {SIGNATURE("\xFF\xFE"), {.name = "UTF-16 text"}},
    {SIGNATURE("\xFE\xFF"), {.name = "UTF-16 text"}},
    {SIGNATURE("version https://git-lfs"), {.name = "a Git LFS pointer (try `git lfs pull`)"}},
};

static bool is_space(uint8_t byte) { return byte == ' ' || (byte >= '\t' && byte <= '\r'); }

static bool starts_with(Bytes bytes, const char *signature, size_t length) {
  if (bytes.size < length) return false;
  for (size_t i = 0; i < length; i++) {
    const uint8_t wanted = signature[i];
    if (wanted == '_' ? !is_space(bytes.data[i]) : wanted != '?' && wanted != bytes.data[i])
      return false;
  }
  return true;
}

static bool is_text(Bytes bytes) {
  enum { BYTES_READ = 512 };
  for (size_t i = 0; i < bytes.size && i < BYTES_READ; i++)
    if (bytes.data[i] < ' ' && !is_space(bytes.data[i])) return false;
  return bytes.size > 0;
}

Recognized format_recognize(Bytes bytes) {
  enum { DICOM_PREAMBLE = 128 };
  for (int i = 0; i < COUNT_OF(signatures); i++)
    if (starts_with(bytes, signatures[i].signature, signatures[i].length))
      return signatures[i].what;
  if (bytes.size >= DICOM_PREAMBLE + 4 && !memcmp(bytes.data + DICOM_PREAMBLE, "DICM", 4))
    return (Recognized){.name = "a DICOM image"};
  return (Recognized){.name = is_text(bytes) ? "text, such as CSV or JSON" : NULL};
}

Status fail_without_library(const char *what, const char *package) {
  return fail(UNSUPPORTED, "this build cannot read %s: install %s and build again", what, package);
}
