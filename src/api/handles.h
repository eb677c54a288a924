// What stands behind the handles of gimbal.h, for the files that implement it.
#pragma once

#include "gimbal.h"
#include "session/session.h"

struct gimbal_model {
  Arena *arena;
  atomic_int references;
  gimbal_model *parent; // Retained while `model` borrows from it
  Model *model;
  Signature *signature;
  int64_t loading_nanoseconds;
};

// Runs `make` under a guard with a new arena, and wraps the model that it builds there. `parent`
// (may be NULL) is the model that it borrows from. If `make` leaves NULL, so does this.
Status model_handle_new(const gimbal_model *parent,
                        Status (*make)(Arena *arena, void *context, Model **model), void *context,
                        gimbal_model **handle);

struct gimbal_options {
  Arena *arena;
  SessionOptions session;
  bool has_cpu;     // Which takes every node, so that later providers get none
  bool strict_keys; // Refuse the keys of others, too
};

// Only a handle has this kind. It has a dense tensor's type and shape, and a container's items.
#define KIND_SPARSE ((ValueKind)GIMBAL_SPARSE)

struct gimbal_value {
  atomic_int references;
  Tensor tensor;
  gimbal_value *whole;  // Counts the references instead, if this handle lies in its memory
  Arena *arena;         // For strings and containers
  gimbal_value **items; // Of a container, retained
  void *block;          // Elements that are owned and not in the handle's own memory
  size_t block_size;
  Provider *allocator;  // Retained. That the elements go back to, if they are a provider's
  gimbal_value *holder; // Retained in place of the items, and has them or what they share
  bool is_indirect;     // Misaligned or sparse, so kernels need a copy
  struct {
    void (*release)(void *user, void *memory);
    void *user, *memory;
  } adopted;
};

// What kernels can read: the value's own tensor or, if it `is_indirect`, a copy in the arena.
Status value_handle_direct(Arena *arena, const gimbal_value *value, const Tensor **tensor);

// A value that owns a copy of `tensor`, which may be of any kind. Needs no guard.
Status value_handle_copy(const Tensor *tensor, gimbal_value **handle);
// The same in one piece, for a sequence whose maps have floats and the very same keys, as ZipMap's.
bool maps_share_keys(const Tensor *sequence);
Status value_handle_copy_maps(const Tensor *sequence, gimbal_value **handle);
// Makes a container the same as `contents`, which it retains.
void value_handle_replace(gimbal_value *container, gimbal_value *contents);
// Checks a caller's type and shape.
Status value_describe(gimbal_type type, const int64_t *shape, size_t rank, Tensor *tensor);
// A tensor without elements, and the same with a provider's memory for them.
Status value_handle_empty(const Tensor *shape, gimbal_value **handle);
Status value_handle_allocate_on(gimbal_value *value, Provider *provider, bool pinned);
// A tensor with the type and shape of `shape`, whose elements are not initialized. Not for strings.
Status value_handle_new(const Tensor *shape, gimbal_value **handle);
// The same, with the elements from the caller's allocator if there is one.
Status value_handle_new_from(const Allocator *allocator, const Tensor *shape,
                             gimbal_value **handle);

struct gimbal_session {
  Arena *arena;
  Session *session;
  const char *path;                // Of the model, or NULL
  _Atomic(struct Advice *) advice; // Worked out when a run first fails
  Allocator allocator;             // For results
};

// Adds the culprit and its remedy to the error of a run that a baked row count may explain.
Status session_advise(const gimbal_session *session, Status status, const Tensor *const *inputs);

struct gimbal_run_options {
  atomic_bool terminate;
  RunControl control;
  void (*timer)(void *user, const char *node, const char *op_type, double seconds);
  void *timer_user;
  char *profile_prefix;
};
