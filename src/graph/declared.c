// Types as a file states them.
#include <inttypes.h>
#include <string.h>

#include "base/text.h"
#include "graph/graph.h"

const char *declared_type_format(Arena *arena, const Declared *declared) {
  if (!declared) return "?";
  if (declared->kind == KIND_TENSOR)
    return arena_format(arena, "tensor(%s)", type_name(declared->type));
  const char *element = declared_type_format(arena, declared->element);
  if (declared->kind == KIND_MAP)
    return arena_format(arena, "map(%s,%s)", type_name(declared->type), element);
  return arena_format(arena, "%s(%s)", declared->kind == KIND_SEQUENCE ? "seq" : "optional",
                      element);
}

const char *declared_shape_format(Arena *arena, const Declared *declared) {
  if (!declared || declared->rank < 0) return "[...]";
  Text text = {arena};
  text_add(&text, "[");
  for (int i = 0; i < declared->rank; i++) {
    const DeclaredAxis *axis = &declared->axes[i];
    if (i) text_add(&text, ",");
    if (axis->size >= 0)
      text_add(&text, "%" PRId64, axis->size);
    else
      text_add_printable(&text, axis->symbol ? axis->symbol : "?");
  }
  text_add(&text, "]");
  return text_string(&text);
}

Declared *declared_copy(Arena *arena, const Declared *declared) {
  if (!declared) return NULL;
  Declared *copy = arena_copy(arena, declared, sizeof *declared);
  DeclaredAxis *axes = NEW_ARRAY(arena, DeclaredAxis, max_i64(declared->rank, 0));
  for (int i = 0; i < declared->rank; i++) {
    axes[i] = declared->axes[i];
    if (axes[i].symbol) axes[i].symbol = arena_string(arena, axes[i].symbol);
    if (axes[i].denotation) axes[i].denotation = arena_string(arena, axes[i].denotation);
  }
  copy->axes = axes;
  if (copy->denotation) copy->denotation = arena_string(arena, copy->denotation);
  copy->element = declared_copy(arena, declared->element);
  return copy;
}

static bool same_label(const char *a, const char *b) { return a && b ? !strcmp(a, b) : a == b; }

bool declared_equal(const Declared *a, const Declared *b) {
  if (!a || !b) return a == b;
  if (a->kind != b->kind || a->type != b->type || a->rank != b->rank) return false;
  for (int i = 0; i < a->rank; i++)
    if (a->axes[i].size != b->axes[i].size || !same_label(a->axes[i].symbol, b->axes[i].symbol) ||
        !same_label(a->axes[i].denotation, b->axes[i].denotation))
      return false;
  return declared_equal(a->element, b->element);
}
