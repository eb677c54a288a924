// The strings and containers that a body makes while a Loop, Scan or SequenceMap calls it over and
// over. They come from an arena, so those of past trips have to be freed in bulk.
//
// The first trips use the step's own lasting arena, and go on doing so while most of what they make
// is carried on, as when a loop appends to a list. Otherwise later trips take turns between two
// spare arenas. Before one is reused, whatever in it is still carried is copied to the other. A
// turn lasts long enough to pay for that, so the time stays linear in the number of trips.
#pragma once

#include "ops/core/run_context.h"

typedef struct {
  Arena *lasting;       // The step's
  Arena *const *spares; // Two
  Arena *current;       // For the next trip: one of those three
  int64_t start;        // What `current` had handed out before the first trip of its turn
  int64_t next_review;  // And how much more it may hand out before the next look at it
  int64_t carried;      // Bytes, at the last look
} TripMemory;

TripMemory trip_memory_begin(Arena *lasting, Arena *const *spares);
// Before each trip, with the body's inputs, which it may replace by copies. Anything else that
// earlier trips made is lost.
void trip_memory_review(TripMemory *memory, const Tensor **inputs, int count);
// After the last trip: moves what the step's outputs need to the lasting arena.
void trip_memory_end(const TripMemory *memory, Tensor *const *outputs, int count);
