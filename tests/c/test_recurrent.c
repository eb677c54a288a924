#include "kernel_support.h"

#include "kernels/recurrent/recurrent.h"

// The same small values, for the float job and for the double one.
static void random_pair(Arena *arena, int64_t count, const void **floats, const void **doubles) {
  float *narrow = random_floats(arena, count);
  double *wide = NEW_BUFFER(arena, double, count);
  for (int64_t i = 0; i < count; i++)
    wide[i] = narrow[i] *= 0.25f;
  *floats = narrow;
  *doubles = wide;
}

static Recurrence random_layer(Arena *arena, int64_t most_entries, int64_t most_units) {
  Recurrence job = {{(CellKind)random_between(0, 2), .clip = random_bool() ? INFINITY : 0.5f,
                     .input_forget = random_bool(), .linear_before_reset = random_bool()},
                    random_between(0, 3),
                    random_between(1, most_entries),
                    random_between(0, 9),
                    random_between(1, most_units),
                    random_bool(),
                    random_bool()};
  // A threshold of zero keeps that function continuous.
  for (int i = 0; i < 3; i++) {
    int kind = (int)random_between(0, random_bool() ? GATE_TANH : GATE_KIND_COUNT - 1);
    job.cell.functions[i] = (GateFunction){kind, kind == GATE_THRESHOLDED_RELU ? 0 : 0.3f, 0.4f};
  }
  int32_t *lengths = NEW_ARRAY(arena, int32_t, job.batch);
  for (int64_t i = 0; i < job.batch; i++)
    lengths[i] = (int32_t)random_between(0, job.steps);
  job.lengths = random_bool() ? lengths : NULL;
  job.state_stride = job.output_batch_stride = job.hidden_size;
  job.output_step_stride = job.batch * job.hidden_size;
  return job;
}

static void check_layer(Arena *arena, Pool *pool, Recurrence job) {
  Recurrence plain = job;
  int gates = cell_gates(job.cell.kind);
  int64_t hidden = job.hidden_size, states = job.batch * hidden, outputs = (job.steps + 2) * states;
  random_pair(arena, job.steps * job.batch * job.input_size, &job.input, &plain.input);
  random_pair(arena, gates * hidden * job.input_size, &job.input_weights, &plain.input_weights);
  random_pair(arena, gates * hidden * hidden, &job.hidden_weights, &plain.hidden_weights);
  if (random_bool()) random_pair(arena, 2 * hidden * gates, &job.bias, &plain.bias);
  if (job.cell.kind == CELL_LSTM && random_bool())
    random_pair(arena, 3 * hidden, &job.peepholes, &plain.peepholes);
  float *actual = job.output = NEW_ARRAY(arena, float, outputs);
  double *expected = plain.output = NEW_ARRAY(arena, double, outputs);
  for (int i = 0; i < (job.cell.kind == CELL_LSTM ? 2 : 1); i++) {
    if (random_bool()) random_pair(arena, states, &job.initial[i], &plain.initial[i]);
    job.final[i] = actual + (job.steps + i) * states;
    plain.final[i] = expected + (job.steps + i) * states;
  }
  job.input_weights = pack_lasting(
      pool, arena, gate_weights(OPERAND_F32, job.input_weights, gates, hidden, job.input_size));
  job.hidden_weights = pack_lasting(
      pool, arena, gate_weights(OPERAND_F32, job.hidden_weights, gates, hidden, hidden));
  recur_floats(pool, arena, &job);
  recur_doubles(arena, &plain);
  for (int64_t i = 0; i < outputs; i++)
    assert_near(actual[i], expected[i], 1e-5 * (1 + fabs(expected[i])));
}

static void floats_match_doubles(void **state) {
  Fixture *fixture = *state;
  static const int64_t limits[][2] = {{3, 20}, {4, 200}, {250, 30}};
  for (int set = 0; isa_select(set); set++)
    for (int round = 0; round < 90; round++) {
      const int64_t *limit = limits[round % COUNT_OF(limits)];
      check_layer(fixture->arena, fixture->pool, random_layer(fixture->arena, limit[0], limit[1]));
      arena_reset(fixture->arena);
    }
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(floats_match_doubles)};
  return cmocka_run_group_tests(tests, fixture_create, fixture_free);
}
