// The custom operators that session options hold, and their way into a session.
#pragma once

#include "env.h"

// Options and kernels share these lists, whose entries never change.
typedef struct Registration Registration;

// Both accept NULL, which is the empty list.
Registration *registration_retain(Registration *registration);
void registration_release(Registration *registration);

// After a failure the options have none of the library's operators.
OrtStatus *register_library(OrtSessionOptions *options, const char *path);

// Must last until the session has been made.
typedef struct {
  const OrtSessionOptions *options;
  const Logger *logger;
} OperatorHost;

OrtStatus *apply_operators(OperatorHost *host, gimbal_options *translated);
