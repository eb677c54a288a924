// The little that the front ends need from the system. It uses nothing else of the engine.
#pragma once

#include <stdbool.h>
#include <stddef.h>

// What the system's own paths consist of.
#if defined(_WIN32)
typedef wchar_t PathCharacter;
#else
typedef char PathCharacter;
#endif

// Between those and the paths of gimbal.h. The result is for `free`, and NULL if memory has run out
// or, with `errno` at EILSEQ, if the path is not Unicode where it has to be.
char *host_path_to_text(const PathCharacter *path);
PathCharacter *host_path_from_text(const char *text);

// NULL if there is no memory. The alignment is a power of two, and at least that of a pointer.
void *host_allocate_aligned(size_t alignment, size_t bytes);
void host_free_aligned(void *memory);

// A shared library, or NULL with the reason in a buffer of `room` bytes. A bare name is searched
// for.
void *host_library_open(const char *path, char *reason, size_t room);
// NULL if there is none. Without a library, it is looked for in the whole program.
void *host_library_symbol(void *library, const char *name);
void host_library_close(void *library);

// Whether this is the thread that the process began with.
bool host_is_main_thread(void);
// Whether a pointer that may be garbage leads to memory at all.
bool host_can_read(const char *text);
