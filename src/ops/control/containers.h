// What the operators on sequences share. Their rules only describe the result in analysis; the
// kernels make it, and so check their operands themselves.
#pragma once

#include "ops/core/operator.h"

#define CONTAINER_FLAGS (OP_CONTAINERS | OP_PARTIAL_FACTS)

// Refuses an input that is known to be of another kind. Passes if the input is absent.
Status require_kind(const InferContext *ctx, int index, ValueKind kind);
// Describes output 0 as a sequence. Returns its `count` items for the rule to fill, or NULL if they
// are not tracked: where the count is -1 or large, and outside analysis.
Fact *infer_sequence(InferContext *ctx, ElementType type, int64_t count);
// What holds for every item of a sequence.
Fact infer_any_item(InferContext *ctx, const Fact *sequence);
