// Failures are exceptions inside the plug-in, and never leave it as such.
#pragma once

#include <stdexcept>
#include <string>

extern "C" {
#include "common/plugin.h"
}

struct Failure : std::runtime_error {
  gimbal_code code;
  Failure(gimbal_code kind, const std::string &message) : runtime_error(message), code(kind) {}
  explicit Failure(const gimbal_failure &cause) : Failure(cause.code, cause.message) {}
};

template <class Work> bool guarded(gimbal_failure *failure, Work work) noexcept {
  try {
    work();
    return true;
  } catch (const Failure &cause) {
    return report(failure, cause.code, "%s", cause.what());
  } catch (const std::bad_alloc &) {
    return report_no_memory(failure);
  } catch (const std::exception &cause) {
    return report(failure, GIMBAL_FAILED, "%s", cause.what());
  }
}
