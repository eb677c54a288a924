// Clients written in C++ throw out of their callbacks, since ONNX Runtime catches that.
#pragma once

#ifdef __cplusplus
#define NEVER_THROWS noexcept
extern "C" {
#else
#define NEVER_THROWS
#endif

struct OrtStatus;

// What `work` returns, or a status with the message of the exception that leaves it.
struct OrtStatus *call_catching(struct OrtStatus *(*work)(void *context), void *context);

// For call_catching.
#define UNKNOWN_EXCEPTION "an exception was thrown that is no std::exception"
struct OrtStatus *exception_status(const char *message) NEVER_THROWS;

#ifdef __cplusplus
}
#endif
