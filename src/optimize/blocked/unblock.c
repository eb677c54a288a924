// Each blocked image becomes the planar one that it stands for, without the channels that only fill
// its last block. Nodes and values keep their ids, so that verdicts still apply to the file.
#include "optimize/blocked/unblock.h"

#include "base/text.h"
#include "graph/edit.h"
#include "ops/core/operator.h"
#include "optimize/blocked/filters.h"
#include "platform/cpu.h"
#include "tensor/convert.h"

#include <string.h>

// A convolution reads blocked images only if their true channels are a multiple of this.
enum { CHANNEL_MULTIPLE = 4 };

// What is shared by the images that must have the same number of channels.
typedef struct Channels {
  struct Channels *joined; // If set, that one speaks for this
  int64_t stored;          // In whole blocks; 0 if no filter tells
  int64_t needed;          // By their readers
  bool keeps_all;
} Channels;

typedef struct {
  Arena *scratch, *weights;
  Channels **channels; // By value id; NULL unless the value is blocked
  LIST(Node *) nodes;  // To be rewritten, in order
  BlockClues clues;
  int block;
} Unblocking;

static bool is_blocked_node(const Node *node, const char *op_type) {
  return node_is_in(node, DOMAIN_BLOCKED, op_type);
}

static Channels *channels_of(const Unblocking *job, const Value *value) {
  Channels *channels = value ? job->channels[value->id] : NULL;
  for (; channels && channels->joined; channels = channels->joined)
    if (channels->joined->joined) channels->joined = channels->joined->joined;
  return channels;
}

static int64_t kept_count(const Channels *channels) {
  return channels->keeps_all || !channels->needed ? channels->stored : channels->needed;
}

static Status note_stored(Channels *channels, int64_t count) {
  if (count && channels->stored && count != channels->stored)
    return fail(INVALID_MODEL, "a blocked image has %lld channels, but must have %lld",
                (long long)channels->stored, (long long)count);
  if (count) channels->stored = count;
  return OK;
}

static Status require_blocked(const Unblocking *job, const Node *node, int index) {
  if (channels_of(job, node->inputs[index])) return OK;
  return fail(UNSUPPORTED, "input %d is not an image that ReorderInput or a blocked Conv has made",
              index);
}

// Output 0 has the channels of this input.
static Status share_channels(Unblocking *job, const Node *node, int index) {
  TRY(require_blocked(job, node, index));
  Channels *input = channels_of(job, node->inputs[index]),
           *output = channels_of(job, node->outputs[0]);
  if (input == output) return OK;
  input->keeps_all |= output->keeps_all;
  output->joined = input;
  return note_stored(input, output->stored);
}

static BlockedFilter filter_of(const Unblocking *job, const Node *conv) {
  const Tensor *tensor = value_constant(conv->inputs[1]);
  return (BlockedFilter){tensor, channels_of(job, conv->inputs[0]) && tensor->dims[1] > 1};
}

static bool is_depthwise(const Node *conv) {
  const int64_t *dims = value_constant(conv->inputs[1])->dims;
  return dims[1] == 1 && node_integer(conv, "group", 1) == dims[0];
}

static Status survey_convolution(Unblocking *job, const Node *node) {
  const Tensor *weights = value_constant(node_input(node, 1)),
               *bias = value_constant(node_input(node, 2));
  if (!weights || weights->type != TYPE_F32 || weights->rank != 4 || !weights->count ||
      (node_input(node, 2) && (!bias || bias->rank != 1 || bias->count != weights->dims[0])))
    return fail(UNSUPPORTED, "a blocked Conv needs a constant filter of floats with four axes, and "
                             "a constant bias, if any, for each of its output channels");
  const BlockedFilter filter = filter_of(job, node);
  const int64_t groups = node_integer(node, "group", 1), inputs = weights->dims[1];
  if (weights->dims[0] % SMALL_BLOCK || (filter.blocks_inputs && inputs % SMALL_BLOCK) ||
      groups < 1 || weights->dims[0] % groups)
    return fail(INVALID_MODEL,
                "a filter of shape %s in %lld groups has no whole blocks of channels",
                dims_format(job->scratch, weights->dims, 4), (long long)groups);
  gather_filter_clues(filter, &job->clues);
  Channels *input = channels_of(job, node->inputs[0]), *output = channels_of(job, node->outputs[0]);
  output->stored = weights->dims[0];
  if (groups > 1 || inputs >= LARGE_BLOCK) TRY(require_blocked(job, node, 0));
  if (input) TRY(note_stored(input, inputs * groups));
  if (is_depthwise(node))
    TRY(share_channels(job, node, 0));
  else if (input && groups > 1)
    input->keeps_all = output->keeps_all = true;
  return node_input(node, 3) ? share_channels(job, node, 3) : OK;
}

// For a sum that broadcasts, the block gets an axis of its own, and then loses it again.
static bool splits_or_joins_blocks(Unblocking *job, const Node *node) {
  const Tensor *target = node_is(node, "Reshape") ? value_constant(node_input(node, 1)) : NULL;
  if (!target || target->type != TYPE_I64 || target->count < 4 || target->count > 5) return false;
  for (int axis = 0; axis < 4; axis++)
    if (tensor_integer_at(target, axis) != -(axis == 1)) return false;
  if (target->count == 4) return true;
  const int64_t block = tensor_integer_at(target, 4);
  job->clues.needs_small |= block == SMALL_BLOCK;
  job->clues.needs_large |= block == LARGE_BLOCK;
  return block == SMALL_BLOCK || block == LARGE_BLOCK;
}

// An ordinary node that reads a blocked image.
static Status survey_reader(Unblocking *job, Node *node) {
  if (splits_or_joins_blocks(job, node)) {
    PUSH(job->scratch, job->nodes, node);
    return share_channels(job, node, 0);
  }
  const Operator *op = operator_find(node->domain, node->op_type, node->opset);
  const bool joins = node_is(node, "Concat") && node_integer(node, "axis", 0) == 1;
  if (!joins && !(op && op->flags & OP_ELEMENTWISE && !node->delegate))
    return fail(UNSUPPORTED,
                "it reads an image in blocks of channels, which needs a ReorderOutput");
  for (int i = 0; i < node->input_count; i++) {
    const Tensor *constant = value_constant(node->inputs[i]);
    if (!node->inputs[i] || (!joins && constant && constant->count == 1)) continue;
    TRY(joins ? require_blocked(job, node, i) : share_channels(job, node, i));
    if (joins) channels_of(job, node->inputs[i])->keeps_all = true;
  }
  channels_of(job, node->outputs[0])->keeps_all |= joins;
  return OK;
}

static bool is_known(const Node *node) {
  static const char *const op_types[] = {"ReorderInput",  "ReorderOutput",    "Conv",
                                         "Upsample",      "MaxPool",          "AveragePool",
                                         "GlobalMaxPool", "GlobalAveragePool"};
  for (int i = 0; i < COUNT_OF(op_types); i++)
    if (is_blocked_node(node, op_types[i])) return node->opset == 1;
  return false;
}

static Status survey_node(Unblocking *job, Node *node) {
  bool reads_blocks = false;
  for (int i = 0; i < node->input_count; i++)
    reads_blocks |= channels_of(job, node->inputs[i]) != NULL;
  if (!is_known(node) && !reads_blocks) return OK;
  if (!node_input(node, 0) || node->output_count != 1 || !node->outputs[0])
    return fail(INVALID_MODEL, "a node on blocked images needs an input and exactly one output");
  if (!is_blocked_node(node, "ReorderOutput"))
    job->channels[node->outputs[0]->id] = NEW(job->scratch, Channels);
  if (!is_known(node)) return survey_reader(job, node);

  PUSH(job->scratch, job->nodes, node);
  if (is_blocked_node(node, "Conv")) return survey_convolution(job, node);
  if (is_blocked_node(node, "ReorderOutput")) return require_blocked(job, node, 0);
  if (!is_blocked_node(node, "ReorderInput")) return share_channels(job, node, 0);
  return reads_blocks ? fail(UNSUPPORTED, "its input is in blocks already") : OK;
}

static Status survey_graph(Unblocking *job, Graph *graph) {
  FOR_EACH_NODE(node, graph) {
    TRY(status_in_node(survey_node(job, node), node));
    for (int body = 0; body < node_body_count(node); body++)
      TRY(survey_graph(job, node_body(node, body)));
  }
  for (int i = 0; i < graph->outputs.count; i++)
    if (channels_of(job, graph->outputs.items[i].value))
      return fail(
          UNSUPPORTED,
          "the output \"%s\" is an image in blocks of channels, which needs a ReorderOutput",
          printable(job->scratch, graph->outputs.items[i].name));
  return OK;
}

static Status note_output_channels(Unblocking *job, const Node *node) {
  Channels *channels = channels_of(job, node->inputs[0]);
  const int64_t count = node_integer(node, "channels", 0);
  if (count < 1 || (channels->stored && count > channels->stored))
    return fail(INVALID_MODEL, "channels is %lld, which the image does not have", (long long)count);
  channels->needed = max_i64(channels->needed, count);
  job->clues.pads_large |= channels->stored - count >= SMALL_BLOCK;
  return OK;
}

// ONNX Runtime takes every file to be from the machine that reads it.
static Status choose_block(Unblocking *job, const Log *log) {
  if (job->clues.needs_small && job->clues.needs_large)
    return fail(INVALID_MODEL,
                "some nodes of " DOMAIN_BLOCKED " have blocks of 8 channels, and others of 16");
  job->block = block_size_from(&job->clues);
  bool has_filters = false;
  for (int i = 0; i < job->nodes.count; i++)
    has_filters |= is_blocked_node(job->nodes.items[i], "Conv");
  if (job->block || !has_filters) return OK;
  const CpuFeatures features = cpu_description()->features;
  if (!(features & CPU_AVX2))
    return fail(UNSUPPORTED,
                "the filters of " DOMAIN_BLOCKED
                " are in blocks of 8 or 16 channels, and the file does "
                "not show which: use the model as it was before ONNX Runtime optimized it");
  job->block = features & CPU_AVX512 ? LARGE_BLOCK : SMALL_BLOCK;
  if (log)
    log_message(log, LOG_WARNING,
                "the file does not show whether the filters of " DOMAIN_BLOCKED
                " are in blocks of 8 or 16 "
                "channels. Like ONNX Runtime, Gimbal takes %d on this processor: the results are "
                "wrong if the model "
                "was saved on one %s AVX-512",
                job->block, job->block == LARGE_BLOCK ? "without" : "with");
  return OK;
}

static void note_weighted_channels(Unblocking *job, const Node *conv) {
  const BlockedFilter filter = filter_of(job, conv);
  if (!filter.blocks_inputs) return;
  Channels *channels = channels_of(job, conv->inputs[0]);
  const int64_t count = max_i64(weighted_inputs(filter, job->block), 1);
  channels->needed = max_i64(channels->needed, round_up(count, CHANNEL_MULTIPLE));
}

static Value *add_list(const Unblocking *job, const Node *node, const char *name, ElementType type,
                       int64_t count, const void *elements) {
  return graph_add_constant(node->graph, name, tensor_of(job->weights, type, 1, &count, elements));
}

static void rewrite_convolution(Unblocking *job, Node *node) {
  const BlockedFilter filter = filter_of(job, node);
  const int64_t outputs = kept_count(channels_of(job, node->outputs[0]));
  const bool trims_inputs = filter.blocks_inputs && node_integer(node, "group", 1) == 1;
  const int64_t inputs =
      trims_inputs ? kept_count(channels_of(job, node->inputs[0])) : filter.tensor->dims[1];
  if (is_depthwise(node)) node_set_integer(node, "group", outputs);
  node_set_input(
      node, 1,
      graph_add_constant(node->graph, node->inputs[1]->name,
                         plain_filter(job->weights, filter, job->block, outputs, inputs)));
  model_release_pages(node->graph->model, filter.tensor);
  const Tensor *bias = value_constant(node_input(node, 2));
  if (bias && bias->count != outputs)
    node_set_input(node, 2,
                   add_list(job, node, node->inputs[2]->name, bias->type, outputs, bias->data));
  if (node->input_count <= 3 && !node_attribute(node, "activation")) {
    node_set_operator(node, DOMAIN_ONNX, "Conv");
    return;
  }
  if (!model_opset(node->graph->model, DOMAIN_MICROSOFT))
    model_set_opset(node->graph->model, DOMAIN_MICROSOFT, 1);
  node_set_operator(node, DOMAIN_MICROSOFT, "FusedConv");
}

// Puts a new node between this one and its image.
static Node *add_step(Node *node, const char *op_type) {
  Node *step =
      graph_add_node(node->graph, node, (NodeSpec){op_type, .like = node, INPUTS(node->inputs[0])});
  node_set_input(node, 0, step->outputs[0]);
  return step;
}

// The optimizer drops the Slice where it can tell that it takes all.
static void take_channels(const Unblocking *job, Node *node, int64_t count) {
  static const char *const names[] = {"starts", "ends", "axes"};
  const int64_t numbers[] = {0, count, 1};
  Node *slice = add_step(node, "Slice");
  for (int i = 0; i < COUNT_OF(names); i++)
    if (slice->opset < 10)
      node_set_integers(slice, names[i], &numbers[i], 1);
    else
      node_set_input(slice, i + 1, add_list(job, node, names[i], TYPE_I64, 1, &numbers[i]));
}

static void rewrite_reorder(Unblocking *job, Node *node) {
  const bool channels_last = node_integer(node, "channels_last", 0);
  if (is_blocked_node(node, "ReorderInput")) {
    const Channels *channels = channels_of(job, node->outputs[0]);
    if (channels_last)
      node_set_integers(add_step(node, "Transpose"), "perm", (int64_t[]){0, 3, 1, 2}, 4);
    if (kept_count(channels) != channels->stored) take_channels(job, node, kept_count(channels));
  } else {
    const int64_t count = node_integer(node, "channels", 0);
    if (kept_count(channels_of(job, node->inputs[0])) != count) take_channels(job, node, count);
    if (channels_last)
      node_set_integers(add_step(node, "Transpose"), "perm", (int64_t[]){0, 2, 3, 1}, 4);
    node_remove_attribute(node, "channels");
  }
  node_remove_attribute(node, "channels_last");
  node_set_operator(node, DOMAIN_ONNX, "Identity");
}

static Status rewrite_upsample(Unblocking *job, Node *node) {
  const char *transformation = "coordinate_transformation_mode";
  const Attribute *factors = node_attribute(node, "scales");
  if (!factors || factors->kind != ATTRIBUTE_INTS || factors->count != 4 ||
      factors->integers[0] != 1 || factors->integers[1] != 1 || node->input_count > 1)
    return fail(INVALID_MODEL,
                "it takes one input, and four integers as scales, of which the first two are 1");
  const float scales[] = {1, 1, (float)factors->integers[2], (float)factors->integers[3]};
  const bool is_asymmetric = !strcmp(node_string(node, transformation, "asymmetric"), "asymmetric");
  node_remove_attribute(node, "scales");
  const int opset = model_opset(node->graph->model, DOMAIN_ONNX);
  node_set_operator(node, DOMAIN_ONNX, opset < 10 && is_asymmetric ? "Upsample" : "Resize");
  if (opset < 11 && is_asymmetric) {
    node_remove_attribute(node, transformation);
  } else {
    node->opset = (int)max_i64(opset, 11);
    if (is_asymmetric) node_set_string(node, transformation, "asymmetric");
    node_set_string(node, "nearest_mode", "floor");
    node_set_input(node, 1, add_list(job, node, "roi", TYPE_F32, 0, scales));
  }
  if (node->opset < 9)
    node_set_attribute(node, (Attribute){"scales", ATTRIBUTE_FLOATS, 4, .reals = scales});
  else
    node_set_input(node, node->input_count, add_list(job, node, "scales", TYPE_F32, 4, scales));
  return OK;
}

static Status rewrite_node(Unblocking *job, Node *node) {
  if (is_blocked_node(node, "Upsample")) return rewrite_upsample(job, node);
  if (is_blocked_node(node, "Conv")) {
    rewrite_convolution(job, node);
  } else if (is_blocked_node(node, "ReorderInput") || is_blocked_node(node, "ReorderOutput")) {
    rewrite_reorder(job, node);
  } else if (node_is(node, "Reshape")) {
    node_truncate_inputs(node, 1);
    node_remove_attribute(node, "allowzero");
    node_set_operator(node, DOMAIN_ONNX, "Identity");
  } else {
    node_set_operator(node, DOMAIN_ONNX, node->op_type);
  }
  return OK;
}

static Status unblock(Unblocking *job, Model *model, const Log *log) {
  TRY(survey_graph(job, model->graph));
  Node *const *nodes = job->nodes.items;
  const int count = job->nodes.count;
  if (!count) return OK;
  for (int i = 0; i < count; i++)
    if (is_blocked_node(nodes[i], "ReorderOutput"))
      TRY(status_in_node(note_output_channels(job, nodes[i]), nodes[i]));
  TRY(choose_block(job, log));
  for (int i = 0; i < count; i++)
    if (is_blocked_node(nodes[i], "Conv")) note_weighted_channels(job, nodes[i]);
  if (!model_opset(model, DOMAIN_ONNX)) model_set_opset(model, DOMAIN_ONNX, 13);
  for (int i = 0; i < count; i++)
    TRY(status_in_node(rewrite_node(job, nodes[i]), nodes[i]));
  return OK;
}

Status unblock_channels(Model *model, Arena *weights, const Log *log, bool *changed) {
  if (!model_opset(model, DOMAIN_BLOCKED)) return OK;
  Arena *scratch = arena_child(weights);
  Unblocking job = {scratch, weights, NEW_ARRAY(scratch, Channels *, model->value_limit)};
  Status status = unblock(&job, model, log);
  if (changed && job.nodes.count) *changed = true;
  arena_free(scratch);
  return status;
}
