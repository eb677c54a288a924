#include "kernel_support.h"

#include "kernels/matmul/f32/float_product.h"
#include "kernels/matmul/f32/paired_product.h"

typedef struct {
  int64_t rows, columns, depth;
  float *a, *b;
} Operands;

static Operands random_operands(Arena *arena, int64_t rows) {
  const int64_t columns = random_between(128, 200), depth = 16 * random_between(8, 20);
  return (Operands){rows, columns, depth, random_floats(arena, rows * depth),
                    random_floats(arena, depth * columns)};
}

static Gemm packed_product(Arena *arena, const Operands *x) {
  WeightSource source =
      matrix_source(OPERAND_F32, (MatrixView){x->b, x->columns, 1}, x->depth, x->columns);
  source.may_pair = true;
  return (Gemm){.rows = x->rows,
                .columns = x->columns,
                .depth = x->depth,
                .a = {x->a, x->depth, 1},
                .weights = pack_lasting(NULL, arena, source),
                .c = random_floats(arena, x->rows * x->columns),
                .c_stride = x->columns};
}

// The error must be small beside the terms of each sum, whatever the other rows and columns hold.
static void check_product(Fixture *fixture, const Operands *x, bool has_epilogue) {
  Gemm product = packed_product(fixture->arena, x);
  assert_string_equal(gemm_kernel_name(&product),
                      x->rows < FEWEST_PAIRED_ROWS ? "float" : "paired");
  if (has_epilogue)
    product.epilogue = (Epilogue){random_floats(fixture->arena, x->columns),
                                  random_floats(fixture->arena, x->rows * x->columns), x->columns,
                                  .activation = random_activation()};
  gemm(random_bool() ? fixture->pool : NULL, fixture->arena, &product);
  for (int64_t i = 0; i < x->rows * x->columns; i++) {
    double sum = 0, size = 0;
    for (int64_t k = 0; k < x->depth; k++) {
      const double term =
          (double)x->a[i / x->columns * x->depth + k] * x->b[k * x->columns + i % x->columns];
      sum += term;
      size += fabs(term);
    }
    if (has_epilogue) sum += product.epilogue.bias[i % x->columns] + product.epilogue.residual[i];
    assert_near(((const float *)product.c)[i], plain_activation(product.epilogue.activation, sum),
                2e-6 * size + 1e-5 * has_epilogue);
  }
  arena_reset(fixture->arena);
}

// Moves to the next set that pairs; false after the last.
static bool next_set(int *set) {
  while (isa_select((*set)++))
    if (isa_features() & CPU_SPARE_ADDERS) return true;
  return false;
}

static void products_match_plain_loops(void **state) {
  Arena *arena = ((Fixture *)*state)->arena;
  for (int set = 0; next_set(&set);) {
    for (int round = 0; round < 12; round++) {
      const Operands x = random_operands(arena, random_between(1, round % 3 ? 70 : 260));
      check_product(*state, &x, true);
    }
    const int64_t rows = 72, columns = 130, depth = 1504; // Two blocks of terms
    check_product(*state,
                  &(Operands){rows, columns, depth, random_floats(arena, rows * depth),
                              random_floats(arena, depth * columns)},
                  true);
  }
}

static void rows_and_columns_may_have_any_size_or_one_sign(void **state) {
  for (int set = 0; next_set(&set);) {
    for (int round = 0; round < 4; round++) {
      const Operands x = random_operands(((Fixture *)*state)->arena, 40);
      for (int64_t i = 0; i < x.rows * x.depth; i++) {
        const int row = (int)(i / x.depth);
        x.a[i] = row == 7 ? 0 : ldexpf(round % 2 ? fabsf(x.a[i]) : x.a[i], 2 * row - 40);
      }
      for (int64_t i = 0; i < x.depth * x.columns; i++) {
        const int column = (int)(i % x.columns);
        x.b[i] = column == 9 ? 0 : ldexpf(round / 2 ? fabsf(x.b[i]) : x.b[i], column % 90 - 60);
      }
      check_product(*state, &x, false);
    }
  }
}

// A processor uses one of the two, which the other tests check.
static void folded_and_unfolded_tiles_agree(void **state) {
  Arena *arena = ((Fixture *)*state)->arena;
  for (int set = 0; next_set(&set);) {
    for (int rows = FEWEST_PAIRED_ROWS; rows < FEWEST_PAIRED_ROWS + 8; rows++) {
      const Operands x = random_operands(arena, rows);
      Gemm product = packed_product(arena, &x);
      float *results[2];
      for (int folds = 0; folds < 2; folds++) {
        product.c = results[folds] = random_floats(arena, rows * x.columns);
        *(folds ? &isa_feigned_features : &isa_hidden_features) = CPU_COSTLY_BROADCASTS;
        gemm(NULL, arena, &product);
        isa_feigned_features = isa_hidden_features = 0;
      }
      assert_memory_equal(results[0], results[1], rows * x.columns * sizeof(float));
    }
  }
}

static void unfit_rows_are_multiplied_plainly(void **state) {
  static const float odd_ones[] = {NAN, INFINITY, 1e30f, 1e7f};
  for (int set = 0; next_set(&set);) {
    for (int round = 0; round < COUNT_OF(odd_ones); round++) {
      const Operands x = random_operands(((Fixture *)*state)->arena, 40);
      x.a[5 * x.depth] = odd_ones[round];
      for (int64_t i = 0; i < x.columns; i++)
        x.b[i] *= 1e-7f;
      check_product(*state, &x, false);
    }
  }
}

static void unfit_weights_are_left_alone(void **state) {
  Arena *arena = ((Fixture *)*state)->arena;
  for (int set = 0; next_set(&set);) {
    for (int kind = 0; kind < 5; kind++) {
      const Operands x = random_operands(arena, 1);
      for (int64_t i = 0; i < x.depth * x.columns; i++) {
        if (kind == 0) x.b[i] = roundf(100 * x.b[i]);
        if (kind == 1 && i % x.columns == 100 && i / x.columns % 3) x.b[i] = 0;
      }
      if (kind > 1) x.b[100] = kind == 2 ? 1e3f : kind == 3 ? NAN : INFINITY;
      const Gemm product = packed_product(arena, &x);
      assert_null(product.weights->parts[FLOAT_SCALES]);
      assert_memory_equal(product.weights->parts[FLOAT_PANELS], x.b,
                          gemm_kernels()->panel_width * sizeof(float));
    }
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(products_match_plain_loops),
      cmocka_unit_test(rows_and_columns_may_have_any_size_or_one_sign),
      cmocka_unit_test(folded_and_unfolded_tiles_agree),
      cmocka_unit_test(unfit_rows_are_multiplied_plainly),
      cmocka_unit_test(unfit_weights_are_left_alone),
  };
  return cmocka_run_group_tests(tests, fixture_create, fixture_free);
}
