// A language model's last layer often multiplies by its embedding table, which the file holds once
// or, transposed, twice. The Gather then reads that layer's packed weights, and the table can go.
#include <string.h>

#include "optimize/fusion/matrix_passes.h"

enum { FEWEST_ELEMENTS = 1 << 16, BAND_ROWS = 64 };

// Packing flushes the subnormals of floats and may scale them, which is exact away from both ends.
static inline bool survives_packing(uint32_t bits, ElementType type) {
  const uint32_t magnitude = (type == TYPE_BF16 ? bits << 16 : bits) & INT32_MAX;
  return type == TYPE_F16 ? (bits & 0x7fff) <= 0x7c00
                          : !magnitude || magnitude - (67U << 23) < 120U << 23;
}

static inline __attribute__((always_inline)) bool
band_matches(const Tensor *table, const Tensor *weights, bool transposed, int64_t first, int size) {
  const int64_t rows = table->dims[0], depth = table->dims[1],
                end = min_i64(first + BAND_ROWS, rows);
  const int64_t row_step = transposed ? depth : 1, term_step = transposed ? 1 : rows;
  bool matches = true;
  for (int64_t k = 0; k < depth && matches; k++)
    for (int64_t row = first; row < end; row++) {
      uint32_t own = 0, other = 0;
      memcpy(&own, (const char *)table->data + (row * depth + k) * size, size);
      memcpy(&other, (const char *)weights->data + (row * row_step + k * term_step) * size, size);
      matches &= own == other && survives_packing(own, table->type);
    }
  return matches;
}

static bool holds_table(const Model *model, const Tensor *weights, bool transposed,
                        const Tensor *table) {
  if (weights->type != table->type || weights->rank != 2 ||
      weights->dims[!transposed] != table->dims[0] || weights->dims[transposed] != table->dims[1])
    return false;
  bool matches = true;
  for (int64_t row = 0; matches && row < table->dims[0]; row += BAND_ROWS)
    matches = table->type == TYPE_F32 ? band_matches(table, weights, transposed, row, 4)
                                      : band_matches(table, weights, transposed, row, 2);
  model_release_pages(model, table);
  return matches;
}

static const Node *find_tied_product(const Rewriter *rewriter, const Tensor *table) {
  FOR_EACH_NODE(node, rewriter->graph) {
    if (!is_matrix_product(node) && !node_is_in(node, DOMAIN_INTERNAL, "Linear")) continue;
    const Value *weights = node->inputs[1];
    if (value_constant(weights) && node_real(node, "alpha", 1) == 1 &&
        holds_table(rewriter->model, weights->halves ? weights->halves : weights->initializer,
                    node_integer(node, "transB", 0) != 0, table))
      return node;
  }
  return NULL;
}

static bool looks_up_embeddings(Rewriter *rewriter, const Node *node) {
  if (!node_is(node, "Gather") || !inference_operation(rewriter->inference, node)) return false;
  const Tensor *table = value_constant(node->inputs[0]);
  return table && table->rank == 2 && table->count >= FEWEST_ELEMENTS &&
         type_in(table->type, TYPE_BIT(TYPE_F32) | TYPES_HALF) &&
         node_integer(node, "axis", 0) == 0 && rewrite_fact(rewriter, node->outputs[0])->rank >= 0;
}

// From a cache file, only the rows that are looked up take any memory, and nothing need be
// compared.
Status tie_embeddings(Rewriter *rewriter) {
  if (rewriter->options->tuning.maps_weights) return OK;
  Map products = {rewriter->options->scratch}; // From a table's id: its product, or else the table
  FOR_EACH_NODE(node, rewriter->graph) {
    if (!looks_up_embeddings(rewriter, node)) continue;
    Value *table = node->inputs[0];
    void *found = map_get_bytes(&products, &table->id, sizeof table->id);
    if (!found) found = (void *)find_tied_product(rewriter, table->initializer);
    map_set_bytes(&products, &table->id, sizeof table->id, found ? found : table);
    if (!found || found == table) continue;
    const Node *product = found;
    Node *tied = graph_add_node(rewriter->graph, node,
                                (NodeSpec){"TiedGather", DOMAIN_INTERNAL, node,
                                           INPUTS(node->inputs[1], product->inputs[1])});
    node_set_integer(tied, "transB", node_integer(product, "transB", 0) != 0);
    node_set_integer(tied, "to", table->initializer->type);
    TRY(rewrite_replace(rewriter, node->outputs[0], tied));
  }
  return OK;
}
