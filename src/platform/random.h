#pragma once

#include <stddef.h>

// Up to 256 bytes that nobody can guess, or zeros if the system has none to give.
void system_random(void *bytes, size_t size);
