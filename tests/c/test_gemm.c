#include "kernel_support.h"

#include "kernels/matmul/f32/dot_products.h"
#include "kernels/matmul/gemm.h"

static double element(MatrixView view, int64_t row, int64_t column) {
  return *(const float *)matrix_view_at(view, row, column).data;
}

// Row-major, column-major, or with gaps.
static MatrixView random_matrix(Arena *arena, int64_t rows, int64_t columns) {
  const float *data = random_floats(arena, 2 * rows * columns);
  switch (random_between(0, 4)) {
  case 0: return (MatrixView){data, 1, rows};
  case 1: return (MatrixView){data, 2 * columns, 2};
  default: return (MatrixView){data, columns, 1};
  }
}

static void locate_product(const void *context, int64_t index, Gemm *product) {
  product->c = (float *)product->c + index * product->rows * product->c_stride;
}

static void check_product(Fixture *fixture, int64_t rows, int64_t columns, int64_t depth) {
  Arena *arena = fixture->arena;
  Pool *pool = random_bool() ? fixture->pool : NULL;
  int64_t count = random_between(1, 2);
  Gemm product = {.rows = rows,
                  .columns = columns,
                  .depth = depth,
                  .count = count,
                  .a = random_matrix(arena, rows, depth),
                  .b = random_matrix(arena, depth, columns),
                  .scale = random_bool() ? 1 : 0.5f,
                  .c = random_floats(arena, count * rows * columns),
                  .c_stride = columns,
                  .epilogue = {random_floats(arena, columns), random_floats(arena, rows * columns),
                               columns, .activation = random_activation()}};
  WeightSource source = matrix_source(OPERAND_F32, product.b, depth, columns);
  source.scale = product.scale;
  const bool is_dense = product.b.column_stride != 2 || columns == 0;
  if (random_bool())
    product.weights =
        is_dense ? pack_lasting(pool, arena, source) : pack_for_one_run(pool, arena, &source);
  if (count > 1) product.hooks.locate = locate_product;
  gemm(pool, arena, &product);

  for (int64_t i = 0; i < rows * columns; i++) {
    double sum = 0;
    for (int64_t k = 0; k < depth; k++)
      sum += element(product.a, i / columns, k) * element(product.b, k, i % columns);
    sum = sum * product.scale + product.epilogue.bias[i % columns] + product.epilogue.residual[i];
    for (int64_t copy = 0; copy < count; copy++)
      assert_near(((const float *)product.c)[copy * rows * columns + i],
                  plain_activation(product.epilogue.activation, sum), 1e-5 + 2e-7 * (double)depth);
  }
  arena_reset(arena);
}

static void products_match_plain_loops(void **state) {
  static const int64_t limits[][3] = {{3, 3, 3},     {4, 300, 900}, {400, 20, 60}, {160, 9, 1000},
                                      {40, 300, 40}, {3, 1200, 60}, {500, 400, 5}};
  for (int set = 0; isa_select(set); set++)
    for (int round = 0; round < 140; round++) {
      const int64_t *limit = limits[round % COUNT_OF(limits)];
      check_product(*state, random_between(0, limit[0]), random_between(0, limit[1]),
                    random_between(0, limit[2]));
      if (round % 3 == 0) check_product(*state, 1, random_between(1, 270), random_between(0, 40));
      if (round % 35 == 0) check_product(*state, 250, 16 * random_between(15, 17), round / 35 + 1);
    }
}

static void set_number(DotKind kind, void *array, int64_t index, int64_t value) {
  switch (kind) {
  case DOT_FLOAT: ((float *)array)[index] = (float)value; break;
  case DOT_DOUBLE: ((double *)array)[index] = (double)value; break;
  case DOT_32_BITS: ((int32_t *)array)[index] = (int32_t)value; break;
  default: ((int64_t *)array)[index] = value;
  }
}

// Small integers are exact in every kind.
static void check_dot_products(Fixture *fixture, DotKind kind, int64_t rows, int64_t columns,
                               int64_t depth) {
  int64_t size = dot_element_size(kind), count = (rows + columns) * depth;
  int64_t *numbers = NEW_ARRAY(fixture->arena, int64_t, count);
  char *operands = arena_buffer(fixture->arena, count, size);
  for (int64_t i = 0; i < count; i++)
    set_number(kind, operands, i, numbers[i] = random_between(-9, 9));
  void *actual = arena_zeroed(fixture->arena, rows * (columns + 1), size);
  void *expected = arena_zeroed(fixture->arena, rows * (columns + 1), size);
  static const OperandType types[] = {OPERAND_F32, OPERAND_F64, OPERAND_I32, OPERAND_I64};
  gemm(fixture->pool, fixture->arena,
       &(Gemm){.rows = rows,
               .columns = columns,
               .depth = depth,
               .type = types[kind],
               .a = {operands, depth, 1},
               .b = {operands + rows * depth * size, 1, depth},
               .scale = 1,
               .c = actual,
               .c_stride = columns + 1});
  for (int64_t row = 0; row < rows; row++)
    for (int64_t column = 0; column < columns; column++) {
      int64_t sum = 0;
      for (int64_t k = 0; k < depth; k++)
        sum += numbers[row * depth + k] * numbers[(rows + column) * depth + k];
      set_number(kind, expected, row * (columns + 1) + column, sum);
    }
  assert_memory_equal(actual, expected, rows * (columns + 1) * size);
  arena_reset(fixture->arena);
}

static void dot_products_match_plain_loops(void **state) {
  for (int set = 0; isa_select(set); set++)
    for (int round = 0; round < 100; round++)
      check_dot_products(*state, (DotKind)(round % 4), random_between(0, random_bool() ? 4 : 110),
                         random_between(0, random_bool() ? 4 : 110), random_between(0, 40));
}

// Of small integers, so that the sums are exact. B is misaligned, and has either order.
static void double_products_match_plain_loops(void **state) {
  Fixture *fixture = *state;
  for (int set = 0; isa_select(set); set++)
    for (int round = 0; round < 40; round++) {
      const int64_t rows = random_between(1, round % 2   ? 10
                                             : round % 8 ? 30
                                                         : 400),
                    columns = random_between(1, 70), depth = random_between(1, rows > 30 ? 9 : 600);
      double *a = NEW_BUFFER(fixture->arena, double, (rows + columns) * depth),
             *b = a + rows * depth, *c = NEW_ARRAY(fixture->arena, double, rows *(columns + 1));
      for (int64_t i = 0; i < (rows + columns) * depth; i++)
        a[i] = (double)random_between(-9, 9);
      a[random_between(0, (rows + columns) * depth - 1)] = random_bool() ? NAN : INFINITY;
      char *loose = (char *)NEW_BUFFER(fixture->arena, double, columns *depth + 1) + 1;
      memcpy(loose, b, columns * depth * sizeof *b);
      const MatrixView view =
          random_bool() ? (MatrixView){loose, columns, 1} : (MatrixView){loose, 1, depth};
      gemm(random_bool() ? fixture->pool : NULL, fixture->arena,
           &(Gemm){.rows = rows,
                   .columns = columns,
                   .depth = depth,
                   .type = OPERAND_F64,
                   .a = {a, depth, 1},
                   .b = view,
                   .scale = 1,
                   .c = c,
                   .c_stride = columns + 1});
      for (int64_t at = 0; at < rows * (columns + 1); at++) {
        const int64_t row = at / (columns + 1), column = at % (columns + 1);
        double sum = 0;
        for (int64_t k = 0; column < columns && k < depth; k++)
          sum += a[row * depth + k] * b[k * view.row_stride + column * view.column_stride];
        assert_near(c[at], sum, 0);
      }
      arena_reset(fixture->arena);
    }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(products_match_plain_loops),
      cmocka_unit_test(dot_products_match_plain_loops),
      cmocka_unit_test(double_products_match_plain_loops),
  };
  return cmocka_run_group_tests(tests, fixture_create, fixture_free);
}
