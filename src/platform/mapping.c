#include "platform/mapping.h"

#include <errno.h>

#include "base/integers.h"
#include "platform/folder.h"
#include "platform/native.h"
#include "platform/process_lock.h"

static Mapping *guarded_mappings;

Mapping *mapping_find(const void *address) {
  process_lock();
  Mapping *mapping = guarded_mappings;
  while (mapping &&
         (uintptr_t)address - (uintptr_t)mapping->contents.data >= mapping->contents.size)
    mapping = mapping->next;
  process_unlock();
  return mapping;
}

static void guard(Mapping *mapping) {
  process_lock();
  if (!guarded_mappings) native_guard_mappings(true);
  mapping->next = guarded_mappings;
  mapping->is_guarded = true;
  guarded_mappings = mapping;
  process_unlock();
}

static void unmap(void *resource) {
  Mapping *mapping = resource;
  if (mapping->is_guarded) {
    process_lock();
    Mapping **link = &guarded_mappings;
    while (*link != mapping)
      link = &(*link)->next;
    *link = mapping->next;
    if (!guarded_mappings) native_guard_mappings(false);
    process_unlock();
  }
  if (mapping->contents.size) native_unmap(mapping);
}

static void close_descriptor(void *descriptor) { descriptor_close(*(Descriptor *)descriptor); }

// The descriptor stays open until `opening` goes.
static Status map_whole(Arena *arena, Arena *opening, const char *path, Mapping **made,
                        Descriptor *file) {
  Mapping *mapping = *made = NEW(arena, Mapping);
  arena_defer(arena, unmap, mapping);
  Descriptor *descriptor = NEW(opening, Descriptor);
  *file = *descriptor = descriptor_open(path);
  const int error = errno;
  arena_defer(opening, close_descriptor, descriptor);
  if (*file == NO_DESCRIPTOR) return file_error("open", path, error);
  const EntryKind kind = descriptor_stamp(*file, &mapping->stamp);
  if (kind == ENTRY_UNKNOWN) return file_error("read", path, errno);
  if (kind != ENTRY_FILE)
    return fail(INVALID_FILE, "\"%s\" is %s, not a file", path,
                kind == ENTRY_FOLDER ? "a folder" : "a device or a pipe");
  if (mapping->stamp.identity.size == 0 || native_map(mapping, *file)) return OK;
  return file_error("map", path, errno);
}

// A file that has been renamed over or removed lives on in its mapping.
static bool is_rewritten(const Mapping *mapping) {
  const FileStamp *then = &mapping->stamp;
  FileStamp now;
  return file_stamp(mapping->path, &now) && now.identity.device == then->identity.device &&
         now.identity.inode == then->identity.inode &&
         (now.identity.size != then->identity.size ||
          now.identity.modified != then->identity.modified);
}

static Status map_guarded(Arena *arena, Arena *opening, const char *path, FindPayloads *find,
                          Bytes *contents) {
  Mapping *mapping;
  Descriptor file;
  TRY(map_whole(arena, opening, path, &mapping, &file));
  *contents = mapping->contents;
  if (!contents->size) return OK;
  const char *real = path_resolve(arena, path);
  mapping->path = real ? real : arena_string(arena, path);
  PUSH(arena, mapping->shared, *contents);
  guard(mapping);
  if (find) TRY(native_fix_contents(arena, opening, mapping, file, find));
  if (is_rewritten(mapping)) mapping->is_spoiled = true;
  return mapping_check(contents->data);
}

Status file_map_payloads(Arena *arena, const char *path, FindPayloads *find, Bytes *contents) {
  Arena *opening = arena_child(arena);
  Status status = map_guarded(arena, opening, path, find, contents);
  arena_free(opening);
  return status;
}

Status file_map(Arena *arena, const char *path, Bytes *contents) {
  return file_map_payloads(arena, path, NULL, contents);
}

Status file_map_unguarded(Arena *arena, const char *path, Bytes *contents, FileStamp *stamp) {
  Arena *opening = arena_child(arena);
  Mapping *mapping;
  Status status = map_whole(arena, opening, path, &mapping, &(Descriptor){0});
  arena_free(opening);
  *contents = mapping->contents;
  *stamp = mapping->stamp;
  return status;
}

Status mapping_check(const void *address) {
  const Mapping *mapping = mapping_find(address);
  if (!mapping || !(mapping->is_spoiled || (mapping->shared.count && is_rewritten(mapping))))
    return OK;
  return fail(INVALID_FILE,
              "\"%s\" was changed while it was being read; load it again. To replace a file that "
              "is in use, write the new one under another name and rename it",
              mapping->path);
}

bool mapping_stamp(const void *address, FileStamp *stamp) {
  const Mapping *mapping = mapping_find(address);
  if (mapping) *stamp = mapping->stamp;
  return mapping;
}

const char *mapping_place(const void *address, int64_t *offset) {
  const Mapping *mapping = mapping_find(address);
  if (mapping) *offset = (const uint8_t *)address - mapping->contents.data;
  return mapping ? mapping->path : NULL;
}

void mapping_release(const void *data, size_t size) {
  const Mapping *mapping = size ? mapping_find(data) : NULL;
  const uint8_t *begin = (const uint8_t *)data, *end = begin + (mapping ? size : 0);
  for (int i = 0; mapping && i < mapping->shared.count; i++) {
    const Bytes pages = mapping->shared.items[i];
    if (pages.data >= end) break;
    const int64_t from = max_i64(begin - pages.data, 0),
                  to = min_i64(end - pages.data, (int64_t)pages.size);
    const int64_t lead = from < to ? from % (int64_t)page_size() : 0;
    if (from < to) pages_release((Bytes){pages.data + from - lead, to - from + lead});
  }
}

void discard_pages(void *data, size_t size) {
  const size_t page = page_size(), lead = -(uintptr_t)data % page;
  if (size >= lead + page)
    pages_discard((Bytes){(uint8_t *)data + lead, (size - lead) / page * page});
}
