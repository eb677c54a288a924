// The version, errors and element types.
#include "api/handles.h"

_Static_assert((int)GIMBAL_TERMINATED == TERMINATED, "codes are shared");
_Static_assert(GIMBAL_FLOAT6E3M2 + 1 == TYPE_COUNT, "types are shared");
_Static_assert((int)GIMBAL_OPTIONAL == KIND_OPTIONAL, "kinds are shared");
_Static_assert((int)GIMBAL_LEVEL_ALL == LEVEL_ALL, "levels are shared");
_Static_assert((int)GIMBAL_LOG_FATAL == LOG_FATAL, "log levels are shared");
_Static_assert((int)GIMBAL_MAX_RANK == MAX_RANK, "the limit is shared");

const char *gimbal_version(void) { return GIMBAL_VERSION; }

gimbal_code gimbal_error_code(const gimbal_error *error) {
  return (gimbal_code)status_code((Status)error);
}
const char *gimbal_error_message(const gimbal_error *error) {
  return status_message((Status)error);
}
void gimbal_error_free(gimbal_error *error) { status_free(error); }

const char *gimbal_type_name(gimbal_type type) {
  return type_name(type_is_valid(type) ? (ElementType)type : TYPE_UNKNOWN);
}

int gimbal_type_bits(gimbal_type type) {
  return type_is_valid(type) && type != GIMBAL_STRING ? type_bits((ElementType)type) : 0;
}
