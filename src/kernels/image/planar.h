// Moving the channels of float images from ONNX's place to the last axis, and back.
#pragma once

#include "base/pool.h"

// Treats `from` as `images` matrices, and transposes each. To put the channels last they are the
// rows, and to make the images planar they are the columns.
void transpose_images(Pool *pool, const float *from, float *to, int64_t images, int64_t rows,
                      int64_t columns);

// How many images of so many floats to convert at a time, for the copies to stay in the cache.
int64_t images_per_piece(int64_t batch, int64_t image_floats);
