// The functions of gimbal_operator.h
#include <string.h>

#include "api/handles.h"
#include "custom/builtin.h"
#include "platform/library.h"

typedef struct {
  gimbal_options *options;
  const gimbal_operator *op;
} Addition;

static Status add_operator(void *context) {
  const Addition *addition = context;
  const gimbal_operator *op = addition->op;
  if (op->version != GIMBAL_OPERATOR_VERSION)
    return fail(UNSUPPORTED, "an operator is of version %d, but this Gimbal takes version %d",
                op->version, GIMBAL_OPERATOR_VERSION);
  if (!op->op_type || !op->compute)
    return fail(INVALID_ARGUMENT, "an operator needs `op_type` and `compute`");
  Arena *arena = addition->options->arena;
  gimbal_operator *copy = arena_copy(arena, op, sizeof *op);
  copy->op_type = arena_string(arena, op->op_type);
  const bool is_standard = !op->domain || !strcmp(op->domain, "ai.onnx");
  copy->domain = is_standard ? DOMAIN_ONNX : arena_string(arena, op->domain);
  PUSH(arena, addition->options->session.operators, copy);
  return OK;
}

gimbal_error *gimbal_options_add_operator(gimbal_options *options, const gimbal_operator *op) {
  return guarded(add_operator, &(Addition){options, op});
}

gimbal_error *gimbal_options_load_operators(gimbal_options *options, const char *path) {
  void *address;
  TRY(status_prefix(status_recode(library_load(path, "gimbal_operator_entry", &address), FAILED),
                    "the library of operators cannot be loaded: "));
  if (!address)
    return fail(INVALID_FILE,
                "\"%s\" has no function gimbal_operator_entry. A library that was written for ONNX "
                "Runtime is loaded from Python, or through ONNX Runtime's C API",
                path);
  const gimbal_operator *(*entry)(size_t index) = address, *op;
  const int count = options->session.operators.count;
  Status status = OK;
  for (size_t index = 0; !status && (op = entry(index)); index++)
    status = gimbal_options_add_operator(options, op);
  if (status) options->session.operators.count = count;
  return status_suffix(status, ", in \"%s\"", path);
}

static Status check_builtin(Arena *scratch, void *node) {
  return builtin_parse(scratch, node, &(Operation){0});
}

gimbal_error *gimbal_builtin_check(const gimbal_custom_node *node) {
  return with_scratch(check_builtin, (void *)node);
}
