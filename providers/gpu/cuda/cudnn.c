// cuDNN's descriptors, the choice of an engine, and the plans that a stream keeps.
#include "gpu/cuda/cudnn.h"

#include <stdlib.h>
#include <string.h>

#include "gpu/operators/operators.h"

enum {
  MOST_OPERATIONS = 12,
  MOST_DESCRIPTORS = 48,
  MOST_ENGINES = 64,  // That are tried from one heuristic
  MOST_KEPT = 1024,   // Plans, unless more are in use
  MOST_COMPILED = 16, // Further shapes do without, so a model fed every length does not crawl
  SPARE_WORKSPACE = 1 << 25, // What an engine may take beyond the size of its tensors
  MOST_WORKSPACE = 1 << 29,
};

// A descriptor refers to those that it was given, so all of them last as long as the plan.
struct Graph {
  cudnnHandle_t handle;
  Descriptor descriptors[MOST_DESCRIPTORS], operations[MOST_OPERATIONS];
  int descriptor_count, operation_count;
  int64_t ids[OPERAND_COUNT]; // Of the tensors that are not virtual: their slots
  int id_count;
  unsigned status;
};

typedef struct Kept {
  Routine routine;
  Problem problem;
  Graph graph;
  Descriptor choice, plan; // NULL if no engine will do
  int64_t workspace_bytes;
  int users;
  struct Kept *next;
} Kept;

struct Cudnn {
  cudnnHandle_t handle;
  CUstream stream; // That the handle has
  Kept *kept;      // By last use
  int compiled_count;
};

_Static_assert(sizeof(Problem) == offsetof(Problem, may_compile) + sizeof(int), "no padding");

static CudnnApi api;

bool cudnn_import(gimbal_failure *failure) {
  static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  static bool is_imported;
  const Import imports[] = {IMPORT(&api, cudnnGetErrorString),
                            IMPORT(&api, cudnnCreate),
                            IMPORT(&api, cudnnDestroy),
                            IMPORT(&api, cudnnSetStream),
                            IMPORT(&api, cudnnBackendCreateDescriptor),
                            IMPORT(&api, cudnnBackendDestroyDescriptor),
                            IMPORT(&api, cudnnBackendSetAttribute),
                            IMPORT(&api, cudnnBackendGetAttribute),
                            IMPORT(&api, cudnnBackendFinalize),
                            IMPORT(&api, cudnnBackendExecute)};
  pthread_mutex_lock(&mutex);
  const bool done = is_imported =
      is_imported ||
      import_library("cuDNN 9, which fast_path needs unless enable_cudnn=0,",
                     (const char *[]){"libcudnn.so.9", NULL}, imports, COUNT_OF(imports), failure);
  pthread_mutex_unlock(&mutex);
  return done;
}

static bool lacks_memory(unsigned status) {
  return status == VENDOR_CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED ||
         status == VENDOR_CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED;
}

// Whether cuDNN only declines the graph. It takes some valid convolutions for bad parameters.
static bool is_refusal(unsigned status) {
  return status >= VENDOR_CUDNN_STATUS_BAD_PARAM && status < VENDOR_CUDNN_STATUS_INTERNAL_ERROR &&
         status != VENDOR_CUDNN_STATUS_NOT_SUPPORTED_SUBLIBRARY_UNAVAILABLE;
}

static bool check(unsigned status, const char *doing, gimbal_failure *failure) {
  if (lacks_memory(status))
    return report(failure, GIMBAL_OUT_OF_MEMORY, "%s memory is exhausted in cuDNN",
                  status == VENDOR_CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED
                      ? "host or CUDA device"
                      : "CUDA device");
  return !status || report(failure, GIMBAL_FAILED,
                           "cuDNN error %u while %s: %s; enable_cudnn=0 does without it", status,
                           doing, api.cudnnGetErrorString(status));
}

// ---- Descriptors

static Descriptor create(Graph *graph, unsigned kind) {
  Descriptor made = NULL;
  if (!graph->status) graph->status = api.cudnnBackendCreateDescriptor(kind, &made);
  return graph->status ? NULL : (graph->descriptors[graph->descriptor_count++] = made);
}

static void keep_first(Graph *graph, int count) {
  while (graph->descriptor_count > count)
    api.cudnnBackendDestroyDescriptor(graph->descriptors[--graph->descriptor_count]);
}

// An attribute without values is left out.
Descriptor describe(Graph *graph, unsigned kind, const Attribute *attributes, size_t count) {
  Descriptor made = create(graph, kind);
  for (const Attribute *each = attributes; !graph->status && each < attributes + count; each++)
    if (each->count)
      graph->status =
          api.cudnnBackendSetAttribute(made, each->name, each->type, each->count, each->values);
  if (!graph->status) graph->status = api.cudnnBackendFinalize(made);
  return made;
}

// There is room for as many values as the attribute counts. Returns how many were given.
static int64_t fetch(Graph *graph, Descriptor descriptor, Attribute attribute) {
  int64_t count = 0;
  if (!graph->status)
    graph->status = api.cudnnBackendGetAttribute(descriptor, attribute.name, attribute.type,
                                                 attribute.count, &count, (void *)attribute.values);
  return graph->status ? 0 : count < attribute.count ? count : attribute.count;
}

Descriptor describe_tensor(Graph *graph, int slot, gimbal_type type, Extent extent) {
  const bool is_virtual = slot == VIRTUAL, is_by_value = slot == SCALE;
  const int64_t id = is_virtual ? SCALE + 1 + graph->descriptor_count : slot;
  if (!is_virtual) graph->ids[graph->id_count++] = id;
  return DESCRIBE(graph, TENSOR, ATTRIBUTE(TENSOR_UNIQUE_ID, INT64, 1, &id),
                  CHOICE(TENSOR_DATA_TYPE, DATA_TYPE,
                         type == GIMBAL_FLOAT16    ? VENDOR_CUDNN_DATA_HALF
                         : type == GIMBAL_BFLOAT16 ? VENDOR_CUDNN_DATA_BFLOAT16
                                                   : VENDOR_CUDNN_DATA_FLOAT),
                  ATTRIBUTE(TENSOR_DIMENSIONS, INT64, 4, extent.sizes),
                  ATTRIBUTE(TENSOR_STRIDES, INT64, 4, extent.strides),
                  ATTRIBUTE(TENSOR_BYTE_ALIGNMENT, INT64, 1, &(int64_t){TENSOR_ALIGNMENT}),
                  ATTRIBUTE(TENSOR_IS_VIRTUAL, BOOLEAN, is_virtual, &is_virtual),
                  ATTRIBUTE(TENSOR_IS_BY_VALUE, BOOLEAN, is_by_value, &is_by_value));
}

void add_operation(Graph *graph, Descriptor operation) {
  graph->operations[graph->operation_count++] = operation;
}

Descriptor add_pointwise(Graph *graph, unsigned mode, Descriptor first, Descriptor second,
                         Descriptor output) {
  Descriptor function = DESCRIBE(
      graph, POINTWISE, CHOICE(POINTWISE_MODE, POINTWISE_MODE, mode), IN_FLOAT(POINTWISE_MATH_PREC),
      ATTRIBUTE(POINTWISE_NAN_PROPAGATION, NAN_PROPOGATION, mode == VENDOR_CUDNN_POINTWISE_RELU_FWD,
                &(unsigned){VENDOR_CUDNN_PROPAGATE_NAN}));
  add_operation(
      graph, DESCRIBE(graph, OPERATION_POINTWISE, PART(OPERATION_POINTWISE_PW_DESCRIPTOR, function),
                      PART(OPERATION_POINTWISE_XDESC, first),
                      ATTRIBUTE(OPERATION_POINTWISE_BDESC, BACKEND_DESCRIPTOR, !!second, &second),
                      PART(OPERATION_POINTWISE_YDESC, output)));
  return output;
}

// ---- Choosing an engine

// A bit for each note.
static unsigned fetch_notes(Graph *graph, Descriptor engine, Attribute attribute) {
  unsigned notes[32], bits = 0;
  attribute.values = notes;
  for (int64_t i = fetch(graph, engine, attribute); i-- > 0;)
    bits |= notes[i] < 32 ? 1u << notes[i] : 0;
  return bits;
}

// FFT and Winograd lose digits, and spread a NaN beyond its windows. Tensor cores round a float32
// to TF32.
static bool suits(Graph *graph, Descriptor choice, const Problem *problem,
                  const Settings *settings) {
  unsigned refused = 1u << VENDOR_CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS |
                     1u << VENDOR_CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION |
                     1u << VENDOR_CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC |
                     1u << VENDOR_CUDNN_NUMERICAL_NOTE_FFT |
                     1u << VENDOR_CUDNN_NUMERICAL_NOTE_WINOGRAD;
  if (problem->type == GIMBAL_FLOAT && !settings->allows_tf32)
    refused |= 1u << VENDOR_CUDNN_NUMERICAL_NOTE_TENSOR_CORE;
  Descriptor engine = create(graph, VENDOR_CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  fetch(graph, choice, (Attribute)ATTRIBUTE(ENGINECFG_ENGINE, BACKEND_DESCRIPTOR, 1, &engine));
  const unsigned numerical =
      fetch_notes(graph, engine,
                  (Attribute)ATTRIBUTE(ENGINE_NUMERICAL_NOTE, NUMERICAL_NOTE,
                                       VENDOR_CUDNN_NUMERICAL_NOTE_TYPE_COUNT, NULL));
  const unsigned behavior =
      fetch_notes(graph, engine,
                  (Attribute)ATTRIBUTE(ENGINE_BEHAVIOR_NOTE, BEHAVIOR_NOTE,
                                       VENDOR_CUDNN_BEHAVIOR_NOTE_TYPE_COUNT, NULL));
  return !(numerical & refused) &&
         (problem->may_compile ||
          !(behavior & 1u << VENDOR_CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION));
}

static int64_t bound_workspace(const Problem *problem) {
  int64_t bytes = SPARE_WORKSPACE;
  for (const Extent *each = problem->extents; each <= problem->extents + EXTRA; each++)
    bytes += each->sizes[0] * each->strides[0] * (int64_t)element_size(problem->type);
  return bytes < MOST_WORKSPACE ? bytes : MOST_WORKSPACE;
}

// A heuristic also lists engines that cannot make a plan, and they fail in many ways.
static void try_engine(Kept *kept, Descriptor choice, const Settings *settings) {
  Graph *graph = &kept->graph;
  const int count = graph->descriptor_count;
  if (suits(graph, choice, &kept->problem, settings)) {
    kept->plan =
        DESCRIBE(graph, EXECUTION_PLAN, ATTRIBUTE(EXECUTION_PLAN_HANDLE, HANDLE, 1, &graph->handle),
                 PART(EXECUTION_PLAN_ENGINE_CONFIG, choice));
    fetch(graph, kept->plan,
          (Attribute)ATTRIBUTE(EXECUTION_PLAN_WORKSPACE_SIZE, INT64, 1, &kept->workspace_bytes));
    if (!graph->status && kept->workspace_bytes <= bound_workspace(&kept->problem)) return;
  }
  kept->plan = NULL;
  keep_first(graph, count);
  if (!lacks_memory(graph->status)) graph->status = 0;
}

// Takes the first of the heuristic's choices that will do.
static void try_heuristic(Kept *kept, Descriptor operations, unsigned mode,
                          const Settings *settings) {
  Graph *graph = &kept->graph;
  Descriptor heuristic = DESCRIBE(graph, ENGINEHEUR, PART(ENGINEHEUR_OPERATION_GRAPH, operations),
                                  CHOICE(ENGINEHEUR_MODE, HEUR_MODE, mode));
  Descriptor choices[MOST_ENGINES];
  int64_t listed = 0, made = 0;
  if (!graph->status)
    graph->status =
        api.cudnnBackendGetAttribute(heuristic, VENDOR_CUDNN_ATTR_ENGINEHEUR_RESULTS,
                                     VENDOR_CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, &listed, NULL);
  while (!graph->status && made < listed && made < MOST_ENGINES) {
    graph->status =
        api.cudnnBackendCreateDescriptor(VENDOR_CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, &choices[made]);
    made += !graph->status;
  }
  const Attribute results = ATTRIBUTE(ENGINEHEUR_RESULTS, BACKEND_DESCRIPTOR, made, choices);
  const int64_t given = made ? fetch(graph, heuristic, results) : 0;
  for (int i = 0; i < made; i++) {
    const bool is_tried = i < given && !kept->plan && !graph->status;
    if (is_tried) try_engine(kept, choices[i], settings);
    if (is_tried && kept->plan)
      kept->choice = choices[i];
    else
      api.cudnnBackendDestroyDescriptor(choices[i]);
  }
}

static void release_descriptors(Kept *kept) {
  keep_first(&kept->graph, 0);
  if (kept->choice) api.cudnnBackendDestroyDescriptor(kept->choice);
}

// The second heuristic lists slow engines that take nearly anything.
static bool make_plan(Kept *kept, const Settings *settings, gimbal_failure *failure) {
  Graph *graph = &kept->graph;
  kept->problem.describe(graph, &kept->problem);
  Descriptor operations = DESCRIBE(
      graph, OPERATIONGRAPH, ATTRIBUTE(OPERATIONGRAPH_HANDLE, HANDLE, 1, &graph->handle),
      ATTRIBUTE(OPERATIONGRAPH_OPS, BACKEND_DESCRIPTOR, graph->operation_count, graph->operations));
  const unsigned modes[] = {VENDOR_CUDNN_HEUR_MODE_A, VENDOR_CUDNN_HEUR_MODE_FALLBACK};
  for (size_t i = 0; i < COUNT_OF(modes) && !graph->status && !kept->plan; i++) {
    try_heuristic(kept, operations, modes[i], settings);
    if (is_refusal(graph->status)) graph->status = 0;
  }
  if (!kept->plan) release_descriptors(kept);
  return is_refusal(graph->status) || check(graph->status, "planning", failure);
}

// ---- Keeping and running plans

static bool enqueue(const Routine *routine, Stream *stream, void *const pointers[OPERAND_COUNT],
                    gimbal_failure *failure) {
  const Kept *kept = (const Kept *)routine;
  struct Cudnn *cudnn = stream->cudnn;
  if (cudnn->stream != stream->handle &&
      !check(api.cudnnSetStream(cudnn->handle, stream->handle), "taking a stream", failure))
    return false;
  cudnn->stream = stream->handle;
  _Alignas(TENSOR_ALIGNMENT) const float scale = kept->problem.scale;
  const int64_t *ids = kept->graph.ids;
  const int count = kept->graph.id_count;
  const void *places[OPERAND_COUNT];
  for (int i = 0; i < count; i++)
    places[i] = ids[i] == SCALE ? &scale : pointers[ids[i]];
  Graph call = {0};
  Descriptor pack =
      DESCRIBE(&call, VARIANT_PACK, ATTRIBUTE(VARIANT_PACK_UNIQUE_IDS, INT64, count, ids),
               ATTRIBUTE(VARIANT_PACK_DATA_POINTERS, VOID_PTR, count, places),
               ATTRIBUTE(VARIANT_PACK_WORKSPACE, VOID_PTR, 1, &pointers[WORKSPACE_SLOT]));
  if (!call.status) call.status = api.cudnnBackendExecute(cudnn->handle, kept->plan, pack);
  keep_first(&call, 0);
  return check(call.status, "running", failure);
}

static void release(Routine *routine) { ((Kept *)routine)->users--; }

static void forget_after(struct Cudnn *cudnn, int count) {
  for (Kept **link = &cudnn->kept; *link;) {
    Kept *kept = *link;
    if (count-- > 0 || kept->users) {
      link = &kept->next;
      continue;
    }
    *link = kept->next;
    release_descriptors(kept);
    free(kept);
  }
}

void cudnn_close(Stream *stream) {
  if (!stream->cudnn) return;
  forget_after(stream->cudnn, 0);
  api.cudnnDestroy(stream->cudnn->handle);
  free(stream->cudnn);
}

static bool open_handle(Stream *stream, gimbal_failure *failure) {
  struct Cudnn *cudnn = calloc(1, sizeof *cudnn);
  if (!cudnn) return report_no_memory(failure);
  if (check(api.cudnnCreate(&cudnn->handle), "starting", failure))
    stream->cudnn = cudnn;
  else
    free(cudnn);
  return stream->cudnn;
}

// Takes it off the list.
static Kept *take_kept(struct Cudnn *cudnn, const Problem *problem) {
  Kept **link = &cudnn->kept;
  // NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): a scale is the same if its bits are
  while (*link && memcmp(&(*link)->problem, problem, sizeof *problem) != 0)
    link = &(*link)->next;
  Kept *kept = *link;
  if (kept) *link = kept->next;
  return kept;
}

static Kept *make_kept(Planner *planner, const Problem *problem) {
  struct Cudnn *cudnn = planner->stream->cudnn;
  if (problem->may_compile && cudnn->compiled_count == MOST_COMPILED) return NULL;
  forget_after(cudnn, MOST_KEPT - 1);
  Kept *kept = malloc(sizeof *kept);
  if (kept) *kept = (Kept){{enqueue, release}, *problem, {cudnn->handle}};
  if (kept ? make_plan(kept, planner->settings, planner->failure)
           : report_no_memory(planner->failure)) {
    cudnn->compiled_count += problem->may_compile && kept->plan;
    return kept;
  }
  planner->has_failed = true;
  free(kept);
  return NULL;
}

Routine *find_routine(Planner *planner, const Problem *problem) {
  Stream *stream = planner->stream;
  if (!planner->has_failed && !stream->cudnn)
    planner->has_failed = !open_handle(stream, planner->failure);
  if (planner->has_failed) return NULL;
  Kept *kept = take_kept(stream->cudnn, problem);
  if (!kept) kept = make_kept(planner, problem);
  if (!kept) return NULL;
  kept->next = stream->cudnn->kept;
  stream->cudnn->kept = kept;
  kept->users += !!kept->plan;
  return kept->plan ? &kept->routine : NULL;
}

void emit_with_workspace(Planner *planner, Launch *launch, Routine *routine) {
  const gimbal_tensor workspace =
      add_temporary(planner, GIMBAL_UINT8, ((const Kept *)routine)->workspace_bytes);
  attach(planner, launch, WORKSPACE_SLOT, &workspace);
  emit_routine(planner, launch, routine);
}
