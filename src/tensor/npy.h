// NumPy's .npy format.
#pragma once

#include "platform/file.h"
#include "tensor/tensor.h"

bool npy_recognize(Bytes bytes);
// Takes either byte order and either axis order. The result is independent of `bytes`.
Status npy_parse(Arena *arena, Bytes bytes, const Tensor **tensor);
// A type that NumPy lacks is written in the narrowest one that holds all its values.
Status npy_save(Arena *scratch, const Tensor *tensor, const char *path);
