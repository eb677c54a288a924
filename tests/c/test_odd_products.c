// Each kind of float product on NaN, infinite, huge, subnormal and mask-like rows. The error of a
// result is measured against its own row and column.
#include "kernel_support.h"

#include "kernels/matmul/f32/dot_products.h"
#include "kernels/matmul/f32/shallow_product.h"
#include "kernels/matmul/f32/sparse_product.h"

#include <float.h>

enum { ROWS = 50, DEPTH = 128, COLUMNS = 128 };

static const float outliers[] = {NAN, INFINITY, -INFINITY, -FLT_MAX, 1e15f, 1e6f, -9999};
static const float factors[] = {1e30f, 1e10f, 1e-10f, 1e-25f, 1e-40f, 0};
enum { OUTLIERS = COUNT_OF(outliers), MASK = OUTLIERS + COUNT_OF(factors), ORDINARY, FORMS };

typedef struct {
  Arena *arena;
  const float *a, *weights; // The second is [column][term]
  WeightSource source;
  float *c;
  Epilogue epilogue;
} Operands;

// Most of the elements are zero, as after a Relu, and every third row is odd.
static float *odd_rows(Arena *arena, int form) {
  float *a = random_floats(arena, ROWS * DEPTH);
  for (int i = 0; i < ROWS * DEPTH; i++) {
    a[i] = fmaxf(a[i] - 0.5f, 0);
    if (i / DEPTH % 3 || form == ORDINARY) continue;
    if (form == MASK)
      a[i] = a[i] > 0 ? 1 : 0;
    else if (form >= OUTLIERS)
      a[i] *= factors[form - OUTLIERS];
    else if (i % DEPTH == i / DEPTH)
      a[i] = outliers[form];
  }
  return a;
}

static void check_result(const Operands *operands, int row, int column) {
  const Epilogue *epilogue = &operands->epilogue;
  const float *a = operands->a + row * DEPTH, *weights = operands->weights + column * DEPTH;
  const double bias = epilogue->bias ? epilogue->bias[column] : 0;
  const double residual = epilogue->residual ? epilogue->residual[row * COLUMNS + column] : 0;
  double sum = 0, row_squares = 0, column_squares = 0;
  for (int k = 0; k < DEPTH; k++) {
    sum += (double)a[k] * weights[k];
    row_squares += (double)a[k] * a[k];
    column_squares += (double)weights[k] * weights[k];
  }
  const double size = sqrt(row_squares * column_squares) + fabs(bias) + fabs(residual);
  assert_near(operands->c[row * COLUMNS + column],
              plain_activation(epilogue->activation, sum + bias + residual),
              isfinite(size) && size > 0 ? 1e-6 * size + 1e-42 : 0);
}

static void check_product(void **state, void (*multiply)(const Operands *), bool takes_epilogue) {
  Arena *arena = ((Fixture *)*state)->arena;
  for (int round = 0; round < FORMS * (1 + takes_epilogue); round++) {
    Operands operands = {.arena = arena,
                         .a = odd_rows(arena, round % FORMS),
                         .weights = random_floats(arena, COLUMNS * DEPTH),
                         .c = random_floats(arena, ROWS * COLUMNS)};
    operands.source =
        matrix_source(OPERAND_F32, (MatrixView){operands.weights, 1, DEPTH}, DEPTH, COLUMNS);
    if (round >= FORMS)
      operands.epilogue = (Epilogue){.bias = random_floats(arena, COLUMNS),
                                     .residual = random_floats(arena, ROWS * COLUMNS),
                                     .residual_stride = COLUMNS,
                                     .activation = {ACTIVATION_RELU}};
    multiply(&operands);
    for (int i = 0; i < ROWS * COLUMNS; i += 3)
      check_result(&operands, i / COLUMNS, i % COLUMNS);
    arena_reset(arena);
  }
}

static GemmBlock block_of(const Operands *operands) {
  return (GemmBlock){.rows = ROWS,
                     .columns = COLUMNS,
                     .depth = DEPTH,
                     .a = operands->a,
                     .a_stride = DEPTH,
                     .b = pack_lasting(NULL, operands->arena, operands->source)->parts[0],
                     .b_panel_stride = DEPTH * gemm_kernels()->panel_width,
                     .c = operands->c,
                     .c_stride = COLUMNS,
                     .epilogue = operands->epilogue};
}

static void by_tiles(const Operands *operands) {
  const GemmBlock block = block_of(operands);
  gemm_kernels()->multiply(&block);
}

static void by_shallow_bands(const Operands *operands) {
  const GemmBlock block = block_of(operands);
  assert_true(is_shallow_product(&block));
  shallow_product_kernels()->multiply(&block);
}

static void by_dots(const Operands *operands) {
  dot_kernels()->multiply(&(DotProducts){.kind = DOT_FLOAT,
                                         .rows = ROWS,
                                         .columns = COLUMNS,
                                         .depth = DEPTH,
                                         .a = operands->a,
                                         .b = operands->weights,
                                         .c = operands->c,
                                         .a_stride = DEPTH,
                                         .b_stride = DEPTH,
                                         .c_stride = COLUMNS});
}

static void by_kernel(const Operands *operands, const char *name) {
  WeightSource source = operands->source;
  source.may_pair = true;
  const Gemm product = {.rows = ROWS,
                        .columns = COLUMNS,
                        .depth = DEPTH,
                        .a = {operands->a, DEPTH, 1},
                        .may_be_sparse = !strcmp(name, "sparse"),
                        .weights = pack_lasting(NULL, operands->arena, source),
                        .c = operands->c,
                        .c_stride = COLUMNS,
                        .epilogue = operands->epilogue};
  assert_string_equal(gemm_kernel_name(&product), name);
  gemm(NULL, operands->arena, &product);
}

static void by_skipping_zeros(const Operands *operands) { by_kernel(operands, "sparse"); }
static void by_pairs(const Operands *operands) { by_kernel(operands, "paired"); }

static void tiles_keep_to_their_rows(void **state) {
  for (int set = 0; isa_select(set); set++)
    check_product(state, by_tiles, true);
}

static void shallow_products_keep_to_their_rows(void **state) {
  for (int set = 0; isa_select(set / 2); set++) {
    *(set % 2 ? &isa_feigned_features : &isa_hidden_features) = CPU_COSTLY_LOADS;
    check_product(state, by_shallow_bands, true);
    isa_feigned_features = isa_hidden_features = 0;
  }
}

static void dot_products_keep_to_their_rows(void **state) {
  for (int set = 0; isa_select(set); set++)
    check_product(state, by_dots, false);
}

static void sparse_products_keep_to_their_rows(void **state) {
  for (int set = 0; isa_select(set); set++)
    if (sparse_product_suits(DEPTH, COLUMNS)) check_product(state, by_skipping_zeros, true);
}

static void paired_products_keep_to_their_rows(void **state) {
  for (int set = 0; isa_select(set); set++)
    if (isa_features() & CPU_SPARE_ADDERS) check_product(state, by_pairs, true);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(tiles_keep_to_their_rows),
                                     cmocka_unit_test(shallow_products_keep_to_their_rows),
                                     cmocka_unit_test(dot_products_keep_to_their_rows),
                                     cmocka_unit_test(sparse_products_keep_to_their_rows),
                                     cmocka_unit_test(paired_products_keep_to_their_rows)};
  return cmocka_run_group_tests(tests, fixture_create, fixture_free);
}
