#include "platform/host.h"

#include <pthread.h>

bool host_is_main_thread(void) { return pthread_main_np(); }
