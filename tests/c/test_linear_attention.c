#include "kernel_support.h"

#include "kernels/attention/linear_attention.h"

enum { MOST_KEYS = 20 };

// With a gap after each token.
static TokenHeads random_heads(Arena *arena, int64_t tokens, int64_t heads, int64_t size) {
  const int64_t stride = heads * size + 1;
  float *data = random_floats(arena, tokens * stride + 1);
  for (int64_t token = 1; token <= tokens; token++)
    data[token * stride - 1] = 7;
  return (TokenHeads){.data = data, .heads = heads, .size = size, .stride = stride};
}

// `head` is one of `heads`, which are at least as many as the operand has.
static double element(TokenHeads operand, int64_t token, int64_t head, int64_t heads, int64_t i) {
  return operand.data[token * operand.stride + head * operand.heads / heads * operand.size +
                      i % operand.size];
}

static void assert_close(double actual, double expected) {
  assert_near(actual, expected, 2e-5 * (1 + fabs(expected)));
}

static void check_token(const LinearAttention *job, int64_t token, int64_t head, int64_t column,
                        double *cells) {
  const int64_t heads = job->values.heads, readers = job->outputs.heads / heads;
  double delta = element(job->values, token, head, heads, column), recalled = 0;
  for (int64_t row = 0; row < job->keys.size; row++) {
    if (job->decays.data) cells[row] *= element(job->decays, token, head, heads, row);
    recalled += cells[row] * element(job->keys, token, head, heads, row);
  }
  if (job->rates.data) delta = (delta - recalled) * element(job->rates, token, head, heads, 0);
  if (job->deltas.data) assert_close(element(job->deltas, token, head, heads, column), delta);
  for (int64_t row = 0; row < job->keys.size; row++)
    cells[row] += element(job->keys, token, head, heads, row) * delta;
  for (int64_t reader = head * readers; reader < (head + 1) * readers; reader++) {
    double sum = 0;
    for (int64_t row = 0; row < job->keys.size; row++)
      sum += cells[row] * element(job->queries, token, reader, job->outputs.heads, row);
    assert_close(element(job->outputs, token, reader, job->outputs.heads, column),
                 sum * job->scale);
  }
}

static void check_column(const LinearAttention *job, const float *past, int64_t index,
                         int64_t column) {
  const int64_t rows = job->keys.size, columns = job->values.size, heads = job->values.heads;
  const int64_t step = job->is_value_major ? 1 : columns;
  const int64_t first = index * rows * columns + column * (job->is_value_major ? rows : 1);
  double cells[MOST_KEYS] = {0};
  for (int64_t row = 0; past && row < rows; row++)
    cells[row] = past[first + row * step];
  for (int64_t token = job->starts[index / heads]; token < job->starts[index / heads + 1]; token++)
    check_token(job, token, index % heads, column, cells);
  for (int64_t row = 0; job->present && row < rows; row++)
    assert_close(job->present[first + row * step], cells[row]);
}

static LinearAttention random_job(Arena *arena, const int64_t *starts) {
  const int64_t tokens = starts[2], heads = 1 << random_between(0, 1);
  const int64_t queries = 1 << random_between(0, 2), rows = random_between(1, MOST_KEYS),
                columns = random_between(1, 150);
  LinearAttention job = {.queries = random_heads(arena, tokens, queries, rows),
                         .keys = random_heads(arena, tokens, random_between(1, heads), rows),
                         .values = random_heads(arena, tokens, heads, columns),
                         .outputs = random_heads(arena, tokens, max_i64(queries, heads), columns),
                         .scale = 0.3f,
                         .sequences = 2,
                         .starts = starts,
                         .is_value_major = random_bool()};
  if (random_bool()) job.decays = random_heads(arena, tokens, heads, random_bool() ? rows : 1);
  if (random_bool()) job.rates = random_heads(arena, tokens, random_between(1, heads), 1);
  if (random_bool()) job.deltas = random_heads(arena, tokens, heads, columns);
  for (int64_t i = 0; i < tokens * job.keys.stride; i++)
    job.keys.data[i] /= 3;
  return job;
}

static void heads_follow_the_recurrence(void **state) {
  static const float odd[] = {NAN, INFINITY, 1e-42f, 0};
  const Fixture *fixture = *state;
  Arena *arena = fixture->arena;
  for (int set = 0; isa_select(set); set++) {
    for (int round = 0; round < 120; round++) {
      const int64_t first = random_between(0, 3), starts[] = {0, first, first + round % 7};
      LinearAttention job = random_job(arena, starts);
      const int64_t states = 2 * job.values.heads, cells = states * job.keys.size * job.values.size;
      float *past = random_floats(arena, cells);
      past[random_between(0, cells - 1)] = odd[round % COUNT_OF(odd)];
      if (round % 5) job.present = guarded_copy(arena, past, cells);
      if (round % 3) job.past = job.present && random_bool() ? job.present : past;
      linear_attention(fixture->pool, arena, &job);
      for (int64_t i = 0; i < states * job.values.size; i++)
        check_column(&job, job.past ? past : NULL, i / job.values.size, i % job.values.size);
      if (job.present) assert_near(job.present[cells], 7, 0);
      for (int64_t token = 1; token <= starts[2]; token++)
        assert_near(job.outputs.data[token * job.outputs.stride - 1], 7, 0);
      arena_reset(arena);
    }
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(heads_follow_the_recurrence)};
  return cmocka_run_group_tests(tests, fixture_create, fixture_free);
}
