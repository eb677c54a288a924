#include "exec/blocks.h"

#include "base/integers.h"
#include "platform/memory.h"

struct Block {
  Block *next, *next_idle;
  void *memory;
  int64_t size, wanted;
};

void blocks_release(Blocks *blocks) {
  for (Block *block = blocks->all, *next; block; block = next) {
    next = block->next;
    block_free(blocks->budget, block->memory, block->size);
    memory_free(block);
  }
  blocks->all = blocks->idle = NULL;
  blocks->held = blocks->in_use = blocks->peak = 0;
}

static void destroy(void *blocks) { blocks_release(blocks); }

Blocks *blocks_new(Arena *arena) {
  Blocks *blocks = NEW(arena, Blocks);
  blocks->budget = arena_budget(arena);
  blocks->lock = (Lock)LOCK_READY;
  arena_defer(arena, destroy, blocks);
  return blocks;
}

// The smallest that fits is best, and failing that the largest, which will have to grow least.
static bool is_better(const Block *block, const Block *best, int64_t bytes) {
  if (best->size < bytes) return block->size > best->size;
  return block->size >= bytes && block->size < best->size;
}

static Block *take_closest(Blocks *blocks, int64_t bytes) {
  Block **best = &blocks->idle;
  for (Block **link = best; *link; link = &(*link)->next_idle)
    if (is_better(*link, *best, bytes)) best = link;
  Block *block = *best;
  if (block) {
    *best = block->next_idle;
  } else if ((block = memory_allocate(sizeof *block))) {
    *block = (Block){blocks->all};
    blocks->all = block;
  }
  return block;
}

// With room to spare, since a decoder's tensors grow a little at every token.
static void grow(Blocks *blocks, Block *block, int64_t bytes) {
  block_free(blocks->budget, block->memory, block->size);
  blocks->held -= block->size;
  const int64_t size = bytes + bytes / 8;
  block->memory = block_allocate(blocks->budget, size);
  block->size = block->memory ? size : 0;
  blocks->held += block->size;
}

Block *blocks_take(Blocks *blocks, int64_t bytes) {
  bytes = max_i64(bytes, CACHE_LINE);
  lock_acquire(&blocks->lock);
  Block *block = take_closest(blocks, bytes);
  if (block && block->size < bytes) grow(blocks, block, bytes);
  const bool has_memory = block && block->memory;
  if (has_memory) {
    block->wanted = bytes;
    blocks->in_use += bytes;
    blocks->peak = max_i64(blocks->peak, blocks->in_use);
  }
  lock_release(&blocks->lock);
  if (!has_memory) unwind_out_of_memory(bytes);
  return block;
}

void *block_memory(const Block *block) { return block->memory; }

void blocks_give(Blocks *blocks, Block *block) {
  lock_acquire(&blocks->lock);
  blocks->in_use -= block->wanted;
  block->next_idle = blocks->idle;
  blocks->idle = block;
  lock_release(&blocks->lock);
}

void blocks_reset(Blocks *blocks) {
  blocks->idle = blocks->all;
  for (Block *block = blocks->all; block; block = block->next)
    block->next_idle = block->next;
  blocks->in_use = blocks->peak = 0;
}
