// What the files of this folder need from the subfolder of each system. A function that fails
// sets `errno`.
#pragma once

#include "platform/cpu.h"
#include "platform/mapping.h"

// ---- The machine

// Those that only the system knows of, which are Arm's.
CpuFeatures native_cpu_features(void);
// Leaves alone the sizes that the system does not tell.
void native_cpu_caches(Cpu *cpu);
// For a processor that has AMX.
bool native_request_tiles(void);
int64_t native_usable_memory(void);

// ---- Memory

// Straight from the system, or NULL. `bytes` is a multiple of 64 kB.
void *pages_allocate(size_t bytes);
void pages_free(void *pages, size_t bytes);
size_t page_size(void);
// Both take whole pages out of resident memory. Those of a file stay readable; others are lost.
void pages_release(Bytes pages);
void pages_discard(Bytes pages);

// ---- Files

// Fails if it exists.
bool native_make_folder(const char *path, bool is_private);

typedef intptr_t Descriptor;
enum { NO_DESCRIPTOR = -1 };

// For reading. It does not wait for a pipe's writer.
Descriptor descriptor_open(const char *path);
// Accepts NO_DESCRIPTOR.
void descriptor_close(Descriptor file);
// Returns how many bytes were read, which is fewer only at the end of the file, or -1.
int64_t descriptor_read(Descriptor file, int64_t offset, void *to, int64_t size);
typedef enum { ENTRY_FILE, ENTRY_FOLDER, ENTRY_SPECIAL, ENTRY_UNKNOWN } EntryKind;
EntryKind descriptor_stamp(Descriptor file, FileStamp *stamp);

// ---- Mappings

typedef struct Mapping {
  struct Mapping *next;
  const char *path;
  FileStamp stamp;
  Bytes contents;
  BytesList shared; // The whole pages that are still the file's
  Descriptor held;  // Open for as long as the mapping lasts, where that keeps writers away
  bool is_guarded;
  atomic_bool is_spoiled;
} Mapping;

// The guarded mapping that has the address, or NULL. It lasts while the caller may read there.
Mapping *mapping_find(const void *address);

// Sets `contents`, for a file that is not empty, and perhaps `held`.
bool native_map(Mapping *mapping, Descriptor file);
void native_unmap(Mapping *mapping);
// Called with the process's lock held, before the first mapping is guarded and after the last.
void native_guard_mappings(bool is_wanted);
// Makes sure that nothing but the payloads can change any more.
Status native_fix_contents(Arena *arena, Arena *scratch, Mapping *mapping, Descriptor file,
                           FindPayloads *find);
