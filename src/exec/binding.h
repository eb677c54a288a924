// A program bound to the shapes of its inputs: the steps that are left to run, and where each
// tensor lives. A binding belongs to one run at a time, since its tensors point at that run's
// memory.
#pragma once

#include "exec/program.h"

typedef enum {
  KNOWN_FULLY,   // A constant, or computed from shapes when binding
  KNOWN_SHAPE,   // Its elements come with each run
  KNOWN_NOTHING, // Its shape depends on elements, so its step's rule is called in each run
} Knowledge;

typedef struct Stage Stage;

// An input that the step finds within the tensor that it reads, since a copy has been dropped.
typedef struct {
  const Tensor *shape;
  int64_t start; // In elements, as are the strides
  bool is_dense;
  int64_t strides[MAX_RANK]; // Unless it is dense
} InputView;

typedef struct {
  const Step *step;
  const Tensor **inputs; // For all of Step.reads
  Tensor **outputs;
  int input_count, output_count; // The node's, so that a run need not fetch it from memory
  Shaping shaping;               // Deferred unless the outputs' shapes are known
  bool takes_blocks;             // Some output has to be given memory in each run
  LIST(int) releases;            // The slots whose blocks it is one of the users of
  const Stage *stage;            // If the step stands for several
  const InputView **views;       // NULL, or for each input NULL or its view
  // In parallel mode:
  LIST(int) successors;
  int predecessor_count;
} BoundStep;

typedef struct {
  int slot, root;
} Alias;

typedef struct {
  int slot;
  int64_t offset;
} Placement;

// A result that its step can compute in the memory of one of the program's inputs, since nothing
// reads that input afterwards.
typedef struct {
  int output, input;
  int before,
      after; // The slots that the step reads and writes, which may be those under other shapes
} Update;

// The input that an output continues, or -1. A partition has too many for its operator's bits, so
// its node lists them in this attribute.
int step_state_input(const Step *step, int output);
#define PARTITION_STATES "states"

typedef struct {
  Arena *arena;
  size_t first_bytes; // Of the arena, before any revision
  bool is_valid;
  Tensor *tensors; // By slot, as are the next three
  uint8_t *knowledge;
  bool *is_planned;
  int *users; // Of a slot whose memory is a block; else 0
  LIST(BoundStep) steps;

  LIST(Placement) placements; // In the planned memory
  int64_t planned_bytes;
  const Node *largest; // The node with the largest planned output
  void *base;          // The planned memory that the tensors point into now
  int *result_roots;   // By output: the slot that is computed straight into it, or NO_SLOT
  LIST(Alias) aliases; // Views of the inputs and of those slots
  LIST(Update) updates;
  bool uses_blocks, has_stages, has_joins;
} Binding;

typedef struct {
  bool plan_memory; // Only where the steps run in order
  bool parallel;
  int64_t piece_bytes;  // What a step of a stage should touch at a time; 0 for no stages
  int64_t joined_bytes; // Copies of at least this size are dropped where they can be; 0 for none
  int64_t most_bytes;   // A larger tensor is left whole, to be refused rather than take hours
  int threads;          // That share the pieces of a stage
} BindingOptions;

static inline bool can_hold(const Tensor *input, const Tensor *output) {
  return input->type == output->type && tensor_same_shape(input, output);
}

// Works out shapes, and computes what depends only on them. The binding's arena must be empty.
// The rules of a delegated program may also read the elements of those inputs that have any.
Status binding_shape(Binding *binding, const Program *program, const Tensor *const *inputs,
                     Arena *scratch);
// Then decides where the tensors live, and drops the steps that have become needless.
void binding_place(Binding *binding, const Program *program, BindingOptions options,
                   Arena *scratch);
// Fits a finished binding to other inputs, if no planned tensor changes its shape. Otherwise the
// binding may be left invalid.
bool binding_revise(Binding *binding, const Program *program, const Tensor *const *inputs,
                    Arena *scratch);
// Whether a step that has its shapes is computed when binding, and that computation.
bool binding_can_fold(const Binding *binding, const Program *program, const BoundStep *bound);
Status binding_fold(Binding *binding, const BoundStep *bound, Arena *scratch);
// Points at the step's tensors.
BoundStep binding_connect(Binding *binding, const Step *step);
bool binding_matches(const Binding *binding, const Program *program, const Tensor *const *inputs);
