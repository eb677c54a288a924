// Cast between numbers and strings, the same in every locale.
#pragma once

#include "tensor/convert.h"

// A real number gets the fewest digits that read back as the same float or double.
void numbers_to_text(Arena *arena, const Tensor *numbers, Tensor *strings);
Status numbers_from_text(Arena *scratch, const Tensor *strings, Tensor *numbers, Rounding rounding);
