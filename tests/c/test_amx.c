// AMX needs the system's permission, its model faults where the processor does, and products leave
// no tile configured. test_integer_product.c and test_bfloat16_product.c have the sums.
#include "kernel_support.h"
#include "kernels/matmul/amx/instructions.h"
#include "kernels/matmul/int8/integer_product.h"

#include <signal.h>
#include <stdlib.h>

// Linux refuses AMX to a process with so small a signal stack. This must be the first test, since
// a process asks only once.
static void tiles_are_not_used_without_permission(void **state) {
  static char memory[8192];
  stack_t before;
  const bool is_small =
      !sigaltstack(&(stack_t){.ss_sp = memory, .ss_size = sizeof memory}, &before);
  setenv("GIMBAL_ISA", "amx", true);
  const bool uses_tiles = isa_features() & CPU_AMX;
  assert_int_equal(uses_tiles, cpu_request_tiles());
  if (is_small) sigaltstack(&before, NULL);
}

static jmp_buf after_fault;
static void leave(void) { longjmp(after_fault, 1); }

// With `shapes`, or else with the tiles as they are.
static bool product_faults(const TileShapes *shapes, int sums, int a, int b) {
  amx_model_fault_handler = leave;
  if (setjmp(after_fault)) return true;
  if (shapes) amx_model_configure(shapes);
  amx_model_multiply(AMX_SIGNED_BYTES, sums, a, b);
  return false;
}

// Tile 0 is 2x3 sums of tile 1, 2x5 words, times tile 2.
static const TileShapes small = {.palette = 1, .row_bytes = {12, 20, 12}, .rows = {2, 2, 5}};

static void the_model_faults_on_wrong_shapes(void **state) {
  static const TileShapes wrong[] = {
      {.palette = 0, .row_bytes = {12, 20, 12}, .rows = {2, 2, 5}},
      {.palette = 2, .row_bytes = {12, 20, 12}, .rows = {2, 2, 5}},
      {.palette = 1, .reserved[13] = 1, .row_bytes = {12, 20, 12}, .rows = {2, 2, 5}},
      {.palette = 1, .row_bytes = {12, 20, 12}, .rows = {17, 17, 5}},
      {.palette = 1, .row_bytes = {68, 20, 68}, .rows = {2, 2, 5}},
      {.palette = 1, .row_bytes = {12, 20, 12, 4}, .rows = {2, 2, 5}},
      {.palette = 1, .row_bytes = {12, 20, 12, [8] = 4}, .rows = {2, 2, 5, [8] = 1}},
      {.palette = 1, .row_bytes = {12, 20, 12}, .rows = {2, 3, 5}},
      {.palette = 1, .row_bytes = {12, 16, 12}, .rows = {2, 2, 5}},
      {.palette = 1, .row_bytes = {12, 20, 16}, .rows = {2, 2, 5}},
      {.palette = 1, .row_bytes = {13, 20, 13}, .rows = {2, 2, 5}},
  };
  for (int i = 0; i < COUNT_OF(wrong); i++)
    assert_true(product_faults(&wrong[i], 0, 1, 2));
  assert_false(product_faults(&small, 0, 1, 2));
  assert_true(product_faults(&small, 0, 1, 3));
  const TileShapes square = {.palette = 1, .row_bytes = {8, 8, 8}, .rows = {2, 2, 2}};
  assert_false(product_faults(&square, 0, 1, 2));
  assert_true(product_faults(&square, 0, 1, 1));
}

static void a_product_releases_the_tiles(void **state) {
  Arena *arena = ((Fixture *)*state)->arena;
  isa_select(0);
  isa_feigned_features = CPU_AMX;
  static const int8_t bytes[] = {3, -4};
  int32_t sum = 0;
  WeightSource source = matrix_source(OPERAND_INT8, (MatrixView){bytes, 1, 2}, 2, 1);
  source.is_signed = true;
  amx_model_fault_handler = NULL;
  amx_model_configure(&small);
  integer_multiply(NULL, arena,
                   &(IntegerProduct){.rows = 1,
                                     .input = (const uint8_t *)bytes,
                                     .format = byte_format(1, 0, true),
                                     .weights = pack_lasting(NULL, arena, source),
                                     .result = {RESULT_SUMS, &sum, 1}});
  assert_int_equal(sum, 25);
  for (int sums = 0; sums < AMX_TILES; sums++)
    for (int operands = 0; operands < AMX_TILES * AMX_TILES; operands++)
      assert_true(product_faults(NULL, sums, operands / AMX_TILES, operands % AMX_TILES));
  isa_feigned_features = 0;
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(tiles_are_not_used_without_permission),
                                     cmocka_unit_test(the_model_faults_on_wrong_shapes),
                                     cmocka_unit_test(a_product_releases_the_tiles)};
  return cmocka_run_group_tests(tests, fixture_create, fixture_free);
}
