// Exporters write causality as a mask. Knowing it as such, the kernel skips half of a long prompt.
#pragma once

#include "kernels/attention/attention.h"
#include "ops/core/operator.h"

// Makes the job causal if its mask leaves the later keys no weight whatever their scores, and no
// NaN or infinity among them would show. `operands` are the tensors of queries, keys and values,
// which the job's views start in.
void recognize_causal_mask(Arena *scratch, const Tensor *const *operands, Attention *job);
