#include "ops/image/interpolation.h"

#include "tensor/convert.h"

#include <math.h>

double cubic_weight(double distance, double a) {
  const double x = fabs(distance);
  if (x <= 1) return ((a + 2) * x - (a + 3)) * x * x + 1;
  return x < 2 ? a * (((x - 5) * x + 8) * x - 4) : 0;
}

void store_interpolated(double *values, Tensor *tensor) {
  if (type_in(tensor->type, TYPES_INTEGER)) {
    const bool is_signed = type_in(tensor->type, TYPES_SIGNED);
    const double limit = ldexp(1, type_bits(tensor->type) - is_signed);
    const double low = is_signed ? -limit : 0, high = floor(nextafter(limit, 0));
    for (int64_t i = 0; i < tensor->count; i++)
      values[i] = isnan(values[i]) ? 0 : fmin(fmax(nearbyint(values[i]), low), high);
  }
  convert_elements(TYPE_F64, values, 0, tensor->type, tensor->data, 0, tensor->count);
}
