#include "summary.h"

#include <math.h>

#include "values.h"

enum { ELEMENTS_SHOWN = 10, ITEMS_SHOWN = 5, LONGEST_UNFLUSHED = 1 << 16 };

static void print_range(const gimbal_value *tensor) {
  gimbal_value *reals = converted(tensor, GIMBAL_DOUBLE);
  const double *numbers = gimbal_value_data(reals);
  double least = INFINITY, most = -INFINITY, sum = 0;
  size_t count = gimbal_value_count(reals), missing = 0;
  for (size_t index = 0; index < count; index++) {
    least = fmin(least, numbers[index]);
    most = fmax(most, numbers[index]);
    if (isnan(numbers[index]))
      missing++;
    else
      sum += numbers[index];
  }
  if (missing < count)
    printf("  min %.5g  max %.5g  mean %.5g", least, most, sum / (count - missing));
  if (missing) printf("  %zu NaN", missing);
  gimbal_value_free(reals);
}

// `keys` may be NULL.
static void print_elements(const gimbal_value *keys, const gimbal_value *tensor, int indent) {
  gimbal_value *wide = widened(tensor);
  size_t count = gimbal_value_count(wide);
  for (size_t index = 0; index < count && index < ELEMENTS_SHOWN; index++) {
    printf("%*s", index ? 2 : indent, "");
    if (keys && index < gimbal_value_count(keys)) printf("%s: ", element_text(keys, index));
    fputs(element_text(wide, index), stdout);
  }
  if (count) puts(count > ELEMENTS_SHOWN ? "  ..." : "");
  gimbal_value_free(wide);
}

static void print_indented(const char *name, const gimbal_value *value, int indent) {
  print_colored("%*s" BOLD "%s" PLAIN "  %s", indent, "", PRINTABLE(name), value_text(value));
  gimbal_kind kind = gimbal_value_kind(value);
  gimbal_type type = gimbal_value_type(value);
  size_t count = gimbal_value_count(value);
  if (kind == GIMBAL_TENSOR && count > ELEMENTS_SHOWN && (is_floating(type) || is_integer(type)))
    print_range(value);
  putchar('\n');
  if (kind == GIMBAL_TENSOR) print_elements(NULL, value, indent + 2);
  if (kind == GIMBAL_MAP)
    print_elements(gimbal_value_item(value, 0), gimbal_value_item(value, 1), indent + 2);
  if (kind != GIMBAL_SEQUENCE) return;
  for (size_t index = 0; index < count && index < ITEMS_SHOWN; index++)
    print_indented(FORMAT("%zu", index), gimbal_value_item(value, index), indent + 2);
  if (count > ITEMS_SHOWN) printf("%*s...\n", indent + 2, "");
}

void print_summary(const char *name, const gimbal_value *value) { print_indented(name, value, 0); }

static void json_elements(Json *json, const char *key, const gimbal_value *tensor) {
  gimbal_type type = gimbal_value_type(tensor);
  // Enough to read the same number back.
  int digits = type == GIMBAL_DOUBLE || type == GIMBAL_COMPLEX128 ? 17 : 9;
  gimbal_value *wide = widened(tensor);
  const void *data = gimbal_value_data(wide);
  json_begin_array(json, key);
  for (size_t index = 0, size; index < gimbal_value_count(wide); index++) {
    if (type == GIMBAL_STRING) {
      const char *string = gimbal_value_string(wide, index, &size);
      json_bytes(json, NULL, string, size);
    } else if (type == GIMBAL_UINT64) {
      json_unsigned(json, NULL, ((const uint64_t *)data)[index]);
    } else if (is_integer(type)) {
      json_integer(json, NULL, ((const int64_t *)data)[index]);
    } else {
      json_rounded(json, NULL, ((const double *)data)[index], digits);
    }
    if (json->text->length > LONGEST_UNFLUSHED) flush_document(json);
  }
  json_end_array(json);
  gimbal_value_free(wide);
}

void json_value(Json *json, const gimbal_value *value, bool with_elements) {
  switch (gimbal_value_kind(value)) {
  case GIMBAL_TENSOR:
    json_string(json, "type", gimbal_type_name(gimbal_value_type(value)));
    json_begin_array(json, "shape");
    for (size_t axis = 0; axis < gimbal_value_rank(value); axis++)
      json_integer(json, NULL, gimbal_value_shape(value)[axis]);
    json_end_array(json);
    if (with_elements) json_elements(json, "values", value);
    break;
  case GIMBAL_SEQUENCE:
    json_string(json, "type", "sequence");
    json_begin_array(json, "items");
    for (size_t index = 0; index < gimbal_value_count(value); index++) {
      json_begin_object(json, NULL);
      json_value(json, gimbal_value_item(value, index), with_elements);
      json_end_object(json);
    }
    json_end_array(json);
    break;
  case GIMBAL_MAP:
    json_string(json, "type", "map");
    if (with_elements) json_elements(json, "keys", gimbal_value_item(value, 0));
    if (with_elements) json_elements(json, "values", gimbal_value_item(value, 1));
    break;
  case GIMBAL_OPTIONAL: json_string(json, "type", "optional"); break;
  case GIMBAL_SPARSE: break; // No result is
  }
}
