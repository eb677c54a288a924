// Telling what a file of data is from its first bytes.
#pragma once

#include "platform/file.h"

typedef enum {
  FORMAT_OTHER,
  FORMAT_ZIP,
  FORMAT_RARE_IMAGE, // One that ONNX's ImageDecoder lists, and Gimbal has no codec for
  // The images that picture_decode reads.
  FORMAT_PNG,
  FORMAT_JPEG,
  FORMAT_WEBP,
  FORMAT_BMP,
  FORMAT_PNM,
} FileFormat;

typedef struct {
  FileFormat format;
  const char *name; // Such as "a TIFF image"; NULL if it is not known
} Recognized;

Recognized format_recognize(Bytes bytes);
static inline bool format_is_picture(FileFormat format) { return format >= FORMAT_PNG; }

// The error for something that needs a library which the build did not find.
Status fail_without_library(const char *what, const char *package);
