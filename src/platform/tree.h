// All the files under a folder.
#pragma once

#include "base/text.h"
#include "platform/folder.h"

// The paths, from `folder` on, of the files in it and in its subfolders, in the order of their
// bytes. What is hidden is left out. Links are followed, but never in a circle.
Status tree_list(Arena *arena, const char *folder, NameList *files);
