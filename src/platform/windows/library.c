#include "platform/library.h"

#include "platform/windows/calls.h"

const char *library_own_folder(Arena *arena) {
  static const wchar_t landmark = 0;
  const DWORD by_address =
      GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT;
  HMODULE module;
  WidePath path;
  if (!GetModuleHandleExW(by_address, &landmark, &module) ||
      !GetModuleFileNameW(module, path.text, LONGEST_PATH))
    return "/";
  return path_folder(arena, narrow(arena, path.text));
}

const char *library_first_match(Arena *arena, const char *pattern) { return ""; }

const char *library_path_setting(Arena *arena, const char *variable) {
  return path_setting(arena, variable);
}
