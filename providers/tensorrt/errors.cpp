#include "tensorrt/errors.h"

#include <cstdio>

namespace {

// The first tends to have the cause, and the last to say what came of it.
struct Errors {
  char first[768], last[768];
};
thread_local Errors errors;

class Logger : public nvinfer1::ILogger {
  void log(Severity severity, const char *message) noexcept override {
    if (severity > Severity::kERROR) return;
    std::snprintf(has_errors() ? errors.last : errors.first, sizeof errors.first, "%s", message);
  }
};

} // namespace

// TensorRT keeps the first that it is given. It is never destroyed, since a session may be
// released as the process ends.
nvinfer1::ILogger &logger() {
  static auto *const only = new Logger;
  return *only;
}

void forget_errors() { errors.first[0] = errors.last[0] = 0; }

bool has_errors() { return errors.first[0]; }

void require(bool condition, const char *action, const char *subject) {
  if (condition) return;
  std::string reason = has_errors() ? errors.first : "TensorRT gives no reason";
  if (errors.last[0]) reason += std::string("; ") + errors.last;
  forget_errors();
  // CUDA's words, which TensorRT passes on, and its own.
  const bool lacks_memory = reason.find("out of memory") != std::string::npos ||
                            reason.find("OutOfMemory") != std::string::npos;
  const std::string object = subject ? std::string(" \"") + subject + "\"" : "";
  throw Failure(lacks_memory ? GIMBAL_OUT_OF_MEMORY : GIMBAL_FAILED,
                "cannot " + (action + object) + ": " + reason);
}
