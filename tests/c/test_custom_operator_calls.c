// gimbal_operator.h from a program, and what its services do when memory runs out.
#include <string.h>

#include "gimbal_operator.h"
#include "session_support.h"

static int live_states, calls_begun, calls_ended;

static bool create(void *user, const gimbal_custom_node *node, void **state,
                   gimbal_failure *failure) {
  live_states++;
  *state = node->inputs[1].data;
  return true;
}

static void release(void *state) { live_states--; }

// Gives the input plus its constant as numbers, and the same as strings.
static bool add_and_spell(const float *constant, gimbal_call *call, gimbal_failure *failure) {
  const gimbal_array *x = &call->node.inputs[0];
  gimbal_array sum = *x, texts = *x;
  texts.type = GIMBAL_STRING;
  if (!(sum.data = call->output(call, 0, GIMBAL_FLOAT, x->shape, x->rank, failure)) ||
      !(texts.data = call->output(call, 1, GIMBAL_STRING, x->shape, x->rank, failure)))
    return false;
  float *copy = call->allocate(call, 1 << 20, failure);
  if (!copy) return false;
  *copy = *constant;
  const gimbal_array terms[] = {*x, {"term", GIMBAL_FLOAT, .data = copy, .count = 1}};
  const gimbal_array to = {"to", GIMBAL_INT64, .data = &(int64_t){GIMBAL_STRING}, .count = 1};
  gimbal_custom_node node = {.op_type = "Add",
                             .opset = 17,
                             .inputs = terms,
                             .outputs = &sum,
                             .input_count = 2,
                             .output_count = 1};
  if (!call->run_builtin(call, &node, failure)) return false;
  node.op_type = "Cast";
  node.attributes = &to;
  node.inputs = &sum;
  node.outputs = &texts;
  node.attribute_count = node.input_count = 1;
  return call->run_builtin(call, &node, failure);
}

static bool compute(void *state, gimbal_call *call, gimbal_failure *failure) {
  calls_begun++;
  const bool is_done = add_and_spell(state, call, failure);
  calls_ended++;
  return is_done;
}

// It has the name of a built-in operator, which takes other operands.
static const gimbal_operator mine = {
    GIMBAL_OPERATOR_VERSION, "ai.onnx",          "Relu",
    .create = create,        .compute = compute, .release = release};

static Status build(Arena *arena, void *context, Model **built) {
  static const DeclaredAxis axes[] = {{2}};
  static const Declared pair = {KIND_TENSOR, TYPE_F32, 1, axes};
  Graph *graph = (*built = model_new(arena))->graph;
  model_set_opset(*built, DOMAIN_ONNX, 17);
  Value *x = graph_add_input(graph, "x", &pair);
  Value *half =
      graph_add_constant(graph, "half", tensor_of(arena, TYPE_F32, 0, NULL, &(float){.5F}));
  Node *node = graph_add_node(graph, NULL, (NodeSpec){"Relu", INPUTS(x, half), .output_count = 2});
  graph_add_output(graph, "sum", node->outputs[0], NULL);
  graph_add_output(graph, "texts", node->outputs[1], NULL);
  return OK;
}

static Status run_and_compare(const gimbal_session *session) {
  gimbal_value *x, *outputs[2] = {NULL, NULL};
  float numbers[] = {-1, 2};
  TRY(gimbal_value_wrap(GIMBAL_FLOAT, (int64_t[]){2}, 1, numbers, sizeof numbers, &x));
  Status status =
      gimbal_session_run(session, NULL, NULL, (const gimbal_value *[]){x}, 1, NULL, outputs, 2);
  if (!status) {
    assert_true(*(float *)gimbal_value_data(outputs[0]) == -.5F);
    assert_string_equal(gimbal_value_string(outputs[1], 1, NULL), "2.5");
  }
  gimbal_value_free(x);
  gimbal_value_free(outputs[0]);
  gimbal_value_free(outputs[1]);
  return status;
}

static Status open_and_run(void) {
  gimbal_model *model = NULL;
  gimbal_options *options = NULL;
  gimbal_session *session = NULL;
  Status status = model_handle_new(NULL, build, NULL, &model);
  if (!status) status = gimbal_options_new(&options);
  if (!status) status = gimbal_options_set(options, GIMBAL_THREADS, 1);
  if (!status) status = gimbal_options_add_operator(options, &mine);
  if (!status) status = gimbal_session_new(model, options, &session);
  gimbal_options_free(options);
  gimbal_model_free(model);
  if (!status) status = run_and_compare(session);
  if (status && session) assert_ok(run_and_compare(session));
  gimbal_session_free(session);
  return status;
}

static void fail_each(long (*fail_after)(long count)) {
  for (long spared = 0, left = -1; left < 0; spared++) {
    fail_after(spared);
    Status status = open_and_run();
    left = fail_after(-1);
    if (status && (left >= 0 || status_code(status) != OUT_OF_MEMORY)) assert_ok(status);
    status_free(status);
    assert_int_equal(live_states, 0);
    assert_int_equal(calls_ended, calls_begun);
  }
  assert_true(calls_begun > 10);
}

static void nothing_jumps_through_an_operator(void **state) {
  fail_each(arena_fail_after);
  fail_each(memory_fail_after);
}

static void assert_refused(Status status, StatusCode code, const char *mention) {
  assert_non_null(status);
  assert_int_equal(status_code(status), code);
  assert_non_null(strstr(status_message(status), mention));
  status_free(status);
}

static void what_cannot_work_is_refused(void **state) {
  gimbal_options *options;
  assert_ok(gimbal_options_new(&options));
  gimbal_operator op = mine;
  op.version++;
  assert_refused(gimbal_options_add_operator(options, &op), UNSUPPORTED, "version 2");
  op = (gimbal_operator){GIMBAL_OPERATOR_VERSION, .op_type = "Idle"};
  assert_refused(gimbal_options_add_operator(options, &op), INVALID_ARGUMENT, "compute");
  gimbal_options_free(options);

  const gimbal_array operand = {"x"}, alpha = {"alpha", GIMBAL_FLOAT};
  gimbal_custom_node node = {"", "Elu", "", 17, &alpha, &operand, &operand, 0, 1, 1};
  assert_ok(gimbal_builtin_check(&node));
  node.attribute_count = 1;
  assert_refused(gimbal_builtin_check(&node), INVALID_ARGUMENT, "alpha");
  node.domain = DOMAIN_INTERNAL;
  assert_refused(gimbal_builtin_check(&node), UNSUPPORTED, "private");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(nothing_jumps_through_an_operator),
      cmocka_unit_test(what_cannot_work_is_refused),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
