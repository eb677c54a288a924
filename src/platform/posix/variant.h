// Where Linux and macOS differ, within the files that they share.
#pragma once

#include <stdio.h>

#if defined(__APPLE__)
#define ADVICE_TO_DISCARD MADV_FREE
#define UTF8_LOCALE "UTF-8"
#else
#define ADVICE_TO_DISCARD MADV_DONTNEED
#define UTF8_LOCALE "C.UTF-8"
#endif

// The code of the SIGBUS for a read past the end of a mapped file.
#if defined(__APPLE__) && defined(__aarch64__)
#define FAULT_IN_FILE BUS_ADRALN
#else
#define FAULT_IN_FILE BUS_ADRERR
#endif

void prefer_huge_pages(void *pages, size_t bytes);

// A new file in the folder that has no name, and a path by which linkat can give it one; or NULL.
enum { LINK_ROOM = 32 };
FILE *open_unnamed(const char *folder, char link[LINK_ROOM]);

// A path that leads to the library or program that this code is linked into.
const char *own_binary(void);
