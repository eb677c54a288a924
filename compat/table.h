// The way to ONNX Runtime's function table.
#pragma once

#include <stdint.h>

// The last version in slots.inc.
#define NEWEST_VERSION 32

typedef struct {
  const void *(*get_table)(uint32_t version);
  const char *(*get_release)(void);
} ApiBase;

// As OrtGetApiBase, which another library in the process may also export.
const ApiBase *api_base(void);
