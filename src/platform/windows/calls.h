// The system's header, and the translation of paths and errors for its calls.
#pragma once

#define WIN32_LEAN_AND_MEAN
#include <windows.h>

#include "platform/native.h"

enum { LONGEST_PATH = 4096 };
typedef struct {
  wchar_t text[LONGEST_PATH];
} WidePath;

// An absolute path that is not bound to MAX_PATH. False, with `errno` set, if there is none.
bool widen_path(const char *path, WidePath *wide);
// As UTF-8.
char *narrow(Arena *arena, const wchar_t *text);

// What the names of files start with that are being written, or are removed but still open.
#define PASSING_NAME L".gimbal-"
// Frees the name at once, although a file that is open lasts until it is closed.
bool move_aside(const WidePath *path, WidePath *aside);

// Passes on the outcome of a call, and after a failure sets `errno` from the system's error.
bool succeeded(BOOL outcome);

// As CreateFileW, but for folders too. INVALID_HANDLE_VALUE comes with `errno` set.
enum { SHARE_ALL = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE };
HANDLE open_path(const char *path, DWORD access, DWORD sharing, DWORD creation);
