// Custom operators: nodes that a session hands to your code.
//
// A program adds its operators to the options of a session. A shared library exports
// gimbal_operator_entry instead, and needs nothing of Gimbal but these headers.
//
// A function that can fail returns false or NULL, and writes its reason into the failure. Gimbal
// adds the node's name. No exception may leave your functions, and nothing jumps through them.
#ifndef GIMBAL_OPERATOR_H
#define GIMBAL_OPERATOR_H

#include "gimbal_provider.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { GIMBAL_OPERATOR_VERSION = 1 };

// An element of an array of strings. The bytes of an empty one may be NULL.
typedef struct {
  const char *bytes;
  size_t size;
} gimbal_string;

// An input, an output or an attribute, as far as it is known.
typedef struct {
  const char *name; // NULL for an input or output that the node leaves out
  gimbal_type type; // GIMBAL_UNDEFINED if not known
  int rank;         // -1 if not known
  // A negative number stands for a size that differs from run to run. Copy it from an input to say
  // that an output has the same size there. -1 says nothing.
  int64_t shape[GIMBAL_MAX_RANK];
  void *data;   // The elements, or NULL. Only those of outputs may be written
  size_t count; // How many there are in `data`
  // An attribute is of GIMBAL_FLOAT, GIMBAL_INT64 or GIMBAL_STRING, with rank 0 or as a list with
  // rank 1, unless it is a tensor.
  bool is_tensor;
} gimbal_array;

typedef struct {
  const char *name, *op_type, *domain;
  int opset;
  const gimbal_array *attributes, *inputs, *outputs;
  size_t attribute_count, input_count, output_count;
} gimbal_custom_node;

// One node in one run. It ends when `compute` returns, and until then any thread may use it.
typedef struct gimbal_call gimbal_call;
struct gimbal_call {
  gimbal_custom_node node; // Its inputs have their types, shapes and elements
  // Makes an output, once, and returns its uninitialized elements. Strings start empty, and their
  // bytes are copied after `compute` returns.
  void *(*output)(gimbal_call *call, size_t index, gimbal_type type, const int64_t *shape, int rank,
                  gimbal_failure *failure);
  // Memory that lasts until the outputs' strings have been copied.
  void *(*allocate)(gimbal_call *call, size_t bytes, gimbal_failure *failure);
  // Covers 0 to `count` with ranges, on the session's threads, and returns when all are done.
  void (*parallel_for)(gimbal_call *call, size_t count,
                       void (*task)(void *context, size_t begin, size_t end), void *context);
  // Runs one of Gimbal's own operators. Each output has the type, the count and the memory for its
  // result.
  bool (*run_builtin)(gimbal_call *call, const gimbal_custom_node *node, gimbal_failure *failure);
};

typedef struct gimbal_operator {
  int version; // GIMBAL_OPERATOR_VERSION
  const char *domain, *op_type;
  int since;  // Of those with one name, the latest that the model's opset has reached is taken
  void *user; // For the next two functions, which are called only while a session is being made

  // Optional, and called any number of times. Checks a node, and fills in what can be told of its
  // outputs, which start with the types that the file declares. Runs are held to that.
  bool (*describe)(void *user, const gimbal_custom_node *node, gimbal_array *outputs,
                   gimbal_failure *failure);
  // Optional, and called once for each node. `*state` starts as `user`. The node, with the elements
  // of its constant inputs, lasts as long as the state.
  bool (*create)(void *user, const gimbal_custom_node *node, void **state, gimbal_failure *failure);
  // Makes the outputs. Runs that overlap call it at once, with the same state.
  bool (*compute)(void *state, gimbal_call *call, gimbal_failure *failure);
  void (*release)(void *state); // Optional
} gimbal_operator;

// What a library of operators exports: each of them, and NULL past the end.
GIMBAL_API const gimbal_operator *gimbal_operator_entry(size_t index);

// Sessions look for a node's operator among these first. The struct and its names are copied.
GIMBAL_API gimbal_error *gimbal_options_add_operator(gimbal_options *options,
                                                     const gimbal_operator *op);
// Adds all those of a library, which stays loaded for good.
GIMBAL_API gimbal_error *gimbal_options_load_operators(gimbal_options *options, const char *path);
// Whether `run_builtin` knows the node's operator, and accepts its attributes and operand counts.
GIMBAL_API gimbal_error *gimbal_builtin_check(const gimbal_custom_node *node);

#ifdef __cplusplus
}
#endif

#endif
