#include "api/overlaps.h"

#include <stdlib.h>

static uintptr_t begin_of(const Extent *extent) { return (uintptr_t)extent->tensor->data; }

// A device's addresses may be handles, which only tell whether two are the same.
static uintptr_t end_of(const Extent *extent) {
  return begin_of(extent) + (extent->tensor->device ? 1 : tensor_bytes(extent->tensor));
}

static int compare_extents(const void *first, const void *second) {
  const Extent *a = first, *b = second;
  if (a->tensor->device != b->tensor->device)
    return (uintptr_t)a->tensor->device < (uintptr_t)b->tensor->device ? -1 : 1;
  return (begin_of(a) > begin_of(b)) - (begin_of(a) < begin_of(b));
}

// Each of these extents overlaps one before it.
static void mark_chain(const Extent *chain, int count) {
  const Extent *input = NULL;
  for (int i = 0; i < count; i++)
    if (!chain[i].found) input = &chain[i];
  const bool is_pair =
      count == 2 && begin_of(chain) == begin_of(chain + 1) && end_of(chain) == end_of(chain + 1);
  for (int i = 0; input && i < count; i++)
    if (chain[i].found) *chain[i].found = (Overlap){true, is_pair ? input->input : NO_TWIN};
}

void overlaps_find(Extent *extents, int count) {
  int kept = 0;
  for (int i = 0; i < count; i++)
    if (extents[i].tensor->kind == KIND_TENSOR && extents[i].tensor->count)
      extents[kept++] = extents[i];
  qsort(extents, kept, sizeof *extents, compare_extents);
  for (int first = 0, next; first < kept; first = next) {
    uintptr_t end = end_of(&extents[first]);
    for (next = first + 1; next < kept; next++) {
      const Extent *extent = &extents[next];
      if (extent->tensor->device != extents[first].tensor->device || begin_of(extent) >= end) break;
      if (end_of(extent) > end) end = end_of(extent);
    }
    mark_chain(extents + first, next - first);
  }
}
