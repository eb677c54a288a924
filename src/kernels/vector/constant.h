// Turns a small number that is known only at run time into one that the compiler knows.
#pragma once

// Runs the statement with `name` as a constant equal to `value`, which is from 1 to `most`, and at
// most 14. In an unrolled loop instead, Clang 14 would keep a tile's sums in memory.
#define WITH_CONSTANT(name, value, most, statement)                                                \
  do {                                                                                             \
    _Static_assert((most) <= 14, "too few cases");                                                 \
    switch (value) {                                                                               \
      CONSTANT_CASE(1, name, most, statement);                                                     \
      CONSTANT_CASE(2, name, most, statement);                                                     \
      CONSTANT_CASE(3, name, most, statement);                                                     \
      CONSTANT_CASE(4, name, most, statement);                                                     \
      CONSTANT_CASE(5, name, most, statement);                                                     \
      CONSTANT_CASE(6, name, most, statement);                                                     \
      CONSTANT_CASE(7, name, most, statement);                                                     \
      CONSTANT_CASE(8, name, most, statement);                                                     \
      CONSTANT_CASE(9, name, most, statement);                                                     \
      CONSTANT_CASE(10, name, most, statement);                                                    \
      CONSTANT_CASE(11, name, most, statement);                                                    \
      CONSTANT_CASE(12, name, most, statement);                                                    \
      CONSTANT_CASE(13, name, most, statement);                                                    \
      CONSTANT_CASE(14, name, most, statement);                                                    \
    default: break;                                                                                \
    }                                                                                              \
  } while (0)

// NOLINTBEGIN(bugprone-macro-parentheses)
#define CONSTANT_CASE(number, name, most, statement)                                               \
  case number: {                                                                                   \
    enum { name = (number) };                                                                      \
    if ((number) <= (most)) statement;                                                             \
  } break
// NOLINTEND(bugprone-macro-parentheses)
