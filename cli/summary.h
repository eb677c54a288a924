// Showing a value to a person, or to a program.
#pragma once

#include "console.h"

// Its type and shape, the range of its numbers, and its first elements or items.
void print_summary(const char *name, const gimbal_value *value);
// Adds members to the JSON object that is open.
void json_value(Json *json, const gimbal_value *value, bool with_elements);
