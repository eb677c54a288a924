// All the beams of a search attend to the same source. Where only MultiHeadAttention reads the
// caches of its keys and values, BeamAttention takes over, and the search keeps them once for each
// entry. For Whisper they are most of what a step reads besides the weights.
#include "ops/generation/decoder.h"
#include "optimize/fusion/matrix_passes.h"

enum { KEY = 1, VALUE, PAST_KEY = 6 };

static bool is_cross_cache(const Graph *decoder, const DecoderLayout *layout, const Value *value) {
  for (int i = 0; i < layout->feed_count; i++)
    if (decoder->inputs.items[i] == value) return layout->feeds[i].kind == FEED_CROSS_CACHE;
  return false;
}

static bool only_attends(const Graph *decoder, const DecoderLayout *layout, const Use *use) {
  const Node *node = use->node;
  if (!node_is_in(node, DOMAIN_MICROSOFT, "MultiHeadAttention") || node->delegate ||
      (use->slot != KEY && use->slot != VALUE))
    return false;
  for (int i = PAST_KEY; i < node->input_count; i++)
    if (node->inputs[i]) return false;
  for (int i = 1; i < node->output_count; i++)
    if (node->outputs[i]) return false;
  return is_cross_cache(decoder, layout, node_input(node, KEY)) &&
         is_cross_cache(decoder, layout, node_input(node, VALUE));
}

static void share_in_search(Rewriter *rewriter, const Node *search, const DecoderLayout *layout) {
  const Graph *decoder = node_body(search, layout->decoder);
  LIST(Node *) readers = {0};
  for (int i = 0; i < layout->feed_count; i++) {
    if (layout->feeds[i].kind != FEED_CROSS_CACHE) continue;
    FOR_EACH_USE(use, decoder->inputs.items[i]) {
      if (!only_attends(decoder, layout, use)) {
        rewrite_decline(rewriter, search, "more than attention reads a cross-attention cache");
        return;
      }
      if (use->slot == KEY) PUSH(rewriter->options->scratch, readers, use->node);
    }
  }
  for (int i = 0; i < readers.count; i++) {
    node_set_operator(readers.items[i], DOMAIN_INTERNAL, "BeamAttention");
    rewriter->changed = true;
  }
}

Status share_cross_caches(Rewriter *rewriter) {
  FOR_EACH_NODE(node, rewriter->graph) {
    const Operation *operation = inference_operation(rewriter->inference, node);
    const DecoderLayout *layout = operation ? search_layout(operation) : NULL;
    if (layout) share_in_search(rewriter, node, layout);
  }
  return OK;
}
