// Tensors in .npy, .npz and .pb files.
#pragma once

#include "base/text.h"
#include "platform/file.h"
#include "tensor/tensor.h"

// `array` chooses among those of a .npz file; with NULL it must have only one. The result is
// independent of `bytes`, unless they are a TensorProto.
Status tensor_file_parse(Arena *arena, Bytes bytes, const char *array, const Tensor **tensor);
