// To add a command, define it in a file under commands/ and list it here and in main.c.
#pragma once

#include "arguments.h"

extern const Command command_inspect, command_infer, command_run, command_probe, command_check,
    command_fix, command_pin, command_optimize, command_bench, command_quantize, command_compare,
    command_providers;
