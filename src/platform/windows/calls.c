#include "platform/windows/calls.h"

#include <errno.h>
#include <wchar.h>

static int error_number(DWORD error) {
  switch (error) {
  case ERROR_FILE_NOT_FOUND:
  case ERROR_PATH_NOT_FOUND:
  case ERROR_INVALID_DRIVE:
  case ERROR_INVALID_NAME:
  case ERROR_BAD_PATHNAME:
  case ERROR_BAD_NETPATH:
  case ERROR_BAD_NET_NAME: return ENOENT;
  case ERROR_DIRECTORY: return ENOTDIR;
  case ERROR_ACCESS_DENIED: return EACCES;
  case ERROR_WRITE_PROTECT: return EROFS;
  case ERROR_SHARING_VIOLATION:
  case ERROR_LOCK_VIOLATION:
  case ERROR_USER_MAPPED_FILE: return EBUSY;
  case ERROR_FILE_EXISTS:
  case ERROR_ALREADY_EXISTS: return EEXIST;
  case ERROR_DISK_FULL:
  case ERROR_HANDLE_DISK_FULL: return ENOSPC;
  case ERROR_NOT_ENOUGH_MEMORY:
  case ERROR_OUTOFMEMORY:
  case ERROR_COMMITMENT_LIMIT: return ENOMEM;
  case ERROR_INSUFFICIENT_BUFFER:
  case ERROR_FILENAME_EXCED_RANGE: return ENAMETOOLONG;
  case ERROR_NO_UNICODE_TRANSLATION: return EILSEQ;
  default: return EIO;
  }
}

bool succeeded(BOOL outcome) {
  if (!outcome) errno = error_number(GetLastError());
  return outcome;
}

// A path that starts with \\?\ may be long, and is taken as it is, so it is made regular first.
bool widen_path(const char *path, WidePath *wide) {
  enum { PREFIX_ROOM = 8 };
  WidePath given;
  if (!succeeded(
          MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, path, -1, given.text, LONGEST_PATH)))
    return false;
  wchar_t *text = wide->text;
  const DWORD length = GetFullPathNameW(given.text, LONGEST_PATH - PREFIX_ROOM, text, NULL);
  if (!length || length >= LONGEST_PATH - PREFIX_ROOM) {
    errno = length ? ENAMETOOLONG : ENOENT;
    return false;
  }
  const bool is_remote = text[0] == '\\';
  if (is_remote && (text[2] == '?' || text[2] == '.') && text[3] == '\\') return true;
  const wchar_t *prefix = is_remote ? L"\\\\?\\UNC" : L"\\\\?\\";
  wmemmove(text + wcslen(prefix), text + is_remote, length + 1 - is_remote);
  wmemcpy(text, prefix, wcslen(prefix));
  return true;
}

char *narrow(Arena *arena, const wchar_t *text) {
  const int size = WideCharToMultiByte(CP_UTF8, 0, text, -1, NULL, 0, NULL, NULL);
  char *bytes = NEW_ARRAY(arena, char, size + 1);
  WideCharToMultiByte(CP_UTF8, 0, text, -1, bytes, size, NULL, NULL);
  return bytes;
}

HANDLE open_path(const char *path, DWORD access, DWORD sharing, DWORD creation) {
  WidePath wide;
  if (!widen_path(path, &wide)) return INVALID_HANDLE_VALUE;
  HANDLE file =
      CreateFileW(wide.text, access, sharing, NULL, creation, FILE_FLAG_BACKUP_SEMANTICS, NULL);
  succeeded(file != INVALID_HANDLE_VALUE);
  return file;
}

bool move_aside(const WidePath *path, WidePath *aside) {
  static atomic_uint serial;
  const wchar_t *name = wcsrchr(path->text, '\\') + 1;
  const int length =
      swprintf(aside->text, LONGEST_PATH, L"%.*ls" PASSING_NAME L"%lu-%u.old",
               (int)(name - path->text), path->text, GetCurrentProcessId(), serial++);
  const DWORD attributes = GetFileAttributesW(path->text); // All of them, if there is no such file
  return length > 0 && !(attributes & (FILE_ATTRIBUTE_READONLY | FILE_ATTRIBUTE_DIRECTORY)) &&
         succeeded(MoveFileExW(path->text, aside->text, 0));
}
