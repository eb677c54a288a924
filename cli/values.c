#include "values.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "console.h"

enum { LONGEST_STRING = 60 };

bool is_integer(gimbal_type type) {
  return type == GIMBAL_BOOL || strstr(gimbal_type_name(type), "int");
}

bool is_floating(gimbal_type type) {
  return type == GIMBAL_DOUBLE || strstr(gimbal_type_name(type), "float");
}

static const char *const kind_names[] = {"tensor", "sequence", "map", "optional"};

const char *port_text(const gimbal_port *port) {
  if (gimbal_port_kind(port) != GIMBAL_TENSOR) return kind_names[gimbal_port_kind(port)];
  const char *type = gimbal_type_name(gimbal_port_type(port)), *axes = "";
  for (int axis = 0; axis < gimbal_port_rank(port); axis++) {
    int64_t size = gimbal_port_size(port, axis);
    const char *text = size >= 0 ? FORMAT("%" PRId64, size) : gimbal_port_symbol(port, axis);
    axes = FORMAT("%s%s%s", axes, axis ? "," : "", text ? text : "?");
  }
  return gimbal_port_rank(port) < 0 ? type : FORMAT("%s [%s]", type, axes);
}

const char *value_text(const gimbal_value *value) {
  gimbal_kind kind = gimbal_value_kind(value);
  if (kind == GIMBAL_OPTIONAL) return "empty optional";
  if (kind != GIMBAL_TENSOR)
    return FORMAT("%s of %zu", kind_names[kind],
                  gimbal_value_count(kind == GIMBAL_MAP ? gimbal_value_item(value, 0) : value));
  const char *axes = "";
  for (size_t axis = 0; axis < gimbal_value_rank(value); axis++)
    axes = FORMAT("%s%s%" PRId64, axes, axis ? "," : "", gimbal_value_shape(value)[axis]);
  return FORMAT("%s [%s]", gimbal_type_name(gimbal_value_type(value)), axes);
}

gimbal_value *converted(const gimbal_value *value, gimbal_type type) {
  if (gimbal_value_type(value) == type) return gimbal_value_retain(value);
  gimbal_value *result;
  require(gimbal_value_convert(value, type, &result));
  return result;
}

gimbal_value *widened(const gimbal_value *tensor) {
  gimbal_type type = gimbal_value_type(tensor);
  if (type == GIMBAL_STRING || type == GIMBAL_UINT64) return gimbal_value_retain(tensor);
  if (is_integer(type)) return converted(tensor, GIMBAL_INT64);
  if (is_floating(type)) return converted(tensor, GIMBAL_DOUBLE);

  gimbal_value *parts, *wide;
  int64_t count = 2 * gimbal_value_count(tensor);
  require(gimbal_value_wrap(type == GIMBAL_COMPLEX64 ? GIMBAL_FLOAT : GIMBAL_DOUBLE, &count, 1,
                            gimbal_value_data(tensor), gimbal_value_bytes(tensor), &parts));
  require(gimbal_value_convert(parts, GIMBAL_DOUBLE, &wide));
  gimbal_value_free(parts);
  return wide;
}

const char *element_text(const gimbal_value *wide, size_t index) {
  const void *data = gimbal_value_data(wide);
  switch (gimbal_value_type(wide)) {
  case GIMBAL_INT64: return FORMAT("%" PRId64, ((const int64_t *)data)[index]);
  case GIMBAL_UINT64: return FORMAT("%" PRIu64, ((const uint64_t *)data)[index]);
  case GIMBAL_DOUBLE: {
    const double number = ((const double *)data)[index];
    return isnan(number) ? "nan" : FORMAT("%.5g", number); // C libraries spell it in many ways
  }
  default: break;
  }
  size_t size;
  const char *string = gimbal_value_string(wide, index, &size);
  size_t shown = size < LONGEST_STRING ? size : LONGEST_STRING;
  while (shown && shown < size && (string[shown] & 0xC0) == 0x80)
    shown--;
  return PRINTABLE(FORMAT("\"%.*s%s\"", (int)shown, string, shown < size ? "..." : ""));
}
