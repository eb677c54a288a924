// A model under study: its working copy, and where each input has its batch.
#pragma once

#include "axes/options.h"
#include "infer/inference.h"

typedef struct {
  const Value *value; // In the working copy
  int axis;           // Or NO_BATCH
  const char *reason; // Why that axis, if it is not simply the first; else NULL
  bool is_told;       // By the options
} BatchInput;

typedef struct {
  Arena *arena;
  const Model *model; // Faithful
  Model *working;     // Functions inlined, defaults made constants
  const AxesOptions *options;
  BatchInput *inputs; // Those that a run needs, in order
  int input_count;
  int64_t fixed_rows;  // What the inputs declare, or 0 if they leave the batch open
  const char *symbol;  // The batch's name: the model's own, or one that it does not use
  bool has_other_axes; // Some axis besides the batch is open
  Map *samples;        // Kept by sample_sizes
  Map by_name;         // To BatchInput
  Map batch_symbols;   // To a BatchInput that has it on its batch axis
  Map given_sizes;     // By symbol, to int64_t
} Subject;

// Refuses options that name an input, an axis or a symbol that the model lacks.
Status subject_open(Arena *arena, const Model *model, const AxesOptions *options, Subject **opened);

// The rank that an input declares; -1 without a shape, and for containers.
int input_rank(const Value *input);
// The symbol of an open axis of an input, or "input[axis]" for one without.
const char *axis_symbol(Arena *arena, const Value *input, int axis);
// The size that the options give the symbol, or -1.
int64_t given_size(const Subject *subject, const char *symbol);
void give_size(Subject *subject, const char *symbol, int64_t size);
// By its symbol or its denotation.
bool sounds_like_batch(const DeclaredAxis *axis);
// Whether some input has this symbol on its batch axis. Accepts NULL.
bool is_batch_symbol(const Subject *subject, const char *symbol);
// NULL if no input has a batch.
const BatchInput *first_batch_input(const Subject *subject);
// NULL if the input has no batch or no shape.
const DeclaredAxis *declared_batch(const BatchInput *input);
// Whether the input has an open axis that is taken for the batch, although neither its name nor
// the options say so, of it or of another axis with its symbol.
bool is_guessed_batch(const Subject *subject, const BatchInput *input);
// Whether the options or the axis's own name say that it is the batch. The input must have one.
bool is_called_batch(const BatchInput *input);
bool has_guessed_batch(const Subject *subject);
// Works out `fixed_rows` and `symbol` anew, after all inputs' batches were moved to other axes.
void subject_recount(Subject *subject);
// To be called after an input's axis was changed.
void subject_update(Subject *subject);

// A tolerant inference that has not run yet. `rows` is 0 for the batch's symbol. Other open axes
// are symbols, or take their sizes from `sizes` (may be NULL), which maps symbols to int64_t.
Inference *subject_inference(const Subject *subject, Arena *arena, int64_t rows, const Map *sizes);
// The same with a row count for each input.
Inference *uneven_inference(const Subject *subject, Arena *arena, const int64_t *rows,
                            const Map *sizes);
// The same with the inputs as they are declared, save for the sizes in the options.
Inference *declared_inference(const Subject *subject, Arena *arena);

// The message of an error, which the arena takes over.
const char *take_message(Arena *arena, Status status);
