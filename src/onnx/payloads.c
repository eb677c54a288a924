// Finds the elements of the large tensors in a model's bytes, before those have been checked.
#include "onnx/reader.h"

// Each payload takes two of the process's mappings, of which it may have about 65,000.
enum { SMALLEST_PAYLOAD = 32 << 10, MOST_PAYLOADS = 4096 };

typedef enum { IN_MODEL, IN_GRAPH, IN_NODE, IN_ATTRIBUTE, IN_TENSOR, IN_PAYLOAD } Place;

typedef struct {
  Arena *arena;
  size_t smallest;
  BytesList found;
} Search;

static void search_message(Search *search, Bytes message, Place place, int depth) {
  static const struct {
    Place from;
    uint32_t tag;
    Place to;
  } steps[] = {
      {IN_MODEL, TAG_MODEL_GRAPH, IN_GRAPH},
      {IN_GRAPH, TAG_GRAPH_INITIALIZER, IN_TENSOR},
      {IN_GRAPH, TAG_GRAPH_NODE, IN_NODE},
      {IN_NODE, TAG_NODE_ATTRIBUTE, IN_ATTRIBUTE},
      {IN_ATTRIBUTE, TAG_ATTRIBUTE_TENSOR, IN_TENSOR},
      {IN_ATTRIBUTE, TAG_ATTRIBUTE_GRAPH, IN_GRAPH},
      {IN_TENSOR, TAG_TENSOR_RAW, IN_PAYLOAD},
      {IN_TENSOR, (TAG_TENSOR_FLOATS & ~7) | WIRE_BYTES, IN_PAYLOAD},
  };
  if (place == IN_PAYLOAD) PUSH(search->arena, search->found, message);
  if (place == IN_PAYLOAD || depth > 3 * MAX_NESTING) return;
  FOR_EACH_FIELD(field, message) {
    for (int i = 0; field.bytes.size >= search->smallest && i < COUNT_OF(steps); i++)
      if (steps[i].from == place && steps[i].tag == field.tag)
        search_message(search, field.bytes, steps[i].to, depth + 1);
  }
}

BytesList find_payloads(Arena *arena, Bytes model) {
  Search search = {arena, max_i64(SMALLEST_PAYLOAD, (int64_t)model.size / MOST_PAYLOADS)};
  // An `.ort` file is checked as it is translated, so none of its body needs a private copy.
  if (is_ort_format(model))
    PUSH(arena, search.found,
         (Bytes){model.data + ORT_HEADER_BYTES, model.size - ORT_HEADER_BYTES});
  else
    search_message(&search, model, IN_MODEL, 0);
  return search.found;
}
