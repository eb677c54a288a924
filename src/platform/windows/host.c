#include "platform/host.h"

#include <errno.h>
#include <malloc.h>
#include <stdatomic.h>
#include <stdio.h>

#include "platform/windows/calls.h"

#include <psapi.h>
#include <tlhelp32.h>

char *host_path_to_text(const PathCharacter *path) {
  const int size =
      WideCharToMultiByte(CP_UTF8, WC_ERR_INVALID_CHARS, path, -1, NULL, 0, NULL, NULL);
  char *text = size ? malloc(size) : NULL;
  if (text) WideCharToMultiByte(CP_UTF8, 0, path, -1, text, size, NULL, NULL);
  if (!text) errno = size ? ENOMEM : EILSEQ;
  return text;
}

PathCharacter *host_path_from_text(const char *text) {
  const int length = MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, text, -1, NULL, 0);
  PathCharacter *path = length ? malloc(length * sizeof *path) : NULL;
  if (path) MultiByteToWideChar(CP_UTF8, 0, text, -1, path, length);
  if (!path) errno = length ? ENOMEM : EILSEQ;
  return path;
}

void *host_allocate_aligned(size_t alignment, size_t bytes) {
  return _aligned_malloc(bytes, alignment);
}

void host_free_aligned(void *memory) { _aligned_free(memory); }

static void explain_failure(const char *path, char *reason, size_t room) {
  enum { LONGEST = 256 };
  const DWORD error = GetLastError();
  wchar_t wide[LONGEST] = L"";
  char text[3 * LONGEST] = "";
  FormatMessageW(FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS |
                     FORMAT_MESSAGE_MAX_WIDTH_MASK,
                 NULL, error, 0, wide, LONGEST, NULL);
  WideCharToMultiByte(CP_UTF8, 0, wide, -1, text, sizeof text, NULL, NULL);
  snprintf(reason, room, "%s: %s(error %lu)", path, text, error);
}

// The search leaves out the working folder. What a library needs may lie beside it.
void *host_library_open(const char *path, char *reason, size_t room) {
  const bool is_bare = !strpbrk(path, "/\\");
  wchar_t *wide = host_path_from_text(path);
  WidePath whole;
  const DWORD length =
      wide && !is_bare ? GetFullPathNameW(wide, LONGEST_PATH, whole.text, NULL) : 0;
  HMODULE library = NULL;
  if (length && length < LONGEST_PATH)
    library = LoadLibraryExW(whole.text, NULL,
                             LOAD_LIBRARY_SEARCH_DEFAULT_DIRS | LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR);
  else if (wide && is_bare)
    library = LoadLibraryExW(wide, NULL, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS);
  if (!library) explain_failure(path, reason, room);
  free(wide);
  return library;
}

void *host_library_symbol(void *library, const char *name) {
  if (library) return (void *)GetProcAddress(library, name);
  HMODULE modules[1024];
  DWORD bytes = 0;
  K32EnumProcessModules(GetCurrentProcess(), modules, sizeof modules, &bytes);
  void *address = NULL;
  for (size_t i = 0; !address && i < min(bytes, sizeof modules) / sizeof *modules; i++)
    address = (void *)GetProcAddress(modules[i], name);
  return address;
}

void host_library_close(void *library) { FreeLibrary(library); }

// Threads are listed from the oldest on.
static DWORD first_thread(void) {
  HANDLE snapshot = CreateToolhelp32Snapshot(TH32CS_SNAPTHREAD, 0);
  if (snapshot == INVALID_HANDLE_VALUE) return 0;
  THREADENTRY32 entry = {sizeof entry};
  BOOL is_listed = Thread32First(snapshot, &entry);
  while (is_listed && entry.th32OwnerProcessID != GetCurrentProcessId())
    is_listed = Thread32Next(snapshot, &entry);
  CloseHandle(snapshot);
  return is_listed ? entry.th32ThreadID : 0;
}

bool host_is_main_thread(void) {
  static _Atomic DWORD known;
  if (!known) known = first_thread();
  return known == GetCurrentThreadId();
}

bool host_can_read(const char *text) {
  char first;
  return ReadProcessMemory(GetCurrentProcess(), text, &first, 1, NULL);
}
