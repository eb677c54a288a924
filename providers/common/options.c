#include "common/options.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/plugin.h"

static bool is_off(const char *value) { return !*value || is_listed("0 false False FALSE", value); }

bool check_options(Options options, OptionKeys known, gimbal_failure *failure) {
  for (size_t i = 0; i < options.count; i++) {
    const char *key = options.keys[i];
    if (is_listed(known.acting, key) || is_listed(known.hints, key)) continue;
    if (!is_listed(known.refused, key))
      return report(failure, GIMBAL_INVALID_ARGUMENT, "there is no option \"%s\"; there are %s",
                    key, known.acting);
    if (!is_off(options.values[i]))
      return report(failure, GIMBAL_UNSUPPORTED, "%s is not supported; leave it unset", key);
  }
  return true;
}

const char *option_or(Options options, const char *key, const char *otherwise) {
  for (size_t i = options.count; i--;)
    if (!strcmp(options.keys[i], key)) return *options.values[i] ? options.values[i] : otherwise;
  return otherwise;
}

bool read_number(Options options, const char *key, uint64_t most, uint64_t *number,
                 gimbal_failure *failure) {
  const char *text = option_or(options, key, NULL);
  if (!text) return true;
  errno = 0;
  *number = strtoull(text, NULL, 10);
  if (!text[strspn(text, "0123456789")] && !errno && *number <= most) return true;
  return report(failure, GIMBAL_INVALID_ARGUMENT,
                "%s is \"%s\", but must be a whole number from 0 to %" PRIu64, key, text, most);
}

bool read_flag(Options options, const char *key, bool *flag, gimbal_failure *failure) {
  const char *text = option_or(options, key, NULL);
  if (!text) return true;
  *flag = is_listed("1 true True TRUE", text);
  return *flag || is_off(text) ||
         report(failure, GIMBAL_INVALID_ARGUMENT, "%s is \"%s\", but must be true or false", key,
                text);
}
