// The driver's allocations and copies.
//
// A device address lies in a region that the host cannot touch, and its contents are elsewhere. No
// address is given out twice. Contents start as NaN, and end just before a page that faults.
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "stand_in.h"

enum { ALIGNMENT = 256, POISON = 0xff }; // NVIDIA promises no more alignment than this
static const size_t region_bytes = (size_t)1 << 42;

typedef struct {
  Range range;
  unsigned char *contents, *mapping;
  size_t mapped_bytes;
  CUcontext context;
  bool is_pinned;
} Allocation;

static void *allocations;
static uintptr_t region, region_used;

static size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

static void *reserve(void *place, size_t bytes) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (place ? MAP_FIXED : 0);
  void *mapping = mmap(place, bytes, PROT_NONE, flags, -1, 0);
  if (mapping == MAP_FAILED) abort();
  return mapping;
}

// The address just past an allocation counts as its own, since an empty tensor may lie there.
static int compare_ranges(const void *left, const void *right) {
  const Range *a = left, *b = right;
  return (a->address > b->address + b->bytes) - (b->address > a->address + a->bytes);
}

static Allocation *allocation_at(uintptr_t address) {
  Allocation **found = tfind(&(Range){.address = address}, &allocations, compare_ranges);
  return found ? *found : NULL;
}

void *contents_at(uintptr_t address) {
  const Allocation *allocation = allocation_at(address);
  if (!allocation) return (void *)address; // NOLINT(performance-no-int-to-ptr)
  return allocation->contents + (address - allocation->range.address);
}

CUresult check_range(Range range, CUcontext context) {
  const Allocation *allocation = allocation_at(range.address);
  REQUIRE(allocation, CUDA_ERROR_INVALID_VALUE, "%s is at %#zx, which is %s", range.name,
          range.address,
          range.address - region < region_bytes ? "freed or stray" : "not allocated");
  const size_t start = range.address - allocation->range.address;
  REQUIRE(range.bytes <= allocation->range.bytes - start, CUDA_ERROR_INVALID_VALUE,
          "%s takes %zu bytes from byte %zu of an allocation of %zu", range.name, range.bytes,
          start, allocation->range.bytes);
  REQUIRE(!context || allocation->is_pinned || allocation->context == context,
          CUDA_ERROR_INVALID_VALUE, "%s is on another device", range.name);
  return CUDA_SUCCESS;
}

CUresult check_margin(Range range) {
  const Allocation *allocation = allocation_at(range.address);
  for (size_t i = allocation->range.bytes; i % ALIGNMENT; i++)
    REQUIRE(allocation->contents[i] == POISON, CUDA_ERROR_ILLEGAL_ADDRESS,
            "a kernel wrote past the allocation of %s", range.name);
  return CUDA_SUCCESS;
}

static void count(const Allocation *allocation, int sign) {
  const int64_t change = sign * (int64_t)allocation->range.bytes;
  add_live(allocation->is_pinned ? "pinned bytes" : "device bytes", change);
  if (!allocation->is_pinned) allocation->context->used_bytes += change;
}

static CUresult allocate(size_t bytes, bool is_pinned, uintptr_t *address) {
  note("bytes", "%zu", bytes);
  TRY(require_context());
  TRY(require_no_capture());
  REQUIRE(bytes, CUDA_ERROR_INVALID_VALUE, "an allocation cannot be empty");
  const size_t most = setting("STAND_IN_MEMORY", 2LL << 30), page = getpagesize();
  if (bytes > most || (!is_pinned && current_context()->used_bytes > most - bytes))
    return refusal(CUDA_ERROR_OUT_OF_MEMORY);

  const size_t padded = round_up(bytes, ALIGNMENT), usable = round_up(bytes, page);
  Allocation *allocation = calloc(1, sizeof *allocation);
  allocation->mapped_bytes = usable + 2 * page;
  allocation->mapping = reserve(NULL, allocation->mapped_bytes);
  mprotect(allocation->mapping + page, usable, PROT_READ | PROT_WRITE);
  allocation->contents = allocation->mapping + page + usable - padded;
  const size_t zeros = setting("STAND_IN_EXECUTE", 1) ? 0 : bytes;
  memset(allocation->contents + zeros, POISON, padded - zeros);

  if (!region) region = (uintptr_t)reserve(NULL, region_bytes);
  *address = is_pinned ? (uintptr_t)allocation->contents : region + region_used + ALIGNMENT;
  region_used += allocation->mapped_bytes;
  allocation->range = (Range){.address = *address, .bytes = bytes};
  allocation->context = current_context();
  allocation->is_pinned = is_pinned;
  tsearch(allocation, &allocations, compare_ranges);
  count(allocation, 1);
  note("address", "%zu", *address);
  return CUDA_SUCCESS;
}

// The driver may wait here. This one waits only for the work that uses the memory.
static CUresult release(uintptr_t address, bool is_pinned) {
  note("address", "%zu", address);
  TRY(require_context());
  TRY(require_no_capture());
  Allocation *allocation = allocation_at(address);
  REQUIRE(allocation && allocation->range.address == address && allocation->is_pinned == is_pinned,
          CUDA_ERROR_INVALID_VALUE, "%#zx does not start a live allocation of this kind", address);
  note("bytes", "%zu", allocation->range.bytes);
  const CUresult error = wait_for_users(allocation->range);
  count(allocation, -1);
  tdelete(allocation, &allocations, compare_ranges);
  reserve(allocation->mapping, allocation->mapped_bytes);
  free(allocation);
  return error;
}

CUresult cuMemAlloc(CUdeviceptr *dptr, size_t bytesize) {
  CALL;
  uintptr_t address;
  TRY(allocate(bytesize, false, &address));
  *dptr = address;
  return CUDA_SUCCESS;
}

CUresult cuMemAllocHost(void **pp, size_t bytesize) {
  CALL;
  uintptr_t address;
  TRY(allocate(bytesize, true, &address));
  *pp = contents_at(address);
  return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr dptr) {
  CALL;
  return release(dptr, false);
}

CUresult cuMemFreeHost(void *p) {
  CALL;
  return release((uintptr_t)p, true);
}

CUresult cuPointerGetAttribute(void *data, CUpointer_attribute attribute, CUdeviceptr ptr) {
  CALL;
  const Allocation *allocation = allocation_at(ptr);
  if (!allocation) return refusal(CUDA_ERROR_INVALID_VALUE);
  switch (attribute) {
  case CU_POINTER_ATTRIBUTE_CONTEXT: *(CUcontext *)data = allocation->context; break;
  case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: *(int *)data = allocation->context->device; break;
  case CU_POINTER_ATTRIBUTE_RANGE_SIZE: *(size_t *)data = allocation->range.bytes; break;
  case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
    *(CUdeviceptr *)data = allocation->range.address;
    break;
  case CU_POINTER_ATTRIBUTE_BUFFER_ID: *(uint64_t *)data = allocation->range.address; break;
  case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
    *(unsigned *)data = allocation->is_pinned ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
    break;
  default: return violation(CUDA_ERROR_INVALID_VALUE, "the stand-in lacks attribute %d", attribute);
  }
  return CUDA_SUCCESS;
}

typedef enum { PAGEABLE, PINNED, DEVICE } Place;

typedef struct {
  Work work;
  Range target, source;
  bool is_staged; // A pageable source is read during the call
  char staged[];
} Copy;

static Place note_place(const char *key, uintptr_t address) {
  const Allocation *allocation = allocation_at(address);
  const Place place = address - region < region_bytes && region ? DEVICE
                      : allocation                              ? PINNED
                                                                : PAGEABLE;
  note_text(key, (const char *[]){"pageable", "pinned", "device"}[place]);
  return place;
}

static CUresult run_copy(const Work *work) {
  const Copy *copy = (const Copy *)work;
  memcpy(contents_at(copy->target.address),
         copy->is_staged ? copy->staged : contents_at(copy->source.address), copy->target.bytes);
  return CUDA_SUCCESS;
}

// Waits only where "API synchronization behavior" promises it.
static CUresult copy_memory(uintptr_t target, uintptr_t source, size_t bytes, CUstream stream,
                            bool is_asynchronous) {
  note("bytes", "%zu", bytes);
  const Place to = note_place("to", target), from = note_place("from", source);
  TRY(find_stream(&stream));
  if (!is_asynchronous) TRY(require_no_capture());
  if (!bytes) return CUDA_SUCCESS;
  Copy header = {.work = {.run = run_copy, .is_copy = true},
                 .target = {"the target", target, bytes},
                 .source = {"the source", source, bytes},
                 .is_staged = from == PAGEABLE};
  REQUIRE(target && source, CUDA_ERROR_INVALID_VALUE, "an address is null");
  REQUIRE(!overlap(header.target, header.source), CUDA_ERROR_INVALID_VALUE, "the ranges overlap");
  REQUIRE(!is_capturing(stream) || (to != PAGEABLE && from != PAGEABLE),
          CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "a captured copy has pageable memory");
  if (to != PAGEABLE) add_range(&header.work, "the target", target, bytes);
  if (from != PAGEABLE) add_range(&header.work, "the source", source, bytes);
  const bool is_on_host = to != DEVICE && from != DEVICE;
  if (header.is_staged && (!is_asynchronous || is_on_host)) TRY(wait_for_stream(stream));

  header.work.size = sizeof header + (header.is_staged ? bytes : 0);
  Copy *copy = malloc(header.work.size);
  *copy = header;
  if (header.is_staged) memcpy(copy->staged, contents_at(source), bytes);
  const CUresult error = submit(stream, &copy->work);
  free(copy);
  const bool waits = is_on_host || (!is_asynchronous && (to != DEVICE || from == PINNED));
  return !error && waits && !is_capturing(stream) ? wait_for_stream(stream) : error;
}

CUresult cuMemcpy(CUdeviceptr dst, CUdeviceptr src, size_t ByteCount) {
  CALL;
  return copy_memory(dst, src, ByteCount, NULL, false);
}

CUresult cuMemcpyAsync(CUdeviceptr dst, CUdeviceptr src, size_t ByteCount, CUstream hStream) {
  CALL;
  return copy_memory(dst, src, ByteCount, hStream, true);
}
