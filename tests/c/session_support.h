// For tests of the base layer and of whole sessions.
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#undef fail

#include "api/handles.h"
#include "graph/edit.h"

#define assert_ok(expression)                                                                      \
  do {                                                                                             \
    Status checked = (expression);                                                                 \
    assert_string_equal(checked ? status_message(checked) : "", "");                               \
  } while (0)

static inline int make_arena(void **state) { return arena_create((Arena **)state) != OK; }
static inline int free_arena(void **state) {
  arena_free(*state);
  return 0;
}
#define arena_test(test) cmocka_unit_test_setup_teardown(test, make_arena, free_arena)

enum { SAMPLE_WIDTH = 96 };

// For x of [batch,SAMPLE_WIDTH] and w = 2 * identity: y = relu(x @ w) + x @ w @ w, and `where`
// lists the elements of y that are not zero. So it has two branches, and a shape that depends on
// data.
static inline Status build_sample(Arena *arena, void *context, Model **built) {
  static const DeclaredAxis axes[] = {{-1, "batch"}, {SAMPLE_WIDTH}};
  static const Declared rows = {KIND_TENSOR, TYPE_F32, 2, axes};
  Model *model = *built = model_new(arena);
  model_set_opset(model, DOMAIN_ONNX, 17);
  Graph *graph = model->graph;
  Tensor *weights = tensor_new(arena, TYPE_F32, 2, (int64_t[]){SAMPLE_WIDTH, SAMPLE_WIDTH});
  for (int i = 0; i < weights->count; i++)
    ((float *)weights->data)[i] = i % (SAMPLE_WIDTH + 1) ? 0 : 2;

#define ADD(op, ...) graph_add_node(graph, NULL, (NodeSpec){op, INPUTS(__VA_ARGS__)})->outputs[0]
  Value *x = graph_add_input(graph, "x", &rows), *w = graph_add_constant(graph, "w", weights);
  Value *doubled = ADD("MatMul", x, w);
  Value *left = ADD("Relu", doubled), *right = ADD("MatMul", doubled, w);
  Value *y = ADD("Add", left, right);
  graph_add_output(graph, "y", y, &rows);
  graph_add_output(graph, "where", ADD("NonZero", y), NULL);
#undef ADD
  return OK;
}

static inline float sample_input(int64_t index) { return (float)(index % 3 - 1); }

static inline bool sample_is_right(gimbal_value *const outputs[2], int64_t rows) {
  const float *y = gimbal_value_data(outputs[0]);
  for (int64_t i = 0; i < rows * SAMPLE_WIDTH; i++)
    if (y[i] != sample_input(i) * (sample_input(i) > 0 ? 6 : 4)) return false;
  return gimbal_value_shape(outputs[1])[1] == rows * SAMPLE_WIDTH / 3 * 2;
}

// Runs the sample on that many rows, and fails if the answer is wrong.
static inline Status run_sample_with(const gimbal_session *session,
                                     const gimbal_run_options *options, int64_t rows) {
  gimbal_value *x, *outputs[2] = {NULL, NULL};
  TRY(gimbal_value_new(GIMBAL_FLOAT, (int64_t[]){rows, SAMPLE_WIDTH}, 2, &x));
  for (int64_t i = 0; i < rows * SAMPLE_WIDTH; i++)
    ((float *)gimbal_value_data(x))[i] = sample_input(i);
  Status status =
      gimbal_session_run(session, options, NULL, (const gimbal_value *[]){x}, 1, NULL, outputs, 2);
  if (!status && !sample_is_right(outputs, rows)) status = fail(FAILED, "wrong answer");
  gimbal_value_free(x);
  gimbal_value_free(outputs[0]);
  gimbal_value_free(outputs[1]);
  return status;
}

static inline Status run_sample(const gimbal_session *session, int64_t rows) {
  return run_sample_with(session, NULL, rows);
}

static inline Status open_sample(int threads, bool parallel, gimbal_session **session) {
  gimbal_model *model = NULL;
  gimbal_options *options = NULL;
  Status status = model_handle_new(NULL, build_sample, NULL, &model);
  if (!status) status = gimbal_options_new(&options);
  if (!status) status = gimbal_options_set(options, GIMBAL_THREADS, threads);
  if (!status) status = gimbal_options_set(options, GIMBAL_INTER_THREADS, threads);
  if (!status) status = gimbal_options_set(options, GIMBAL_PARALLEL, parallel);
  if (!status) status = gimbal_session_new(model, options, session);
  gimbal_options_free(options);
  gimbal_model_free(model);
  return status;
}
