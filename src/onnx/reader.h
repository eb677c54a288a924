// What the parts of the reader share. Each function checks the message that it is given.
#pragma once

#include "base/text.h"
#include "graph/graph.h"
#include "onnx/onnx.h"
#include "onnx/schema.h"
#include "platform/mapping.h"

typedef struct {
  Arena *arena, *scratch;
  Model *model;       // NULL for a lone tensor
  const char *folder; // Of external data; NULL if there can be none
  Map data_files;     // From real paths to their Bytes
  Map opsets;         // From domains to the Opset in force
  bool in_function;
  int64_t expanded_bytes;   // Of sparse tensors made dense so far
  const Supplies *supplies; // May be NULL
} Reader;

// The names that a graph defines, within those of the graphs around it.
typedef struct Scope {
  Graph *graph;
  Map values;
  const struct Scope *outer;
  int depth;
} Scope;

// A copy. `what` is "a node's name", for the error about a zero byte.
Status read_name(Reader *reader, Bytes bytes, const char *what, const char **name);
// The same, with "ai.onnx" turned into DOMAIN_ONNX.
Status read_domain(Reader *reader, Bytes bytes, const char **domain);
// Copies each field with the tag. `strings` has room for them.
void read_strings(Reader *reader, Bytes message, uint32_t tag, String *strings);
// Refuses a number that names no element type.
Status read_element_type(uint64_t number, ElementType *type);

typedef struct {
  const char *name;
  const Tensor *tensor;
  bool is_external;
} StoredTensor;

// Raw elements above 4 kB stay where they are, possibly misaligned.
Status read_tensor(Reader *reader, Bytes message, StoredTensor *stored);
Status read_sparse_tensor(Reader *reader, Bytes message, StoredTensor *stored);
// The part of an external file that a TensorProto names, or what the caller has supplied for it.
// `stored` has its name, type and shape.
Status read_external_data(Reader *reader, Bytes message, const StoredTensor *stored, Bytes *data);

// NULL for a message that states no type.
Status read_type(Reader *reader, Bytes message, const Declared **declared);

// Leaves the nodes of a graph attribute to the caller: `*body` is its message.
Status read_attribute(Reader *reader, Bytes message, Attribute *attribute, Bytes *body);

// `outer` is NULL for the main graph, and `owner` also for a function's default attribute.
Status read_graph(Reader *reader, Bytes message, const Scope *outer, Node *owner, Graph **result);
// From a FunctionProto.
Status read_function_body(Reader *reader, Bytes message, Graph **body);

enum { ORT_HEADER_BYTES = 8 }; // All that is_ort_format looks at
bool is_ort_format(Bytes bytes);
// Replaces the bytes of an `.ort` file by those of the same model in ONNX, in the reader's arena.
Status translate_ort_format(Reader *reader, Bytes *bytes);

// For file_map_payloads.
BytesList find_payloads(Arena *arena, Bytes model);

// What the bytes are, if they are something that people take for a model: "a zip archive, ...".
const char *identify_file(Bytes bytes);
