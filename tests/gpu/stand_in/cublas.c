// cuBLAS: its handle, and the product of float32 matrices in strided batches.
#include <cublas_v2.h>

#include "stand_in.h"

struct cublasContext {
  CUcontext context;
  CUstream stream;
};

const char *cublasGetStatusString(cublasStatus_t status) {
  return *last_violation() ? last_violation() : "an error of the stand-in";
}

// The library would take a device's context for itself, which hides a caller's missing one.
static cublasStatus_t check_handle(cublasHandle_t handle) {
  REQUIRE_LIVE(handle, "cuBLAS handle", CUBLAS_STATUS_NOT_INITIALIZED);
  REQUIRE(handle->context == current_context(), CUBLAS_STATUS_NOT_INITIALIZED,
          "the handle's context is not current");
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasCreate(cublasHandle_t *handle) {
  CALL;
  TRY_AS(CUBLAS_STATUS_NOT_INITIALIZED, require_context() || require_no_capture());
  *handle = new_handle("cuBLAS handle", sizeof **handle);
  (*handle)->context = current_context();
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  CALL;
  TRY(check_handle(handle));
  // NVIDIA documents that this synchronizes the device.
  TRY_AS(CUBLAS_STATUS_INTERNAL_ERROR, require_no_capture() || wait_for_context());
  end_handle(handle);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t streamId) {
  CALL;
  TRY(check_handle(handle));
  handle->stream = streamId;
  TRY_AS(CUBLAS_STATUS_INVALID_VALUE, find_stream(&streamId));
  return CUBLAS_STATUS_SUCCESS;
}

// The rows and columns are those after the operation.
static cublasStatus_t describe(Matrix *matrix, const float *values, cublasOperation_t operation,
                               int rows, int columns, int leading, long long stride) {
  REQUIRE(operation <= CUBLAS_OP_C, CUBLAS_STATUS_INVALID_VALUE, "unknown operation");
  const bool flips = operation != CUBLAS_OP_N;
  REQUIRE(leading >= 1 && leading >= (flips ? columns : rows), CUBLAS_STATUS_INVALID_VALUE,
          "a leading dimension of %d is too small for %d rows", leading, flips ? columns : rows);
  *matrix = (Matrix){.address = (uintptr_t)values,
                     .type = FLOAT32,
                     .rows = rows,
                     .columns = columns,
                     .row_stride = flips ? leading : 1,
                     .column_stride = flips ? 1 : leading,
                     .batch_stride = stride};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSgemmStridedBatched(cublasHandle_t handle, cublasOperation_t transa,
                                         cublasOperation_t transb, int m, int n, int k,
                                         const float *alpha, const float *A, int lda,
                                         long long strideA, const float *B, int ldb,
                                         long long strideB, const float *beta, float *C, int ldc,
                                         long long strideC, int batchCount) {
  CALL;
  TRY(check_handle(handle));
  REQUIRE(m >= 0 && n >= 0 && k >= 0 && batchCount >= 0 && alpha && beta,
          CUBLAS_STATUS_INVALID_VALUE, "a size is negative or a scale is null");
  Multiplication product = {
      .work.owner = handle, .batches = batchCount, .alpha = *alpha, .beta = *beta};
  TRY(describe(&product.a, A, transa, m, k, lda, strideA));
  TRY(describe(&product.b, B, transb, k, n, ldb, strideB));
  TRY(describe(&product.c, C, CUBLAS_OP_N, m, n, ldc, strideC));
  product.d = product.c;
  TRY_AS(CUBLAS_STATUS_EXECUTION_FAILED, submit_multiplication(handle->stream, &product));
  return CUBLAS_STATUS_SUCCESS;
}
