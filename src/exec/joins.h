// Spares the copies of a binding whose readers can find the elements where they came from.
#pragma once

#include "exec/binding.h"

// Between binding_find_stages and binding_place.
void binding_join_copies(Binding *binding, const Program *program, BindingOptions options,
                         Arena *scratch);
// Gives a kernel the inputs that its step has views for, in scratch memory.
void apply_input_views(const BoundStep *bound, RunContext *ctx);
