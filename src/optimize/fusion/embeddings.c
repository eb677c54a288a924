// An embedding table is large, and a run reads little of it, so a session avoids a copy of its own.
//
// A language model's last layer often multiplies by the table, which the file holds once or,
// transposed, twice. The Gather then reads that layer's packed weights. Another table that lies in
// a data file stays there.
#include <string.h>

#include "ops/movement/copy.h"
#include "ops/movement/transpose.h"
#include "optimize/fusion/matrix_passes.h"

enum {
  FEWEST_ELEMENTS = 1 << 16,
  FEWEST_FILE_BYTES = 16 << 20,
  FEWEST_ROW_BYTES = 512, // Each row from a file costs a system call
  BAND_ROWS = 256,        // Of a table, compared while they are in the cache
  RELEASED_BYTES = 4 << 20,
};

typedef uint16_t Words __attribute__((vector_size(16)));

// Packing flushes the subnormals of floats and may scale them, which is exact away from both ends.
// Gives ones for the elements that may not survive it.
static inline Words endangered(Words words, ElementType type) {
  typedef int32_t Floats __attribute__((vector_size(16)));
  typedef int16_t Halves __attribute__((vector_size(16)));
  const Floats wide = (Floats)words & INT32_MAX;
  const Halves narrow = (Halves)words & INT16_MAX;
  if (type == TYPE_F32) return (Words)((wide != 0) & ((wide < 67 << 23) | (wide >= 187 << 23)));
  if (type == TYPE_F16) return (Words)(narrow > 0x7c00);
  return (Words)((narrow != 0) & ((narrow < 67 << 7) | (narrow >= 187 << 7)));
}

static bool survives_packing(const char *elements, int64_t bytes, ElementType type) {
  Words found = {0}, words;
  int64_t done = 0;
  for (; done + (int64_t)sizeof words <= bytes; done += sizeof words) {
    memcpy(&words, elements + done, sizeof words);
    found |= endangered(words, type);
  }
  words = (Words){0};
  memcpy(&words, elements + done, bytes - done);
  found |= endangered(words, type);
  uint64_t any[2];
  memcpy(any, &found, sizeof any);
  return !(any[0] | any[1]);
}

// Whether some rows of the table are these rows of the weights, or if not `transposed` columns.
static bool band_matches(const Tensor *table, const Tensor *weights, bool transposed, int64_t first,
                         int64_t rows, Tensor *buffer) {
  const int64_t depth = table->dims[1], start = type_bytes(table->type, first * depth);
  const char *other = (const char *)weights->data + start;
  if (!transposed) {
    StridedCopy copy;
    copy_begin(&copy, first, 0);
    copy_add_source_axis(&copy, rows, 1);
    copy_add_source_axis(&copy, depth, table->dims[0]);
    strided_copy(NULL, &copy, weights, buffer);
    other = buffer->data;
  }
  return memcmp((const char *)table->data + start, other, type_bytes(table->type, rows * depth)) ==
         0;
}

// With `weights`, the table must also be their columns. Its pages are released along the way.
static bool can_be_unpacked(const Rewriter *rewriter, const Tensor *table, const Tensor *weights,
                            bool transposed) {
  Arena *arena = arena_child(rewriter->options->scratch);
  const int64_t depth = table->dims[1], band_rows = min_i64(BAND_ROWS, table->dims[0]);
  Tensor *buffer =
      weights ? tensor_new(arena, table->type, 1, &(int64_t){band_rows * depth}) : NULL;
  Tensor seen = {.kind = KIND_TENSOR, .type = table->type, .data = table->data};
  bool matches = true;
  for (int64_t row = 0; matches && row < table->dims[0]; row += band_rows) {
    const int64_t rows = min_i64(band_rows, table->dims[0] - row);
    char *band = (char *)table->data + type_bytes(table->type, row * depth);
    const int64_t bytes = type_bytes(table->type, rows * depth);
    matches = survives_packing(band, bytes, table->type) &&
              (!weights || band_matches(table, weights, transposed, row, rows, buffer));
    seen.count += rows * depth;
    if (tensor_bytes(&seen) < RELEASED_BYTES) continue;
    model_release_pages(rewriter->model, &seen);
    seen.data = band + bytes;
    seen.count = 0;
  }
  model_release_pages(rewriter->model, &seen);
  if (weights) model_release_pages(rewriter->model, weights);
  arena_free(arena);
  return matches;
}

static bool holds_table(const Rewriter *rewriter, const Tensor *weights, bool transposed,
                        const Tensor *table) {
  if (weights->type != table->type || weights->rank != 2 ||
      weights->dims[!transposed] != table->dims[0] || weights->dims[transposed] != table->dims[1])
    return false;
  const bool is_table = transposed && weights->data == table->data;
  return can_be_unpacked(rewriter, table, is_table ? NULL : weights, transposed);
}

static bool multiplies_plainly(const Node *node) {
  return (is_matrix_product(node) || is_fused_product(node) ||
          node_is_in(node, DOMAIN_INTERNAL, "Linear")) &&
         value_constant(node->inputs[1]) && node_real(node, "alpha", 1) == 1;
}

static const Node *find_tied_product(const Rewriter *rewriter, const Tensor *table) {
  FOR_EACH_NODE(node, rewriter->graph) {
    if (!multiplies_plainly(node)) continue;
    const Value *weights = node->inputs[1];
    if (holds_table(rewriter, weights->halves ? weights->halves : weights->initializer,
                    node_integer(node, "transB", 0) != 0, table))
      return node;
  }
  return NULL;
}

// Accepts NULL.
static bool is_large_matrix(const Tensor *tensor) {
  return tensor && tensor->rank == 2 && tensor->count >= FEWEST_ELEMENTS &&
         type_in(tensor->type, TYPE_BIT(TYPE_F32) | TYPES_HALF);
}

// Accepts NULL.
static bool gathers_rows(Rewriter *rewriter, const Node *node) {
  return node_is(node, "Gather") && inference_operation(rewriter->inference, node) &&
         node_integer(node, "axis", 0) == 0 && rewrite_fact(rewriter, node->outputs[0])->rank >= 0;
}

static Status gather_from_weights(Rewriter *rewriter, Node *gather, Value *weights,
                                  bool transposed) {
  Node *tied = graph_add_node(
      gather->graph, gather,
      (NodeSpec){"TiedGather", DOMAIN_INTERNAL, gather, INPUTS(gather->inputs[1], weights)});
  node_set_integer(tied, "transB", transposed);
  node_set_integer(tied, "to", rewrite_fact(rewriter, gather->outputs[0])->type);
  return rewrite_replace(rewriter, gather->outputs[0], tied);
}

// From a cache file, only the rows that are looked up take any memory, and nothing need be
// compared.
Status tie_embeddings(Rewriter *rewriter) {
  if (rewriter->options->tuning.maps_weights) return OK;
  Map products = {rewriter->options->scratch}; // From a table's id: its product, or else the table
  FOR_EACH_NODE(node, rewriter->graph) {
    if (!gathers_rows(rewriter, node) || !is_large_matrix(value_constant(node->inputs[0])))
      continue;
    Value *table = node->inputs[0];
    void *found = map_get_bytes(&products, &table->id, sizeof table->id);
    if (!found) found = (void *)find_tied_product(rewriter, table->initializer);
    map_set_bytes(&products, &table->id, sizeof table->id, found ? found : table);
    if (!found || found == table) continue;
    const Node *product = found;
    TRY(gather_from_weights(rewriter, node, product->inputs[1],
                            node_integer(product, "transB", 0) != 0));
  }
  return OK;
}

// Whether a node of the graph gathers the value's rows, or else multiplies by it.
static bool is_read(Rewriter *rewriter, const Value *value, bool by_gather) {
  FOR_EACH_USE(use, value) {
    const bool suits = by_gather ? gathers_rows(rewriter, use->node) && use->slot == 0
                                 : node_is(use->node, "MatMul") && use->slot == 1;
    if (suits && use->node->graph == rewriter->graph) return true;
  }
  return false;
}

// For the transpose of a table.
static Status multiply_by_table(Rewriter *rewriter, const Node *transpose) {
  FOR_EACH_USE(use, transpose->outputs[0]) {
    Node *product = use->node;
    if (!node_is(product, "MatMul") || use->slot != 1 || product->graph != rewriter->graph)
      continue;
    Node *fused = graph_add_node(rewriter->graph, product,
                                 (NodeSpec){"FusedMatMul", DOMAIN_MICROSOFT, product,
                                            INPUTS(product->inputs[0], transpose->inputs[0])});
    node_set_integer(fused, "transB", 1);
    TRY(rewrite_replace(rewriter, product->outputs[0], fused));
  }
  return OK;
}

// For the transpose of a layer's weights.
static Status gather_columns(Rewriter *rewriter, const Node *transpose) {
  Value *weights = transpose->inputs[0];
  if (!can_be_unpacked(rewriter, weights->initializer, NULL, false)) return OK;
  FOR_EACH_USE(use, transpose->outputs[0])
    if (gathers_rows(rewriter, use->node) && use->slot == 0 && use->node->graph == rewriter->graph)
      TRY(gather_from_weights(rewriter, use->node, weights, false));
  return OK;
}

Status skip_tied_transposes(Rewriter *rewriter) {
  FOR_EACH_NODE(node, rewriter->graph) {
    if (!node_is(node, "Transpose") || !inference_operation(rewriter->inference, node) ||
        !is_large_matrix(value_constant(node->inputs[0])) ||
        rewrite_fact(rewriter, node->outputs[0])->rank != 2)
      continue;
    int64_t perm[2];
    read_permutation(node, 2, perm);
    if (perm[0] != 1) continue;
    if (is_read(rewriter, node->inputs[0], true))
      TRY(multiply_by_table(rewriter, node));
    else if (is_read(rewriter, node->inputs[0], false) && is_read(rewriter, node->outputs[0], true))
      TRY(gather_columns(rewriter, node));
  }
  return OK;
}

// ONNX Runtime reads data files while it runs too, so their owners already leave them alone.
static bool lies_in_data_file(const Model *model, const Tensor *tensor) {
  for (int i = 0; i < model->mappings.count; i++) {
    const Bytes file = model->mappings.items[i];
    if (file.data != model->source.data &&
        (uintptr_t)tensor->data - (uintptr_t)file.data < file.size)
      return mapping_place(tensor->data, &(int64_t){0}) != NULL;
  }
  return false;
}

Status leave_embeddings_in_files(Rewriter *rewriter) {
  if (rewriter->options->tuning.maps_weights) return OK;
  FOR_EACH_NODE(node, rewriter->graph) {
    const Tensor *table = gathers_rows(rewriter, node) ? value_constant(node->inputs[0]) : NULL;
    if (!is_large_matrix(table) || tensor_bytes(table) < FEWEST_FILE_BYTES ||
        type_bytes(table->type, table->dims[1]) < FEWEST_ROW_BYTES ||
        !lies_in_data_file(rewriter->model, table))
      continue;
    Node *reader = graph_add_node(
        rewriter->graph, node,
        (NodeSpec){"FileGather", DOMAIN_INTERNAL, node, INPUTS(node->inputs[1], node->inputs[0])});
    TRY(rewrite_replace(rewriter, node->outputs[0], reader));
  }
  return OK;
}
