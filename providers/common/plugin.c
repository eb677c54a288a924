#include "common/plugin.h"

#include <dlfcn.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

bool report(gimbal_failure *failure, gimbal_code code, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(failure->message, sizeof failure->message, format, arguments);
  va_end(arguments);
  failure->code = code;
  return false;
}

bool report_no_memory(gimbal_failure *failure) {
  return report(failure, GIMBAL_OUT_OF_MEMORY, "the host is out of memory");
}

bool is_listed(const char *words, const char *word) {
  for (size_t length; *words; words += length + (words[length] != 0)) {
    length = strcspn(words, " ");
    if (!strncmp(words, word, length) && !word[length]) return true;
  }
  return false;
}

bool import_library(const char *what, const char *const *files, const Import *imports, size_t count,
                    gimbal_failure *failure) {
  void *library = dlopen(files[0], RTLD_NOW | RTLD_LOCAL);
  if (!library) report(failure, GIMBAL_UNSUPPORTED, "%s is missing: %s", what, dlerror());
  while (!library && *++files)
    library = dlopen(*files, RTLD_NOW | RTLD_LOCAL);
  if (!library) return false;
  for (size_t i = 0; i < count; i++) {
    void *function = dlsym(library, imports[i].name);
    if (!function)
      return report(failure, GIMBAL_UNSUPPORTED, "%s is too old: %s has no %s", what, *files,
                    imports[i].name);
    memcpy(imports[i].pointer, &function, sizeof function);
  }
  return true;
}
