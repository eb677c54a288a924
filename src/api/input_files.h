// A model's inputs from files and from folders of samples, for the library and for the command.
#pragma once

#include "formats/picture.h"
#include "gimbal.h"
#include "platform/tree.h"

typedef struct {
  Arena *arena; // Lasts as long as the reader
  const gimbal_model *model;
  const gimbal_axes_options *axes; // May be NULL
  // Makes a tensor for `port` of a picture. If it is NULL, images are refused.
  gimbal_value *(*from_picture)(const void *user, const char *path, const Picture *picture,
                                const gimbal_port *port);
  const void *user;
  // Is told of whatever is adjusted or left out. May be NULL.
  void (*note)(const char *pattern, ...) PRINTF_LIKE(1);
  int *batch_axes; // Worked out when first needed
} InputReader;

// Inputs are numbered as in the signature, the overridable ones after the rest.

// The axis that `check` takes for the batch, or GIMBAL_NO_BATCH.
Status input_batch_axis(InputReader *reader, int input, int *axis);
// Reads a tensor, or one item for a sequence, in the input's type and rank where that loses nothing
// but a floating-point number's last digits. Of a .npz file it takes the array for the input, or
// else the only one.
Status input_read(InputReader *reader, int input, const char *path, gimbal_value **value);

// The names of the arrays in a .npz file; none for a file of any other kind.
Status file_arrays(Arena *arena, const char *path, NameList *arrays);
// The one that has the input's name, or its position if NumPy made up the names; else NULL.
const char *array_for_input(const gimbal_model *model, NameList arrays, int input);

typedef struct {
  NameList names;       // Of the samples: their paths from the folder on
  const char **folders; // For each input
} SampleFolder;

// Finds the samples in a folder and its subfolders. Several inputs have a subfolder each, named
// after the input, or else share .npz files.
Status sample_folder_open(InputReader *reader, const char *path, SampleFolder *samples);
// Sets an entry of `inputs` for each input that a run needs. The caller frees them, also on
// failure.
Status sample_folder_read(InputReader *reader, const SampleFolder *samples, size_t sample,
                          gimbal_value **inputs);
