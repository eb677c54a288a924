// What the machine and the process allow.
#pragma once

#include <stdint.h>

#include "base/status.h"

// On a monotonic clock.
int64_t system_nanoseconds(void);

// The CPUs that this process can keep busy, given its affinity mask and its cgroup's quota.
int system_usable_cpus(void);

// Reads a positive size, such as 500M, from an environment variable if that is set.
Status system_bytes_setting(const char *variable, int64_t *bytes);

// The bytes that GIMBAL_MEMORY_LIMIT names, or else those that the machine and the process's cgroup
// can give. Past those the system would kill the process rather than refuse an allocation.
Status system_memory_limit(int64_t *bytes);
