// The weights and data files that a client gives in place of a model's own, for a session or a run.
#pragma once

#include "status.h"

// Empty when zeroed. Owns its names, and a reference to each value.
typedef struct {
  gimbal_supply *items;
  size_t count;
} Supplies;

// Adds all of `source`.
OrtStatus *supplies_merge(Supplies *supplies, const Supplies *source);
// Adds all its parameters, or none.
OrtStatus *supplies_add_adapter(Supplies *supplies, const OrtLoraAdapter *adapter);
void supplies_clear(Supplies *supplies);
