// ONNX Runtime's operators on weights that are quantized in blocks.
#include <stdio.h>
#include <string.h>

#include "gpu/operators/operators.h"

#include "gpu/kernels/quantized_arguments.h"

enum { WIDE = 8, MOST_LANES = 64 };
// Writing the weights out and reading them again moves several times their bytes, which two passes
// of four rows do not.
enum { MOST_DIRECT_ROWS = 8 };
enum { INPUT_ZEROS = 3, INPUT_BIAS = 5 };

typedef struct {
  int bits, width, rows, words;
} Variant;

static void emit_quantized(Planner *planner, const gimbal_step *step, Launch *launch,
                           const QuantizedProduct *job, Variant variant) {
  const gimbal_tensor *zeros = optional_input(step, INPUT_ZEROS);
  attach(planner, launch, LEVELS, step->inputs[1]);
  attach(planner, launch, SCALES, step->inputs[2]);
  attach(planner, launch, ZERO_POINTS, zeros);
  memcpy(launch->arguments.of.own, job, sizeof *job);
  char definitions[160];
  snprintf(definitions, sizeof definitions,
           "#define BITS %d\n#define WIDTH %d\n#define ROWS %d\n#define WORDS %d\n"
           "#define REAL_ZEROS %d\n",
           variant.bits, variant.width, variant.rows, variant.words, zeros && is_real(zeros->type));
  emit(planner, launch,
       (KernelSource){definitions, vectors_source, quantized_product_source,
                      quantized_arguments_source});
}

static int divide_up(int64_t count, int64_t unit) { return (int)((count + unit - 1) / unit); }

static void multiply_directly(Planner *planner, const gimbal_step *step, QuantizedProduct job,
                              int bits) {
  const int block_words = job.block_shift > 6 ? 4 : (bits << job.block_shift) / 32;
  const Variant variant = {bits, WIDE, job.rows > 1 ? 4 : 1, block_words < 4 ? block_words : 4};
  const int loads = divide_up(job.depth, variant.words * 32 / bits);
  job.lanes = divide_up(loads, divide_up(loads, MOST_LANES));
  const int width = THREADS / job.lanes * TEAM_COLUMNS;
  Launch launch = {.groups = divide_up(job.columns, width) * divide_up(job.rows, variant.rows),
                   .threads = THREADS,
                   .shares_memory = true};
  attach(planner, &launch, SOURCE, step->inputs[0]);
  attach(planner, &launch, COLUMN_BIAS, optional_input(step, INPUT_BIAS));
  attach(planner, &launch, TARGET, step->outputs[0]);
  emit_quantized(planner, step, &launch, &job, variant);
}

static void multiply_written_out(Planner *planner, const gimbal_step *step, QuantizedProduct job,
                                 int bits) {
  const gimbal_tensor *input = step->inputs[0], *bias = optional_input(step, INPUT_BIAS);
  const int64_t count = (int64_t)job.columns * job.depth;
  const gimbal_tensor weights = add_temporary(planner, input->type, count);
  if (planner->has_failed) return;
  const Variant variant = {bits, job.depth % WIDE ? 1 : WIDE};
  Launch launch = launch_over(count / variant.width);
  attach(planner, &launch, TARGET, &weights);
  emit_quantized(planner, step, &launch, &job, variant);
  const Product product = {.rows = job.rows,
                           .columns = job.columns,
                           .depth = job.depth,
                           .batches = 1,
                           .left_row = job.depth,
                           .left_depth = 1,
                           .right_depth = 1,
                           .right_column = job.depth,
                           .bias_column = bias != NULL,
                           .alpha = 1,
                           .beta = bias ? 1 : 0};
  emit_product(planner, &(Multiplication){input, &weights, bias, step->outputs[0], product});
}

static void plan_quantized_product(Planner *planner, const gimbal_step *step, const Operator *op) {
  const gimbal_node *node = step->node;
  const int64_t block = integer_attribute(node, "block_size", 0);
  QuantizedProduct job = {.columns = (int)integer_attribute(node, "N", 0),
                          .depth = (int)integer_attribute(node, "K", 0),
                          .block_shift = __builtin_ctzll(block)};
  job.rows = element_count(step->outputs[0]) / job.columns;
  job.blocks = divide_up(job.depth, block);
  const bool is_direct =
      job.depth % WIDE == 0 &&
      (job.rows <= MOST_DIRECT_ROWS || (int64_t)job.columns * job.depth > MOST_ELEMENTS);
  (is_direct ? multiply_directly : multiply_written_out)(planner, step, job,
                                                         (int)integer_attribute(node, "bits", 4));
}

// The kernels count a column's bits in 32 bits.
static bool has_ordered_blocks(const gimbal_node *node) {
  enum { INPUT_GROUPS = 4, DEEPEST = 1 << 24 };
  return !has_input(node, INPUT_GROUPS) && integer_attribute(node, "K", 0) <= DEEPEST &&
         integer_attribute(node, "block_size", 0) <= DEEPEST;
}

// Each uint8 of a table holds several levels of its last axis.
static void plan_quantized_gather(Planner *planner, const gimbal_step *step, const Operator *op) {
  const gimbal_tensor *table = step->inputs[0], *scales = step->inputs[2];
  const gimbal_tensor *output = step->outputs[0];
  const bool has_bytes = table->type == GIMBAL_UINT8;
  const int bits = has_bytes ? (int)integer_attribute(step->node, "bits", 4) : 4;
  const int64_t block = integer_attribute(step->node, "block_size", 128);
  const int length = (int)output->shape[output->rank - 1];
  const int blocks = (int)scales->shape[scales->rank - 1];
  const QuantizedGather job = {.choices = (int)table->shape[0],
                               .slice = element_count(output) / element_count(step->inputs[1]),
                               .length = length,
                               .block = block < length ? (int)block : length,
                               .blocks = blocks,
                               .zero_stride = has_bytes ? (int)round_up(blocks, 8 / bits) : blocks,
                               .bits = bits,
                               .flip = table->type == GIMBAL_INT4 ? 8 : 0,
                               .zero = table->type == GIMBAL_UINT4 ? 0 : 1 << (bits - 1)};
  Launch launch = launch_over(element_count(output));
  memcpy(launch.arguments.of.own, &job, sizeof job);
  attach(planner, &launch, LEVELS, table);
  attach(planner, &launch, SOURCE, step->inputs[1]);
  attach(planner, &launch, SCALES, scales);
  attach(planner, &launch, ZERO_POINTS, optional_input(step, INPUT_ZEROS));
  attach(planner, &launch, TARGET, output);
  emit(planner, &launch,
       (KernelSource){step->inputs[1]->type == GIMBAL_INT32 ? "typedef int Index;\n"
                                                            : "typedef long Index;\n",
                      NULL, quantized_gather_source, quantized_arguments_source});
}

static bool gathers_quantized_lines(const gimbal_node *node) {
  const size_t rank = node->inputs[0]->rank;
  return rank > 1 && !from_front(integer_attribute(node, "gather_axis", 0), rank) &&
         from_front(integer_attribute(node, "quantize_axis", 1), rank) == (int)rank - 1;
}

enum { BYTES = TYPE_BIT(GIMBAL_UINT8), NIBBLES = TYPE_BIT(GIMBAL_UINT4) | TYPE_BIT(GIMBAL_INT4) };

const Operator quantized_operators[] = {
    {"MatMulNBits", NUMBERS | BYTES, plan_quantized_product, .fits = has_ordered_blocks,
     .domain = "com.microsoft"},
    {"GatherBlockQuantized", NUMBERS | BYTES | NIBBLES, plan_quantized_gather,
     .fits = gathers_quantized_lines, .domain = "com.microsoft"},
    {0},
};
