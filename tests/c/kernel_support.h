// Seeded inputs and comparisons for the tests of kernels.
#pragma once

#include "base/arena.h"
#include "base/integers.h"
#include "base/pool.h"
#include "kernels/matmul/gemm.h"

#include <math.h>
#include <setjmp.h>
#include <string.h>

#include <cmocka.h>

// The models of AMX and AVX-512 BF16 come with the set `wide`, which cross builds lack.
#ifdef WITH_WIDE_ISA
enum { HAS_MODELS = true };
#else
enum { HAS_MODELS = false };
#endif

typedef struct {
  Arena *arena;
  Pool *pool; // Of three threads
} Fixture;

static inline int fixture_create(void **state) {
  static Fixture fixture;
  *state = &fixture;
  return arena_create(&fixture.arena) != OK || pool_create(3, false, &fixture.pool) != OK;
}

static inline int fixture_free(void **state) {
  Fixture *fixture = *state;
  pool_free(fixture->pool);
  arena_free(fixture->arena);
  return 0;
}

// As for the constant weights of a session.
#define LASTING(pool, arena) (&(Packer){pool, arena, arena, true})

static inline const Packed *pack_lasting(Pool *pool, Arena *arena, WeightSource source) {
  Packed *packed = NEW(arena, Packed);
  *packed = pack_weights(LASTING(pool, arena), &source);
  return packed;
}

// From `low` to `high`, both included.
static inline int64_t random_between(int64_t low, int64_t high) {
  static uint64_t state = 1;
  state = state * 6364136223846793005u + 1442695040888963407u;
  return low + (int64_t)((state >> 33) % (uint64_t)(high - low + 1));
}

static inline bool random_bool(void) { return random_between(0, 1); }

// Between -1 and 1.
static inline float *random_floats(Arena *arena, int64_t count) {
  float *values = NEW_BUFFER(arena, float, count);
  for (int64_t i = 0; i < count; i++)
    values[i] = (float)random_between(-1000000, 1000000) / 1e6f;
  return values;
}

// With one more element, which must stay as it is.
static inline float *guarded_copy(Arena *arena, const float *values, int64_t count) {
  float *copy = NEW_BUFFER(arena, float, count + 1);
  memcpy(copy, values, count * sizeof(float));
  copy[count] = 7;
  return copy;
}

static inline void assert_near(double actual, double expected, double tolerance) {
  if (actual == expected || (isnan(actual) && isnan(expected))) return;
  if (isfinite(expected) && fabs(actual - expected) <= tolerance) return;
  print_error("%s: %.9g should be %.9g\n", isa_name(isa_current()), actual, expected);
  assert_true(false);
}

static inline Activation random_activation(void) {
  return (Activation){(ActivationKind)random_between(0, ACTIVATION_KIND_COUNT - 1), 0.25f, 0.75f};
}

static inline double plain_clip(double x, double low, double high) {
  return x < low ? low : x > high ? high : x;
}

static inline double plain_activation(Activation activation, double x) {
  double alpha = activation.alpha, beta = activation.beta;
  switch (activation.kind) {
  case ACTIVATION_RELU: return x < 0 ? 0 : x;
  case ACTIVATION_CLIP: return plain_clip(x, alpha, beta);
  case ACTIVATION_LEAKY_RELU: return x < 0 ? alpha * x : x;
  case ACTIVATION_SIGMOID: return 1 / (1 + exp(-x));
  case ACTIVATION_TANH: return tanh(x);
  case ACTIVATION_SILU: return x / (1 + exp(-x));
  case ACTIVATION_HARD_SIGMOID: return plain_clip(alpha * x + beta, 0, 1);
  case ACTIVATION_HARD_SWISH: return x * plain_clip(x / 6 + 0.5, 0, 1);
  case ACTIVATION_GELU: return x * erfc(-x / sqrt(2)) / 2;
  case ACTIVATION_GELU_TANH: return x * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) / 2;
  case ACTIVATION_QUICK_GELU: return x / (1 + exp(-alpha * x));
  default: return x;
  }
}
