// cuBLASLt's descriptors, its heuristic and its call. This has never run on a GPU.
#include "gpu/cuda/cublas_lt.h"

#include <stdlib.h>
#include <string.h>

typedef struct LtRoutine {
  Routine routine;
  Stream *stream;
  LtProblem problem;
  cublasLtMatmulDesc_t operation;
  cublasLtMatrixLayout_t a, b, d;
  LtChoice choice;
  int users;
  struct LtRoutine *next;
} LtRoutine;

static bool import(Driver *driver, gimbal_failure *failure) {
  static const char *const files[] = {"libcublasLt.so.13", "libcublasLt.so.12", NULL};
  CublasLtApi api;
  const Import imports[] = {IMPORT(&api, cublasLtGetStatusString),
                            IMPORT(&api, cublasLtCreate),
                            IMPORT(&api, cublasLtDestroy),
                            IMPORT(&api, cublasLtMatmulDescCreate),
                            IMPORT(&api, cublasLtMatmulDescDestroy),
                            IMPORT(&api, cublasLtMatmulDescSetAttribute),
                            IMPORT(&api, cublasLtMatrixLayoutCreate),
                            IMPORT(&api, cublasLtMatrixLayoutDestroy),
                            IMPORT(&api, cublasLtMatrixLayoutSetAttribute),
                            IMPORT(&api, cublasLtMatmulPreferenceCreate),
                            IMPORT(&api, cublasLtMatmulPreferenceDestroy),
                            IMPORT(&api, cublasLtMatmulPreferenceSetAttribute),
                            IMPORT(&api, cublasLtMatmulAlgoGetHeuristic),
                            IMPORT(&api, cublasLtMatmul)};
  const bool takes_13 = can_use_cuda_13(driver);
  if (!import_library(takes_13 ? "cuBLASLt 12 or 13" : "cuBLASLt 12", files + !takes_13, imports,
                      COUNT_OF(imports), failure))
    return false;
  driver->lt = api;
  return true;
}

bool cublas_lt_import(Driver *driver, gimbal_failure *failure) {
  static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  pthread_mutex_lock(&mutex);
  const bool is_there = driver->lt.cublasLtMatmul || import(driver, failure);
  pthread_mutex_unlock(&mutex);
  return is_there;
}

static bool check(const Stream *stream, unsigned error, gimbal_failure *failure) {
  if (error == VENDOR_CUBLAS_STATUS_ALLOC_FAILED)
    return report(failure, GIMBAL_OUT_OF_MEMORY, "CUDA device memory is exhausted in cuBLASLt");
  return !error || report(failure, GIMBAL_FAILED, "cuBLASLt: %s",
                          stream->driver->lt.cublasLtGetStatusString(error));
}

static unsigned set_bias(const LtRoutine *call, uintptr_t address) {
  return call->stream->driver->lt.cublasLtMatmulDescSetAttribute(
      call->operation, VENDOR_CUBLASLT_MATMUL_DESC_BIAS_POINTER, &address, sizeof address);
}

static bool multiply(const Routine *routine, Stream *stream, void *const pointers[OPERAND_COUNT],
                     gimbal_failure *failure) {
  const LtRoutine *call = (const LtRoutine *)routine;
  unsigned error = pointers[LT_BIAS] ? set_bias(call, (uintptr_t)pointers[LT_BIAS]) : 0;
  if (!error)
    error = stream->driver->lt.cublasLtMatmul(
        stream->lt, call->operation, &call->problem.alpha, pointers[LT_A], call->a, pointers[LT_B],
        call->b, &call->problem.beta, pointers[pointers[LT_C] ? LT_C : TARGET], call->d,
        pointers[TARGET], call->d, (const cublasLtMatmulAlgo_t *)call->choice.algo,
        pointers[LT_WORKSPACE], call->choice.workspaceSize, stream->handle);
  return check(stream, error, failure);
}

static void release(Routine *routine) {
  LtRoutine *call = (LtRoutine *)routine, **link = &call->stream->lt_routines;
  if (--call->users) return;
  while (*link != call)
    link = &(*link)->next;
  *link = call->next;
  const CublasLtApi *api = &call->stream->driver->lt;
  if (call->operation) api->cublasLtMatmulDescDestroy(call->operation);
  const cublasLtMatrixLayout_t layouts[] = {call->a, call->b, call->d};
  for (size_t i = 0; i < COUNT_OF(layouts); i++)
    if (layouts[i]) api->cublasLtMatrixLayoutDestroy(layouts[i]);
  free(call);
}

static unsigned describe_matrix(const CublasLtApi *api, LtMatrix matrix, int batches,
                                cublasLtMatrixLayout_t *layout) {
  const unsigned type = matrix.type == GIMBAL_FLOAT     ? VENDOR_CUDA_R_32F
                        : matrix.type == GIMBAL_FLOAT16 ? VENDOR_CUDA_R_16F
                                                        : VENDOR_CUDA_R_16BF;
  const int64_t stride = matrix.batch_stride;
  unsigned error =
      api->cublasLtMatrixLayoutCreate(layout, type, matrix.rows, matrix.columns, matrix.leading);
  if (!error && batches > 1)
    error = api->cublasLtMatrixLayoutSetAttribute(
        *layout, VENDOR_CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batches, sizeof batches);
  if (!error && batches > 1)
    error = api->cublasLtMatrixLayoutSetAttribute(
        *layout, VENDOR_CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &stride, sizeof stride);
  return error;
}

typedef struct {
  unsigned name;
  int32_t value;
} Attribute;

static unsigned describe(LtRoutine *call) {
  const CublasLtApi *api = &call->stream->driver->lt;
  const LtProblem *problem = &call->problem;
  unsigned error = api->cublasLtMatmulDescCreate(
      &call->operation,
      problem->allows_tf32 ? VENDOR_CUBLAS_COMPUTE_32F_FAST_TF32 : VENDOR_CUBLAS_COMPUTE_32F,
      VENDOR_CUDA_R_32F);
  const Attribute attributes[] = {
      {VENDOR_CUBLASLT_MATMUL_DESC_TRANSA,
       problem->a.is_transposed ? VENDOR_CUBLAS_OP_T : VENDOR_CUBLAS_OP_N},
      {VENDOR_CUBLASLT_MATMUL_DESC_TRANSB,
       problem->b.is_transposed ? VENDOR_CUBLAS_OP_T : VENDOR_CUBLAS_OP_N},
      {VENDOR_CUBLASLT_MATMUL_DESC_EPILOGUE, VENDOR_CUBLASLT_EPILOGUE_BIAS}};
  for (size_t i = 0; !error && i < COUNT_OF(attributes) - !problem->bias_alignment; i++)
    error = api->cublasLtMatmulDescSetAttribute(call->operation, attributes[i].name,
                                                &attributes[i].value, sizeof(int32_t));
  // The heuristic learns the bias's alignment from its address, and reads nothing there.
  if (!error && problem->bias_alignment) error = set_bias(call, problem->bias_alignment);
  if (!error) error = describe_matrix(api, problem->a, problem->batches, &call->a);
  if (!error) error = describe_matrix(api, problem->b, problem->batches, &call->b);
  return error ? error : describe_matrix(api, problem->d, problem->batches, &call->d);
}

static unsigned choose_algorithm(LtRoutine *call) {
  const CublasLtApi *api = &call->stream->driver->lt;
  const LtProblem *problem = &call->problem;
  cublasLtMatmulPreference_t preference;
  unsigned error = api->cublasLtMatmulPreferenceCreate(&preference);
  if (error) return error;
  const uint64_t workspace = problem->most_workspace;
  error = api->cublasLtMatmulPreferenceSetAttribute(
      preference, VENDOR_CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &workspace, sizeof workspace);
  // The last keeps the parts of a split sum from being rounded to 16 bits.
  const Attribute attributes[] = {
      {VENDOR_CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, problem->a.alignment},
      {VENDOR_CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, problem->b.alignment},
      {VENDOR_CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, problem->d.alignment},
      {VENDOR_CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, problem->d.alignment},
      {VENDOR_CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
       VENDOR_CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE}};
  for (size_t i = 0; !error && i < COUNT_OF(attributes) - (problem->d.type == GIMBAL_FLOAT); i++)
    error = api->cublasLtMatmulPreferenceSetAttribute(preference, attributes[i].name,
                                                      &attributes[i].value, sizeof(int32_t));
  int count = 0;
  if (!error)
    error = api->cublasLtMatmulAlgoGetHeuristic(
        call->stream->lt, call->operation, call->a, call->b, call->d, call->d, preference, 1,
        (cublasLtMatmulHeuristicResult_t *)&call->choice, &count);
  api->cublasLtMatmulPreferenceDestroy(preference);
  return error ? error : count ? call->choice.state : VENDOR_CUBLAS_STATUS_NOT_SUPPORTED;
}

static LtRoutine *add_routine(Planner *planner, const LtProblem *problem) {
  Stream *stream = planner->stream;
  cublasLtHandle_t handle = stream->lt;
  unsigned error = handle ? 0 : stream->driver->lt.cublasLtCreate(&handle);
  if (!error) stream->lt = handle;
  LtRoutine *call = error ? NULL : malloc(sizeof *call);
  if (call) {
    *call = (LtRoutine){.routine = {multiply, release},
                        .stream = stream,
                        .problem = *problem,
                        .users = 1,
                        .next = stream->lt_routines};
    stream->lt_routines = call;
    error = describe(call);
    if (!error) error = choose_algorithm(call);
    if (!error) return call;
    release(&call->routine);
  }
  if (error != VENDOR_CUBLAS_STATUS_NOT_SUPPORTED && error != VENDOR_CUBLAS_STATUS_ARCH_MISMATCH)
    planner->has_failed = !check(stream, error, planner->failure);
  return NULL;
}

Routine *cublas_lt_prepare(Planner *planner, const LtProblem *problem, size_t *workspace_bytes) {
  LtRoutine *call = planner->stream->lt_routines;
  // NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): equal bytes are what is asked.
  while (call && memcmp(&call->problem, problem, sizeof *problem) != 0)
    call = call->next;
  if (call)
    call->users++;
  else
    call = add_routine(planner, problem);
  if (!call) return NULL;
  *workspace_bytes = call->choice.workspaceSize;
  return &call->routine;
}
