// Deciding which nodes to claim, for the providers that hand ONNX to a vendor's compiler.
#pragma once

#include "gimbal_provider.h"

enum {
  OF_FLOAT = 1 << GIMBAL_FLOAT,
  OF_BOOL = 1 << GIMBAL_BOOL,
  OF_INDICES = 1 << GIMBAL_INT32 | 1 << GIMBAL_INT64,
};

typedef struct {
  const char *operators; // Separated by spaces. NULL ends a table
  unsigned types;        // Of input 0
} ClaimRule;

bool is_operator(const gimbal_node *node, const char *op_types);
// NULL if it is left out or past the end.
const gimbal_operand *node_input(const gimbal_node *node, size_t index);
// NULL if the node does not have it.
const gimbal_attribute *node_attribute(const gimbal_node *node, const char *name);
// Whether any element of an integer attribute differs from `usual`.
bool has_unusual(const gimbal_node *node, const char *name, int64_t usual);
// Whether a string attribute is absent or one of `words`.
bool is_absent_or(const gimbal_node *node, const char *name, const char *words);
// A Resize by nearest or linear interpolation, by sizes or by constant, simple factors, with none
// of the newer attributes.
bool is_plain_resize(const gimbal_node *node);

// Why not, or NULL if a rule lists the operator for its type and all operands are among `types`.
const char *refusal_by_rules(const gimbal_node *node, const ClaimRule *rules, unsigned types);
