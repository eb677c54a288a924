#include "kernel_support.h"

#include "kernels/image/transpose.h"
#include "kernels/matmul/f32/gemm_block.h"

static void activations_match_libm(void **state) {
  enum { COUNT = 4003 };
  float x[COUNT] = {NAN, INFINITY, 0, 1e-30f, -1e-30f, 1e30f, -1e30f, 100, -100}, y[COUNT];
  for (int i = 9; i < COUNT; i++)
    x[i] = (float)random_between(-1000000, 1000000) * (i % 2 ? 1e-5f : 1e-8f);
  for (int set = 0; isa_select(set); set++)
    for (ActivationKind kind = 0; kind < ACTIVATION_KIND_COUNT; kind++) {
      Activation activation = {kind, 0.25f, 0.75f};
      activate(&activation, x, y, COUNT);
      for (int i = 0; i < COUNT; i++) {
        double expected = plain_activation(activation, x[i]);

        assert_near(y[i], expected, 1.5e-6 * fabs(expected) + (x[i] < -1 ? 1e-7 : 0));
      }
    }
}

static void transposes_keep_every_bit(void **state) {
  Fixture *fixture = *state;
  for (int set = 0; isa_select(set); set++)
    for (int round = 0; round < 40; round++) {
      int64_t rows = random_between(0, round % 4 ? 40 : 400), columns = random_between(0, 200);
      int64_t from_stride = columns + random_between(0, 3), to_stride = rows + 1;
      uint32_t *from = NEW_BUFFER(fixture->arena, uint32_t, rows * from_stride);
      uint32_t *to = NEW_ARRAY(fixture->arena, uint32_t, columns * to_stride);
      for (int64_t i = 0; i < rows * from_stride; i++)
        from[i] = 0x7f800001u + (uint32_t)i;
      transpose_32_bits(fixture->pool, from, from_stride, to, to_stride, rows, columns);
      for (int64_t column = 0; column < columns; column++)
        for (int64_t row = 0; row <= rows; row++)
          assert_true(to[column * to_stride + row] ==
                      (row < rows ? from[row * from_stride + column] : 0));
      arena_reset(fixture->arena);
    }
}

// Packs twice the matrix from a misaligned copy in one of three layouts.
static const float *pack_doubled(Arena *arena, const float *b, int64_t depth, int64_t columns,
                                 int64_t panel_stride) {
  MatrixView views[] = {{NULL, columns, 1}, {NULL, 1, depth}, {NULL, 2 * columns, 2}};
  MatrixView view = views[random_between(0, 2)];
  view.data = NEW_BUFFER(arena, char, 8 * depth * columns + 1) + 1;
  for (int64_t k = 0; k < depth; k++)
    for (int64_t i = 0; i < columns; i++)
      memcpy((void *)matrix_view_at(view, k, i).data, b + k * columns + i, sizeof(float));
  const GemmKernels *kernels = gemm_kernels();
  float *panels = NEW_BUFFER(arena, float, ceil_div(columns, kernels->panel_width) * panel_stride);
  kernels->pack(view, depth, columns, 2, panels, panel_stride);
  return panels;
}

static void check_random_block(Arena *arena) {
  int64_t rows = random_between(0, random_bool() ? 3 : 30), columns = random_between(0, 150);
  int64_t taps = random_between(1, 3), run = random_between(0, 9), depth = taps * run;
  int64_t stride = columns + 1;
  const float *a = random_floats(arena, rows * depth + 1),
              *b = random_floats(arena, depth * columns);
  const float *before = random_floats(arena, rows * stride);
  Epilogue epilogue = {.bias = random_bool() ? random_floats(arena, columns) : NULL,
                       .residual = random_bool() ? random_floats(arena, rows * columns) : NULL,
                       .residual_stride = columns,
                       .residual_last = random_bool(),
                       .activation = random_activation()};
  GemmBlock block = {rows,
                     columns,
                     depth,
                     .a = a + 1,
                     .a_stride = depth,
                     .b_panel_stride = depth * gemm_kernels()->panel_width,
                     .c = arena_copy(arena, before, rows * stride * sizeof(float)),
                     .c_stride = stride,
                     .accumulate = random_bool(),
                     .epilogue = epilogue};
  block.b = pack_doubled(arena, b, depth, columns, block.b_panel_stride);
  block.b_next = random_bool() ? block.b : NULL;
  if (taps > 1) {
    const float **pointers = NEW_ARRAY(arena, const float *, rows *taps);
    for (int64_t i = 0; i < rows * taps; i++)
      pointers[i] = a + i * run;
    block.a_rows = pointers;
    block.a_stride = block.taps = taps;
    block.a_offset = 1;
    block.depth = run;
  }
  gemm_kernels()->multiply(&block);

  for (int64_t r = 0; r < rows; r++) {
    for (int64_t i = 0; i < columns; i++) {
      double sum = block.accumulate ? before[r * stride + i] : 0;
      for (int64_t k = 0; k < depth; k++)
        sum += 2.0 * a[1 + r * depth + k] * b[k * columns + i];
      if (epilogue.bias) sum += epilogue.bias[i];
      double residual = epilogue.residual ? epilogue.residual[r * columns + i] : 0;
      sum = epilogue.residual_last ? plain_activation(epilogue.activation, sum) + residual
                                   : plain_activation(epilogue.activation, sum + residual);
      assert_near(block.c[r * stride + i], sum, 1e-5);
    }
    assert_near(block.c[r * stride + columns], before[r * stride + columns], 0);
  }
}

static void blocks_match_plain_loops(void **state) {
  Fixture *fixture = *state;
  for (int set = 0; isa_select(set); set++)
    for (int round = 0; round < 500; round++) {
      *(round % 2 ? &isa_feigned_features : &isa_hidden_features) = CPU_COSTLY_LOADS;
      check_random_block(fixture->arena);
      isa_feigned_features = isa_hidden_features = 0;
      arena_reset(fixture->arena);
    }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(activations_match_libm),
      cmocka_unit_test(transposes_keep_every_bit),
      cmocka_unit_test(blocks_match_plain_loops),
  };
  return cmocka_run_group_tests(tests, fixture_create, fixture_free);
}
