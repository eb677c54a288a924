// What LinearAttention and GatedDeltaNet share.
#pragma once

#include "kernels/attention/linear_attention.h"
#include "ops/attention/heads.h"

// Reads `update_rule`, which says whether inputs `decay` and `decay + 1`, beta, must be there.
Status parse_update_rule(ParseContext *ctx, int decay);
// Where sequences of one length start, and where the last ends.
const int64_t *even_starts(Arena *arena, int64_t sequences, int64_t length);
// The scale of the outputs, from an attribute in which 0 stands for the usual one.
float output_scale(float given, int64_t key_size);
