#include "exceptions.h"

#include <exception>

OrtStatus *call_catching(OrtStatus *(*work)(void *context), void *context) {
  try {
    return work(context);
  } catch (const std::exception &exception) {
    return exception_status(exception.what());
  } catch (...) {
    return exception_status(UNKNOWN_EXCEPTION);
  }
}
