// The part of library.c that has to be C++.
#include <stdexcept>

extern "C" [[noreturn]] void throw_error(const char *message) {
  if (!message) throw 7;
  throw std::runtime_error(message);
}
