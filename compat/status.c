#include "status.h"

#include "exceptions.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct OrtStatus {
  Choice code;
  char *message;
};

static OrtStatus out_of_memory = {CODE_FAIL, "out of memory"};

OrtStatus *failure(Choice code, const char *format, ...) {
  OrtStatus *status = malloc(sizeof *status);
  if (!status) return &out_of_memory;
  status->code = code;
  va_list arguments;
  va_start(arguments, format);
  const int length = vasprintf(&status->message, format, arguments);
  va_end(arguments);
  if (length >= 0) return status;
  free(status);
  return &out_of_memory;
}

OrtStatus *allocated(void *memory) { return memory ? NULL : &out_of_memory; }

OrtStatus *exception_status(const char *message) {
  return CreateStatus(CODE_RUNTIME_EXCEPTION, message);
}

OrtStatus *translate_as(Choice code, gimbal_error *error) {
  if (!error) return NULL;
  OrtStatus *status = failure(code, "%s", gimbal_error_message(error));
  gimbal_error_free(error);
  return status;
}

OrtStatus *translate(gimbal_error *error) {
  if (!error) return NULL;
  switch (gimbal_error_code(error)) {
  case GIMBAL_INVALID_ARGUMENT: return translate_as(CODE_INVALID_ARGUMENT, error);
  case GIMBAL_NO_SUCH_FILE: return translate_as(CODE_NO_SUCH_FILE, error);
  case GIMBAL_INVALID_FILE: return translate_as(CODE_INVALID_PROTOBUF, error);
  case GIMBAL_INVALID_MODEL: return translate_as(CODE_INVALID_GRAPH, error);
  case GIMBAL_UNSUPPORTED: return translate_as(CODE_NOT_IMPLEMENTED, error);
  case GIMBAL_RUN_FAILED: return translate_as(CODE_RUNTIME_EXCEPTION, error);
  default: return translate_as(CODE_FAIL, error);
  }
}

OrtStatus *require_array_size(size_t room, size_t needed) {
  if (room >= needed) return NULL;
  return failure(CODE_INVALID_ARGUMENT, "the array has %zu entries, but %zu are needed", room,
                 needed);
}

OrtStatus *replace_string(char **field, const char *text) {
  char *copy = text ? strdup(text) : NULL;
  if (text) TRY(allocated(copy));
  free(*field);
  *field = copy;
  return NULL;
}

OrtStatus *replace_path(char **field, Path path) {
  char *text = path ? host_path_to_text(path) : NULL;
  if (path && !text)
    return errno == EILSEQ ? failure(CODE_INVALID_ARGUMENT, "the path is not valid UTF-16")
                           : allocated(NULL);
  free(*field);
  *field = text;
  return NULL;
}

OrtStatus *CreateStatus(Choice code, const char *message) {
  return failure(code, "%s", message ? message : "");
}
Choice GetErrorCode(const OrtStatus *status) { return status ? status->code : 0; }
const char *GetErrorMessage(const OrtStatus *status) { return status ? status->message : ""; }

void ReleaseStatus(OrtStatus *status) {
  if (!status || status == &out_of_memory) return;
  free(status->message);
  free(status);
}
