#include "kernels/elementwise/gating.h"

#include "base/integers.h"
#include "base/vectorize.h"
#include "kernels/vector/vector.h"

enum { RUN = 256 }; // So many gates at a time are activated on the stack

static void gate_run(const Gating *gating, const float *gates, const float *values, float *to,
                     int64_t count) {
  const float limit = gating->limit, offset = gating->offset;
  const Vec last_limit = vec_splat(gating->limits_last ? limit : __builtin_inff());
  float active[RUN];
  if (!gating->limits_last && limit < __builtin_inff()) {
    for (int64_t i = 0; i < count; i += LANES)
      vec_store(active + i, vec_min(vec_splat(limit), vec_load_up_to(gates + i, count - i)));
    gates = active;
  }
  activate(&gating->activation, gates, active, count);
  for (int64_t i = 0; i < count; i += LANES) {
    const Vec gate = vec_min(last_limit, vec_load_up_to(active + i, count - i));
    const Vec value = vec_clamp(vec_load_up_to(values + i, count - i), -limit, limit);
    vec_store_up_to(to + i, gate * (value + offset), count - i);
  }
}

static void gate(const Gating *gating, const float *gates, const float *values, float *to,
                 int64_t count) {
  for (int64_t done = 0; done < count; done += RUN)
    gate_run(gating, gates + done, values + done, to + done, min_i64(RUN, count - done));
}

static void gate_pairs(const Gating *gating, const float *pairs, float *to, int64_t count) {
  float gates[RUN], values[RUN];
  for (int64_t done = 0; done < count; done += RUN, pairs += 2 * RUN) {
    const int64_t run = min_i64(RUN, count - done);
    FOR_EACH_INDEX(i, run) {
      gates[i] = pairs[2 * i];
      values[i] = pairs[2 * i + 1];
    }
    gate_run(gating, gates, values, to + done, run);
  }
}

static void add_scaled(const float *base, const float *values, float gate, float *to,
                       int64_t count) {
  for (int64_t i = 0; i < count; i += LANES) {
    const Vec scaled = vec_load_up_to(values + i, count - i) * gate;
    vec_store_up_to(to + i, vec_load_up_to(base + i, count - i) + scaled, count - i);
  }
}

const GatingKernels KERNELS(gating_kernels) = {
    .gate = gate, .gate_pairs = gate_pairs, .add_scaled = add_scaled};
