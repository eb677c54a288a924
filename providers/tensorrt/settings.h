// What becomes of ONNX Runtime's options for TensorRT.
#pragma once

#include "tensorrt/ranges.h"

extern "C" {
#include "common/options.h"
}

struct Settings {
  int device = 0;
  uint64_t stream = 0;          // The address of the caller's own, or 0
  uint64_t workspace_limit = 0; // 0 is none
  bool allows_float16 = false, keeps_norms_wide = false;
  Profile profile;
  // How the absolute paths of the cache's files begin. Empty where there are to be none.
  std::string engine_stem, timing_stem;
};

// Also makes the cache's folders. Throws a Failure that names the option.
Settings read_settings(Options options);
