// cuBLASLt: descriptors, the heuristic, and the product with its epilogues.
//
// The heuristic's one algorithm needs all the alignment that it was promised and all the workspace
// that it was offered, and serves only the problem that it was chosen for.
#include <cublasLt.h>
#include <string.h>

#include "stand_in.h"

struct cublasLtContext {
  CUcontext context;
};

// Every descriptor is its attributes' values, by their numbers.
enum { MOST_ATTRIBUTES = 32, FULL_ALIGNMENT = 256 };
typedef int64_t Attributes[MOST_ATTRIBUTES];

typedef struct {
  const char *name;
  uint8_t sizes[MOST_ATTRIBUTES]; // 0 for an attribute that the stand-in lacks
} Kind;

static const Kind operation_kind = {"cuBLASLt operation",
                                    {[CUBLASLT_MATMUL_DESC_COMPUTE_TYPE] = 4,
                                     [CUBLASLT_MATMUL_DESC_SCALE_TYPE] = 4,
                                     [CUBLASLT_MATMUL_DESC_TRANSA] = 4,
                                     [CUBLASLT_MATMUL_DESC_TRANSB] = 4,
                                     [CUBLASLT_MATMUL_DESC_EPILOGUE] = 4,
                                     [CUBLASLT_MATMUL_DESC_BIAS_POINTER] = 8,
                                     [CUBLASLT_MATMUL_DESC_BIAS_BATCH_STRIDE] = 8,
                                     [CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE] = 4}};
static const Kind layout_kind = {"cuBLASLt layout",
                                 {[CUBLASLT_MATRIX_LAYOUT_TYPE] = 4,
                                  [CUBLASLT_MATRIX_LAYOUT_ORDER] = 4,
                                  [CUBLASLT_MATRIX_LAYOUT_ROWS] = 8,
                                  [CUBLASLT_MATRIX_LAYOUT_COLS] = 8,
                                  [CUBLASLT_MATRIX_LAYOUT_LD] = 8,
                                  [CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT] = 4,
                                  [CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET] = 8}};
static const Kind preference_kind = {"cuBLASLt preference",
                                     {[CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES] = 8,
                                      [CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK] = 4,
                                      [CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES] = 4,
                                      [CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES] = 4,
                                      [CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES] = 4,
                                      [CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES] = 4}};

enum { A, B, C, D, BIAS, OPERAND_COUNT };
static const char *const operand_names[] = {"A", "B", "C", "D", "the bias"};

typedef struct {
  uint64_t problem, workspace_bytes;
  uint32_t alignments[OPERAND_COUNT];
} Algorithm;
_Static_assert(sizeof(Algorithm) <= sizeof(cublasLtMatmulAlgo_t), "it is kept in NVIDIA's struct");

const char *cublasLtGetStatusString(cublasStatus_t status) {
  return *last_violation() ? last_violation() : "an error of the stand-in";
}

static cublasStatus_t check_handle(cublasLtHandle_t handle) {
  REQUIRE_LIVE(handle, "cuBLASLt handle", CUBLAS_STATUS_NOT_INITIALIZED);
  REQUIRE(handle->context == current_context(), CUBLAS_STATUS_NOT_INITIALIZED,
          "the handle's context is not current");
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t *lightHandle) {
  CALL;
  TRY_AS(CUBLAS_STATUS_NOT_INITIALIZED, require_context() || require_no_capture());
  *lightHandle = new_handle("cuBLASLt handle", sizeof **lightHandle);
  (*lightHandle)->context = current_context();
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t lightHandle) {
  CALL;
  TRY(check_handle(lightHandle));
  // NVIDIA documents that this synchronizes the device.
  TRY_AS(CUBLAS_STATUS_INTERNAL_ERROR, require_no_capture() || wait_for_context());
  end_handle(lightHandle);
  return CUBLAS_STATUS_SUCCESS;
}

static void *create(const Kind *kind, const Attributes values) {
  return memcpy(new_handle(kind->name, sizeof(Attributes)), values, sizeof(Attributes));
}

static cublasStatus_t check_live(const Kind *kind, const void *descriptor) {
  REQUIRE_LIVE(descriptor, kind->name, CUBLAS_STATUS_INVALID_VALUE);
  return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t destroy(const Kind *kind, const void *descriptor) {
  TRY(check_live(kind, descriptor));
  end_handle(descriptor);
  return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t set(const Kind *kind, void *descriptor, unsigned name, const void *value,
                          size_t bytes) {
  TRY(check_live(kind, descriptor));
  REQUIRE(name < MOST_ATTRIBUTES && kind->sizes[name], CUBLAS_STATUS_INVALID_VALUE,
          "the stand-in lacks attribute %u", name);
  REQUIRE(value && bytes == kind->sizes[name], CUBLAS_STATUS_INVALID_VALUE,
          "attribute %u takes %d bytes, not %zu", name, kind->sizes[name], bytes);
  ((int64_t *)descriptor)[name] = bytes == 4 ? *(const int32_t *)value : *(const int64_t *)value;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *matmulDesc,
                                        cublasComputeType_t computeType, cudaDataType_t scaleType) {
  CALL;
  const Attributes values = {[CUBLASLT_MATMUL_DESC_COMPUTE_TYPE] = computeType,
                             [CUBLASLT_MATMUL_DESC_SCALE_TYPE] = scaleType,
                             [CUBLASLT_MATMUL_DESC_EPILOGUE] = CUBLASLT_EPILOGUE_DEFAULT,
                             [CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE] = -1};
  *matmulDesc = create(&operation_kind, values);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *matLayout, cudaDataType type,
                                          uint64_t rows, uint64_t cols, int64_t ld) {
  CALL;
  const Attributes values = {[CUBLASLT_MATRIX_LAYOUT_TYPE] = type,
                             [CUBLASLT_MATRIX_LAYOUT_ROWS] = rows,
                             [CUBLASLT_MATRIX_LAYOUT_COLS] = cols,
                             [CUBLASLT_MATRIX_LAYOUT_LD] = ld,
                             [CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT] = 1};
  *matLayout = create(&layout_kind, values);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *pref) {
  CALL;
  Attributes values = {[CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK] =
                           CUBLASLT_REDUCTION_SCHEME_MASK};
  for (int i = A; i <= D; i++)
    values[CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES + i] = FULL_ALIGNMENT;
  *pref = create(&preference_kind, values);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t matmulDesc,
                                              cublasLtMatmulDescAttributes_t attr, const void *buf,
                                              size_t sizeInBytes) {
  CALL;
  return set(&operation_kind, matmulDesc, attr, buf, sizeInBytes);
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t matLayout,
                                                cublasLtMatrixLayoutAttribute_t attr,
                                                const void *buf, size_t sizeInBytes) {
  CALL;
  return set(&layout_kind, matLayout, attr, buf, sizeInBytes);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t pref,
                                                    cublasLtMatmulPreferenceAttributes_t attr,
                                                    const void *buf, size_t sizeInBytes) {
  CALL;
  return set(&preference_kind, pref, attr, buf, sizeInBytes);
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t matmulDesc) {
  CALL;
  return destroy(&operation_kind, matmulDesc);
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t matLayout) {
  CALL;
  return destroy(&layout_kind, matLayout);
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t pref) {
  CALL;
  return destroy(&preference_kind, pref);
}

static Number number_of(int64_t type) {
  return type == CUDA_R_32F    ? FLOAT32
         : type == CUDA_R_16F  ? FLOAT16
         : type == CUDA_R_16BF ? BFLOAT16
                               : UNKNOWN_TYPE;
}

// Only C may have a leading dimension of 0, which broadcasts it.
static cublasStatus_t describe_matrix(const int64_t *layout, int operand, Matrix *matrix) {
  TRY(check_live(&layout_kind, layout));
  const int64_t order = layout[CUBLASLT_MATRIX_LAYOUT_ORDER];
  const int64_t leading = layout[CUBLASLT_MATRIX_LAYOUT_LD];
  REQUIRE(order == CUBLASLT_ORDER_COL || order == CUBLASLT_ORDER_ROW, CUBLAS_STATUS_NOT_SUPPORTED,
          "the order of %s is only for integers", operand_names[operand]);
  const bool by_rows = order == CUBLASLT_ORDER_ROW;
  *matrix = (Matrix){.type = number_of(layout[CUBLASLT_MATRIX_LAYOUT_TYPE]),
                     .rows = layout[CUBLASLT_MATRIX_LAYOUT_ROWS],
                     .columns = layout[CUBLASLT_MATRIX_LAYOUT_COLS],
                     .row_stride = by_rows ? leading : 1,
                     .column_stride = by_rows ? 1 : leading,
                     .batch_stride = layout[CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET]};
  REQUIRE(matrix->rows > 0 && matrix->columns > 0 && matrix->rows <= INT32_MAX &&
              matrix->columns <= INT32_MAX,
          CUBLAS_STATUS_INVALID_VALUE, "%s is empty or too large", operand_names[operand]);
  REQUIRE(leading >= (by_rows ? matrix->columns : matrix->rows) || (operand == C && !leading),
          CUBLAS_STATUS_INVALID_VALUE, "the leading dimension of %s, %ld, is too small",
          operand_names[operand], leading);
  return CUBLAS_STATUS_SUCCESS;
}

// These are the rows for float32 sums in the table of cublasLtMatmul.
static cublasStatus_t describe_types(const int64_t *operation, Multiplication *product) {
  const int64_t compute = operation[CUBLASLT_MATMUL_DESC_COMPUTE_TYPE];
  const int64_t bias = operation[CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE];
  const Number given = product->a.type, result = product->d.type;
  const bool is_plain = compute == CUBLAS_COMPUTE_32F || compute == CUBLAS_COMPUTE_32F_PEDANTIC;
  const bool is_tf32 = compute == CUBLAS_COMPUTE_32F_FAST_TF32 && given == FLOAT32;
  REQUIRE((is_plain || is_tf32) && operation[CUBLASLT_MATMUL_DESC_SCALE_TYPE] == CUDA_R_32F &&
              given != UNKNOWN_TYPE && product->b.type == given && product->c.type == result &&
              (result == given || result == FLOAT32) && (bias == -1 || number_of(bias) == result),
          CUBLAS_STATUS_NOT_SUPPORTED, "the types are not a documented combination");
  product->factors = is_tf32 && capability() >= 80 ? TF32 : given;
  return CUBLAS_STATUS_SUCCESS;
}

// Fills in all but the addresses and the scales.
static cublasStatus_t describe(const int64_t *operation, const int64_t *const *layouts,
                               Multiplication *product) {
  TRY(check_live(&operation_kind, operation));
  Matrix *const matrices[] = {&product->a, &product->b, &product->c, &product->d};
  for (int i = A; i <= D; i++) {
    TRY(describe_matrix(layouts[i], i, matrices[i]));
    product->batches = layouts[A][CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT];
    REQUIRE(product->batches > 0 &&
                layouts[i][CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT] == product->batches,
            CUBLAS_STATUS_INVALID_VALUE, "the counts of batches must be equal and positive");
    const uint64_t flip = i <= B ? operation[CUBLASLT_MATMUL_DESC_TRANSA + i] : CUBLAS_OP_N;
    REQUIRE(flip <= CUBLAS_OP_C, CUBLAS_STATUS_INVALID_VALUE, "unknown operation");
    if (flip != CUBLAS_OP_N) *matrices[i] = transposed(*matrices[i]);
  }
  const Matrix *a = &product->a, *b = &product->b, *c = &product->c, *d = &product->d;
  const int64_t order = layouts[D][CUBLASLT_MATRIX_LAYOUT_ORDER];
  REQUIRE(a->rows == d->rows && b->columns == d->columns && a->columns == b->rows &&
              c->rows == d->rows && c->columns == d->columns &&
              layouts[C][CUBLASLT_MATRIX_LAYOUT_ORDER] == order,
          CUBLAS_STATUS_INVALID_VALUE, "the matrices do not fit each other");
  const int64_t epilogue = operation[CUBLASLT_MATMUL_DESC_EPILOGUE];
  const bool has_bias =
      epilogue == CUBLASLT_EPILOGUE_BIAS || epilogue == CUBLASLT_EPILOGUE_RELU_BIAS;
  product->has_relu = epilogue == CUBLASLT_EPILOGUE_RELU || epilogue == CUBLASLT_EPILOGUE_RELU_BIAS;
  REQUIRE(epilogue == CUBLASLT_EPILOGUE_DEFAULT ||
              ((has_bias || product->has_relu) && order == CUBLASLT_ORDER_COL),
          CUBLAS_STATUS_NOT_SUPPORTED, "epilogue %ld is unknown, or D is in row order", epilogue);
  note_text("epilogue", (const char *[]){"DEFAULT", "RELU", "BIAS",
                                         "RELU_BIAS"}[2 * has_bias + product->has_relu]);
  if (has_bias)
    product->bias = (Matrix){.type = d->type,
                             .rows = d->rows,
                             .columns = 1,
                             .row_stride = 1,
                             .batch_stride = operation[CUBLASLT_MATMUL_DESC_BIAS_BATCH_STRIDE]};
  return describe_types(operation, product);
}

static uint64_t hash_problem(const int64_t *operation, const int64_t *const *layouts) {
  uint64_t hash = 1;
  for (int i = A; i <= D + 1; i++)
    for (int name = 0; name < MOST_ATTRIBUTES; name++)
      if (i <= D || name != CUBLASLT_MATMUL_DESC_BIAS_POINTER)
        hash = (hash ^ (i <= D ? layouts[i] : operation)[name]) * 0x100000001b3;
  return hash;
}

static uint32_t alignment_of(uintptr_t address) {
  address |= FULL_ALIGNMENT;
  return address & -address;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t operationDesc, cublasLtMatrixLayout_t Adesc,
    cublasLtMatrixLayout_t Bdesc, cublasLtMatrixLayout_t Cdesc, cublasLtMatrixLayout_t Ddesc,
    cublasLtMatmulPreference_t preference, int requestedAlgoCount,
    cublasLtMatmulHeuristicResult_t heuristicResultsArray[], int *returnAlgoCount) {
  CALL;
  const int64_t *operation = (void *)operationDesc, *wishes = (void *)preference;
  const int64_t *const layouts[] = {(void *)Adesc, (void *)Bdesc, (void *)Cdesc, (void *)Ddesc};
  Multiplication product = {0};
  TRY(check_handle(lightHandle));
  TRY(check_live(&preference_kind, preference));
  TRY(describe(operation, layouts, &product));
  REQUIRE(requestedAlgoCount > 0, CUBLAS_STATUS_INVALID_VALUE, "no algorithm is asked for");
  note("reduction_schemes", "%ld", wishes[CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK]);
  Algorithm algorithm = {.problem = hash_problem(operation, layouts),
                         .workspace_bytes = wishes[CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES],
                         .alignments[BIAS] =
                             alignment_of(operation[CUBLASLT_MATMUL_DESC_BIAS_POINTER])};
  for (int i = A; i <= D; i++) {
    const uint32_t alignment = wishes[CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES + i];
    REQUIRE(alignment >= number_size(i <= B ? product.a.type : product.d.type) &&
                !(alignment & (alignment - 1)),
            CUBLAS_STATUS_INVALID_VALUE, "%u is no alignment for %s", alignment, operand_names[i]);
    algorithm.alignments[i] = alignment;
  }
  *returnAlgoCount = 0;
  if (product.a.type == BFLOAT16 && capability() < 80) return refusal(CUBLAS_STATUS_NOT_SUPPORTED);
  *returnAlgoCount = setting("STAND_IN_ALGORITHMS", 1) > 0;
  *heuristicResultsArray = (cublasLtMatmulHeuristicResult_t){
      .workspaceSize = algorithm.workspace_bytes,
      .state = *returnAlgoCount ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED};
  if (*returnAlgoCount) memcpy(&heuristicResultsArray->algo, &algorithm, sizeof algorithm);
  return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t check_algorithm(const cublasLtMatmulAlgo_t *given, uint64_t problem,
                                      const Multiplication *product) {
  Algorithm algorithm;
  REQUIRE(given, CUBLAS_STATUS_NOT_SUPPORTED, "the stand-in needs the heuristic's algorithm");
  memcpy(&algorithm, given, sizeof algorithm);
  REQUIRE(algorithm.problem == problem, CUBLAS_STATUS_NOT_SUPPORTED,
          "the algorithm was not chosen for these descriptors");
  const Matrix *const matrices[] = {&product->a, &product->b, &product->c, &product->d,
                                    &product->bias};
  for (int i = A; i <= BIAS; i++)
    REQUIRE(matrices[i]->address % algorithm.alignments[i] == 0, CUBLAS_STATUS_NOT_SUPPORTED,
            "%s lacks the alignment of %u that the heuristic was promised", operand_names[i],
            algorithm.alignments[i]);
  const Range workspace = product->work.workspace;
  REQUIRE(workspace.bytes >= algorithm.workspace_bytes && workspace.address % FULL_ALIGNMENT == 0,
          CUBLAS_STATUS_INVALID_VALUE, "the workspace is too small, or not aligned to 256 bytes");
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t computeDesc,
                              const void *alpha, const void *a, cublasLtMatrixLayout_t Adesc,
                              const void *b, cublasLtMatrixLayout_t Bdesc, const void *beta,
                              const void *c, cublasLtMatrixLayout_t Cdesc, void *d,
                              cublasLtMatrixLayout_t Ddesc, const cublasLtMatmulAlgo_t *algo,
                              void *workspace, size_t workspaceSizeInBytes, cudaStream_t stream) {
  CALL;
  const int64_t *operation = (void *)computeDesc;
  const int64_t *const layouts[] = {(void *)Adesc, (void *)Bdesc, (void *)(Cdesc ? Cdesc : Ddesc),
                                    (void *)Ddesc};
  Multiplication product = {.work.owner = lightHandle};
  TRY(check_handle(lightHandle));
  TRY(describe(operation, layouts, &product));
  REQUIRE(alpha && beta, CUBLAS_STATUS_INVALID_VALUE, "a scale is null");
  product.alpha = *(const float *)alpha;
  product.beta = *(const float *)beta;
  product.a.address = (uintptr_t)a;
  product.b.address = (uintptr_t)b;
  product.c.address = (uintptr_t)c;
  product.d.address = (uintptr_t)d;
  if (product.bias.rows) product.bias.address = operation[CUBLASLT_MATMUL_DESC_BIAS_POINTER];
  REQUIRE(!product.bias.rows || product.bias.address, CUBLAS_STATUS_INVALID_VALUE,
          "the epilogue has no bias to add");
  REQUIRE(c != d || !memcmp(layouts[C], layouts[D], sizeof(Attributes)),
          CUBLAS_STATUS_INVALID_VALUE, "C is D, but their layouts differ");
  product.work.workspace = (Range){"the workspace", (uintptr_t)workspace, workspaceSizeInBytes};
  TRY(check_algorithm(algo, hash_problem(operation, layouts), &product));
  TRY_AS(CUBLAS_STATUS_EXECUTION_FAILED, submit_multiplication(stream, &product));
  return CUBLAS_STATUS_SUCCESS;
}
