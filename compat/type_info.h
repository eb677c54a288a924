#pragma once

#include "status.h"

// The description borrows nothing from the port.
OrtStatus *describe_port(const gimbal_port *port, OrtTypeInfo **info);
// A negative rank or size is one that is not known.
OrtStatus *describe_tensor(gimbal_type type, const int64_t *sizes, int rank, OrtTypeInfo **info);
