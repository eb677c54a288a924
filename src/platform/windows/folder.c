#include "platform/folder.h"

#include <errno.h>
#include <string.h>
#include <wchar.h>

#include "base/ascii.h"
#include "platform/windows/calls.h"

size_t path_root_length(const char *path) {
  const size_t drive = *path && path[1] == ':' ? 2 : 0;
  return drive + (path[drive] == '/' || path[drive] == '\\');
}

bool path_name_is_reserved(const char *name) {
  static const char *const plain[] = {"con", "prn", "aux", "nul"};
  const size_t length = strcspn(name, ".");
  for (size_t i = 0; length == 3 && i < sizeof plain / sizeof *plain; i++)
    if (ascii_same_start(name, plain[i], 3)) return true;
  return length == 4 && name[3] >= '1' && name[3] <= '9' &&
         (ascii_same_start(name, "com", 3) || ascii_same_start(name, "lpt", 3));
}

const char *path_setting(Arena *arena, const char *variable) {
  enum { NAME_ROOM = 64, LONGEST_VALUE = 32768 };
  wchar_t name[NAME_ROOM];
  if (!MultiByteToWideChar(CP_UTF8, 0, variable, -1, name, NAME_ROOM) ||
      !GetEnvironmentVariableW(name, NULL, 0))
    return "";
  wchar_t *value = NEW_ARRAY(arena, wchar_t, LONGEST_VALUE);
  GetEnvironmentVariableW(name, value, LONGEST_VALUE);
  return narrow(arena, value);
}

static void close_search(void *search) { FindClose(search); }

bool folder_list(Arena *arena, const char *folder, PathList *paths) {
  WidePath pattern;
  if (!widen_path(arena_format(arena, "%s/*", folder), &pattern)) return false;
  Arena *reading = arena_child(arena);
  WIN32_FIND_DATAW entry;
  HANDLE search = FindFirstFileW(pattern.text, &entry);
  if (!succeeded(search != INVALID_HANDLE_VALUE)) return false;
  arena_defer(reading, close_search, search);
  do {
    if (!wcsncmp(entry.cFileName, PASSING_NAME, wcslen(PASSING_NAME))) continue;
    PUSH(arena, *paths, arena_format(arena, "%s/%s", folder, narrow(reading, entry.cFileName)));
  } while (FindNextFileW(search, &entry));
  const int error = succeeded(GetLastError() == ERROR_NO_MORE_FILES) ? 0 : errno;
  arena_free(reading);
  errno = error;
  return !error;
}

static DWORD attributes_of(const char *path) {
  WidePath wide;
  return widen_path(path, &wide) ? GetFileAttributesW(wide.text) : INVALID_FILE_ATTRIBUTES;
}

// Files that a cloud service keeps are reparse points too, but stand for no other name.
static bool is_link(const char *path) {
  WidePath wide;
  WIN32_FIND_DATAW entry;
  HANDLE search =
      widen_path(path, &wide) ? FindFirstFileW(wide.text, &entry) : INVALID_HANDLE_VALUE;
  if (search == INVALID_HANDLE_VALUE) return true;
  FindClose(search);
  return IsReparseTagNameSurrogate(entry.dwReserved0);
}

PathKind path_kind(const char *path) {
  const DWORD attributes = attributes_of(path);
  if (attributes == INVALID_FILE_ATTRIBUTES) return PATH_ABSENT;
  if (attributes & FILE_ATTRIBUTE_REPARSE_POINT && is_link(path)) return PATH_LINK;
  return attributes & FILE_ATTRIBUTE_DIRECTORY ? PATH_OTHER : PATH_FILE;
}

// A link to a folder is marked as one itself.
bool is_folder(const char *path) {
  const DWORD attributes = attributes_of(path);
  return attributes != INVALID_FILE_ATTRIBUTES && attributes & FILE_ATTRIBUTE_DIRECTORY;
}

// The system gives \\?\C:\name or \\?\UNC\server\name.
const char *path_resolve(Arena *arena, const char *path) {
  HANDLE file = open_path(path, 0, SHARE_ALL, OPEN_EXISTING);
  if (file == INVALID_HANDLE_VALUE) return NULL;
  WidePath real;
  const DWORD length = GetFinalPathNameByHandleW(file, real.text, LONGEST_PATH, 0);
  if (length >= LONGEST_PATH) SetLastError(ERROR_FILENAME_EXCED_RANGE);
  const int error = succeeded(length && length < LONGEST_PATH) ? 0 : errno;
  CloseHandle(file);
  errno = error;
  if (error) return NULL;
  char *text = narrow(arena, real.text + wcslen(L"\\\\?\\"));
  for (char *separator = text; (separator = strchr(separator, '\\'));)
    *separator = '/';
  return strncmp(text, "UNC/", 4) ? text : arena_format(arena, "//%s", text + 4);
}

bool native_make_folder(const char *path, bool is_private) {
  WidePath wide;
  return widen_path(path, &wide) && succeeded(CreateDirectoryW(wide.text, NULL));
}

bool path_claim(const char *path) {
  HANDLE file = open_path(path, GENERIC_WRITE, SHARE_ALL, CREATE_NEW);
  if (file == INVALID_HANDLE_VALUE) return errno != EEXIST;
  CloseHandle(file);
  return true;
}

bool path_link(const char *existing, const char *path) {
  WidePath first, second;
  return widen_path(existing, &first) && widen_path(path, &second) &&
         CreateHardLinkW(second.text, first.text, NULL);
}

void path_remove(const char *path) {
  WidePath wide, aside;
  if (widen_path(path, &wide)) DeleteFileW(move_aside(&wide, &aside) ? aside.text : wide.text);
}

static void unlock_folders(void *mutex) {
  ReleaseMutex(mutex);
  CloseHandle(mutex);
}

// One lock serves all folders.
void folder_lock(Arena *arena, const char *folder) {
  HANDLE mutex = CreateMutexW(NULL, FALSE, L"gimbal-folders");
  if (!mutex) return;
  arena_defer(arena, unlock_folders, mutex);
  WaitForSingleObject(mutex, FOLDER_WAIT_MILLISECONDS);
}
