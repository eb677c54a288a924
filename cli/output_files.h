// A run's outputs as .npy files in a folder.
#pragma once

#include "arguments.h"

// Makes the folder if needed, and returns the paths written for each output. A container has a file
// for each tensor in it. Nothing is written if a file that the command reads would be replaced.
Words *save_outputs(const Arguments *arguments, const gimbal_model *model, const char *folder,
                    const char *const *names, gimbal_value *const *values, size_t count);
