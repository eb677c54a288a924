// The entries of folders, as opposed to the contents of files.
#pragma once

#include "base/arena.h"

typedef LIST(const char *) PathList;

// The paths of all entries. False, with `errno` set, if the folder cannot be read.
bool folder_list(Arena *arena, const char *folder, PathList *paths);

typedef enum { PATH_ABSENT, PATH_FILE, PATH_LINK, PATH_OTHER } PathKind;
// A symbolic link is not followed.
PathKind path_kind(const char *path);
// Links are followed.
bool is_folder(const char *path);
// The absolute path without links. NULL, with `errno` set, if it leads nowhere.
const char *path_resolve(Arena *arena, const char *path);
// Whether both lead to one file or folder. False if either is NULL.
bool path_same(const char *a, const char *b);

// Makes an empty file. False only if the name is taken.
bool path_claim(const char *path);
// Gives a file a second name, which must be free. Some file systems cannot.
bool path_link(const char *existing, const char *path);
void path_remove(const char *path);
