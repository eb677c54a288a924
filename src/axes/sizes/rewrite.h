// Carries out a size trace on a copy of the faithful model, in standard ONNX at its own opset.
#pragma once

#include "axes/sizes/size_trace.h"
#include "axes/trace/diagnosis.h"
#include "graph/edit.h"

typedef LIST(Misdeclaration) MisdeclarationList;

// Adds a finding for each edit, and for each constant that cannot be made again. The result lives
// in `arena`, and is of no use unless all findings are edits.
Status rewrite_sizes(Arena *arena, SizeTrace *trace, Model **rewritten,
                     MisdeclarationList *declarations);

// ---- For the files of this folder

typedef struct {
  Arena *arena; // The model's. What it does not keep goes into the trace's
  SizeTrace *trace;
  Model *model;
  Node **nodes;   // By id
  Value **values; // By id
  Node *node;     // Being edited; new nodes go in front of it
  Map computed, remade;
  const char *fault;  // Why the present edit cannot be written; or NULL
  bool is_score_bias; // The present constant goes into a Softmax
} Rewriter;

// New nodes and constants (new_nodes.c). After a fault their results are placeholders.
Value *new_node(Rewriter *rewriter, NodeSpec spec);
Value *new_binary(Rewriter *rewriter, const char *op_type, Value *a, Value *b);
Value *new_cast(Rewriter *rewriter, Value *value, ElementType from, ElementType to);
Value *new_concat(Rewriter *rewriter, Value *const *values, int count, int axis);
// Copies the tensor, in that type.
Value *new_constant(Rewriter *rewriter, const Tensor *tensor, ElementType type);
Value *new_integers(Rewriter *rewriter, const int64_t *numbers, int64_t count);
// These sizes, computed from the inputs' shapes: as a list, as a scalar, and counted up to.
Value *new_sizes(Rewriter *rewriter, const Dim *sizes, int count);
Value *new_size(Rewriter *rewriter, Dim size);
// 0, 1, 2... along one axis of a tensor of that rank.
Value *new_positions(Rewriter *rewriter, Dim size, int rank, int axis);

// The shape that a constant should have.
typedef struct {
  Dim sizes[MAX_RANK];
  const Layout *layouts[MAX_RANK];
} Form;

typedef struct {
  Value *value;        // NULL if it cannot be made
  const char *kind;    // Such as "a causal mask". Without a value: what forbids cropping, or NULL
  const char *remedy;  // NULL for simply making it at the live size
  unsigned assumption; // That would let it be made
} Remade;

// A constant of the working copy in another form (remake.c).
Remade remake_constant(Rewriter *rewriter, const Value *constant, const Form *form);
// By a formula that gives every one of its present elements (formulas.c, and waves.c for sines).
Remade remake_by_formula(Rewriter *rewriter, const Tensor *tensor, const Form *form);
Remade remake_waves(Rewriter *rewriter, const Tensor *tensor, Dim size, int axis);
// Whether the size has one symbol at most, and whether rows were laid end to end in it.
bool is_linear(SizeTrace *trace, Dim size);
bool has_product(const Layout *layout);
// The axes along which the form is not a number; returns how many.
int open_axes(const Form *form, int rank, int *axes);
