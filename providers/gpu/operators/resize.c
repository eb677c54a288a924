// Resize and Upsample. A coordinate's last bit can decide which pixel is picked, so the arithmetic
// is that of src/ops/image/resize.c, step for step.
#include <math.h>
#include <string.h>

#include "gpu/operators/resampling.h"

typedef struct {
  const char *transform, *rounding;
  bool is_nearest, is_cubic, crops, antialias, exclude_outside;
  double cubic_a;
} Method;

// An axis is scaled by `numerator / denominator`, which keeps coordinates from sizes exact.
typedef struct {
  double input, output, numerator, denominator;
  double start, end; // Of the region
  bool is_listed, in_float;
} Mapping;

static bool is(const char *word, const char *wanted) { return !strcmp(word, wanted); }

// Before opset 11, the direction of rounding depends on whether the axis grows.
static Method read_method(const gimbal_node *node) {
  const bool is_old = node->opset < 11 || is(node->op_type, "Upsample");
  const char *transform = string_attribute(node, "coordinate_transformation_mode",
                                           is_old ? "asymmetric" : "half_pixel");
  return (Method){
      transform,
      string_attribute(node, "nearest_mode", is_old ? "by_scale" : "round_prefer_floor"),
      .is_nearest = string_attribute_is(node, "mode", "nearest", true),
      .is_cubic = string_attribute_is(node, "mode", "cubic", false),
      .crops = is(transform, "tf_crop_and_resize"),
      .antialias = integer_attribute(node, "antialias", 0) != 0,
      .exclude_outside = integer_attribute(node, "exclude_outside", 0) != 0,
      .cubic_a = real_attribute(node, (RealAttribute){"cubic_coeff_a", -0.75f})};
}

static size_t scales_input(const gimbal_node *node) {
  return node->opset < 11 || is(node->op_type, "Upsample") ? 1 : 2;
}

// NULL if it is left out or empty.
static const float *find_reals(const gimbal_step *step, size_t index) {
  const gimbal_tensor *tensor = optional_input(step, index);
  return tensor && tensor->bytes ? tensor->elements : NULL;
}

static void keep_aspect_ratio(Mapping *maps, size_t rank, bool takes_smallest) {
  Mapping chosen = {0};
  for (const Mapping *map = maps; map < maps + rank; map++) {
    const bool is_smaller =
        map->numerator * chosen.denominator < chosen.numerator * map->denominator;
    if (map->is_listed && (!chosen.is_listed || is_smaller == takes_smallest)) chosen = *map;
  }
  for (Mapping *map = maps; map < maps + rank; map++) {
    if (!map->is_listed) continue;
    map->numerator = chosen.numerator;
    map->denominator = chosen.denominator;
  }
}

static void map_axes(const gimbal_step *step, const Method *method, Mapping *maps) {
  const gimbal_node *node = step->node;
  const gimbal_tensor *input = step->inputs[0];
  for (size_t axis = 0; axis < input->rank; axis++)
    maps[axis] =
        (Mapping){(double)input->shape[axis], (double)step->outputs[0]->shape[axis], 1, 1, 0, 1};
  const float *stated = find_attribute(node, "scales").reals,
              *scales = stated ? stated : find_reals(step, scales_input(node)),
              *region = method->crops ? find_reals(step, 1) : NULL;
  const List axes = find_list(step, "axes", 0), sizes = find_list(step, NULL, 3);
  const int entries = axes.count ? axes.count : (int)input->rank;
  for (int entry = 0; entry < entries; entry++) {
    Mapping *map = &maps[from_front(list_item(axes, entry, entry), input->rank)];
    map->is_listed = true;
    map->numerator = scales ? (double)scales[entry] : (double)list_item(sizes, entry, 0);
    map->denominator = scales ? 1 : map->input;
    map->in_float = scales && input->type != GIMBAL_DOUBLE && map->input < 1 << 22;
    map->start = region ? region[entry] : 0;
    map->end = region ? region[entries + entry] : 1;
  }
  const char *policy = string_attribute(node, "keep_aspect_ratio_policy", "stretch");
  if (!scales && !is(policy, "stretch"))
    keep_aspect_ratio(maps, input->rank, is(policy, "not_larger"));
}

static double unscaled(const Mapping *map, double position) {
  const double result = position * map->denominator / map->numerator;
  return map->in_float ? (float)result : result;
}

static double source_coordinate(const Method *method, const Mapping *map, double position) {
  const double input = map->input, output = map->output;
  if (is(method->transform, "asymmetric")) return unscaled(map, position);
  if (is(method->transform, "tf_half_pixel_for_nn")) return unscaled(map, position + 0.5);
  if (is(method->transform, "align_corners"))
    return output > 1 ? position * (input - 1) / (output - 1) : 0;
  if (is(method->transform, "half_pixel_symmetric"))
    return (input - 1) / 2 + unscaled(map, position - (output - 1) / 2);
  if (is(method->transform, "pytorch_half_pixel") && output == 1) return 0;
  if (!method->crops) return unscaled(map, position + 0.5) - 0.5;
  if (output == 1) return (map->start + map->end) * (input - 1) / 2;
  return map->start * (input - 1) + position * (map->end - map->start) * (input - 1) / (output - 1);
}

static double nearest_position(const char *rounding, const Mapping *map, double x) {
  if (is(rounding, "round_prefer_floor")) return ceil(x - 0.5);
  if (is(rounding, "round_prefer_ceil")) return floor(x + 0.5);
  const bool goes_up =
      is(rounding, "by_scale") ? map->numerator < map->denominator : is(rounding, "ceil");
  return goes_up ? ceil(x) : floor(x);
}

static int within(const Mapping *map, double position) {
  return (int)fmin(fmax(position, 0), map->input - 1);
}

// `squeeze` is below 1 where the filter is widened against aliasing.
static double weigh(const Method *method, const Mapping *map, double position, double x,
                    double squeeze) {
  if (method->exclude_outside && within(map, position) != position) return 0;
  const double distance = fabs((position - x) * squeeze), a = method->cubic_a;
  if (!method->is_cubic) return fmax(1 - distance, 0);
  if (distance <= 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  return distance < 2 ? a * (((distance - 5) * distance + 8) * distance - 4) : 0;
}

static Table tabulate(Planner *planner, const Method *method, const Mapping *map) {
  const double squeeze = method->antialias ? fmin(map->numerator / map->denominator, 1) : 1;
  const double reach = ceil((method->is_cubic ? 2 : 1) / squeeze);
  const Table table = new_table(planner, (int64_t)map->output, method->is_nearest ? 1 : 2 * reach);
  for (int i = 0; table.entries && i < map->output; i++) {
    Tap *taps = table.entries + (size_t)i * table.taps;
    const double x = source_coordinate(method, map, i), first = floor(x) + 1 - reach;
    if (method->crops && !(x >= 0 && x <= map->input - 1)) {
      taps->source = -1;
    } else if (method->is_nearest) {
      *taps = (Tap){within(map, nearest_position(method->rounding, map, x)), 1};
    } else {
      double total = 0;
      for (int tap = 0; tap < table.taps; tap++)
        total += weigh(method, map, first + tap, x, squeeze);
      for (int tap = 0; tap < table.taps; tap++)
        taps[tap] =
            (Tap){within(map, first + tap),
                  (float)(weigh(method, map, first + tap, x, squeeze) / (total ? total : 1))};
    }
  }
  return table;
}

// An image whose scales are too near 1 to change its shape is copied, unless cubically.
static void plan_resize(Planner *planner, const gimbal_step *step, const Operator *op) {
  const Method method = read_method(step->node);
  const size_t rank = step->inputs[0]->rank;
  Mapping maps[MOST_AXES];
  map_axes(step, &method, maps);
  bool changes = method.is_cubic || method.crops;
  for (size_t axis = 0; axis < rank; axis++)
    changes |= maps[axis].input != maps[axis].output;
  Table tables[MOST_AXES] = {0};
  for (const Mapping *map = maps; changes && map < maps + rank; map++)
    if (map->numerator != map->denominator || map->start != 0 || map->end != 1)
      tables[map - maps] = tabulate(planner, &method, map);
  emit_resampling(planner, step, tables,
                  real_attribute(step->node, (RealAttribute){"extrapolation_value", 0}));
}

static bool has_known_floats(const gimbal_node *node, size_t index) {
  const gimbal_operand *operand = has_input(node, index) ? node->inputs[index] : NULL;
  return !operand || (operand->type == GIMBAL_FLOAT && (operand->is_weight || operand->is_on_host));
}

static bool can_tabulate(const gimbal_node *node) {
  const Method method = read_method(node);
  return (is_real(node->inputs[0]->type) || (method.is_nearest && !method.crops)) &&
         has_known_floats(node, scales_input(node)) && (!method.crops || has_known_floats(node, 1));
}

const Operator resize_operators[] = {
    {"Resize", MOVED, plan_resize, .lists = 1 << 3, .fits = can_tabulate},
    {"Upsample", MOVED, plan_resize, .since = 7, .fits = can_tabulate},
    {0},
};
