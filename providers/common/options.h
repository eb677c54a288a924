// A provider's options. Each key acts, is a hint that cannot change a result, or is refused.
#pragma once

#include "gimbal_provider.h"

typedef struct {
  const char *const *keys, *const *values;
  size_t count;
} Options;

// Keys, separated by spaces.
typedef struct {
  const char *acting;
  const char *hints;   // ONNX Runtime's ways to tune speed, which are accepted without effect
  const char *refused; // Unless they are turned off
} OptionKeys;

// The failure names a key that is unknown or refused.
bool check_options(Options options, OptionKeys known, gimbal_failure *failure);
// The last value given for the key, unless there is none or it is empty.
const char *option_or(Options options, const char *key, const char *otherwise);
// These leave the result as it is if the option is not given.
bool read_number(Options options, const char *key, uint64_t most, uint64_t *number,
                 gimbal_failure *failure);
bool read_flag(Options options, const char *key, bool *flag, gimbal_failure *failure);
