// A model that ONNX Runtime saved at its highest level has its images in blocks of channels,
// between operators of the domain com.microsoft.nchwc.
#pragma once

#include "base/log.h"
#include "graph/graph.h"

#define DOMAIN_BLOCKED "com.microsoft.nchwc"

// Rewrites those nodes of a working copy as ordinary ones, before inference. The new weights go
// into `weights`. `log` and `changed` may be NULL.
Status unblock_channels(Model *model, Arena *weights, const Log *log, bool *changed);
