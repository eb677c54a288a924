#include "platform/system.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/integers.h"
#include "platform/native.h"

void system_local_time(char *text, size_t size) {
  strftime(text, size, "%Y-%m-%d_%H-%M-%S", localtime_r(&(time_t){time(NULL)}, &(struct tm){0}));
}

Status system_bytes_setting(const char *variable, int64_t *bytes) {
  static const char units[] = "KMGT";
  const char *setting = getenv(variable);
  if (!setting || !*setting) return OK;
  char *end;
  *bytes = strtoll(setting, &end, 10);
  const char *unit = *end ? strchr(units, *end) : NULL;
  if (*bytes <= 0 || end[unit != NULL])
    return fail(INVALID_ARGUMENT, "%s is \"%s\", but must be a number of bytes, such as 500M or 2G",
                variable, setting);
  if (unit) *bytes = saturating_mul(*bytes, (int64_t)1 << 10 * (unit - units + 1));
  return OK;
}

Status system_memory_limit(int64_t *bytes) {
  *bytes = 0;
  TRY(system_bytes_setting("GIMBAL_MEMORY_LIMIT", bytes));
  if (!*bytes) *bytes = native_usable_memory();
  return OK;
}
