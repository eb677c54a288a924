// A model made ready to run. A session never changes, and any number of threads may run it at once.
#pragma once

#include <stdatomic.h>

#include "base/log.h"
#include "custom/custom.h"
#include "exec/run.h"
#include "optimize/optimize.h"
#include "partition/partition.h"
#include "session/signature.h"
#include "session/threads.h"

// A number for the open input axes that have this symbol, or this denotation.
typedef struct {
  const char *name;
  bool is_denotation;
  int64_t size;
} AxisOverride;
typedef LIST(AxisOverride) OverrideList;

typedef struct {
  int threads, inter_threads; // 0 for the default
  bool parallel, spin, inter_spin;
  bool stops_spinning; // At the end of each run
  ThreadFactory thread_factory;
  const char *affinities;        // As in ThreadOptions
  const Threads *shared_threads; // Of which `threads` are used; NULL for threads of its own
  bool flushes_subnormals;
  bool strict_claims; // Refuse a model that declares a type or shape which it does not have
  bool forbids_cpu, forbids_compiling; // For providers
  bool keeps_qdq;            // Compute in floats between DequantizeLinear and QuantizeLinear
  int64_t most_folded_bytes; // For the results of one node; 0 for the default
  bool keep_memory;          // Between runs
  bool cuts_batches;         // Large ones run a few rows at a time
  bool plan_memory;          // Offsets in one block, rather than a block for each tensor
  bool strict_symbols;       // Refuse a run that gives one symbol two sizes, rather than warn once
  int64_t memory_limit;      // In bytes; 0 for the default
  Allocator allocator;       // For the memory of runs
  bool records_placements;   // Also without providers
  Level level;
  Tuning tuning;
  OverrideList overrides;
  const char *optimized_path, *profile_prefix; // Or NULL
  const char *optimized_data_name;             // Of the file for its weights, or NULL
  const char *disabled_optimizers;             // By ONNX Runtime's names, or NULL
  const char *seed;                            // For random nodes that have none, or NULL
  ProviderList providers;                      // Before the CPU, in order of priority
  CustomList operators;                        // Before the built-in ones
  const char *cache_folder;                    // Where packed weights are kept, or NULL
  LIST(const char *) unknown_keys;             // To be warned of
  Log log;
  Interrupt interrupt;         // Stops the making of the session
  int64_t loading_nanoseconds; // How long the model took to load, for the profile
} SessionOptions;

SessionOptions session_default_options(void);
// Those inside operators.
Status session_start_threads(const SessionOptions *options, Threads **threads);

typedef struct Session Session;

// The session lives in `arena`, and needs neither the model nor the options afterwards.
Status session_create(Arena *arena, const Model *model, const SessionOptions *options,
                      Session **created);
const Signature *session_signature(const Session *session);
Queue *session_queue(const Session *session);
// What the session's memory counts against.
Budget *session_budget(const Session *session);
// Frees the memory that is kept between runs.
void session_trim(Session *session);
// Empty without providers, unless the options ask for them.
NodePlacementList session_placements(const Session *session);
// Where its results on a device get their memory: its own provider, with that one's pool and limit,
// or else the device's.
Provider *session_allocator(const Session *session, const Device *device);

// `inputs` has an entry for each input of the signature and then for each overridable one, NULL
// where none is given. Needs no guard.
Status session_run(Session *session, const Tensor *const *inputs, const OutputSink *sink,
                   const RunControl *control);
// The same for callers that have an arena: the outputs, one for each of the signature, live there.
Status session_evaluate(Session *session, const Tensor *const *inputs, Arena *arena,
                        const Tensor **outputs);

// Writes the trace and stops recording. The path lives as long as the session; "" if there is none.
Status session_end_profile(Session *session, const char **path);
