// Folded constants that are fills, ranges, grids or causal masks, alone or joined end to end.
#include <math.h>
#include <string.h>

#include "axes/sizes/rewrite.h"
#include "tensor/convert.h"

int open_axes(const Form *form, int rank, int *axes) {
  int count = 0;
  for (int axis = 0; axis < rank; axis++)
    if (form->sizes[axis].is_symbolic) axes[count++] = axis;
  return count;
}

static const double *numbers_of(Rewriter *rewriter, const Tensor *tensor) {
  return tensor_as(rewriter->trace->arena, tensor, TYPE_F64)->data;
}

static Tensor *cut(Arena *arena, const Tensor *tensor, int axis, int64_t start, int64_t count) {
  Tensor shape = *tensor;
  shape.dims[axis] = count;
  Tensor *piece = tensor_new(arena, shape.type, shape.rank, shape.dims);
  const int64_t run = dims_product(shape.dims, axis + 1, shape.rank) * type_size(shape.type);
  for (int64_t i = 0; i < dims_product(shape.dims, 0, axis); i++)
    memcpy((char *)piece->data + i * count * run,
           (const char *)tensor->data + (i * tensor->dims[axis] + start) * run, count * run);
  return piece;
}

static bool repeats_along(const Tensor *tensor, const double *numbers, int axis) {
  const int64_t stride = dims_product(tensor->dims, axis + 1, tensor->rank);
  for (int64_t i = 0; i < tensor->count; i++)
    if (numbers[i] != numbers[i - i / stride % tensor->dims[axis] * stride]) return false;
  return true;
}

// ---- Ranges and grids: for each index of the other axes, a start and a slope for each open one

typedef struct {
  Tensor *start, *slopes[MAX_RANK]; // Of doubles, with the open axes cut to 1
  int axes[MAX_RANK], count;
} Plane;

static bool fit_plane(Rewriter *rewriter, const Tensor *tensor, Plane *plane) {
  Arena *arena = rewriter->trace->arena;
  const Tensor *all = tensor_as(arena, tensor, TYPE_F64);
  const double *numbers = all->data, tolerance = type_bits(tensor->type) == 16 ? 1e-3 : 1e-6;
  plane->start = cut(arena, all, plane->axes[0], 0, 1);
  for (int k = 1; k < plane->count; k++)
    plane->start = cut(arena, plane->start, plane->axes[k], 0, 1);
  for (int k = 0; k < plane->count; k++)
    plane->slopes[k] = tensor_clone(arena, plane->start);
  int64_t strides[MAX_RANK], own[MAX_RANK];
  dims_strides(tensor->dims, tensor->rank, strides);
  dims_strides(plane->start->dims, tensor->rank, own);
  for (int64_t i = 0; i < tensor->count; i++) {
    int64_t first = 0, column = 0;
    for (int axis = 0; axis < tensor->rank; axis++) {
      const int64_t index = i / strides[axis] % plane->start->dims[axis];
      first += index * strides[axis], column += index * own[axis];
    }
    double wanted = numbers[first], scale = fabs(wanted);
    for (int k = 0; k < plane->count; k++) {
      const int64_t last = tensor->dims[plane->axes[k]] - 1, stride = strides[plane->axes[k]];
      const double slope = (numbers[first + last * stride] - numbers[first]) / (double)last;
      ((double *)plane->slopes[k]->data)[column] = slope;
      wanted += slope * (double)(i / stride % (last + 1));
      scale += fabs(slope) * (double)last;
    }
    if (type_in(tensor->type, TYPES_INTEGER)) scale = 0;
    if (!isfinite(wanted) || !(fabs(numbers[i] - wanted) <= tolerance * scale)) return false;
  }
  return true;
}

// A ramp from 0 to 1, a centred or reversed range, and offsets into flattened rows all fit a plane
// whose numbers change with the size. Whole steps, or a family of them, from near 0 do not.
static bool is_independent_of_size(const Plane *plane, const Tensor *tensor) {
  const double *start = plane->start->data;
  for (int k = 0; k < plane->count; k++) {
    const double *slopes = plane->slopes[k]->data;
    const int64_t length = tensor->dims[plane->axes[k]];
    int changes = 0;
    for (int64_t i = 1; i < plane->start->count; i++)
      changes += fabs(slopes[i]) < 0.999 * fabs(slopes[i - 1]) && slopes[i] != 0;
    const bool is_family = changes >= 2 && length >= 4;
    double ahead = 0, moving = 0; // In steps; the corners of anchors lie around their cell
    for (int64_t i = 0; i < plane->start->count; i++) {
      const double slope = fabs(slopes[i]);
      if (slope == 0) continue;
      ahead += start[i] / slopes[i];
      moving++;
      if (slope != floor(slope) && !is_family) return false;
      for (int other = 0; other < plane->count; other++) {
        const double inner = fabs(((const double *)plane->slopes[other]->data)[i]);
        const double row = type_in(tensor->type, TYPES_INTEGER) ? fmax(inner, 1) : inner;
        if (other != k && slope == row * (double)tensor->dims[plane->axes[other]]) return false;
      }
    }
    const double least = length > 2 ? -0.501 : -0.499; // Which would be the middle of two
    if (ahead < least * moving || ahead > 2 * moving) return false;
  }
  return true;
}

static bool is_all(const Tensor *doubles, double number) {
  for (int64_t i = 0; i < doubles->count; i++)
    if (((const double *)doubles->data)[i] != number) return false;
  return true;
}

static Remade remake_plane(Rewriter *rewriter, const Tensor *tensor, const Form *form) {
  Plane plane;
  plane.count = open_axes(form, tensor->rank, plane.axes);
  if (!type_in(tensor->type, TYPES_FLOAT | TYPES_INDEX) || !fit_plane(rewriter, tensor, &plane))
    return (Remade){0};
  if (!is_independent_of_size(&plane, tensor))
    return (Remade){.kind = "a ramp whose start or step may depend on the size"};
  for (int k = 0; k < plane.count; k++)
    if (!is_linear(rewriter->trace, form->sizes[plane.axes[k]]))
      return (Remade){.kind = "a range that runs through the rows of an image"};
  const ElementType type = type_in(tensor->type, TYPES_HALF) ? TYPE_F32 : tensor->type;
  Value *sum = NULL;
  for (int k = 0; k < plane.count; k++) {
    Value *term = new_positions(rewriter, form->sizes[plane.axes[k]], tensor->rank, plane.axes[k]);
    term = new_cast(rewriter, term, TYPE_I64, type);
    if (plane.start->count > 1 || !is_all(plane.slopes[k], 1))
      term = new_binary(rewriter, "Mul", term, new_constant(rewriter, plane.slopes[k], type));
    sum = sum ? new_binary(rewriter, "Add", sum, term) : term;
  }
  if (!is_all(plane.start, 0))
    sum = new_binary(rewriter, "Add", sum, new_constant(rewriter, plane.start, type));
  return (Remade){new_cast(rewriter, sum, type, tensor->type),
                  plane.count > 1 ? "a grid" : "a range"};
}

// ---- Masks: one number up to the diagonal, or to just before it, and another past that

static Remade remake_mask(Rewriter *rewriter, const Tensor *tensor, const Form *form) {
  int axes[MAX_RANK];
  if (open_axes(form, tensor->rank, axes) != 2) return (Remade){0};
  const Dim size = form->sizes[axes[0]];
  const int64_t side = tensor->dims[axes[0]];
  if (!dim_equal(size, form->sizes[axes[1]]) || tensor->count != side * side) return (Remade){0};
  const double *numbers = numbers_of(rewriter, tensor);
  const int64_t corners[] = {side - 1, side * (side - 1)}; // Upper right, and lower left
  const bool has_diagonal = numbers[0] == numbers[corners[1]];
  for (int64_t i = 0; i < tensor->count; i++)
    if (numbers[i] != numbers[corners[i % side < i / side + has_diagonal]]) return (Remade){0};
  Tensor *pair = tensor_new(rewriter->trace->arena, tensor->type, 1, &(int64_t){2});
  const size_t bytes = type_size(tensor->type);
  for (int i = 0; i < 2; i++)
    memcpy((char *)pair->data + i * bytes,
           (const char *)tensor->data + corners[i != has_diagonal] * bytes, bytes);
  Value *rows = new_positions(rewriter, size, tensor->rank, axes[0]);
  Value *columns = new_positions(rewriter, size, tensor->rank, axes[1]);
  Value *side_of = new_binary(rewriter, has_diagonal ? "Less" : "Greater", rows, columns);
  side_of = new_cast(rewriter, side_of, TYPE_BOOL, TYPE_I64);
  return (Remade){new_binary(rewriter, "Gather", new_constant(rewriter, pair, pair->type), side_of),
                  "a causal mask"};
}

// ---- Learned positions of an image, if the user asks for interpolation

static Value *transposed(Rewriter *rewriter, Value *value, const int64_t *order, int rank) {
  value = new_node(rewriter, (NodeSpec){"Transpose", INPUTS(value)});
  node_set_integers(value->producer, "perm", order, rank);
  return value;
}

static Remade remake_map(Rewriter *rewriter, const Tensor *tensor, const Form *form) {
  int axes[MAX_RANK];
  const int rank = tensor->rank;
  if (open_axes(form, rank, axes) != 2 || !type_in(tensor->type, TYPES_FLOAT)) return (Remade){0};
  const int64_t height = tensor->dims[axes[0]], width = tensor->dims[axes[1]];
  if (tensor->count == height * width || rewriter->is_score_bias) return (Remade){0};
  if (!assumes(rewriter->trace, ASSUME_INTERPOLATION))
    return (Remade){.assumption = ASSUME_INTERPOLATION};
  int64_t order[MAX_RANK], back[MAX_RANK],
      image[] = {1, tensor->count / height / width, height, width};
  Dim moved[MAX_RANK];
  for (int axis = 0, next = 0; axis < rank; axis++) {
    back[axis] = axis == axes[0] ? rank - 2 : axis == axes[1] ? rank - 1 : next++;
    order[back[axis]] = axis;
    moved[back[axis]] = form->sizes[axis];
  }
  const Dim sizes[] = {dim_of(1), dim_of(image[1]), moved[rank - 2], moved[rank - 1]};
  Value *map = transposed(rewriter, new_constant(rewriter, tensor, TYPE_F32), order, rank);
  map = new_binary(rewriter, "Reshape", map, new_integers(rewriter, image, 4));
  map = new_node(rewriter,
                 (NodeSpec){"Resize", INPUTS(map, NULL, NULL, new_sizes(rewriter, sizes, 4))});
  node_set_string(map->producer, "mode", "cubic");
  map = new_binary(rewriter, "Reshape", map, new_sizes(rewriter, moved, rank));
  return (Remade){new_cast(rewriter, transposed(rewriter, map, back, rank), TYPE_F32, tensor->type),
                  "a map of learned positions", "interpolate it, bicubically"};
}

// ---- Axes that were put together

static Remade remake_pieces(Rewriter *rewriter, const Tensor *tensor, const Form *form, int axis) {
  Arena *arena = rewriter->trace->arena;
  const Layout *layout = form->layouts[axis];
  Value **pieces = NEW_ARRAY(arena, Value *, layout->parts.count);
  Remade whole = {0};
  int64_t start = 0;
  for (int i = 0; i < layout->parts.count; i++) {
    const Part *part = &layout->parts.items[i];
    Form own = *form;
    own.sizes[axis] = resolve(rewriter->trace, part->size);
    own.layouts[axis] = part->layout;
    const Remade piece =
        remake_by_formula(rewriter, cut(arena, tensor, axis, start, part->baked), &own);
    if (!piece.value) return piece;
    if (own.sizes[axis].is_symbolic) whole = piece;
    pieces[i] = piece.value;
    start += part->baked;
  }
  whole.value = new_concat(rewriter, pieces, layout->parts.count, axis);
  return whole;
}

static Remade remake_factors(Rewriter *rewriter, const Tensor *tensor, const Form *form, int axis) {
  const Layout *layout = form->layouts[axis];
  if (tensor->rank + layout->parts.count > MAX_RANK) return (Remade){0};
  Tensor view = *tensor;
  Form own;
  view.rank = 0;
  for (int from = 0; from < tensor->rank; from++)
    for (int i = 0; i < (from == axis ? layout->parts.count : 1); i++, view.rank++) {
      const Part part = from == axis
                            ? layout->parts.items[i]
                            : (Part){form->sizes[from], tensor->dims[from], form->layouts[from]};
      view.dims[view.rank] = part.baked;
      own.sizes[view.rank] = resolve(rewriter->trace, part.size);
      own.layouts[view.rank] = part.layout;
    }
  Remade made = remake_by_formula(rewriter, &view, &own);
  if (made.value)
    made.value =
        new_binary(rewriter, "Reshape", made.value, new_sizes(rewriter, form->sizes, tensor->rank));
  return made;
}

static Remade remake_varying(Rewriter *rewriter, const Tensor *tensor, const Form *form) {
  int axes[MAX_RANK];
  const int count = open_axes(form, tensor->rank, axes);
  if (count == 0) return (Remade){new_constant(rewriter, tensor, tensor->type), "a fill"};
  if (rewriter->trace->cache)
    return (Remade){.kind = "made for positions that may follow the cache's length"};
  Remade made = remake_mask(rewriter, tensor, form);
  if (made.value) return made;
  for (int k = 0; k < count; k++) {
    const Layout *layout = form->layouts[axes[k]];
    if (!layout) continue;
    // Positions may count through a class token and a sequence, but not on through rows of patches.
    if (!has_product(layout)) made = remake_plane(rewriter, tensor, form);
    if (made.value) return made;
    return (layout->is_sum ? remake_pieces : remake_factors)(rewriter, tensor, form, axes[k]);
  }
  made = remake_plane(rewriter, tensor, form);
  return made.value || made.kind ? made : remake_map(rewriter, tensor, form);
}

// A fill with the size, or with its reciprocal, as a hand-made mean has.
static bool is_filled_with_size(const Tensor *fill, int64_t size) {
  const double number = tensor_real_at(fill, 0);
  return fill->count == 1 &&
         (type_in(fill->type, TYPES_INTEGER) ? size > 2 && number == (double)size
                                             : fabs(number * (double)size - 1) < 1e-3 && size > 2);
}

Remade remake_by_formula(Rewriter *rewriter, const Tensor *tensor, const Form *form) {
  int axes[MAX_RANK];
  const int count = open_axes(form, tensor->rank, axes);
  if (count == 0) return (Remade){new_constant(rewriter, tensor, tensor->type), "a fill"};
  for (int k = 0; k < count; k++)
    if (tensor->dims[axes[k]] < 2) return (Remade){.kind = "too short to show a pattern"};
  const Tensor *least = tensor;
  const double *numbers = numbers_of(rewriter, tensor);
  Form rest = *form;
  for (int axis = 0; axis < tensor->rank; axis++) {
    if (tensor->dims[axis] == 1 || !repeats_along(tensor, numbers, axis)) continue;
    least = cut(rewriter->trace->arena, least, axis, 0, 1);
    rest.sizes[axis] = dim_of(1);
  }
  for (int k = 0; k < count; k++)
    if (is_filled_with_size(least, tensor->dims[axes[k]]))
      return (Remade){.kind = "filled with a number that may stand for the size"};
  Remade made = remake_varying(rewriter, least, &rest);
  if (made.value && least != tensor)
    made.value =
        new_binary(rewriter, "Expand", made.value, new_sizes(rewriter, form->sizes, tensor->rank));
  return made;
}
