// What tests ask of the operating system.
#pragma once

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "platform/folder.h"
#include "platform/host.h"
#include "platform/random.h"

#ifdef _WIN32
#include <direct.h>
#define TEMPORARY_FOLDER(arena) path_setting(arena, "TEMP")
#define remove_folder_natively _wrmdir
static inline void set_variable(const char *name, const char *value) { _putenv_s(name, value); }
#else
#include <sys/wait.h>
#define TEMPORARY_FOLDER(arena) "/tmp"
#define remove_folder_natively rmdir
static inline void set_variable(const char *name, const char *value) { setenv(name, value, true); }
// An emulator cannot start threads after a fork.
#ifdef __x86_64__
#define CAN_FORK
#endif
#endif

// Its name fits no single code page of Windows.
static inline const char *new_folder(Arena *arena) {
  uint64_t number;
  system_random(&number, sizeof number);
  const char *path =
      arena_format(arena, "%s/gimbal-é모델-%" PRIx64, TEMPORARY_FOLDER(arena), number);
  return folder_make(arena, path, true) ? path : NULL;
}

// False unless it was empty.
static inline bool remove_folder(const char *path) {
  PathCharacter *native = host_path_from_text(path);
  const bool is_removed = remove_folder_natively(native) == 0;
  free(native);
  return is_removed;
}
