// The entries of folders, as opposed to the contents of files.
#pragma once

#include "platform/path.h"

typedef LIST(const char *) PathList;

// The paths of all entries. False, with `errno` set, if the folder cannot be read.
bool folder_list(Arena *arena, const char *folder, PathList *paths);

typedef enum { PATH_ABSENT, PATH_FILE, PATH_LINK, PATH_OTHER } PathKind;
// A symbolic link is not followed.
PathKind path_kind(const char *path);
// Links are followed.
bool is_folder(const char *path);
// The absolute path without links, with slashes. NULL, with `errno` set, if it leads nowhere.
const char *path_resolve(Arena *arena, const char *path);
// Whether both lead to one file or folder. False if either is NULL.
bool path_same(const char *a, const char *b);

// Makes a folder and those above it, as far as they are missing. False, with `errno` set, if it is
// still missing. A private one is for the user alone, except on Windows.
bool folder_make(Arena *arena, const char *path, bool is_private);

// Makes an empty file. False only if the name is taken.
bool path_claim(const char *path);
// Gives a file a second name, which must be free. Some file systems cannot.
bool path_link(const char *existing, const char *path);
void path_remove(const char *path);

// Until the arena goes, other threads and processes that call this for the folder wait. They give
// up after some seconds, since another program may keep such a lock for ends of its own.
enum { FOLDER_WAIT_MILLISECONDS = 10000 };
void folder_lock(Arena *arena, const char *folder);
