// ONNX Runtime's errors, and what every file of this layer needs.
#pragma once

#include "gimbal.h"
#include "slots.h"

enum {
  CODE_FAIL = 1,
  CODE_INVALID_ARGUMENT = 2,
  CODE_NO_SUCH_FILE = 3,
  CODE_RUNTIME_EXCEPTION = 6,
  CODE_INVALID_PROTOBUF = 7,
  CODE_NOT_IMPLEMENTED = 9,
  CODE_INVALID_GRAPH = 10,
  CODE_MODEL_LOAD_CANCELED = 12,
};

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

#define TRY(expression)                                                                            \
  do {                                                                                             \
    OrtStatus *try_status = (expression);                                                          \
    if (try_status) return try_status;                                                             \
  } while (0)

OrtStatus *failure(Choice code, const char *format, ...)
    __attribute__((format(printf, 2, 3), cold, returns_nonnull));
// Success for a pointer, and "out of memory" for NULL.
OrtStatus *allocated(void *memory);
// Both free the error, and give success for NULL.
OrtStatus *translate(gimbal_error *error);
OrtStatus *translate_as(Choice code, gimbal_error *error);

// For an array of the client's, with `room` entries.
OrtStatus *require_array_size(size_t room, size_t needed);
// Replaces the string that `*field` owns by a copy of `text`, which may be NULL.
OrtStatus *replace_string(char **field, const char *text);
// The same for a path, which becomes one as gimbal.h takes them.
OrtStatus *replace_path(char **field, Path path);
