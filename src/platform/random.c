#include "platform/random.h"

#include <string.h>
#include <sys/random.h>

void system_random(void *bytes, size_t size) {
  if (getrandom(bytes, size, GRND_NONBLOCK) < 0) memset(bytes, 0, size);
}
