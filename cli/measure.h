// Timing a session's runs.
#pragma once

#include "gimbal.h"

typedef struct {
  const gimbal_session *session;
  const gimbal_value *const *inputs; // In the signature's order
} Workload;

// In seconds.
typedef struct {
  size_t runs;
  double fastest, median, slow; // `slow` is the 90th percentile
} Latency;

typedef struct {
  const char *node, *op_type;
  int steps;
  double seconds; // In one run
} Cost;

// The dearest come first.
typedef struct {
  Cost *items;
  size_t count;
  double seconds;
} Costs;

// Runs once, and gives the error's message, or NULL.
const char *refusal_of(Workload workload);

// Both go on for about `seconds`, and for a few runs at least. A failed run ends the program.
Latency measure_latency(Workload workload, double seconds);
Costs measure_nodes(Workload workload, double seconds);

Costs costs_by_operator(Costs nodes);
