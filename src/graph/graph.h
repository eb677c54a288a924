// The IR. Read its fields freely, but change them only through graph/edit.h, which keeps the lists
// of uses right and tells the writer what was touched. Everything lives in the model's arena.
#pragma once

#include "base/map.h"
#include "platform/mapping.h"
#include "tensor/tensor.h"

typedef struct Model Model;
typedef struct Graph Graph;
typedef struct Node Node;
typedef struct Value Value;

#define DOMAIN_ONNX "" // The reader turns "ai.onnx" into this
#define DOMAIN_ML "ai.onnx.ml"
#define DOMAIN_MICROSOFT "com.microsoft"
#define DOMAIN_INTERNAL "gimbal" // Made by CPU passes; never read from a file, never saved

// How deep graphs may lie within graphs, types within types, and calls within functions.
enum { MAX_NESTING = 64 };

// Each `source` below is the message's bytes in the file, and each `edited` says that they no
// longer describe it. The writer copies what is untouched, and the fields that it does not know.

// Fixed (size >= 0), a symbol, or unspecified.
typedef struct {
  int64_t size;
  const char *symbol, *denotation; // Or NULL
} DeclaredAxis;

// A type as the file states it. Never changed in place.
typedef struct Declared {
  ValueKind kind;
  ElementType type; // Of a tensor's elements or a map's keys
  int rank;         // -1 without a shape
  const DeclaredAxis *axes;
  const struct Declared *element; // What a sequence, map or optional holds
  Bytes source;
  const char *denotation; // Such as "IMAGE", or NULL
  bool is_sparse;         // Inside the engine it is dense all the same
} Declared;

// One reading of a value: input `slot` of a node, which may be in a nested graph, or, where `node`
// is NULL, output `slot` of `graph`.
typedef struct Use {
  Node *node;
  Graph *graph;
  int slot;
  struct Use *next, *previous;
} Use;

struct Value {
  const char *name;
  int id; // From 1 and below Model.value_limit, for side tables. Copies keep it
  Graph *graph;
  Node *producer; // NULL for an input or an initializer
  int slot;       // Among the producer's outputs
  Use *uses;
  bool is_input;
  // The contents, or for an input the default. Above 4 kB they may be misaligned, in the file.
  const Tensor *initializer;
  // Or NULL: the float16 or bfloat16 constant that a float one was widened from. If only operators
  // that pack it read the float one, that has no elements.
  const Tensor *halves;
  const Declared *declared;           // An input's type, or what value_info claims; may be NULL
  const struct ValueStorage *storage; // How the file kept the above
};

// ONNX's numbers.
typedef enum {
  ATTRIBUTE_FLOAT = 1,
  ATTRIBUTE_INT,
  ATTRIBUTE_STRING,
  ATTRIBUTE_TENSOR, // Sparse tensors are read as dense ones
  ATTRIBUTE_GRAPH,
  ATTRIBUTE_FLOATS,
  ATTRIBUTE_INTS,
  ATTRIBUTE_STRINGS,
  ATTRIBUTE_TYPE = 13,
  ATTRIBUTE_OTHER, // Lists of tensors, graphs or types, which no operator takes
} AttributeKind;

typedef struct {
  const char *name;
  AttributeKind kind;
  int64_t count; // Of a list
  union {
    float real;
    int64_t integer;
    String string;
    const Tensor *tensor; // Aligned, except in a Constant node
    Graph *graph;
    const float *reals;
    const int64_t *integers;
    const String *strings;
    const Declared *type;
  };
  const char *reference; // In a function: the caller's attribute that gives the value
  Bytes source;
} Attribute;

// A node of the user's file. It survives every rewrite, for errors, profiles and repairs.
typedef struct NodeOrigin {
  const char *name, *op_type;
  const char *output;              // Its first, by which a node without a name is known
  int id;                          // Of the node in the faithful model
  const struct NodeOrigin *caller; // For a node of a function, the call that was inlined
} NodeOrigin;

struct Node {
  const char *name, *op_type, *domain, *overload;
  int opset; // The version of its domain in force; 0 if that is not imported
  int id;    // From 1 and below Model.node_limit. Copies keep it
  const NodeOrigin *origin;
  const struct Operation *delegate; // If set, runs the node instead of an operator. Not copied
  int input_count, output_count, attribute_count;
  Value **inputs, **outputs; // NULL where an optional one is left out
  Use *input_uses;
  Attribute *attributes;
  Graph *graph; // NULL once removed
  Node *next, *previous;
  Bytes source;
  bool edited;
};

// An output keeps its name whichever value feeds it, so rewrites need not care.
typedef struct {
  const char *name;
  Value *value;
  const Declared *declared; // May be NULL
  Use *use;
  Bytes source;
  bool edited;
} GraphOutput;

// A nested graph reads the values of the graphs around it directly.
struct Graph {
  Model *model;
  Node *owner; // NULL for the main graph and for a function
  const char *name, *description;
  LIST(Value *) inputs;
  LIST(Value *) initializers;
  LIST(GraphOutput) outputs;
  Node *first, *last;
  const struct GraphStorage *storage;
  Bytes source;
  bool edited;
};

typedef struct {
  const char *domain;
  int version;
} Opset;

typedef struct {
  const char *name, *domain, *overload;
  Graph *body;
  LIST(Attribute) defaults;
  LIST(Opset) opsets;
  Bytes source;
} Function;

typedef struct {
  const char *key, *value;
} Property;

struct Model {
  Arena *arena;
  Graph *graph;
  int64_t ir_version, version;
  const char *producer, *producer_version, *domain, *description; // Empty if absent
  const char *path;                                               // NULL if parsed from memory
  LIST(Opset) opsets;
  LIST(Function) functions;
  LIST(Property) properties;
  LIST(Bytes) mappings;          // The mapped files, or caller's memory, that initializers are in
  LIST(const char *) data_files; // The paths of its external data
  bool has_supplied_data;        // Some external data came from the caller, and is in no file
  Map names, node_names;         // Every value name and node name in use
  int value_limit, node_limit;
  int last_suffix; // That made a name unique
  Bytes source;
  bool edited;
};

// The current node or use may be removed; the next one must stay.
#define FOR_EACH_NODE(node, graph)                                                                 \
  /* NOLINTNEXTLINE(bugprone-macro-parentheses) */                                                 \
  for (Node *node = (graph)->first, *node##_next; node && (node##_next = node->next, true);        \
       (node) = node##_next)
#define FOR_EACH_USE(use, value)                                                                   \
  /* NOLINTNEXTLINE(bugprone-macro-parentheses) */                                                 \
  for (Use *use = (value)->uses, *use##_next; use && (use##_next = use->next, true);               \
       (use) = use##_next)

// NULL if left out or past the end.
static inline Value *node_input(const Node *node, int index) {
  return index < node->input_count ? node->inputs[index] : NULL;
}
static inline Value *node_output(const Node *node, int index) {
  return index < node->output_count ? node->outputs[index] : NULL;
}
// The contents if no run can change them. Accepts NULL.
static inline const Tensor *value_constant(const Value *value) {
  return value && !value->is_input ? value->initializer : NULL;
}

// Both accept NULL.
bool node_is(const Node *node, const char *op_type); // In the default domain
bool node_is_in(const Node *node, const char *domain, const char *op_type);

const Attribute *node_attribute(const Node *node, const char *name);
// The fallback stands in for an attribute that is absent or of another kind.
int64_t node_integer(const Node *node, const char *name, int64_t fallback);
float node_real(const Node *node, const char *name, float fallback);
const char *node_string(const Node *node, const char *name, const char *fallback);

// The graphs among the attributes, in their order.
int node_body_count(const Node *node);
Graph *node_body(const Node *node, int index);

typedef LIST(Value *) ValueList;
// The values of enclosing graphs that `graph` reads at any depth, each once.
ValueList graph_captures(Arena *arena, const Graph *graph);

// The node that reads the value, if that is its only use and in the same graph.
Node *value_sole_reader(const Value *value);
// 0 if the domain is not imported.
int model_opset(const Model *model, const char *domain);
// Drops the pages of a tensor that lies in a mapped file from resident memory.
void model_release_pages(const Model *model, const Tensor *tensor);
// The outcome of work that has read the model, or an error in its place if one of the model's
// files has been written since it was loaded.
Status model_check_files(const Model *model, Status outcome);

// `node "/attn/Transpose_2" (Transpose)`, or `the Transpose node that makes "y"`, with the function
// calls that it is in. Names are made printable.
const char *origin_describe(Arena *arena, const NodeOrigin *origin);
// Appends ` in ` and that description to an error. Allocates from no arena, and passes OK through.
Status status_in_node(Status status, const Node *node);
// "tensor(float)", "seq(map(int64,tensor(float)))"
const char *declared_type_format(Arena *arena, const Declared *declared);
// "[batch,3,?]", or "[...]" without a shape
const char *declared_shape_format(Arena *arena, const Declared *declared);
// Both accept NULL.
Declared *declared_copy(Arena *arena, const Declared *declared);
bool declared_equal(const Declared *a, const Declared *b);
