// Hands the nodes that providers claim over to them. Each partition becomes one node of the main
// graph, whose delegate runs it; what is left goes on to the CPU.
#pragma once

#include "base/log.h"
#include "optimize/optimize.h"
#include "partition/provider.h"

// Where a node of the optimized graph runs.
typedef struct {
  const NodeOrigin *origin;
  const char *provider;
  const char *reason; // Why it is on the CPU; else NULL
  const char *domain;
} NodePlacement;

// The one reason that does not mean that a node has fallen back.
extern const char SHAPE_ARITHMETIC_REASON[];

typedef LIST(NodePlacement) NodePlacementList;
typedef LIST(Provider *) ProviderList;

typedef struct {
  ProviderList providers; // In order of priority
  int threads;
  const Log *log;
  Arena *scratch;
  bool forbids_cpu; // A run that its provider cannot do is then an error
  // Otherwise the CPU does that run, with these.
  const OptimizeOptions *optimize;
  struct WeightStore *store;
} PartitionOptions;

// `inference` has been run, with distinct axes. The partitions live in the model's arena.
Status partition_model(Model *model, Inference *inference, const PartitionOptions *options,
                       NodePlacementList *placements);
