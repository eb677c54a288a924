// Products of float32 matrices by cuBLAS, whose default arithmetic does not round to TF32.
#include <stdlib.h>

#include "gpu/cuda/cuda.h"
#include "gpu/operators/operators.h"

typedef struct {
  Routine routine;
  Product product; // In place of a bias, beta scales what the target holds
} Sgemm;

bool cublas_import(Driver *driver, gimbal_failure *failure) {
  static const char *const files[] = {"libcublas.so.13", "libcublas.so.12", NULL};
  CudaApi *api = &driver->api;
  const Import imports[] = {IMPORT(api, cublasGetStatusString), IMPORT(api, cublasCreate_v2),
                            IMPORT(api, cublasDestroy_v2), IMPORT(api, cublasSetStream_v2),
                            IMPORT(api, cublasSgemmStridedBatched)};
  const bool takes_13 = can_use_cuda_13(driver);
  return import_library(takes_13 ? "cuBLAS 12 or 13" : "cuBLAS 12", files + !takes_13, imports,
                        COUNT_OF(imports), failure);
}

static unsigned make_handle(Stream *stream) {
  const CudaApi *api = &stream->driver->api;
  cublasHandle_t handle;
  unsigned error = api->cublasCreate_v2(&handle);
  if (error) return error;
  if (stream->running) error = api->cublasSetStream_v2(handle, stream->running);
  if (error) api->cublasDestroy_v2(handle);
  stream->blas = error ? NULL : handle;
  return error;
}

// cuBLAS is column-major, so it is given the transposed product: right times left.
static bool multiply(const Routine *routine, Stream *stream, void *const pointers[OPERAND_COUNT],
                     gimbal_failure *failure) {
  const CudaApi *api = &stream->driver->api;
  const Product *product = &((const Sgemm *)routine)->product;
  const bool flips_left = product->left_depth != 1, flips_right = product->right_column != 1;
  const int right_stride = product->depth == 1 ? product->columns : product->right_depth;
  const int left_stride = product->rows == 1 ? product->depth : product->left_row;
  unsigned error = stream->blas ? 0 : make_handle(stream);
  if (!error)
    error = api->cublasSgemmStridedBatched(
        stream->blas, flips_right ? VENDOR_CUBLAS_OP_T : VENDOR_CUBLAS_OP_N,
        flips_left ? VENDOR_CUBLAS_OP_T : VENDOR_CUBLAS_OP_N, product->columns, product->rows,
        product->depth, &product->alpha, pointers[SECOND],
        flips_right ? product->right_column : right_stride, product->right_batches.terms[0].stride,
        pointers[SOURCE], flips_left ? product->left_depth : left_stride,
        product->left_batches.terms[0].stride, &product->beta, pointers[TARGET], product->columns,
        product->rows * product->columns, product->batches);
  if (error == VENDOR_CUBLAS_STATUS_ALLOC_FAILED)
    return report(failure, GIMBAL_OUT_OF_MEMORY, "CUDA device memory is exhausted in cuBLAS");
  return !error || report(failure, GIMBAL_FAILED, "cuBLAS: %s", api->cublasGetStatusString(error));
}

static void release(Routine *routine) { free(routine); }

bool cublas_plan_product(Planner *planner, const Multiplication *multiplication) {
  Sgemm *sgemm = suits_library(&multiplication->product) ? malloc(sizeof *sgemm) : NULL;
  if (!sgemm) return false;
  *sgemm = (Sgemm){{multiply, release}, multiplication->product};
  const gimbal_tensor *bias = multiplication->bias, *output = multiplication->output;
  if (bias)
    emit_move(planner, bias, output, element_count(output),
              (Move){broadcast_layout(bias, output), DENSE});
  Launch launch = {0};
  attach_factors(planner, &launch, multiplication);
  attach(planner, &launch, TARGET, output);
  emit_routine(planner, &launch, &sgemm->routine);
  return true;
}
