// Rotary and sinusoidal tables: each column is the sine or the cosine of position times a
// frequency.
//
// A slow cosine is 1 to the last bit all along a short table, so only sines tell frequencies. Those
// of a cosine are sought beside it in its own table, or in another table of the same shape.
#include <math.h>

#include "axes/sizes/rewrite.h"
#include "tensor/convert.h"

typedef struct {
  const Tensor *table;
  int64_t length, stride, columns; // Of the positions, and how many series there are
  Tensor *frequencies, *is_cosine; // Shaped like the table, with one position
} Waves;

static double element(const Waves *waves, const Tensor *table, int64_t column, int64_t position) {
  const int64_t outer = column / waves->stride, inner = column % waves->stride;
  return tensor_real_at(table, (outer * waves->length + position) * waves->stride + inner);
}

// A cosine takes the frequency of the column `shift` places before it in `source`.
static bool fit_waves(const Waves *waves, const Tensor *source, int64_t shift) {
  for (int64_t column = 0; column < waves->columns; column++) {
    const bool is_cosine = element(waves, waves->table, column, 0) == 1;
    const int64_t sine = is_cosine ? column - shift : column;
    const Tensor *sines = is_cosine ? source : waves->table;
    if (sine < 0 || sine >= waves->columns || element(waves, sines, sine, 0) != 0) return false;
    const double frequency = asin(element(waves, sines, sine, 1));
    for (int64_t position = 0; position < waves->length; position++) {
      const double angle = frequency * (double)position;
      const double error =
          element(waves, waves->table, column, position) - (is_cosine ? cos : sin)(angle);
      if (!(fabs(error) <= 1e-6 + 4e-7 * fabs(angle))) return false;
    }
    // The fastest wave turns by exactly 1, and a last bit too many would add up.
    ((float *)waves->frequencies->data)[column] = fabs(frequency - 1) < 3e-7 ? 1 : (float)frequency;
    ((bool *)waves->is_cosine->data)[column] = is_cosine;
  }
  return true;
}

static bool find_waves(const Waves *waves, const Graph *graph) {
  const int64_t shifts[] = {1, -1, waves->stride / 2, -waves->stride / 2};
  for (int i = 0; i < COUNT_OF(shifts); i++)
    if (fit_waves(waves, waves->table, shifts[i])) return true;
  for (int i = 0; i < graph->initializers.count; i++) {
    const Tensor *other = graph->initializers.items[i]->initializer;
    if (other->type == TYPE_F32 && tensor_same_shape(other, waves->table) &&
        fit_waves(waves, other, 0))
      return true;
  }
  return false;
}

Remade remake_waves(Rewriter *rewriter, const Tensor *tensor, Dim size, int axis) {
  Arena *arena = rewriter->trace->arena;
  if (tensor->type != TYPE_F32 || tensor->dims[axis] < 4) return (Remade){0};
  Tensor shape = *tensor;
  shape.dims[axis] = 1;
  const Waves waves = {.table = tensor,
                       .length = tensor->dims[axis],
                       .stride = dims_product(tensor->dims, axis + 1, tensor->rank),
                       .columns = tensor->count / tensor->dims[axis],
                       .frequencies = tensor_new(arena, TYPE_F32, shape.rank, shape.dims),
                       .is_cosine = tensor_new(arena, TYPE_BOOL, shape.rank, shape.dims)};
  if (!find_waves(&waves, rewriter->trace->opening->subject->working->graph)) return (Remade){0};
  int64_t cosines = 0;
  float fastest = 0;
  for (int64_t column = 0; column < waves.columns; column++) {
    cosines += ((const bool *)waves.is_cosine->data)[column];
    fastest = fmaxf(fastest, fabsf(((const float *)waves.frequencies->data)[column]));
  }
  if (fabsf(fastest - 1) > 1e-6F)
    return (Remade){.kind = "a table of waves whose frequencies may depend on the size"};
  Value *angles = new_positions(rewriter, size, tensor->rank, axis);
  angles = new_cast(rewriter, angles, TYPE_I64, TYPE_F32);
  angles = new_binary(rewriter, "Mul", angles, new_constant(rewriter, waves.frequencies, TYPE_F32));
  Value *table = new_node(rewriter, (NodeSpec){cosines ? "Cos" : "Sin", INPUTS(angles)});
  if (cosines && cosines < waves.columns) {
    Value *sines = new_node(rewriter, (NodeSpec){"Sin", INPUTS(angles)});
    Value *choice = new_constant(rewriter, waves.is_cosine, TYPE_BOOL);
    table = new_node(rewriter, (NodeSpec){"Where", INPUTS(choice, table, sines)});
  }
  return (Remade){table, "a table of sines or cosines of the position"};
}
