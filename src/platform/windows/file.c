// Reading and mapping. While a file is open here others may rename or remove it, but not write it.
#include "base/integers.h"
#include "platform/windows/calls.h"

FILE *file_open_stream(const char *path) {
  WidePath wide;
  return widen_path(path, &wide) ? _wfopen(wide.text, L"rbN") : NULL;
}

// NOLINTNEXTLINE(performance-no-int-to-ptr)
static HANDLE handle_of(Descriptor file) { return (HANDLE)file; }

Descriptor descriptor_open(const char *path) {
  return (Descriptor)open_path(path, GENERIC_READ, SHARE_ALL & ~FILE_SHARE_WRITE, OPEN_EXISTING);
}

void descriptor_close(Descriptor file) {
  if (file != NO_DESCRIPTOR) CloseHandle(handle_of(file));
}

int64_t descriptor_read(Descriptor file, int64_t offset, void *to, int64_t size) {
  int64_t done = 0;
  for (DWORD count = 1; count && done < size; done += count) {
    OVERLAPPED place = {.Offset = (DWORD)(offset + done), .OffsetHigh = (offset + done) >> 32};
    const BOOL is_read =
        ReadFile(handle_of(file), (char *)to + done, min_i64(size - done, 1 << 30), &count, &place);
    if (!succeeded(is_read || GetLastError() == ERROR_HANDLE_EOF)) return -1;
  }
  return done;
}

// From tenths of microseconds since 1601. It wraps in the year 2262.
static int64_t nanoseconds(LARGE_INTEGER time) {
  return (int64_t)(((uint64_t)time.QuadPart - 116444736000000000) * 100);
}

// Files are stamped by a clock that ticks at least every 16 ms. FAT keeps no time of change.
static bool shows_later_writes(LARGE_INTEGER changed) {
  enum { SECOND = 10000000, TWO_TICKS = 320000 };
  FILETIME now;
  GetSystemTimeAsFileTime(&now);
  return changed.QuadPart % SECOND &&
         ((int64_t)now.dwHighDateTime << 32 | now.dwLowDateTime) - TWO_TICKS > changed.QuadPart;
}

EntryKind descriptor_stamp(Descriptor file, FileStamp *stamp) {
  HANDLE handle = handle_of(file);
  if (GetFileType(handle) != FILE_TYPE_DISK) return ENTRY_SPECIAL;
  BY_HANDLE_FILE_INFORMATION info;
  FILE_BASIC_INFO times;
  if (!succeeded(GetFileInformationByHandle(handle, &info) &&
                 GetFileInformationByHandleEx(handle, FileBasicInfo, &times, sizeof times)))
    return ENTRY_UNKNOWN;
  *stamp = (FileStamp){
      .identity = {.device = info.dwVolumeSerialNumber,
                   .inode = (int64_t)((uint64_t)info.nFileIndexHigh << 32 | info.nFileIndexLow),
                   .size = (int64_t)info.nFileSizeHigh << 32 | info.nFileSizeLow,
                   .modified = nanoseconds(times.LastWriteTime),
                   .changed = nanoseconds(times.ChangeTime)},
      .accessed = nanoseconds(times.LastAccessTime),
      .is_reliable = shows_later_writes(times.ChangeTime)};
  return info.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY ? ENTRY_FOLDER : ENTRY_FILE;
}

bool file_stamp(const char *path, FileStamp *stamp) {
  const Descriptor file =
      (Descriptor)open_path(path, FILE_READ_ATTRIBUTES, SHARE_ALL, OPEN_EXISTING);
  const bool is_stamped = file != NO_DESCRIPTOR && descriptor_stamp(file, stamp) <= ENTRY_FOLDER;
  descriptor_close(file);
  return is_stamped;
}

bool native_map(Mapping *mapping, Descriptor file) {
  HANDLE section = CreateFileMappingW(handle_of(file), NULL, PAGE_READONLY, 0, 0, NULL), held;
  if (!succeeded(section != NULL)) return false;
  const size_t size = mapping->stamp.identity.size;
  const void *data = MapViewOfFile(section, FILE_MAP_READ, 0, 0, size);
  const bool is_mapped =
      succeeded(data && DuplicateHandle(GetCurrentProcess(), handle_of(file), GetCurrentProcess(),
                                        &held, 0, FALSE, DUPLICATE_SAME_ACCESS));
  CloseHandle(section);
  if (!is_mapped) {
    if (data) UnmapViewOfFile(data);
    return false;
  }
  mapping->contents = (Bytes){data, size};
  mapping->held = (Descriptor)held;
  return true;
}

void native_unmap(Mapping *mapping) {
  UnmapViewOfFile(mapping->contents.data);
  descriptor_close(mapping->held);
}

// `held` has done the work of both.
void native_guard_mappings(bool is_wanted) {}
Status native_fix_contents(Arena *arena, Arena *scratch, Mapping *mapping, Descriptor file,
                           FindPayloads *find) {
  return OK;
}
