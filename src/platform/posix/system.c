#include "platform/system.h"

#include <time.h>
#include <unistd.h>

int64_t system_nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

int64_t system_process_id(void) { return getpid(); }
