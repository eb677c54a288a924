// What is used of cuBLASLt. It is held against NVIDIA's header as cuda_api.h is.
#pragma once

#include <stdint.h>

#include "gpu/cuda/cuda_api.h"

// NVIDIA's structs have no tags, so that test gives them to us.
#ifndef HAS_VENDOR_HEADER
typedef struct cublasLtContext *cublasLtHandle_t;
typedef struct LtOperation *cublasLtMatmulDesc_t;
typedef struct LtLayout *cublasLtMatrixLayout_t;
typedef struct LtPreference *cublasLtMatmulPreference_t;
typedef struct LtAlgorithm cublasLtMatmulAlgo_t;
typedef struct LtChoice cublasLtMatmulHeuristicResult_t;
#endif

typedef struct LtChoice {
  uint64_t algo[8];
  size_t workspaceSize;
  unsigned state;
  float wavesCount;
  int reserved[4];
} LtChoice;

#ifdef HAS_VENDOR_HEADER
_Static_assert(sizeof(LtChoice) == sizeof(cublasLtMatmulHeuristicResult_t) &&
                   offsetof(LtChoice, workspaceSize) ==
                       offsetof(cublasLtMatmulHeuristicResult_t, workspaceSize) &&
                   offsetof(LtChoice, state) == offsetof(cublasLtMatmulHeuristicResult_t, state),
               "the heuristic fills in one of ours");
#endif

enum {
  VENDOR_CUDA_R_32F = 0,
  VENDOR_CUDA_R_16F = 2,
  VENDOR_CUDA_R_16BF = 14,
  VENDOR_CUBLAS_COMPUTE_32F = 68,
  VENDOR_CUBLAS_COMPUTE_32F_FAST_TF32 = 77,
  VENDOR_CUBLASLT_MATMUL_DESC_TRANSA = 3,
  VENDOR_CUBLASLT_MATMUL_DESC_TRANSB = 4,
  VENDOR_CUBLASLT_MATMUL_DESC_EPILOGUE = 7,
  VENDOR_CUBLASLT_MATMUL_DESC_BIAS_POINTER = 8,
  VENDOR_CUBLASLT_EPILOGUE_BIAS = 4,
  VENDOR_CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT = 5,
  VENDOR_CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET = 6,
  VENDOR_CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES = 1,
  VENDOR_CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK = 3,
  VENDOR_CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES = 5,
  VENDOR_CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES = 6,
  VENDOR_CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES = 7,
  VENDOR_CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES = 8,
  VENDOR_CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE = 2,
};

typedef struct {
  const char *(*cublasLtGetStatusString)(unsigned);
  unsigned (*cublasLtCreate)(cublasLtHandle_t *);
  unsigned (*cublasLtDestroy)(cublasLtHandle_t);
  unsigned (*cublasLtMatmulDescCreate)(cublasLtMatmulDesc_t *, unsigned, unsigned);
  unsigned (*cublasLtMatmulDescDestroy)(cublasLtMatmulDesc_t);
  unsigned (*cublasLtMatmulDescSetAttribute)(cublasLtMatmulDesc_t, unsigned, const void *, size_t);
  unsigned (*cublasLtMatrixLayoutCreate)(cublasLtMatrixLayout_t *, unsigned, uint64_t, uint64_t,
                                         int64_t);
  unsigned (*cublasLtMatrixLayoutDestroy)(cublasLtMatrixLayout_t);
  unsigned (*cublasLtMatrixLayoutSetAttribute)(cublasLtMatrixLayout_t, unsigned, const void *,
                                               size_t);
  unsigned (*cublasLtMatmulPreferenceCreate)(cublasLtMatmulPreference_t *);
  unsigned (*cublasLtMatmulPreferenceDestroy)(cublasLtMatmulPreference_t);
  unsigned (*cublasLtMatmulPreferenceSetAttribute)(cublasLtMatmulPreference_t, unsigned,
                                                   const void *, size_t);
  unsigned (*cublasLtMatmulAlgoGetHeuristic)(cublasLtHandle_t, cublasLtMatmulDesc_t,
                                             cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                             cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                             cublasLtMatmulPreference_t, int,
                                             cublasLtMatmulHeuristicResult_t *, int *);
  unsigned (*cublasLtMatmul)(cublasLtHandle_t, cublasLtMatmulDesc_t, const void *, const void *,
                             cublasLtMatrixLayout_t, const void *, cublasLtMatrixLayout_t,
                             const void *, const void *, cublasLtMatrixLayout_t, void *,
                             cublasLtMatrixLayout_t, const cublasLtMatmulAlgo_t *, void *, size_t,
                             CUstream);
} CublasLtApi;
