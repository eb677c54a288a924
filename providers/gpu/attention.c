#include "gpu/attention.h"

#include "gpu/operators/operators.h"

void attach_heads(Planner *planner, Launch *launch, int slot, const Heads *heads) {
  attach(planner, launch, slot, heads->tensor);
  if (heads->tensor)
    launch->arguments.offsets[slot] += heads->start * (long)element_size(heads->tensor->type);
}
