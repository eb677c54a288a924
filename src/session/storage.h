// From a session's options to its store of weights.
#pragma once

#include "session/session.h"
#include "weights/store.h"

// `optimize` gives the pool and the scratch memory.
Status open_store(Arena *arena, const Model *model, const SessionOptions *options,
                  const OptimizeOptions *optimize, WeightStore **store);
