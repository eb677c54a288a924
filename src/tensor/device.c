#include "tensor/device.h"

#include <string.h>

#include "platform/memory.h"

Status device_copy(const Device *to, void *target, const Device *from, const void *source,
                   size_t bytes) {
  if (!bytes) return OK;
  if (!to && !from) {
    memmove(target, source, bytes);
    return OK;
  }
  if (!to || !from || to == from) return (to ? to : from)->copy(to, target, from, source, bytes);

  void *relay = block_allocate(NULL, bytes);
  if (!relay) return fail_out_of_memory(bytes);
  Status status = from->copy(NULL, relay, from, source, bytes);
  if (!status) status = to->copy(to, target, NULL, relay, bytes);
  block_free(NULL, relay, bytes);
  return status;
}
