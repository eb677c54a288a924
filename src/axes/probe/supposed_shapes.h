// Shapes for the inputs that declare none, so that values can be made up for them.
#pragma once

#include "axes/subject.h"

// Declares each such input of the working copy with open axes, as many as the fewest nodes refuse.
Status suppose_shapes(Subject *subject);
