#include "exec/trips.h"

enum {
  SHORTEST_TURN = 256 << 10, // Bytes
  BYTES_PER_VISIT = 32,      // A turn is longer by so much for each item or string to be looked at
};

static bool is_plain(const Tensor *value) {
  return value->kind == KIND_TENSOR && value->type != TYPE_STRING;
}

static int64_t size_of(const Tensor *value) {
  int64_t bytes = (int64_t)sizeof *value + (value->kind == KIND_TENSOR ? tensor_bytes(value) : 0);
  for (int64_t i = 0; !is_plain(value) && i < value->count; i++)
    bytes += value->kind == KIND_TENSOR ? (int64_t)((const String *)value->data)[i].size
                                        : size_of(container_items(value)[i]);
  return bytes;
}

static bool points_into(const Arena *arena, const Tensor *value) {
  if (arena_contains(arena, value) || arena_contains(arena, value->data)) return true;
  for (int64_t i = 0; !is_plain(value) && i < value->count; i++)
    if (value->kind == KIND_TENSOR ? arena_contains(arena, ((const String *)value->data)[i].bytes)
                                   : points_into(arena, container_items(value)[i]))
      return true;
  return false;
}

// The same value, with nothing of it in `from`. Items that lie elsewhere stay shared.
static const Tensor *move(const Arena *from, Arena *to, const Tensor *value) {
  if (!points_into(from, value)) return value;
  if (value->kind == KIND_TENSOR) return tensor_clone(to, value);
  Tensor *moved = container_new(to, value->kind, value->type, value->count);
  for (int64_t i = 0; i < value->count; i++)
    container_items(moved)[i] = move(from, to, container_items(value)[i]);
  return moved;
}

TripMemory trip_memory_begin(Arena *lasting, Arena *const *spares) {
  return (TripMemory){.lasting = lasting,
                      .spares = spares,
                      .current = lasting,
                      .start = (int64_t)arena_used(lasting),
                      .next_review = SHORTEST_TURN};
}

// True if the inputs have grown by a good part of what was handed out since the last look. The
// looks come each time that `spent` has doubled.
static bool is_mostly_carried(TripMemory *memory, const Tensor **inputs, int count, int64_t spent) {
  const int64_t before = memory->carried;
  memory->carried = 0;
  for (int i = 0; i < count; i++)
    if (!is_plain(inputs[i])) memory->carried += size_of(inputs[i]);
  memory->next_review = 2 * spent;
  return memory->carried - before > spent / 4;
}

static void take_turn(TripMemory *memory, const Tensor **inputs, int count) {
  Arena *old = memory->current, *next = memory->spares[old == memory->spares[0]];
  const int64_t before = (int64_t)arena_used(old);
  if (old == memory->lasting) {
    arena_reset(memory->spares[1]);
  } else {
    for (int i = 0; i < count; i++)
      inputs[i] = move(next, old, inputs[i]);
  }
  arena_reset(next);
  memory->current = next;
  memory->start = 0;
  memory->next_review = max_i64(SHORTEST_TURN, (int64_t)arena_used(old) - before);
}

void trip_memory_review(TripMemory *memory, const Tensor **inputs, int count) {
  const int64_t spent = (int64_t)arena_used(memory->current) - memory->start;
  if (spent < memory->next_review) return;
  int64_t visits = 0;
  for (int i = 0; i < count; i++)
    if (!is_plain(inputs[i])) visits += inputs[i]->count;
  if (spent < visits * BYTES_PER_VISIT) return;
  if (memory->current != memory->lasting || !is_mostly_carried(memory, inputs, count, spent))
    take_turn(memory, inputs, count);
}

void trip_memory_end(const TripMemory *memory, Tensor *const *outputs, int count) {
  for (int turn = 0; turn < 2; turn++) {
    Arena *spare = memory->spares[turn];
    if (memory->current == memory->lasting) {
      if (arena_held(spare)) arena_release(spare); // An earlier run needed it
      continue;
    }
    for (int i = 0; i < count; i++) {
      if (!outputs[i]) continue;
      if (outputs[i]->kind != KIND_TENSOR)
        *outputs[i] = *move(spare, memory->lasting, outputs[i]);
      else if (points_into(spare, outputs[i]))
        tensor_keep_strings(memory->lasting, outputs[i]);
    }
  }
}
