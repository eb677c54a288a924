// For test builds: AMX's instructions in plain C, as Intel's manual defines them for palette 1,
// with its faults. The model is stricter in one way: it refuses to start at any row but the first.
#include "kernels/matmul/amx/instructions.h"

#ifdef WITH_WIDE_ISA
#include "base/vectorize.h"

#include <float.h>
#include <math.h>
#include <string.h>

enum { WORD = 4, ROW_WORDS = AMX_ROW_BYTES / WORD };
typedef uint32_t TileRow[ROW_WORDS];

static _Thread_local struct {
  TileShapes shapes;
  TileRow tiles[AMX_TILES][AMX_ROWS];
} unit;

void (*amx_model_fault_handler)(void);

static void require(bool condition) {
  if (condition) return;
  if (amx_model_fault_handler) amx_model_fault_handler();
  __builtin_trap();
}

void amx_model_release(void) { memset(&unit, 0, sizeof unit); }

void amx_model_configure(const TileShapes *shapes) {
  require(shapes->palette <= 1);
  amx_model_release();
  if (shapes->palette == 0) return;
  require(shapes->start_row == 0);
  for (size_t i = 0; i < sizeof shapes->reserved; i++)
    require(shapes->reserved[i] == 0);
  for (size_t tile = 0; tile < sizeof shapes->rows; tile++) {
    const int rows = shapes->rows[tile], bytes = shapes->row_bytes[tile];
    require(rows <= (tile < AMX_TILES ? AMX_ROWS : 0) && bytes <= AMX_ROW_BYTES);
    require((rows == 0) == (bytes == 0));
  }
  unit.shapes = *shapes;
}

static int rows_of(int tile) {
  require(tile >= 0 && tile < AMX_TILES && unit.shapes.rows[tile] > 0);
  return unit.shapes.rows[tile];
}

static int words_of(int tile) {
  require(rows_of(tile) && unit.shapes.row_bytes[tile] % WORD == 0);
  return unit.shapes.row_bytes[tile] / WORD;
}

void amx_model_zero(int tile) {
  const int rows = rows_of(tile);
  memset(unit.tiles[tile], 0, rows * sizeof(TileRow));
}

void amx_model_load(int tile, const void *from, int64_t stride) {
  const size_t bytes = words_of(tile) * sizeof(uint32_t);
  for (int row = 0; row < rows_of(tile); row++)
    memcpy(unit.tiles[tile][row], (const char *)from + row * stride, bytes);
}

void amx_model_store(int tile, void *to, int64_t stride) {
  const size_t bytes = words_of(tile) * sizeof(uint32_t);
  for (int row = 0; row < rows_of(tile); row++)
    memcpy((char *)to + row * stride, unit.tiles[tile][row], bytes);
}

// What lies outside a tile's shape is zero, so whole rows can be summed.
static void add_bytes(bool is_signed, TileRow sums, const TileRow a, TileRow *b, int words) {
  for (int k = 0; k < words; k++)
    for (int shift = 0; shift < 32; shift += 8) {
      const int term = is_signed ? (int8_t)(a[k] >> shift) : (uint8_t)(a[k] >> shift);
      FOR_EACH_INDEX(n, ROW_WORDS)
        sums[n] += (uint32_t)(term * (int8_t)(b[k][n] >> shift));
    }
}

static float flushed(float x) { return fabsf(x) < FLT_MIN ? copysignf(0, x) : x; }

static float as_operand(uint32_t bits) {
  float x;
  memcpy(&x, &bits, sizeof x);
  return flushed(x);
}

// The even and the odd terms are summed apart, and subnormal numbers are zeros throughout.
static void add_bfloat16(TileRow sums, const TileRow a, TileRow *b, int words, int columns) {
  for (int n = 0; n < columns; n++) {
    float even = 0, odd = 0;
    for (int k = 0; k < words; k++) {
      even = flushed(fmaf(as_operand(a[k] << 16), as_operand(b[k][n] << 16), even));
      odd = flushed(fmaf(as_operand(a[k] & 0xffff0000), as_operand(b[k][n] & 0xffff0000), odd));
    }
    const float sum = flushed(as_operand(sums[n]) + flushed(even + odd));
    memcpy(&sums[n], &sum, sizeof sum);
  }
}

void amx_model_multiply(AmxTerms terms, int sums, int a, int b) {
  require(sums != a && sums != b && a != b);
  require(rows_of(sums) == rows_of(a) && words_of(a) == rows_of(b) &&
          words_of(sums) == words_of(b));
  for (int m = 0; m < rows_of(sums); m++) {
    if (terms == AMX_BFLOAT16)
      add_bfloat16(unit.tiles[sums][m], unit.tiles[a][m], unit.tiles[b], words_of(a), words_of(b));
    else
      add_bytes(terms == AMX_SIGNED_BYTES, unit.tiles[sums][m], unit.tiles[a][m], unit.tiles[b],
                words_of(a));
  }
}
#endif
