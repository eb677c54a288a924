// The limits that Linux's control groups, of either version, put on this process. Each is the
// tightest of its own group's and of those above it, or INT64_MAX.
#pragma once

#include <stdint.h>

// The quota of CPU time, in whole CPUs, rounded up.
int64_t cgroup_cpus(void);
int64_t cgroup_memory_bytes(void);
