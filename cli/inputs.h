// A model's inputs from the files that the user names.
#pragma once

#include "api/input_files.h"
#include "arguments.h"

typedef struct {
  // The signature's inputs in order, then the overridable ones that were given.
  const char **names;
  gimbal_value **values;
  size_t count;
  // The files of the first input that has any.
  Words files;
} Inputs;

// Each word is FILE or NAME=FILE. With --random, the inputs that are left are made up.
Inputs load_inputs(const Arguments *arguments, Words words, const gimbal_model *model);
void free_inputs(Inputs inputs);

// One that reads images as IMAGE_FLAGS say, and gives notes. It borrows all three.
InputReader input_reader(const Arguments *arguments, const gimbal_model *model,
                         const gimbal_axes_options *axes);
