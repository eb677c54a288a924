// A graph as a list of steps over numbered slots, with its weights packed. It never changes.
#pragma once

#include "base/interrupt.h"
#include "infer/inference.h"

typedef struct Program Program;

enum { NO_SLOT = -1, SMALL_WEIGHT_BYTES = 4096 };

typedef struct {
  Operation operation;
  // The node's inputs, and after them what each of its bodies captures.
  int *reads, read_count;
  int *writes;
  int first_body, body_count; // In Program.bodies
} Step;

typedef struct {
  const Program *program;
  int first_capture; // In Step.reads
} Body;

struct Program {
  // The first slots are the graph's inputs and then the values that it captures.
  int input_count, capture_count;
  const Tensor **defaults;        // For each input, or NULL
  LIST(const Tensor *) constants; // For each slot, or NULL
  int *outputs, output_count;
  LIST(Step) steps;
  LIST(Body) bodies;
  // A provider runs it. All shape arithmetic is then computed when binding, and nothing in place.
  bool is_delegated;
};

typedef struct {
  Tuning tuning;
  struct WeightStore *store; // NULL with `is_claimed`
  Arena *scratch;
  Interrupt interrupt;
  // For a program that a provider runs, by node id: true unless the node is shape arithmetic. Such
  // nodes are not prepared, and only their small weights are kept.
  const bool *is_claimed;
} ProgramOptions;

// The program keeps the nodes, for their attributes and names, but none of the model's weights.
Status program_compile(Arena *arena, const Model *model, Inference *inference,
                       const ProgramOptions *options, const Program **program);
