#include "platform/library.h"

#include <errno.h>
#include <string.h>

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

static Status loading_error(const char *path) {
  enum { ROOM = 256 };
  const DWORD error = GetLastError();
  wchar_t wide[ROOM] = L"";
  char reason[3 * ROOM] = "";
  FormatMessageW(FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS |
                     FORMAT_MESSAGE_MAX_WIDTH_MASK,
                 NULL, error, 0, wide, ROOM, NULL);
  WideCharToMultiByte(CP_UTF8, 0, wide, -1, reason, sizeof reason, NULL, NULL);
  return fail(UNSUPPORTED, "cannot load \"%s\": %s(error %lu)", path, reason, error);
}

// A bare name is searched for, though not in the working folder. What a library needs may lie
// beside it.
Status library_load(const char *path, const char *symbol, void **address) {
  const bool is_bare = path_name(path) == path;
  WidePath wide;
  if (is_bare ? !succeeded(MultiByteToWideChar(CP_UTF8, 0, path, -1, wide.text, LONGEST_PATH))
              : !widen_path(path, &wide))
    return status_recode(file_error("load", path, errno), UNSUPPORTED);
  HMODULE library = LoadLibraryExW(wide.text, NULL,
                                   LOAD_LIBRARY_SEARCH_DEFAULT_DIRS |
                                       (is_bare ? 0 : LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR));
  if (!library) return loading_error(path);
  *address = (void *)GetProcAddress(library, symbol);
  return OK;
}
