// Images as inputs.
#pragma once

#include "arguments.h"
#include "formats/picture.h"

// A tensor with the port's type, rank, layout and size, and one row. IMAGE_FLAGS say how.
gimbal_value *input_from_picture(const Arguments *arguments, const char *path,
                                 const Picture *picture, const gimbal_port *port);
