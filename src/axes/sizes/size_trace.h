// Follows the sizes that a model was made for through its graph.
//
// Every shape is inferred twice: with those sizes, and with symbols in their place. A size is
// *live* if it depends on such a symbol. Each number in the file that might be a live size gets a
// variable, and the equalities that shape rules demand bind the variables. One that ends up live
// needs an edit. One that nothing binds keeps its number, or raises a doubt if it might mean
// something else.
#pragma once

#include "axes/sizes/opening.h"

// Smaller numbers are everywhere, so it means little if one of them equals a size.
enum { LEAST_TELLING = 7 };

typedef enum {
  FINDING_EDIT,
  FINDING_DOUBT, // The file does not say what other sizes mean
  FINDING_TIED,  // Weights have the size
  FINDING_STOP,  // The analysis could not go on
} FindingKind;

typedef struct {
  FindingKind kind;
  const Node *node; // NULL only for a stop
  const char *why, *remedy;
  unsigned assumption; // That would settle a doubt, or 0
} Finding;
typedef LIST(Finding) FindingList;

// How an axis was put together, outermost or first part first.
typedef struct Layout Layout;
typedef struct {
  Dim size;
  int64_t baked;
  const Layout *layout; // Or NULL
} Part;
struct Layout {
  bool is_sum; // Else a product
  int depth;   // Of the layouts within it
  LIST(Part) parts;
};

typedef enum {
  SITE_TARGET,   // Of a Reshape
  SITE_SIZES,    // Any other list of sizes or bounds
  SITE_CONSTANT, // An operand that no input reaches; the lists are its shape
  SITE_NUMBER,   // A scalar operand that is a size
  SITE_POOL,     // Over the whole map
  SITE_GUARD,    // An input that must have this shape, in which a 0 is any size
} SiteKind;

// An operand that needs an edit if, once the variables are bound, `wanted` is not `written`.
typedef struct {
  SiteKind kind;
  const Node *node;
  int slot, count;
  const Dim *written, *wanted;
  bool is_reciprocal; // Of a number
} Site;

typedef struct {
  const Node *node;
  int64_t baked;
  Dim fallback;        // If nothing binds it
  const char *doubt;   // About that; or NULL
  unsigned assumption; // That lifts the doubt
  bool is_window;      // Only weights and tables can vouch for it
  bool fits_output;    // There is no doubt if an output has this size
  bool is_example;     // Nor if another variable turns out equal, which then gets this fallback
  bool is_bound, fell_back;
  Dim itself, value;
} Variable;

typedef struct {
  bool is_constant; // Neither an input's elements nor a live size reach it
  const Layout *layouts[MAX_RANK];
  const Tensor *contents; // Of a constant, once it was asked for
} ValueNotes;

typedef struct {
  Arena *arena;
  const Opening *opening;
  const int64_t *sizes; // Baked, or samples
  Inference *baked, *live;
  ValueNotes *notes; // By value id
  LIST(Variable) variables;
  ConstraintList postponed;
  int seen_constraints;
  Map layouts;      // By size; for axes whose own was lost on the way
  Map live_numbers; // From what a live size is baked at, to the first such Dim
  LIST(Site) sites; // In graph order, but for numbers
  FindingList findings;
  bool has_ended;    // At a stop or a tie
  const Node *cache; // Appends to an input along a live axis; or NULL
} SizeTrace;

// Every symbol has its size by now, and all shape rules accept those.
Status trace_sizes(const Opening *opening, SizeTrace **created);

// ---- Variables (variables.c)

Dim new_variable(SizeTrace *trace, Variable variable);
// With the bound variables replaced.
Dim resolve(SizeTrace *trace, Dim size);
bool is_live(SizeTrace *trace, Dim size);
bool has_variable(SizeTrace *trace, Dim size);
// For messages, with numbers for the variables.
const char *size_label(SizeTrace *trace, Dim size);
// -1 if it has an unknown in it.
int64_t baked_number(SizeTrace *trace, Dim size);
// Binds a variable, puts the question off, or finds that a live size is pinned.
void equate(SizeTrace *trace, const Node *node, Dim a, Dim b);
// Gives the size's variables their fallbacks.
void settle(SizeTrace *trace, Dim size);
void settle_all(SizeTrace *trace);
// Whether the size, as it was handed out, is a variable that no equality bound.
bool variable_fell_back(SizeTrace *trace, Dim size);

void add_finding(SizeTrace *trace, Finding finding);
// Both take a format.
void add_doubt(SizeTrace *trace, const Node *node, unsigned assumption, const char *format, ...)
    PRINTF_LIKE(4);
void add_stop(SizeTrace *trace, const Node *node, const char *format, ...) PRINTF_LIKE(3);
static inline bool assumes(const SizeTrace *trace, unsigned assumption) {
  return trace->opening->options.assumptions & assumption;
}

// ---- Values (size_trace.c)

// Resolved as far as can be.
const Fact *live_fact(SizeTrace *trace, const Value *value);
static inline const Fact *baked_fact(const SizeTrace *trace, const Value *value) {
  return inference_fact(trace->baked, value);
}
// Accepts NULL.
static inline bool is_constant(const SizeTrace *trace, const Value *value) {
  return value && trace->notes[value->id].is_constant;
}
// The aligned elements of a constant; NULL if they cannot be computed.
const Tensor *constant_contents(SizeTrace *trace, const Value *value);
bool has_live_axis(SizeTrace *trace, const Value *value);
// The live size, among those met so far, that is baked at this number; or NULL.
const Dim *live_size_baked_at(const SizeTrace *trace, int64_t number);
// Of an axis of this size that the node reads or writes; or NULL.
const Layout *layout_near(SizeTrace *trace, const Node *node, Dim size);
void set_layout(SizeTrace *trace, const Value *value, int axis, Dim size, Layout *layout);
// Gives the node's first output these sizes, without asking its rule.
void set_output(SizeTrace *trace, const Node *node, const Dim *dims);
// Runs the node's rule, and equates what it wants equal.
Status visit_as_written(SizeTrace *trace, const Node *node);
// The same, as if the operand held `wanted`; and notes the site.
Status visit_with_sizes(SizeTrace *trace, const Node *node, int slot, const Dim *wanted);
// The elements of a list of integers, or NULL.
const Dim *operand_values(SizeTrace *trace, const Node *node, int slot, int *count);

// ---- Operators

Status visit_reshape(SizeTrace *trace, const Node *node);
Status visit_slice(SizeTrace *trace, const Node *node);
Status visit_split(SizeTrace *trace, const Node *node);
Status visit_resize(SizeTrace *trace, const Node *node);
Status visit_pool(SizeTrace *trace, const Node *node);
// For a convolution or a pool.
void guard_phase(SizeTrace *trace, const Node *node);
// Expand, Tile and ConstantOfShape.
Status visit_repeat(SizeTrace *trace, const Node *node);

// Numbers that may stand for a live size though no shape depends on them (hidden_sizes.c).
void find_hidden_sizes(SizeTrace *trace);
