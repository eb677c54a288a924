// tests/operators/throw.cpp as Microsoft's compiler would build it. Its library is not here, so
// this declares the little of it that a thrown object needs.
namespace std {
class exception {
public:
  virtual ~exception() {}
  virtual const char *what() const = 0;
};
} // namespace std

void operator delete(void *, decltype(sizeof 0)) noexcept {}
extern const void *const type_info_methods __asm__("??_7type_info@@6B@") = nullptr;

struct Error : std::exception {
  const char *message;
  explicit Error(const char *text) : message(text) {}
  const char *what() const override { return message; }
};

extern "C" [[noreturn]] void throw_error(const char *message) {
  if (!message) throw 7;
  throw Error(message);
}
