// Steps of an RNN, a GRU or an LSTM. SOURCE has the input's products for all steps, as floats, and
// SECOND the hidden state's weights as [direction, term, gate, unit], so that neighbouring threads
// read neighbouring weights. THIRD is the bias.
//
// A group has ENTRIES of the batch in one direction, and takes `width` units at a time. The threads
// of one unit each sum some of the terms of its gates.

#ifdef __OPENCL_VERSION__
#define STATES_BARRIER barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#else
#define STATES_BARRIER BARRIER
#endif

// One unit of one entry at one stage.
typedef struct {
  int direction, entry, unit, step;
  int is_second_stage;
  int state, plane_size;
} Cell;

typedef struct {
  float of[LSTM_GATES];
} Gates;

FUNCTION float activate(GateFunction function, float x) {
  if (function.kind == GATE_SIGMOID) return 1 / (1 + exp(-x));
  if (function.kind == GATE_TANH) return tanh(x);
  return function.kind == GATE_RELU ? larger(x, 0.0f) : unit_clamp(function.alpha * x + function.beta);
}

FUNCTION float open_gate(const Recurrence *job, GateFunction function, float x) {
  return activate(function, smaller(larger(x, -job->clip), job->clip));
}

FUNCTION float peep(const Recurrence *job, Operands operands, Cell cell, int gate, float state) {
  if (!operands.at[PEEPHOLES]) return 0;
  return READ(PEEPHOLES, (cell.direction * 3 + gate) * job->hidden + cell.unit) * state;
}

// `fresh` comes from the input and `recalled` from the hidden state. Returns the next of those.
FUNCTION float advance(const Recurrence *job, Operands operands, Cell cell, Gates fresh, Gates recalled) {
  GLOBAL float *states = OPERAND(float, STATES) + cell.state;
  GLOBAL float *kept = states + CELL_PLANE * cell.plane_size;
  const GateFunction first = job->functions[0], second = job->functions[1];
  const float x0 = fresh.of[0] + recalled.of[0], x1 = fresh.of[1] + recalled.of[1],
              x2 = fresh.of[2] + recalled.of[2], x3 = fresh.of[3] + recalled.of[3];
  if (job->gates == RNN_GATES) return open_gate(job, first, x0);
  if (job->gates == LSTM_GATES) {
    const float input = open_gate(job, first, x0 + peep(job, operands, cell, 0, *kept));
    const float forget = job->couples_gates
                             ? 1 - input
                             : open_gate(job, first, x2 + peep(job, operands, cell, 2, *kept));
    const float state = *kept = forget * *kept + input * open_gate(job, second, x3);
    return open_gate(job, first, x1 + peep(job, operands, cell, 1, state)) *
           activate(job->functions[2], state);
  }
  const float previous = states[cell.step % 2 * cell.plane_size];
  float candidate = x2;
  if (!cell.is_second_stage) {
    const float reset = open_gate(job, first, x1);
    *kept = open_gate(job, first, x0);
    states[RESET_PLANE * cell.plane_size] = reset * previous;
    candidate = fresh.of[2] + reset * recalled.of[2];
  }
  return *kept * previous + (1 - *kept) * open_gate(job, second, candidate);
}

FUNCTION void finish_cell(const Recurrence *job, Operands operands, Cell cell, Gates recalled) {
  const int length = operands.at[LENGTHS]
                         ? max(min(OPERAND(int, LENGTHS)[cell.entry], job->steps), 0)
                         : job->steps;
  const bool has_ended = cell.step >= length, goes_back = job->is_reverse || cell.direction;
  const int time = goes_back && !has_ended ? length - 1 - cell.step : cell.step;
  const int row = job->is_batch_first ? cell.entry * job->steps + time : time * job->entries + cell.entry;
  const int columns = job->gates * job->hidden;
  Gates fresh = {{0}};
#pragma unroll
  for (int gate = 0; gate < LSTM_GATES; gate++) {
    if (gate >= job->gates) continue;
    const int column = gate * job->hidden + cell.unit;
    fresh.of[gate] = OPERAND(float, SOURCE)[(row * job->directions + cell.direction) * columns + column];
    if (!operands.at[THIRD]) continue;
    fresh.of[gate] += READ(THIRD, 2 * cell.direction * columns + column);
    recalled.of[gate] += READ(THIRD, (2 * cell.direction + 1) * columns + column);
  }
  const float hidden = has_ended ? 0 : advance(job, operands, cell, fresh, recalled);
  if (job->stages == 2 && !cell.is_second_stage) return;

  GLOBAL float *states = OPERAND(float, STATES) + cell.state;
  states[(1 - cell.step % 2) * cell.plane_size] = hidden;
  const int batch_first = (cell.entry * job->directions + cell.direction) * job->hidden + cell.unit;
  if (operands.at[TARGET])
    WRITE(TARGET,
          job->is_batch_first ? (row * job->directions + cell.direction) * job->hidden + cell.unit
                              : time * cell.plane_size + cell.state,
          hidden);
  if (cell.step != length - 1) return;
  const int last = job->is_batch_first ? batch_first : cell.state;
  if (operands.at[LAST_HIDDEN]) WRITE(LAST_HIDDEN, last, hidden);
  if (operands.at[LAST_CELL]) WRITE(LAST_CELL, last, states[CELL_PLANE * cell.plane_size]);
}

// Leaves one thread's share of the sums in `partials`, as [entry, gate, thread].
FUNCTION void multiply(const Recurrence *job, Operands operands, Cell cell, LOCAL float *partials) {
  const int hidden = job->hidden, columns = job->gates * hidden, sharers = THREADS / job->width;
  const int first_gate = cell.is_second_stage ? 2 : 0;
  const int end_gate = job->stages == 2 && !cell.is_second_stage ? 2 : job->gates;
  GLOBAL const float *factors = OPERAND(float, STATES) + cell.direction * job->entries * hidden +
                                (cell.is_second_stage ? RESET_PLANE : cell.step % 2) * cell.plane_size;
  const int weights = cell.direction * hidden * columns + min(cell.unit, hidden - 1);
  float sums[ENTRIES * LSTM_GATES] = {0};
#pragma unroll 4
  for (int k = THREAD / job->width; k < hidden; k += sharers) {
    Gates weight;
#pragma unroll
    for (int gate = 0; gate < LSTM_GATES; gate++)
      weight.of[gate] =
          gate >= first_gate && gate < end_gate ? READ(SECOND, weights + k * columns + gate * hidden) : 0;
#pragma unroll
    for (int i = 0; i < ENTRIES * LSTM_GATES; i++)
      sums[i] += weight.of[i % LSTM_GATES] *
                 factors[min(cell.entry + i / LSTM_GATES, job->entries - 1) * hidden + k];
  }
#pragma unroll
  for (int i = 0; i < ENTRIES * LSTM_GATES; i++)
    partials[i * THREADS + THREAD] = sums[i];
}

KERNEL {
  const Operands operands = OPERANDS;
  const Recurrence *job = OWN_ARGUMENTS(const Recurrence, arguments);
  SHARED float partials[ENTRIES * LSTM_GATES * THREADS];
  const int width = job->width, direction = GROUP / job->slices % job->directions;
  const int first_entry = GROUP / job->slices / job->directions * ENTRIES;
  const int turns = (job->hidden - 1) / (width * job->slices) + 1;
  for (int stage = job->first_stage; stage < job->end_stage; stage++) {
    for (int turn = 0; turn < turns; turn++) {
      Cell cell = {direction, first_entry,
                   (turn * job->slices + GROUP % job->slices) * width + THREAD % width,
                   stage / job->stages, stage % job->stages, 0,
                   job->directions * job->entries * job->hidden};
      multiply(job, operands, cell, partials);
      BARRIER;
      for (int entry = THREAD / width; entry < ENTRIES; entry += THREADS / width) {
        Gates recalled = {{0}};
        for (int sharer = THREAD % width; sharer < THREADS; sharer += width)
#pragma unroll
          for (int gate = 0; gate < LSTM_GATES; gate++)
            recalled.of[gate] += partials[(entry * LSTM_GATES + gate) * THREADS + sharer];
        cell.entry = first_entry + entry;
        cell.state = (direction * job->entries + cell.entry) * job->hidden + cell.unit;
        if (cell.entry < job->entries && cell.unit < job->hidden)
          finish_cell(job, operands, cell, recalled);
      }
      STATES_BARRIER;
    }
  }
}
