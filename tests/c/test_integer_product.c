// The 8-bit products and convolutions against plain loops, bit for bit, on every instruction set.
#include "kernel_support.h"
#include "kernels/elementwise/byte_moves.h"
#include "kernels/image/byte_images.h"
#include "kernels/matmul/int8/integer_piece.h"

// Anything, only extremes, or small values with a rare extreme: no step split, all, or a few.
static uint8_t *random_bytes(Arena *arena, int64_t count, int centre) {
  static const uint8_t extremes[] = {0, 1, 127, 128, 129, 255};
  uint8_t *bytes = NEW_BUFFER(arena, uint8_t, count);
  const int64_t kind = random_between(0, 2);
  for (int64_t i = 0; i < count; i++)
    bytes[i] = kind == 0                              ? random_between(0, 255)
               : kind == 1 || !random_between(0, 300) ? extremes[random_between(0, 5)]
                                                      : centre + random_between(0, 60);
  return bytes;
}

static int level(uint8_t byte, bool is_signed) { return is_signed ? (int8_t)byte : byte; }

static ByteFormat random_format(float scale) {
  const bool is_signed = random_bool();
  return byte_format(scale, level(random_between(0, 255), is_signed), is_signed);
}

static WindowAxis random_axis(void) {
  WindowAxis axis = {random_between(7, 12), 0,
                     random_between(1, 3),  random_between(1, 2),
                     random_between(1, 2),  random_between(0, 2),
                     random_between(0, 2)};
  const int64_t span = (axis.kernel - 1) * axis.dilation + 1;
  axis.output = (axis.input + axis.pad + axis.end_pad - span) / axis.stride + 1;
  return axis;
}

// The input pixel that a tap reads, or -1.
static int64_t tap_pixel(const Window *window, int64_t row, int64_t tap) {
  int64_t pixel = 0, pixels = 1;
  for (int i = window ? window->rank - 1 : -1; i >= 0; i--) {
    const WindowAxis *axis = &window->axes[i];
    const int64_t at =
        row % axis->output * axis->stride - axis->pad + tap % axis->kernel * axis->dilation;
    if (at < 0 || at >= axis->input) return -1;
    pixel += at * pixels;
    pixels *= axis->input;
    row /= axis->output;
    tap /= axis->kernel;
  }
  return pixel + row * pixels;
}

static int32_t plain_sum(const IntegerProduct *product, const WeightSource *source, int64_t row,
                         int64_t column) {
  const int zero = product->zeros ? level(product->zeros[product->zero_per_column ? column : 0],
                                          source->is_signed)
                                  : 0;
  int32_t sum = product->integer_bias ? product->integer_bias[column] : 0;
  for (int64_t tap = 0; tap < source->taps; tap++) {
    const int64_t pixel = tap_pixel(product->window, row, tap);
    for (int64_t i = 0; pixel >= 0 && i < source->channels; i++) {
      const uint8_t a =
          product
              ->input[(pixel * source->groups + column / source->columns) * source->channels + i];
      const uint8_t w =
          ((const uint8_t *)
               source->data)[column * source->column_stride + i * source->channel_stride + tap];
      sum += (level(a, product->format.is_signed) - product->format.zero) *
             (level(w, source->is_signed) - zero);
    }
  }
  return sum;
}

static double rounded(double real, ByteFormat format) {
  return plain_clip(rint(real / format.scale) + format.zero, format.low, format.high);
}

// The scales are powers of two, so that floats round nothing and even ties must come out right.
static void check_element(const IntegerProduct *product, int32_t sum, int64_t column, int64_t at) {
  const IntegerResult *result = &product->result;
  const Epilogue epilogue = result->epilogue;
  double real = (double)sum * product->format.scale * product->scales[column] +
                (epilogue.bias ? epilogue.bias[column] : 0);
  if (result->kind == RESULT_SUMS) {
    assert_int_equal(((int32_t *)result->data)[at], sum);
  } else if (result->kind == RESULT_FLOATS) {
    const double added =
        !epilogue.residual ? 0 : epilogue.residual[epilogue.residual_stride ? at : column];
    assert_near(((float *)result->data)[at],
                epilogue.residual_last ? plain_activation(epilogue.activation, real) + added
                                       : plain_activation(epilogue.activation, real + added),
                1e-4);
  } else {
    ByteFormat format = result->format, other = result->residual_format;
    if (result->residual) {
      const int added = level(((const uint8_t *)result->residual)[at], other.is_signed);
      real = (rounded(real, format) - format.zero) * format.scale +
             (double)(added - other.zero) * other.scale;
      format = result->total_format;
    }
    assert_near(level(((uint8_t *)result->data)[at], format.is_signed), rounded(real, format), 0);
  }
}

static IntegerResult random_result(Arena *arena, int64_t rows, int64_t columns) {
  const float *residual = random_bool() ? random_floats(arena, rows * columns) : NULL;
  IntegerResult result = {.kind = random_bool() ? RESULT_SUMS : (ResultKind)random_between(1, 2),
                          .data = NEW_BUFFER(arena, float, (rows * columns)),
                          .stride = columns,
                          .epilogue = {.residual = residual,
                                       .residual_stride = random_between(0, 3) ? columns : 0,
                                       .residual_last = random_bool(),
                                       .activation = random_activation()},
                          .format = random_format(0x1p-6f),
                          .residual = (const uint8_t *)residual,
                          .residual_format = random_format(0x1p-7f),
                          .total_format = random_format(0x1p-5f)};
  if (random_bool()) result.format.low = result.format.zero;
  if (random_bool()) result.total_format.high = result.total_format.zero;
  return result;
}

static const char *expected_kernel(void) {
  const CpuFeatures features = isa_features();
  if (features & CPU_AMX) return "amx_int8";
  return features & CPU_NEON_MATRIX ? "i8mm_int8"
         : features & CPU_BYTE_DOTS ? "native_int8"
                                    : "int8";
}

static void shrink_weights(int8_t *weights, int64_t count) {
  for (int64_t i = 0; i < count; i++)
    weights[i] = (int8_t)(weights[i] == INT8_MAX ? 64 : weights[i] / 2);
  if (!random_between(0, 3)) weights[random_between(0, count - 1)] = INT8_MAX;
}

static void check_product(Fixture *fixture, WeightSource source, const Window *window, int64_t rows,
                          int64_t pixels) {
  Arena *arena = arena_child(fixture->arena);
  const int64_t columns = source.groups * source.columns;
  // As quantizers write most layers, and as the kernels take them without any copy.
  const bool is_usual = random_bool();
  source.is_signed = is_usual || random_bool();
  source.data =
      random_bytes(arena, columns * source.channels * source.taps, source.is_signed ? -30 : 98);
  // Of 7 bits, but perhaps for one pair that can saturate.
  const bool is_bounded = source.is_signed && source.taps * source.channels > 1 && random_bool();
  if (is_bounded) shrink_weights((int8_t *)source.data, columns * source.channels * source.taps);
  IntegerProduct product = {rows, NULL, window, random_format(0x1p-8f)};
  if (is_usual) {
    const bool is_signed = integer_kernels()->row_shift != 0;
    product.format =
        byte_format(0x1p-8f, level(random_bool() * random_between(0, 255), is_signed), is_signed);
  }
  product.input = random_bytes(arena, pixels * source.groups * source.channels,
                               byte_flip(product.format.is_signed) + 98 * random_bool());
  source.hint = (LevelHint)random_between(0, 2);
  product.weights = pack_lasting(fixture->pool, arena, source);
  const char *kernel = gemm_kernel_name(
      &(Gemm){.type = OPERAND_INT8, .weights = product.weights, .quantized = &product});
  if (strcmp(kernel, "bounded_int8") == 0)
    assert_string_equal(expected_kernel(), "int8");
  else
    assert_string_equal(kernel, expected_kernel());
  product.zeros = !is_usual && random_bool() ? random_bytes(arena, columns, 0) : NULL;
  product.zero_per_column = random_bool();
  float *scales = NEW_BUFFER(arena, float, columns), *bias = NEW_BUFFER(arena, float, columns);
  int32_t *integer_bias = NEW_BUFFER(arena, int32_t, columns);
  for (int64_t i = 0; i < columns; i++) {
    scales[i] = random_bool() ? 0x1p-8f : 0x1p-9f;
    bias[i] = (float)random_between(-8, 8) / 8;
    integer_bias[i] = (int32_t)random_between(-9999, 9999);
  }
  product.scales = scales;
  product.scale_per_column = true;
  product.integer_bias = random_bool() ? integer_bias : NULL;
  product.result = random_result(arena, rows, columns);
  if (is_usual && random_between(0, 3)) product.result.kind = RESULT_BYTES;
  product.result.epilogue.bias = random_bool() ? bias : NULL;
  integer_multiply(random_bool() ? fixture->pool : NULL, arena, &product);
  for (int64_t at = 0; at < rows * columns; at++)
    check_element(&product, plain_sum(&product, &source, at / columns, at % columns), at % columns,
                  at);
  arena_free(arena);
}

// Each set with its matrix unit, its dot-product instruction and neither, as far as the processor
// has them, and with the model of AMX. Moves `index` on to the next of these that there is.
static bool select_instructions(int *index) {
  enum { UNITS = CPU_AMX | CPU_NEON_MATRIX };
  static const struct {
    CpuFeatures needed, hidden, feigned;
  } ways[] = {{UNITS},
              {CPU_BYTE_DOTS, UNITS},
              {0, UNITS | CPU_BYTE_DOTS},
              {CPU_AMX, 0, HAS_MODELS ? CPU_AMX : 0}};
  for (; isa_select(*index / COUNT_OF(ways)); ++*index) {
    const int way = *index % COUNT_OF(ways);
    isa_hidden_features = ways[way].hidden;
    isa_feigned_features = ways[way].feigned;
    if (!ways[way].needed || ways[way].needed & isa_features()) return true;
  }
  isa_hidden_features = isa_feigned_features = 0;
  return false;
}

static void matrix_products_are_exact(void **state) {
  for (int set = 0; select_instructions(&set); set++)
    for (int trial = 0; trial < 150; trial++) {
      const int64_t rows = random_between(1, random_bool() ? 9 : 80),
                    columns = trial % 3 ? random_between(1, 90) : 16 * random_between(1, 7),
                    depth = trial % 4 ? random_between(0, 150) : 64 * random_between(1, 3);
      const bool transposed = random_bool();
      check_product(
          *state,
          matrix_source(OPERAND_INT8,
                        (MatrixView){NULL, transposed ? 1 : columns, transposed ? depth : 1}, depth,
                        columns),
          NULL, rows, rows);
    }
}

static void convolutions_are_exact(void **state) {
  for (int set = 0; select_instructions(&set); set++)
    for (int trial = 0; trial < 120; trial++) {
      const Window window = {(int)random_between(1, 2), {random_axis(), random_axis()}};
      const bool depthwise = trial % 3 == 0;
      const int64_t batch = random_between(1, 2), taps = window_taps(&window),
                    groups = depthwise ? random_between(2, 100) : random_between(1, 2),
                    channels = depthwise ? 1 : random_between(1, 20),
                    columns = depthwise ? 1 : random_between(1, 20);
      check_product(*state,
                    (WeightSource){.type = OPERAND_INT8,
                                   .groups = groups,
                                   .columns = columns,
                                   .channels = channels,
                                   .taps = taps,
                                   .column_stride = channels * taps,
                                   .channel_stride = taps},
                    &window, batch * window_output_pixels(&window),
                    batch * window_input_pixels(&window));
    }
}

// Several pieces of rows and bands of columns, for the matrix units.
static void large_products_are_exact(void **state) {
  static const int64_t shapes[][3] = {
      {290, 64, 70}, {40, 1100, 200}, {17, 128, 1200}, {1, 4100, 130}};
  for (int set = 0; select_instructions(&set); set++) {
    for (int i = 0; isa_features() & (CPU_AMX | CPU_NEON_MATRIX) && i < COUNT_OF(shapes); i++) {
      const int64_t rows = shapes[i][0], depth = shapes[i][1], columns = shapes[i][2];
      check_product(*state,
                    matrix_source(OPERAND_INT8, (MatrixView){NULL, 1, depth}, depth, columns), NULL,
                    rows, rows);
    }
  }
}

// Channels that fill whole steps or vectors, and windows of which many taps lie on the padding.
static void padded_convolutions_are_exact(void **state) {
  for (int set = 0; select_instructions(&set); set++)
    for (int trial = 0; trial < 48; trial++) {
      const bool depthwise = trial % 2;
      Window window = {.rank = trial % 8 < 6 ? 2 : 3};
      for (int i = 0; i < window.rank; i++) {
        const int64_t size = random_between(1, i + 1 < window.rank ? 4 : 22),
                      stride = random_between(0, 3) ? 1 : 2,
                      gap = trial % 3 ? 1 : random_between(2, 9);
        window.axes[i] = (WindowAxis){.input = size,
                                      .output = ceil_div(size, stride),
                                      .kernel = 3,
                                      .stride = stride,
                                      .dilation = gap,
                                      .pad = gap,
                                      .end_pad = gap};
      }
      const int64_t taps = window_taps(&window),
                    channels = depthwise ? 1 : 4 * random_between(1, 8) + 60 * (trial % 16 == 2);
      check_product(
          *state,
          (WeightSource){.type = OPERAND_INT8,
                         .groups = depthwise ? 8 * random_between(1, 20) : 1 + (trial % 6 == 0),
                         .columns = depthwise ? 1 : 8 * random_between(1, 9),
                         .channels = channels,
                         .taps = taps,
                         .column_stride = channels * taps,
                         .channel_stride = taps},
          &window, 2 * window_output_pixels(&window), 2 * window_input_pixels(&window));
    }
}

static void bytes_are_looked_up_and_transposed(void **state) {
  Fixture *fixture = *state;
  for (int set = 0; isa_select(set); set++)
    for (int trial = 0; trial < 20; trial++) {
      const int64_t rows = trial % 4 ? random_between(1, 300) : 3, columns = random_between(1, 300),
                    count = 2 * rows * columns;
      uint8_t entries[256], *from = NEW_BUFFER(fixture->arena, uint8_t, 2 * count),
                            *to = from + count;
      for (int64_t i = 0; i < count; i++)
        from[i] = (uint8_t)random_between(0, 255);
      for (int i = 0; i < 256; i++)
        entries[i] = (uint8_t)random_between(0, 255);
      byte_moves()->look_up(entries, from, to, count);
      int64_t wrong = 0;
      for (int64_t i = 0; i < count; i++)
        wrong += to[i] != entries[from[i]];
      transpose_bytes(fixture->pool, from, to, 2, rows, columns);
      for (int64_t i = 0; i < count; i++)
        wrong +=
            from[i] != to[(i / columns / rows * columns + i % columns) * rows + i / columns % rows];
      assert_int_equal(wrong, 0);
    }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(matrix_products_are_exact), cmocka_unit_test(convolutions_are_exact),
      cmocka_unit_test(bytes_are_looked_up_and_transposed),
      cmocka_unit_test(padded_convolutions_are_exact), cmocka_unit_test(large_products_are_exact)};
  return cmocka_run_group_tests(tests, fixture_create, fixture_free);
}
