// Products with the constant blocks of DequantizePacked. Their levels and scales go to the kernels
// for 4 and 8 bits, so that the weights never become floats.
#include <math.h>

#include "ops/quantized/gguf.h"
#include "optimize/integer/passes.h"
#include "optimize/portable/passes.h"

const Node *constant_unpacker(Rewriter *rewriter, const Value *real) {
  const Node *node = producer_if(real, "DequantizePacked");
  return node && value_constant(node->inputs[0]) && fact_is_concrete(rewrite_fact(rewriter, real))
             ? node
             : NULL;
}

// As DequantizedMatMul takes them.
typedef struct {
  const GgufFormat *format;
  const uint8_t *bytes;
  Tensor *levels, *scales, *zeros; // The last only if the format has minima
} Unpacking;

// Turns scale * level - minimum into scale * (level - zero), and returns that zero point.
static float find_zero_point(GgufBlock *block, int run, int length) {
  if (block->scales[run] != 0) return block->minima[run] / block->scales[run];
  block->scales[run] = -block->minima[run];
  for (int i = 0; i < length; i++)
    block->levels[run * length + i] = 1;
  return 0;
}

static void unpack_blocks(void *context, int64_t begin, int64_t end, int worker) {
  const Unpacking *job = context;
  const GgufFormat *format = job->format;
  const int runs = format->elements / format->run, bits = type_bits(job->levels->type);
  const int bytes = format->elements * bits / 8;
  GgufBlock block;
  for (int64_t index = begin; index < end; index++) {
    gguf_decode(format, job->bytes + index * format->bytes, &block);
    for (int run = 0; run < runs; run++) {
      if (job->zeros)
        ((float *)job->zeros->data)[index * runs + run] = find_zero_point(&block, run, format->run);
      ((float *)job->scales->data)[index * runs + run] = block.scales[run];
    }
    const uint8_t *from = (const uint8_t *)block.levels;
    uint8_t *to = (uint8_t *)job->levels->data + index * bytes;
    for (int64_t i = 0; i < bytes; i++)
      to[i] = bits == 8 ? from[i] : (uint8_t)((from[2 * i] & 15) | from[2 * i + 1] << 4);
  }
}

static bool is_finite(const Tensor *floats) {
  for (int64_t i = 0; floats && i < floats->count; i++)
    if (!isfinite(((const float *)floats->data)[i])) return false;
  return true;
}

// False if there is no room, or if the product would not give the infinities of the plain one.
static bool unpack(Rewriter *rewriter, const Node *node, Unpacking *job) {
  const GgufFormat *format = gguf_format(node_attribute(node, "format")->string.bytes);
  const Tensor *packed = value_constant(node->inputs[0]);
  const Tensor shape = fact_shaped(rewrite_fact(rewriter, node->outputs[0]));
  const bool fits_4_bits = format->low.bits + format->high.bits <= 4 && !format->table;
  const ElementType type = !fits_4_bits ? TYPE_I8 : format->has_minima ? TYPE_U4 : TYPE_I4;
  const int64_t runs[] = {shape.dims[0], shape.dims[1] / format->run};
  if (!shape.count || !constants_have_room(rewriter, type_bytes(type, shape.count))) return false;
  Arena *arena = rewriter->options->weights;
  *job = (Unpacking){.format = format,
                     .bytes = packed->data,
                     .levels = tensor_new(arena, type, 2, shape.dims),
                     .scales = tensor_new(arena, TYPE_F32, 2, runs),
                     .zeros = format->has_minima ? tensor_new(arena, TYPE_F32, 2, runs) : NULL};
  pool_run_ranges(rewriter->options->pool, shape.count / format->elements, 256, unpack_blocks, job);
  model_release_pages(rewriter->model, packed);
  return is_finite(job->scales) && is_finite(job->zeros);
}

static Status fuse_packed_product(Rewriter *rewriter, Node *node) {
  LinearLayer layer;
  if (match_quantized_layer(rewriter, node, &layer)) return OK;
  skip_transpose(&layer);
  const Node *unpacker = constant_unpacker(rewriter, layer.weights);
  Unpacking job;
  if (unpacker && !layer.transposed)
    rewrite_decline(rewriter, node, "its blocks do not run along K");
  if (!unpacker || !layer.transposed || !unpack(rewriter, unpacker, &job)) return OK;
  absorb_bias(rewriter, QUANTIZED_BIAS_RANK, &layer);
  Graph *graph = rewriter->graph;
  Value *levels = graph_add_constant(graph, layer.weights->name, job.levels);
  Value *scales = graph_add_constant(graph, "scales", job.scales);
  Value *zeros = job.zeros ? graph_add_constant(graph, "zero_points", job.zeros) : NULL;
  Node *fused =
      graph_add_node(graph, layer.result->producer,
                     (NodeSpec){"DequantizedMatMul", DOMAIN_INTERNAL, node,
                                INPUTS(layer.input, levels, scales, zeros, NULL, layer.bias)});
  node_set_integer(fused, "transB", true);
  node_set_integer(fused, "block_size", job.format->run);
  return rewrite_replace(rewriter, layer.result, fused);
}

Status fuse_packed_weights(Rewriter *rewriter) {
  FOR_EACH_NODE(node, rewriter->graph)
    if (is_matrix_product(node) && inference_operation(rewriter->inference, node))
      TRY(fuse_packed_product(rewriter, node));
  return OK;
}
