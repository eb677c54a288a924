// What the machine and the process allow.
#pragma once

#include <stdint.h>

#include "base/status.h"

// On a monotonic clock.
int64_t system_nanoseconds(void);
// The date and time of day, like "2030-12-31_23-59-59".
void system_local_time(char *text, size_t size);
int64_t system_process_id(void);

// The physical cores that this process can keep busy: those with a CPU in its affinity mask, but no
// more than its cgroups' quota.
int system_usable_cpus(void);

// Reads a positive size, such as 500M, from an environment variable if that is set.
Status system_bytes_setting(const char *variable, int64_t *bytes);

// The bytes that GIMBAL_MEMORY_LIMIT names, or else those that the machine and the process's cgroup
// can give. Past those the system would kill the process rather than refuse an allocation.
Status system_memory_limit(int64_t *bytes);
