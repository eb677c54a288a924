#pragma once

#include "common/options.h"

extern const OptionKeys tensorrt_keys;
