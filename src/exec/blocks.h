// Memory for tensors that the plan cannot place. Blocks are kept and grow, so that a steady run
// asks the system for nothing. Threads may take and give at once.
#pragma once

#include "base/arena.h"
#include "platform/thread.h"

typedef struct Block Block;

typedef struct {
  Lock lock;
  Budget *budget;
  Block *all, *idle;
  int64_t held, in_use, peak; // Bytes; the last two as they were asked for
} Blocks;

// The blocks go with the arena.
Blocks *blocks_new(Arena *arena);
// Unwinds like an arena.
Block *blocks_take(Blocks *blocks, int64_t bytes);
void *block_memory(const Block *block);
void blocks_give(Blocks *blocks, Block *block);
// Between runs: takes back whatever is still out, or frees everything.
void blocks_reset(Blocks *blocks);
void blocks_release(Blocks *blocks);
