#include "platform/host.h"

#include <sys/syscall.h>
#include <unistd.h>

bool host_is_main_thread(void) { return syscall(SYS_gettid) == getpid(); }
