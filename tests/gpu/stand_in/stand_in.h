// Stand-ins for NVIDIA's driver, NVRTC, cuBLAS, cuBLASLt and cuDNN, built against NVIDIA's headers.
// Each call is checked against the documented rules and recorded as a line of JSON. Work is also
// carried out, on the CPU and as late as the rules allow, so that a wrong stride, a stale address
// or a missing wait gives a wrong result.
//
// This checks our calls. It is never evidence of a GPU's answers or of its speed.
//
// This header is what the libraries share. The driver's library holds it, and
// tests/python/support/cuda_stand_in.py builds them all and lists the settings.
#pragma once

#include <cuda.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))
#define PRINTF(position) __attribute__((format(printf, position, (position) + 1)))

// record.c

// Starts every public function. Until that returns, it holds the one lock and the call's line.
#define CALL                                                                                       \
  __attribute__((cleanup(end_call))) const int injected = begin_call(__func__);                    \
  if (injected) return injected
// A rule that the caller must keep.
#define REQUIRE(condition, error, ...)                                                             \
  do {                                                                                             \
    if (!(condition)) return violation(error, __VA_ARGS__);                                        \
  } while (0)
// Passes a failure on, or turns it into a library's own code.
#define TRY(call) TRY_AS(failed, call)
#define TRY_AS(error, call)                                                                        \
  do {                                                                                             \
    const int failed = (call);                                                                     \
    if (failed) return error;                                                                      \
  } while (0)

int begin_call(const char *name);
void end_call(const int *injected);
void note(const char *key, const char *json_format, ...) PRINTF(2);
void note_text(const char *key, const char *text);
void note_list(const char *key, const int64_t *values, int count);
int violation(int error, const char *format, ...) PRINTF(2);
int refusal(int error); // An error that a correct caller can meet too
const char *last_violation(void);
int64_t setting(const char *name, int64_t otherwise);

// A handle is zeroed memory that is never freed, so that none is mistaken for a later one.
void *new_handle(const char *kind, size_t bytes);
bool is_live(const void *handle, const char *kind); // Of any kind, if that is NULL
void end_handle(const void *handle);
void add_live(const char *kind, int64_t change);
#define REQUIRE_LIVE(handle, kind, error)                                                          \
  REQUIRE(is_live(handle, kind), error, "%s is not a live %s", #handle, kind)

// contexts.c

struct CUctx_st {
  int device;
  size_t used_bytes;
  CUstream legacy;
};

CUresult require_context(void);
CUcontext current_context(void);
int capability(void); // Such as 90
int driver_version(void);

// memory.c

typedef struct {
  const char *name;
  uintptr_t address;
  size_t bytes;
} Range;

// The range lies in one allocation that the context can reach. Any context's will do for NULL.
CUresult check_range(Range range, CUcontext context);
CUresult check_margin(Range range); // Nothing was written just past the range's allocation
void *contents_at(uintptr_t address);
static inline bool overlap(Range a, Range b) {
  return a.address < b.address + b.bytes && b.address < a.address + a.bytes;
}

// streams.c

enum { MOST_RANGES = 16 };

// What a stream carries out. It starts a larger struct of `size` bytes, which is copied as it is.
typedef struct Work {
  CUresult (*run)(const struct Work *work);
  size_t size;
  bool is_copy;
  const void *owner; // A handle that must outlive the work, or NULL
  Range ranges[MOST_RANGES];
  Range workspace; // Overwritten, and so apart from the ranges
  struct Work *next, *previous;
  CUstream stream;
  bool is_due;
} Work;

void add_range(Work *work, const char *name, uintptr_t address, size_t bytes);
CUresult find_stream(CUstream *stream); // Also replaces the special handles
CUresult submit(CUstream stream, const Work *work);
CUresult wait_for_stream(CUstream stream);
CUresult wait_for_context(void);
CUresult wait_for_users(Range range);
bool is_capturing(CUstream stream);
CUresult require_no_capture(void); // For the calls that NVIDIA names potentially unsafe
CUstream new_default_stream(CUcontext context);

// numbers.c

typedef enum { FLOAT32, FLOAT16, BFLOAT16, TF32, FLOAT64, INT32, UNKNOWN_TYPE } Number;

const char *number_name(Number type);
size_t number_size(Number type);
double round_to(Number type, double value);
double load_number(Number type, const void *values, int64_t index);
void store_number(Number type, void *values, int64_t index, double value);

// products.c

typedef struct {
  uintptr_t address;
  Number type;
  int64_t rows, columns, row_stride, column_stride, batch_stride;
} Matrix;

// d = alpha * a * b + beta * c + bias, then ReLU. Without an address there is no bias.
typedef struct {
  Work work;
  Matrix a, b, c, d, bias;
  int64_t batches;
  double alpha, beta;
  Number factors; // What a and b are rounded to
  bool has_relu;
} Multiplication;

Matrix transposed(Matrix matrix);
CUresult submit_multiplication(CUstream stream, Multiplication *product);
