#include "weights/shelf.h"

#include "platform/mapping.h"
#include "platform/process_lock.h"

enum { BUCKETS = 4096 };

// The lock guards `next` and `users`.
typedef struct Weight {
  Digest key;
  Packed packed;
  Shelf *shelf;
  struct Weight *next; // In its bucket, if it is listed
  int64_t users;
  bool is_listed;
} Weight;

typedef struct Use {
  Weight *weight;
  struct Use *next;
} Use;

struct Shelf {
  Arena *arena;      // A root
  atomic_long holds; // One for the owner, and one for each weight in use
  Arena *owner;      // The rest is the owner's
  Use *uses;
  int64_t borrowed; // Bytes
};

static Weight *buckets[BUCKETS];

// With the lock held: the link that points to the weight, or else the one at the bucket's end.
static Weight **link_to(Digest key) {
  Weight **link = &buckets[key.words[0] % BUCKETS];
  while (*link && !digest_equal((*link)->key, key))
    link = &(*link)->next;
  return link;
}

static void let_go(Shelf *shelf) {
  if (atomic_fetch_sub(&shelf->holds, 1) > 1) return;
  arena_free(shelf->arena);
  memory_free(shelf);
}

static void discard(const Packed *packed) {
  for (int part = 0; part < MOST_PARTS; part++)
    discard_pages(packed->parts[part], packed->sizes[part]);
}

static void give_back(Weight *weight) {
  process_lock();
  const bool is_last = --weight->users == 0;
  if (is_last && weight->is_listed) *link_to(weight->key) = weight->next;
  process_unlock();
  if (!is_last) return;
  discard(&weight->packed);
  let_go(weight->shelf);
}

static void disown(void *resource) {
  Shelf *shelf = resource;
  budget_charge(arena_budget(shelf->arena), -shelf->borrowed - (int64_t)arena_held(shelf->arena));
  arena_set_budget(shelf->arena, NULL);
  for (const Use *use = shelf->uses; use; use = use->next)
    give_back(use->weight);
  let_go(shelf);
}

Shelf *shelf_new(Arena *owner) {
  Shelf *shelf = memory_allocate(sizeof *shelf);
  Arena *arena = NULL;
  status_free(arena_create(&arena));
  if (!shelf || !arena) {
    memory_free(shelf);
    arena_free(arena);
    unwind_out_of_memory(sizeof *shelf);
  }
  arena_set_budget(arena, arena_budget(owner));
  *shelf = (Shelf){.arena = arena, .holds = 1, .owner = owner};
  arena_defer(owner, disown, shelf);
  return shelf;
}

Arena *shelf_arena(const Shelf *shelf) { return shelf->arena; }

static const Packed *record(Shelf *shelf, Use *use, Weight *weight) {
  *use = (Use){weight, shelf->uses};
  shelf->uses = use;
  return &weight->packed;
}

// What a session may hold does not depend on which was made first.
const Packed *shelf_borrow(Shelf *shelf, Digest key) {
  Use *use = NEW(shelf->owner, Use);
  process_lock();
  Weight *weight = *link_to(key);
  if (weight) weight->users++;
  process_unlock();
  if (!weight) return NULL;
  const Packed *packed = record(shelf, use, weight);
  int64_t bytes = 0;
  for (int part = 0; part < MOST_PARTS; part++)
    bytes += packed->sizes[part];
  Budget *budget = arena_budget(shelf->arena);
  if (!budget_has_room(budget, bytes)) unwind_out_of_memory(bytes);
  budget_charge(budget, bytes);
  shelf->borrowed += bytes;
  return packed;
}

const Packed *shelf_add(Shelf *shelf, const Digest *key, const Packed *packed) {
  Use *use = NEW(shelf->owner, Use);
  Weight *own = NEW(shelf->arena, Weight), *weight = own;
  *own = (Weight){.packed = *packed, .shelf = shelf, .is_listed = key != NULL};
  process_lock();
  if (key) {
    own->key = *key;
    Weight **link = link_to(*key);
    if (!*link) *link = own;
    weight = *link;
  }
  weight->users++;
  process_unlock();
  if (weight == own)
    shelf->holds++;
  else
    discard(packed);
  return record(shelf, use, weight);
}
