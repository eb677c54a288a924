// The last step of making a session: the optimized graph becomes a program with packed weights.
#pragma once

#include "exec/program.h"
#include "session/session.h"

// `optimize` gives the pool and the scratch memory.
Status compile_with_weights(Arena *arena, const Model *model, Inference *inference,
                            const SessionOptions *options, const OptimizeOptions *optimize,
                            const Program **program);
