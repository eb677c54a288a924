// What first_states.cl and recurrent.cl are told.
#ifndef GPU_RECURRENT_ARGUMENTS_H
#define GPU_RECURRENT_ARGUMENTS_H

enum { RNN_GATES = 1, GRU_GATES = 3, LSTM_GATES = 4 };
enum { GATE_SIGMOID, GATE_TANH, GATE_RELU, GATE_HARD_SIGMOID };

// The operands that both kernels have. STATES are floats: four planes of [direction, entry, unit].
enum { STATES = EXTRA, LAST_HIDDEN, LAST_CELL, LENGTHS, PEEPHOLES };
// Even steps read the first plane and write the second, and odd ones the other way round. A GRU
// that resets first passes its update gate and its reset state to its second stage in the others.
enum { CELL_PLANE = 2, RESET_PLANE, PLANE_COUNT };

typedef struct {
  int kind;
  float alpha, beta;
} GateFunction;

typedef struct {
  int gates, hidden, entries, steps, directions;
  int is_reverse, is_batch_first, couples_gates;
  int stages; // Of a step: 2 for a GRU that resets its state before multiplying it, or else 1
  float clip;
  GateFunction functions[3];

  int first_stage, end_stage; // Of this launch, counted through all steps
  int width;                  // How many units a group works on at once: a power of two
  int slices; // How many groups share the units. With several, a launch is one stage
} Recurrence;

#endif
