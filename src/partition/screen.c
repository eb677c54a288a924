#include "partition/screen.h"

#include <math.h>
#include <string.h>

typedef int32_t LooseInt32 __attribute__((aligned(1), may_alias));
typedef int64_t LooseInt64 __attribute__((aligned(1)));
typedef uint16_t LooseHalf __attribute__((aligned(1)));

// Without their signs, floats are ordered as their bits are, and NaN comes last.
static float largest_float(const LooseInt32 *bits, int64_t count) {
  enum { LANES = 16 }; // A loop of fixed length, which compilers vectorize
  int32_t lanes[LANES] = {0}, largest = 0;
  int64_t i = 0;
  for (; i + LANES <= count; i += LANES)
    for (int lane = 0; lane < LANES; lane++) {
      const int32_t next = bits[i + lane] & INT32_MAX;
      lanes[lane] = next > lanes[lane] ? next : lanes[lane];
    }
  for (; i < count; i++)
    largest = (int32_t)max_i64(largest, bits[i] & INT32_MAX);
  for (int lane = 0; lane < LANES; lane++)
    largest = (int32_t)max_i64(largest, lanes[lane]);
  float result;
  memcpy(&result, &largest, sizeof result);
  return result;
}

// Rounded up to a power of two.
static float largest_half(const LooseHalf *bits, int64_t count) {
  int64_t exponent = 0;
  for (int64_t i = 0; i < count; i++)
    exponent = max_i64(exponent, bits[i] >> 10 & 31);
  return exponent == 31 ? NAN : ldexpf(1, (int)exponent - 14);
}

float largest_magnitude(const Tensor *tensor) {
  if (tensor->type == TYPE_F16) return largest_half(tensor->data, tensor->count);
  return tensor->type == TYPE_F32 ? largest_float(tensor->data, tensor->count) : 0;
}

static bool are_between(const Tensor *integers, int64_t least, int64_t most) {
  bool are_inside = true;
  for (int64_t i = 0; i < integers->count; i++) {
    const int64_t element = integers->type == TYPE_I64 ? ((const LooseInt64 *)integers->data)[i]
                                                       : ((const LooseInt32 *)integers->data)[i];
    are_inside &= element >= least && element <= most;
  }
  return are_inside;
}

bool is_within(const Tensor *tensor, float limit) {
  return tensor->type == TYPE_I64 ? are_between(tensor, INT32_MIN, INT32_MAX)
                                  : largest_magnitude(tensor) <= limit;
}

enum { NO_PORT = -1 };

// A node that picks elements along an axis of its data.
typedef struct {
  int data, indices; // Slots
  int port;          // Of the indices, or NO_PORT if the binding has them
  int64_t axis;
} Lookup;

struct Screen {
  const Program *program;
  const float *limits;
  LIST(Lookup) lookups;
};

static int port_of(const Program *program, int slot) {
  for (int i = 0; i < program->output_count; i++)
    if (program->outputs[i] == slot) return program->input_count + i;
  return slot < program->input_count ? slot : NO_PORT;
}

const Screen *screen_new(Arena *arena, const Program *program, const float *limits) {
  Screen *screen = NEW(arena, Screen);
  *screen = (Screen){program, limits};
  for (int i = 0; i < program->steps.count; i++) {
    const Step *step = &program->steps.items[i];
    const Node *node = step->operation.node;
    if (!node_is(node, "Gather") && !node_is(node, "GatherElements")) continue;
    PUSH(arena, screen->lookups,
         (Lookup){.data = step->reads[0],
                  .indices = step->reads[1],
                  .port = port_of(program, step->reads[1]),
                  .axis = node_integer(node, "axis", 0)});
  }
  return screen;
}

// Those whose indices are known before the run, or else the others.
static const char *screen_lookups(const Screen *screen, const Binding *binding, const Tensor *ports,
                                  bool is_before) {
  for (int i = 0; i < screen->lookups.count; i++) {
    const Lookup *lookup = &screen->lookups.items[i];
    if ((lookup->port < screen->program->input_count) != is_before) continue;
    const Tensor *data = &binding->tensors[lookup->data];
    const Tensor *indices =
        lookup->port == NO_PORT ? &binding->tensors[lookup->indices] : &ports[lookup->port];
    const int64_t size = data->dims[lookup->axis < 0 ? lookup->axis + data->rank : lookup->axis];
    if (indices->count && !are_between(indices, -size, size - 1)) return "an index is out of range";
  }
  return NULL;
}

const char *screen_inputs(const Screen *screen, const Binding *binding, const Tensor *ports) {
  for (int slot = 0; slot < screen->program->constants.count; slot++)
    if (!binding->tensors[slot].count && !screen->program->constants.items[slot])
      return "a tensor is empty";
  for (int i = 0; i < screen->program->input_count; i++)
    if (!is_within(&ports[i], screen->limits[i]))
      return "an input is huge, not finite, or needs more than 32 bits";
  return screen_lookups(screen, binding, ports, true);
}

const char *screen_outputs(const Screen *screen, const Binding *binding, const Tensor *ports) {
  const Program *program = screen->program;
  for (int i = 0; i < program->output_count; i++) {
    const int port = program->input_count + i, slot = program->outputs[i];
    if (!is_within(&ports[port], screen->limits[port])) return "a value is huge or not finite";
    if (binding->knowledge[slot] == KNOWN_FULLY &&
        !tensor_identical(&ports[port], &binding->tensors[slot]))
      return "its arithmetic on shapes differs from the CPU's";
  }
  return screen_lookups(screen, binding, ports, false);
}
