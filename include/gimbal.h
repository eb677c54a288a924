// Gimbal: an ONNX inference runtime.
//
// Load a model, make a session from it, and run the session on values.
//
// Errors     A function that can fail returns a gimbal_error, or NULL for success. The caller frees
//            it. Handles that were passed in stay usable, and results are set to NULL.
// Ownership  A result in a `T **` belongs to the caller, who frees it with gimbal_T_free; those
//            functions accept NULL. Any `const` pointer that is returned is borrowed from the
//            handle that it was asked of. Arguments are copied or retained, so handles may be freed
//            in any order. Only the memory given to gimbal_value_wrap has to outlive its value.
// Threads    Any number of threads may use a handle at once through `const` parameters. A call
//            that takes it without `const` needs it alone, unless its comment says otherwise.
// Paths      On Windows they are UTF-8.
#ifndef GIMBAL_H
#define GIMBAL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#ifdef _WIN32
#define GIMBAL_API __declspec(dllexport)
#else
#define GIMBAL_API __attribute__((visibility("default")))
#endif

// "major.minor.patch"
GIMBAL_API const char *gimbal_version(void);

// ---- Errors

typedef struct gimbal_error gimbal_error;

typedef enum {
  GIMBAL_FAILED = 1,
  GIMBAL_INVALID_ARGUMENT, // The caller's inputs or options, an index out of range among them
  GIMBAL_NO_SUCH_FILE,
  GIMBAL_INVALID_FILE,  // Bytes that are not the format they should be
  GIMBAL_INVALID_MODEL, // A graph that breaks the specification
  GIMBAL_UNSUPPORTED,
  GIMBAL_RUN_FAILED, // A node cannot work on what it was given
  GIMBAL_OUT_OF_MEMORY,
  GIMBAL_TERMINATED,
} gimbal_code;

GIMBAL_API gimbal_code gimbal_error_code(const gimbal_error *error);
// UTF-8 without control characters other than line breaks, so it is safe to print.
GIMBAL_API const char *gimbal_error_message(const gimbal_error *error);
GIMBAL_API void gimbal_error_free(gimbal_error *error);

// ---- Values

// ONNX's numbers. Types of 6, 4 and 2 bits are packed without gaps, from the lowest bits on.
typedef enum {
  GIMBAL_UNDEFINED,
  GIMBAL_FLOAT,
  GIMBAL_UINT8,
  GIMBAL_INT8,
  GIMBAL_UINT16,
  GIMBAL_INT16,
  GIMBAL_INT32,
  GIMBAL_INT64,
  GIMBAL_STRING,
  GIMBAL_BOOL,
  GIMBAL_FLOAT16,
  GIMBAL_DOUBLE,
  GIMBAL_UINT32,
  GIMBAL_UINT64,
  GIMBAL_COMPLEX64,
  GIMBAL_COMPLEX128,
  GIMBAL_BFLOAT16,
  GIMBAL_FLOAT8E4M3FN,
  GIMBAL_FLOAT8E4M3FNUZ,
  GIMBAL_FLOAT8E5M2,
  GIMBAL_FLOAT8E5M2FNUZ,
  GIMBAL_UINT4,
  GIMBAL_INT4,
  GIMBAL_FLOAT4E2M1,
  GIMBAL_FLOAT8E8M0,
  GIMBAL_UINT2,
  GIMBAL_INT2,
  GIMBAL_FLOAT6E2M3,
  GIMBAL_FLOAT6E3M2,
} gimbal_type;

// ONNX's spelling, such as "float" or "int64"; "undefined" for a number that is no type.
GIMBAL_API const char *gimbal_type_name(gimbal_type type);
// Bits in one element; 0 for strings and for a number that is no type.
GIMBAL_API int gimbal_type_bits(gimbal_type type);

// A value of the kind GIMBAL_OPTIONAL is empty: a full optional is passed as its content.
typedef enum {
  GIMBAL_TENSOR,
  GIMBAL_SEQUENCE,
  GIMBAL_MAP,
  GIMBAL_OPTIONAL,
  GIMBAL_SPARSE, // Only from gimbal_value_new_sparse
} gimbal_kind;

enum { GIMBAL_MAX_RANK = 12 };

typedef struct gimbal_value gimbal_value;

// A row-major tensor of zeros, or of empty strings.
GIMBAL_API gimbal_error *gimbal_value_new(gimbal_type type, const int64_t *shape, size_t rank,
                                          gimbal_value **value);
// A tensor that borrows `data`, which must hold at least its elements and outlive the value. Each
// run copies it if it is not aligned for the type. Not for strings.
GIMBAL_API gimbal_error *gimbal_value_wrap(gimbal_type type, const int64_t *shape, size_t rank,
                                           void *data, size_t bytes, gimbal_value **value);
// Makes the value the owner of `memory`: `release` is called when its last reference goes, on any
// thread. A value can adopt only once.
GIMBAL_API void gimbal_value_adopt(gimbal_value *value, void *memory,
                                   void (*release)(void *user, void *memory), void *user);
// Containers retain their items, which must not be changed afterwards. A sequence's items are all
// tensors of one type or all maps. Keys are int64 or strings, with as many values.
GIMBAL_API gimbal_error *gimbal_value_new_sequence(const gimbal_value *const *items, size_t count,
                                                   gimbal_value **value);
GIMBAL_API gimbal_error *gimbal_value_new_map(const gimbal_value *keys, const gimbal_value *values,
                                              gimbal_value **value);
GIMBAL_API gimbal_error *gimbal_value_new_empty_optional(gimbal_value **value);
// An input that is zero but for its entries, of which it has none yet. Each run makes it dense.
GIMBAL_API gimbal_error *gimbal_value_new_sparse(gimbal_type type, const int64_t *shape,
                                                 size_t rank, gimbal_value **value);
// Retains these as its items. For n entries, `indices` is int64: [n] positions or [n,rank]
// coordinates; or, with the int64 [rows + 1] `row_starts` of a matrix, [n] columns. It may be NULL
// until a later call. Numbers of 32 and 64 bits that share a position add up.
GIMBAL_API gimbal_error *gimbal_value_set_entries(gimbal_value *value, const gimbal_value *entries,
                                                  const gimbal_value *indices,
                                                  const gimbal_value *row_starts);
// A copy of a tensor of real numbers in another such type, converted as ONNX's Cast does.
GIMBAL_API gimbal_error *gimbal_value_convert(const gimbal_value *value, gimbal_type type,
                                              gimbal_value **converted);
// Reads a NumPy `.npy` file, a `.npz` file of one array or an ONNX TensorProto (`.pb`), by its
// content.
GIMBAL_API gimbal_error *gimbal_value_load(const char *path, gimbal_value **value);
// Writes a tensor as `.npy`, whole or not at all.
GIMBAL_API gimbal_error *gimbal_value_save(const gimbal_value *value, const char *path);
// Another reference to the same value, to be freed too. Both functions are safe on any thread.
GIMBAL_API gimbal_value *gimbal_value_retain(const gimbal_value *value);
GIMBAL_API void gimbal_value_free(gimbal_value *value);

GIMBAL_API gimbal_kind gimbal_value_kind(const gimbal_value *value);
// Of a tensor's elements, a sequence's tensors, or a map's keys.
GIMBAL_API gimbal_type gimbal_value_type(const gimbal_value *value);
GIMBAL_API size_t gimbal_value_rank(const gimbal_value *value);
GIMBAL_API const int64_t *gimbal_value_shape(const gimbal_value *value);
// A tensor's elements or a container's items. A map has two: its keys and its values.
GIMBAL_API size_t gimbal_value_count(const gimbal_value *value);
// The elements, which may be written, and their size. NULL and 0 for strings and containers; NULL
// too on a device.
GIMBAL_API void *gimbal_value_data(const gimbal_value *value);
GIMBAL_API size_t gimbal_value_bytes(const gimbal_value *value);
// NULL if there is no such item.
GIMBAL_API const gimbal_value *gimbal_value_item(const gimbal_value *value, size_t index);
// The bytes of a string, followed by a zero; NULL if there is no such string. `size` may be NULL.
GIMBAL_API const char *gimbal_value_string(const gimbal_value *value, size_t index, size_t *size);
GIMBAL_API gimbal_error *gimbal_value_set_string(gimbal_value *value, size_t index,
                                                 const char *bytes, size_t size);

// ---- Signatures: what a model or a session takes and gives

typedef struct gimbal_signature gimbal_signature;
typedef struct gimbal_port gimbal_port;

typedef enum {
  GIMBAL_INPUTS,
  GIMBAL_OUTPUTS,
  GIMBAL_OVERRIDABLE, // Inputs with a default, which a run may replace
} gimbal_side;

GIMBAL_API size_t gimbal_signature_count(const gimbal_signature *signature, gimbal_side side);
// NULL past the end.
GIMBAL_API const gimbal_port *gimbal_signature_port(const gimbal_signature *signature,
                                                    gimbal_side side, size_t index);

GIMBAL_API const char *gimbal_port_name(const gimbal_port *port);
GIMBAL_API gimbal_kind gimbal_port_kind(const gimbal_port *port);
// Of a tensor's elements or a map's keys.
GIMBAL_API gimbal_type gimbal_port_type(const gimbal_port *port);
// Describes what a sequence, map or optional holds; NULL for a tensor.
GIMBAL_API const gimbal_port *gimbal_port_element(const gimbal_port *port);
// -1 if no shape is declared.
GIMBAL_API int gimbal_port_rank(const gimbal_port *port);
// Whether a tensor is declared as sparse. Runs take either form, and give dense results.
GIMBAL_API bool gimbal_port_is_sparse(const gimbal_port *port);
// What the value stands for, such as "IMAGE"; usually empty.
GIMBAL_API const char *gimbal_port_denotation(const gimbal_port *port);
// An axis is fixed (a size), a symbol (-1 and a name), or unspecified (-1 and NULL).
GIMBAL_API int64_t gimbal_port_size(const gimbal_port *port, int axis);
GIMBAL_API const char *gimbal_port_symbol(const gimbal_port *port, int axis);

typedef enum {
  GIMBAL_PRODUCER,
  GIMBAL_DOMAIN,
  GIMBAL_DESCRIPTION,
  GIMBAL_GRAPH_NAME,
  GIMBAL_GRAPH_DESCRIPTION,
} gimbal_field;

// Empty if the model does not have it.
GIMBAL_API const char *gimbal_signature_field(const gimbal_signature *signature,
                                              gimbal_field field);
GIMBAL_API int64_t gimbal_signature_version(const gimbal_signature *signature);
// The model's own metadata; false past the end.
GIMBAL_API bool gimbal_signature_property(const gimbal_signature *signature, size_t index,
                                          const char **key, const char **value);

// ---- Models, which never change

typedef struct gimbal_model gimbal_model;

// The file and its external data are mapped, and must not be truncated while the model exists.
GIMBAL_API gimbal_error *gimbal_model_load(const char *path, gimbal_model **model);
// The same, with the external data looked for in `folder`, unless that is NULL.
GIMBAL_API gimbal_error *gimbal_model_load_with_data(const char *path, const char *folder,
                                                     gimbal_model **model);
// Copies the bytes. External data is looked for in `folder`, which may be NULL.
GIMBAL_API gimbal_error *gimbal_model_parse(const void *bytes, size_t size, const char *folder,
                                            gimbal_model **model);

typedef enum {
  GIMBAL_WEIGHT,        // Replaces the weight of that name, whose type and shape it must have
  GIMBAL_WEIGHT_IF_ANY, // The same, but the model need not have one
  GIMBAL_DATA_FILE,     // The bytes of the external data file that the model knows by that name
} gimbal_supply_kind;

typedef struct {
  gimbal_supply_kind kind;
  const char *name;
  const gimbal_value *value; // Retained by the model, and not to be changed while that exists
} gimbal_supply;

// As gimbal_model_load_with_data and gimbal_model_parse, with weights from the caller. A file whose
// contents are all supplied need not exist. Of two supplies with one name, the later counts.
GIMBAL_API gimbal_error *gimbal_model_load_supplied(const char *path, const char *folder,
                                                    const gimbal_supply *supplies, size_t count,
                                                    gimbal_model **model);
GIMBAL_API gimbal_error *gimbal_model_parse_supplied(const void *bytes, size_t size,
                                                     const char *folder,
                                                     const gimbal_supply *supplies, size_t count,
                                                     gimbal_model **model);

// Writes the whole model or nothing. External weights go into a file beside it, which replaces
// none that another model in the folder uses.
GIMBAL_API gimbal_error *gimbal_model_save(const gimbal_model *model, const char *path);
// The model with all its weights inside, as a uint8 tensor that gimbal_model_parse accepts.
GIMBAL_API gimbal_error *gimbal_model_serialize(const gimbal_model *model, gimbal_value **bytes);
GIMBAL_API const gimbal_signature *gimbal_model_signature(const gimbal_model *model);
// The paths of the external data files that the model was loaded with; NULL past the end.
GIMBAL_API const char *gimbal_model_data_file(const gimbal_model *model, size_t index);
GIMBAL_API void gimbal_model_free(gimbal_model *model);

// ---- LoRA adapters: values for a model's overridable inputs, in ONNX Runtime's `.onnx_adapter`

typedef struct gimbal_adapter gimbal_adapter;

// Both copy what they need.
GIMBAL_API gimbal_error *gimbal_adapter_load(const char *path, gimbal_adapter **adapter);
GIMBAL_API gimbal_error *gimbal_adapter_parse(const void *bytes, size_t size,
                                              gimbal_adapter **adapter);
// A value to give a run for the input `*name`; NULL past the end.
GIMBAL_API const gimbal_value *gimbal_adapter_parameter(const gimbal_adapter *adapter, size_t index,
                                                        const char **name);
// As its author numbered the adapter and the model that it is for.
GIMBAL_API void gimbal_adapter_versions(const gimbal_adapter *adapter, int *own, int *of_model);
GIMBAL_API void gimbal_adapter_free(gimbal_adapter *adapter);

// ---- Options for sessions

typedef struct gimbal_options gimbal_options;

typedef enum {
  GIMBAL_LEVEL_DISABLE,
  GIMBAL_LEVEL_BASIC,    // Constants folded, dead code and shape arithmetic removed
  GIMBAL_LEVEL_EXTENDED, // Operators fused
  GIMBAL_LEVEL_ALL,      // Layouts changed
} gimbal_level;

typedef enum {
  // Threads inside an operator, the caller's included. The default, 0, means OMP_NUM_THREADS or
  // else the CPUs that the process may use.
  GIMBAL_THREADS,
  // 1 runs independent branches at once, on GIMBAL_INTER_THREADS threads (0: the usable cores).
  GIMBAL_PARALLEL,
  GIMBAL_INTER_THREADS,
  // A gimbal_level; GIMBAL_LEVEL_ALL by default.
  GIMBAL_LEVEL,
  // The next five are 1 by default, and 0 turns them off. Without strict symbols, as in ONNX
  // Runtime, one element of any rank also passes for a scalar.
  GIMBAL_SPIN,           // Idle threads wait busily for 1 ms; off if OMP_WAIT_POLICY is PASSIVE
  GIMBAL_STRICT_SYMBOLS, // A run that gives one symbol two sizes is refused, not warned of once
  GIMBAL_KEEP_MEMORY,    // Working memory is kept between runs
  GIMBAL_PLAN_MEMORY,    // Intermediate tensors share one block, planned for each input shape
  GIMBAL_WINOGRAD,       // Convolutions and large products trade some rounding and memory for speed
  // The most bytes that a session may hold, with all its runs. The default, 0, means the
  // environment variable of this name, or else what the machine and the cgroup allow.
  GIMBAL_MEMORY_LIMIT,
} gimbal_setting;

typedef enum {
  GIMBAL_LOG_VERBOSE,
  GIMBAL_LOG_INFO,
  GIMBAL_LOG_WARNING,
  GIMBAL_LOG_ERROR,
  GIMBAL_LOG_FATAL,
} gimbal_log_level;

// Called on the thread that makes or runs a session. `level` is a gimbal_log_level.
typedef void (*gimbal_logger)(void *user, int level, const char *message);

GIMBAL_API gimbal_error *gimbal_options_new(gimbal_options **options);
GIMBAL_API void gimbal_options_free(gimbal_options *options);
GIMBAL_API gimbal_error *gimbal_options_set(gimbal_options *options, gimbal_setting setting,
                                            int64_t value);
// Sets any option by its key, such as "gimbal.cache_dir" or one of ONNX Runtime's config keys. An
// unknown key is an error, as is one that asks for something that Gimbal cannot do.
GIMBAL_API gimbal_error *gimbal_options_configure(gimbal_options *options, const char *key,
                                                  const char *value);
// Fixes the open axes that have this symbol, or this denotation. An unknown name is ignored.
GIMBAL_API gimbal_error *gimbal_options_pin_symbol(gimbal_options *options, const char *symbol,
                                                   int64_t size);
GIMBAL_API gimbal_error *gimbal_options_pin_denotation(gimbal_options *options,
                                                       const char *denotation, int64_t size);
// Making a session also saves the optimized model there, as standard ONNX. NULL turns it off.
GIMBAL_API gimbal_error *gimbal_options_save_optimized(gimbal_options *options, const char *path);
// Records a Chrome trace, for PREFIX_YYYY-MM-DD_HH-MM-SS.json. NULL turns it off.
GIMBAL_API gimbal_error *gimbal_options_profile(gimbal_options *options, const char *prefix);
// Messages of `level` and above go to `logger`; without one, nothing is logged. `user` must stay
// valid as long as any session made with these options.
GIMBAL_API void gimbal_options_log(gimbal_options *options, gimbal_log_level level,
                                   gimbal_logger logger, void *user);
// Making a session asks `interrupted` between its steps, on the calling thread, and ends with
// GIMBAL_TERMINATED if the answer is true.
GIMBAL_API void gimbal_options_poll(gimbal_options *options, bool (*interrupted)(void *user),
                                    void *user);
// The working memory of runs and their results, except strings and containers, come from
// `allocate`, which aligns as malloc does or gives NULL. Several threads may call both functions at
// once, until the session and its results are gone. NULL turns it off.
GIMBAL_API void gimbal_options_allocator(gimbal_options *options,
                                         void *(*allocate)(void *user, size_t bytes),
                                         void (*release)(void *user, void *memory), void *user);

// ---- Threads. A session has its own, unless it is given shared ones.

typedef struct gimbal_threads gimbal_threads;

// Starts the threads that a session with these options would have; `options` may be NULL.
GIMBAL_API gimbal_error *gimbal_threads_new(const gimbal_options *options,
                                            gimbal_threads **threads);
// They end with the last options or session that has them.
GIMBAL_API void gimbal_threads_free(gimbal_threads *threads);
// Sessions run on `threads`, and use at most GIMBAL_THREADS of them at once. NULL turns it off.
GIMBAL_API void gimbal_options_share_threads(gimbal_options *options,
                                             const gimbal_threads *threads);
// Threads are made by `start`, which returns a handle for `join`, or NULL if it fails.
GIMBAL_API void gimbal_options_thread_factory(gimbal_options *options,
                                              const void *(*start)(void *user,
                                                                   void (*work)(void *argument),
                                                                   void *argument),
                                              void (*join)(const void *handle), void *user);

// ---- Sessions

typedef struct gimbal_session gimbal_session;
typedef struct gimbal_run_options gimbal_run_options;

// `options` may be NULL. The model may go afterwards; docs/weights.md has a caveat for its files.
GIMBAL_API gimbal_error *gimbal_session_new(const gimbal_model *model,
                                            const gimbal_options *options,
                                            gimbal_session **session);
// Also writes the trace, if one is still being recorded.
GIMBAL_API void gimbal_session_free(gimbal_session *session);
GIMBAL_API const gimbal_signature *gimbal_session_signature(const gimbal_session *session);

// Runs the model. Any number of threads may run one session at once.
//
// Either list of names may be NULL, for the signature's order. An entry of `outputs` that is NULL
// receives a new value, which the caller frees. Any other must be a tensor of the result's type and
// shape, and is written in place; or a container, such as an earlier result, whose contents are
// replaced. After an error the NULL entries are NULL still. `run_options` may be NULL.
//
// An output may share memory with an input. A KV cache or recurrent state that is given as both is
// updated without a copy, so a run that is stopped or runs out of memory may leave it half updated.
GIMBAL_API gimbal_error *gimbal_session_run(const gimbal_session *session,
                                            const gimbal_run_options *run_options,
                                            const char *const *input_names,
                                            const gimbal_value *const *inputs, size_t input_count,
                                            const char *const *output_names, gimbal_value **outputs,
                                            size_t output_count);

// Calls `work` later on another thread, for a run that the caller does not wait for. Calls start in
// order, and as many go on at once as the session has threads, or two. `work` may free the session.
GIMBAL_API gimbal_error *gimbal_session_enqueue(const gimbal_session *session,
                                                void (*work)(void *user), void *user);

// In bytes, with the weights and without the results.
typedef struct {
  int64_t held, most_held, limit;
} gimbal_memory_use;

GIMBAL_API gimbal_memory_use gimbal_session_memory_use(const gimbal_session *session);
// Frees the working memory that is kept between runs; runs may be under way.
GIMBAL_API void gimbal_session_trim(const gimbal_session *session);

// Writes the trace and stops recording; runs may be under way. `*path` is borrowed from the
// session, and is empty if nothing was being recorded.
GIMBAL_API gimbal_error *gimbal_session_end_profile(const gimbal_session *session,
                                                    const char **path);

GIMBAL_API gimbal_error *gimbal_run_options_new(gimbal_run_options **run_options);
GIMBAL_API void gimbal_run_options_free(gimbal_run_options *run_options);
// While set, runs with these options end with GIMBAL_TERMINATED at their next step. Safe on any
// thread at any time, and in a signal handler.
GIMBAL_API void gimbal_run_options_terminate(gimbal_run_options *run_options, bool terminate);
// A run asks `interrupted` about every 50 ms, between steps and on the calling thread, and ends
// with GIMBAL_TERMINATED if the answer is true.
GIMBAL_API void gimbal_run_options_poll(gimbal_run_options *run_options,
                                        bool (*interrupted)(void *user), void *user);
// Each run writes a trace of its own, named as a session's is. NULL turns it off.
GIMBAL_API gimbal_error *gimbal_run_options_profile(gimbal_run_options *run_options,
                                                    const char *prefix);
// `timer` is told of each step: the node's name and operator in the model's file, and the time that
// it took with all that was fused into it. In parallel mode several threads call it at once.
GIMBAL_API void gimbal_run_options_time(gimbal_run_options *run_options,
                                        void (*timer)(void *user, const char *node,
                                                      const char *op_type, double seconds),
                                        void *user);

// ---- Execution providers, which move work to an accelerator

// Appends a provider, such as "CUDAExecutionProvider", with its options. Each node goes to the
// first that takes it, or to the CPU. If the provider cannot be used, the error says what is
// missing, and the options stay as they were.
GIMBAL_API gimbal_error *gimbal_options_add_provider(gimbal_options *options, const char *name,
                                                     const char *const *keys,
                                                     const char *const *values, size_t count);
// The providers that can be used here, the CPU's first; NULL past the end. Any index but 0 loads
// the vendors' libraries, and 1 looks again for those that were missing.
GIMBAL_API const char *gimbal_provider_name(size_t index);
// All that Gimbal has plug-ins for, usable or not; NULL past the end.
GIMBAL_API const char *gimbal_provider_known(size_t index);

typedef struct {
  const char *node, *op_type, *provider;
  const char *reason; // Why it is on the CPU; else NULL
} gimbal_placement;

// Where each node of the optimized graph runs, for a session with providers or with the option
// session.record_ep_graph_assignment_info; false past the end.
GIMBAL_API bool gimbal_session_placement(const gimbal_session *session, size_t index,
                                         gimbal_placement *placement);
// The domain of that node's operator; NULL past the end.
GIMBAL_API const char *gimbal_session_placement_domain(const gimbal_session *session, size_t index);

typedef struct {
  const char *provider;
  int device_id;
  bool pinned; // Host memory that the device reaches quickly
} gimbal_memory;

// An uninitialized tensor in a provider's memory, for an input or an output that is to stay there.
// It borrows `buffer` (a CUDA or HIP pointer, or a cl_mem) unless that is NULL. With the type
// GIMBAL_UNDEFINED, it is an output that gets its shape and its device memory from the first run.
GIMBAL_API gimbal_error *gimbal_value_new_on(const gimbal_memory *memory, gimbal_type type,
                                             const int64_t *shape, size_t rank, void *buffer,
                                             gimbal_value **value);
// Says where the value is, and returns its buffer if that is a provider's.
GIMBAL_API void *gimbal_value_device_buffer(const gimbal_value *value, gimbal_memory *memory);
// Copies the elements between tensors of one type and shape, wherever they are.
GIMBAL_API gimbal_error *gimbal_value_copy(const gimbal_value *source, gimbal_value *target);
// Waits for all work on the device, such as a caller's own kernels on any stream.
GIMBAL_API gimbal_error *gimbal_memory_synchronize(const gimbal_memory *memory);

#ifdef __cplusplus
}
#endif

// Inspecting, checking and repairing a model's axes; quantizing and comparing.
#include "gimbal_axes.h"
#include "gimbal_quantize.h"

#endif
