// A model whose inputs have symbols on the axes that the caller wants open, and nothing else
// changed.
#pragma once

#include "axes/subject.h"

typedef struct {
  const char *name;
  int64_t size;    // At which the model is taken to be right; 0 until one is found
  bool is_asked;   // The options want it open
  bool is_fixed;   // The file declares `size`
  bool is_baked;   // The model was made for `size`. Otherwise that is only a sample
  bool is_leading; // It is some input's first axis
  bool is_batch;   // The analysis of the batch has found it open, or opened it
} SizeSymbol;

typedef struct {
  Arena *arena;
  const Model *original;
  AxesOptions options; // The subject's, in which no input has a batch
  Subject *subject;
  LIST(SizeSymbol) symbols; // Of every open axis of an input. Those asked for come last
  Map by_name;              // To SizeSymbol
  bool has_cache;           // The trace found an input that the model appends to
} Opening;

// Refuses an input or an axis that the model lacks, and one name for two fixed sizes.
Status opening_new(Arena *arena, const Model *model, const AxesOptions *options, Opening **created);
// What the axis is going to be called.
const char *free_axis_name(Arena *arena, const Model *model, const FreeAxis *axis);
// NULL if there is none.
const Value *find_input(const Model *model, const char *name);

// Lists of sizes have an entry for each symbol. This one is a copy of their own.
int64_t *opening_sizes(const Opening *opening, Arena *arena);
// A tolerant inference that has not run yet. A symbol stays one where its size is 0.
Inference *opening_inference(const Opening *opening, Arena *arena, const int64_t *sizes);
// The first node that refuses these sizes, with its message in the opening's arena; or a NULL node.
Status opening_try(const Opening *opening, const int64_t *sizes, InferenceFailure *failure);

// NULL for an unknown.
const SizeSymbol *opening_symbol(const Opening *opening, const Symbol *symbol);
// Puts in the sizes that are not 0.
Dim size_at(const Opening *opening, Dim size, const int64_t *sizes);
// If `a = b` can be written as `symbol = rest`, gives that rest.
bool solve_for(Dim a, Dim b, Dim symbol, Dim *rest);
bool size_has(Dim size, const Symbol *symbol);
