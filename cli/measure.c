#include "measure.h"

#include <stdlib.h>
#include <string.h>

#include "console.h"
#include "platform/system.h"
#include "platform/thread.h"

enum { LEAST_RUNS = 3, MOST_RUNS = 1 << 20 };

static double now(void) { return system_nanoseconds() * 1e-9; }

// `outputs` is room for the results, which are dropped.
static gimbal_error *run_once(Workload workload, const gimbal_run_options *options,
                              gimbal_value **outputs) {
  const gimbal_signature *signature = gimbal_session_signature(workload.session);
  size_t count = gimbal_signature_count(signature, GIMBAL_OUTPUTS);
  gimbal_error *error =
      gimbal_session_run(workload.session, options, NULL, workload.inputs,
                         gimbal_signature_count(signature, GIMBAL_INPUTS), NULL, outputs, count);
  for (size_t index = 0; index < count; index++) {
    gimbal_value_free(outputs[index]);
    outputs[index] = NULL;
  }
  return error;
}

static gimbal_value **room_for_outputs(Workload workload) {
  const gimbal_signature *signature = gimbal_session_signature(workload.session);
  return ALLOCATE(gimbal_value *, gimbal_signature_count(signature, GIMBAL_OUTPUTS));
}

const char *refusal_of(Workload workload) {
  gimbal_error *error = run_once(workload, NULL, room_for_outputs(workload));
  const char *message = error ? FORMAT("%s", gimbal_error_message(error)) : NULL;
  gimbal_error_free(error);
  return message;
}

// Fills `times`, if given, and returns the number of runs.
static size_t repeat(Workload workload, const gimbal_run_options *options, size_t least_runs,
                     double seconds, double *times) {
  gimbal_value **outputs = room_for_outputs(workload);
  size_t runs = 0;
  double start = now(), end = start + seconds;
  for (; runs < least_runs || (start < end && runs < MOST_RUNS); runs++) {
    require(run_once(workload, options, outputs));
    double stop = now();
    if (times) times[runs] = stop - start;
    start = stop;
  }
  return runs;
}

static int ascending(const void *a, const void *b) {
  double x = *(const double *)a, y = *(const double *)b;
  return (x > y) - (x < y);
}

Latency measure_latency(Workload workload, double seconds) {
  static double times[MOST_RUNS];
  repeat(workload, NULL, 1, seconds / 10, NULL);
  size_t runs = repeat(workload, NULL, LEAST_RUNS, seconds, times);
  qsort(times, runs, sizeof *times, ascending);
  return (Latency){runs, times[0], times[runs / 2], times[runs * 9 / 10]};
}

typedef struct {
  Costs costs;
  size_t capacity;
  size_t expected; // Steps mostly come in the order of the last run
  Lock lock;
} Ledger;

static Cost *cost_of(Ledger *ledger, const char *node, const char *op_type) {
  Costs *costs = &ledger->costs;
  for (size_t tried = 0; tried < costs->count; tried++) {
    Cost *cost = &costs->items[ledger->expected++ % costs->count];
    if (!strcmp(cost->node, node) && !strcmp(cost->op_type, op_type)) return cost;
  }
  if (costs->count == ledger->capacity) {
    ledger->capacity = 2 * ledger->capacity + 64;
    Cost *items = ALLOCATE(Cost, ledger->capacity);
    if (costs->count) memcpy(items, costs->items, costs->count * sizeof *items);
    costs->items = items;
  }
  costs->items[costs->count] = (Cost){FORMAT("%s", node), FORMAT("%s", op_type)};
  return &costs->items[costs->count++];
}

typedef struct {
  Ledger *ledger;
  Cost cost;
} Entry;

static Status enter_step(void *context) {
  const Entry *entry = context;
  Cost *cost = cost_of(entry->ledger, entry->cost.node, entry->cost.op_type);
  cost->seconds += entry->cost.seconds;
  cost->steps++;
  return OK;
}

// On any thread of the session, so with a guard of its own.
static void record_step(void *user, const char *node, const char *op_type, double seconds) {
  Ledger *ledger = user;
  lock_acquire(&ledger->lock);
  require(guarded(enter_step,
                  &(Entry){ledger, {.node = node, .op_type = op_type, .seconds = seconds}}));
  lock_release(&ledger->lock);
}

static int dearest_first(const void *a, const void *b) {
  return ascending(&((const Cost *)b)->seconds, &((const Cost *)a)->seconds);
}

static Costs sorted(Costs costs) {
  for (size_t index = 0; index < costs.count; index++)
    costs.seconds += costs.items[index].seconds;
  if (costs.count) qsort(costs.items, costs.count, sizeof(Cost), dearest_first);
  return costs;
}

Costs measure_nodes(Workload workload, double seconds) {
  Ledger ledger = {.lock = LOCK_READY};
  gimbal_run_options *options;
  require(gimbal_run_options_new(&options));
  gimbal_run_options_time(options, record_step, &ledger);
  size_t runs = repeat(workload, options, LEAST_RUNS, seconds, NULL);
  gimbal_run_options_free(options);
  for (size_t index = 0; index < ledger.costs.count; index++) {
    ledger.costs.items[index].seconds /= runs;
    ledger.costs.items[index].steps /= runs;
  }
  return sorted(ledger.costs);
}

Costs costs_by_operator(Costs nodes) {
  Ledger ledger = {0};
  for (size_t index = 0; index < nodes.count; index++) {
    Cost *cost = cost_of(&ledger, "", nodes.items[index].op_type);
    cost->seconds += nodes.items[index].seconds;
    cost->steps += nodes.items[index].steps;
  }
  return sorted(ledger.costs);
}
