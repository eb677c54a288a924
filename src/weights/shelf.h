// The packed weights of the whole process, by key. Any thread may use them.
//
// Each session packs onto a shelf of its own, so that its weights lie together on huge pages, and
// borrows what another has packed already. A weight's memory goes back to the system with its last
// user, and a shelf with its last weight.
#pragma once

#include "kernels/matmul/packed.h"
#include "weights/digest.h"

typedef struct Shelf Shelf;

// The shelf counts against the budget of `owner`, and so does what it borrows. All that is given up
// when `owner` goes.
Shelf *shelf_new(Arena *owner);
// For the parts of weights, and for mappings that they lie in. Only for the owner's thread.
Arena *shelf_arena(const Shelf *shelf);

// NULL if the process has no such weight.
const Packed *shelf_borrow(Shelf *shelf, Digest key);
// Takes over parts from the shelf's arena, which others may borrow if there is a `key`. If another
// thread has been quicker, its weight is returned instead.
const Packed *shelf_add(Shelf *shelf, const Digest *key, const Packed *packed);
