// The state of a repair of the batch, and the nodes and constants that its edits are made of.
#pragma once

#include "axes/trace/trace.h"
#include "graph/edit.h"

typedef struct {
  Arena *arena;
  const Trace *trace;
  Model *model;
  Node **nodes; // By id
  Node *node;   // Being edited; new nodes go in front of it
  Value *rows;  // The live row count, as int64[1]
  Map stretched;
} Repair;

Value *add_constant(Repair *repair, ElementType type, int rank, const int64_t *dims,
                    const int64_t *numbers);
// Both are lists of int64.
Value *add_list(Repair *repair, const int64_t *numbers, int64_t count);
Value *add_number(Repair *repair, int64_t number);

// These return the node's first output.
Value *add_node(Repair *repair, NodeSpec spec);
Value *add_binary(Repair *repair, const char *op_type, Value *a, Value *b);
Value *add_cast(Repair *repair, Value *value, ElementType from, ElementType to);
// Sets an attribute of the node that makes the value, and returns the value.
Value *with_integer(Value *value, const char *attribute, int64_t number);

// The row count of a run, as int64[1].
Value *live_rows(Repair *repair);
// A list of numbers and of multiples of the row count.
Value *spell_sizes(Repair *repair, const SizeEntry *entries, int count);
// The same, where some entries come from the list `old`.
Value *adjust_sizes(Repair *repair, Value *old, const SizeEntry *entries, int count);
