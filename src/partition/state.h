// What the files of this folder share.
#pragma once

#include "exec/binding.h"
#include "partition/partition.h"

// A node's owner is a provider's index, or one of these.
enum { ON_CPU = -1, SHAPE_ARITHMETIC = -2 };
enum { NO_PARTITION = -1 };

typedef struct {
  int owner;
  int partition;
  int placement;      // In the list, for a node of the model as it came
  bool makes_lengths; // For a KV cache, from the graph's inputs. It runs before every partition
} Assignment;

typedef struct {
  Model *model;
  Inference *inference;
  const PartitionOptions *options;
  LIST(Assignment) nodes; // By id
  LIST(int) owners;       // By partition
  NodePlacementList *placements;
  const bool *is_exact; // By node id: see find_exact_nodes. NULL while fusing
  const bool *is_mask;  // By value id, below mask_count: see find_masks
  int mask_count;
} Partitioner;

typedef LIST(Node *) NodeList;

static inline Assignment *assignment_of(const Partitioner *partitioner, const Node *node) {
  return &partitioner->nodes.items[node->id];
}
static inline bool is_shape_arithmetic(const Partitioner *partitioner, const Value *value) {
  return value->producer && assignment_of(partitioner, value->producer)->owner == SHAPE_ARITHMETIC;
}

bool providers_take_fusions(ProviderList providers);
// If all the providers take fusions, makes those that one of them claims.
Status fuse_for_providers(Model *model, Inference *inference, const PartitionOptions *options);
// Decides every node's owner and partition.
void assign_nodes(Partitioner *partitioner);
// By node id: whether a provider's rounding in it could change a later comparison, Floor or cast.
const bool *find_exact_nodes(const Partitioner *partitioner);

// Describes nodes and values to a provider. The same value always gives the same operand.
typedef struct {
  const Partitioner *partitioner;
  Map operands; // Its arena holds the descriptions
} Viewer;

const gimbal_operand *view_value(Viewer *viewer, const Value *value);
gimbal_node view_node(Viewer *viewer, const Node *node);

typedef struct Screen Screen;

// A partition that its provider has compiled.
typedef struct {
  const Provider *provider;
  void *compiled;
  const Program *program;         // Without the large weights, and never run: it is only bound
  const gimbal_node **views;      // By the id of a node of `program`
  const gimbal_operand **weights; // By the id of a value of `program`
  // Its outputs, like the program's, are the node's and then the values that the screen watches.
  const gimbal_partition *description;
  const bool *is_length;   // By input: its elements decide shapes. See is_given_length
  const Screen *screen;    // Or NULL
  const Program *fallback; // NULL if the CPU is forbidden
  const Log *log;
} Partition;

// What runs it, in the place of `node`.
const Operation *delegate_new(Arena *arena, const Partition *partition, const Node *node);

// Optimizes a copy of a partition's model for the CPU, and compiles it into that copy's arena.
Status fallback_compile(Model *model, Arena *scratch, const PartitionOptions *options,
                        const Program **program);
Status fallback_run(const Program *program, RunContext *ctx);

// Sets `makes_lengths`, once the owners are known.
void find_lengths(Partitioner *partitioner);
// Whether this input is shape arithmetic that the node's partition gets in each run, as an input.
bool is_given_length(const Partitioner *partitioner, const Node *node, int input);
// Tells the plan which inputs of a partition's node its outputs continue. Those still are
// `outputs`.
void declare_states(const Partitioner *partitioner, const Provider *provider, Node *node,
                    Value *const *outputs);
// Gives a binding the lengths among these inputs, unless that would change a shape.
Status adopt_lengths(const Partition *partition, Binding *binding, const Tensor *const *inputs,
                     Arena *scratch, bool *fits);

// The binding as the provider sees it, in the binding's arena.
const gimbal_schedule *schedule_new(const Partition *partition, const Binding *binding);
