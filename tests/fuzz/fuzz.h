// What the libFuzzer targets share. A finding is a crash, a sanitizer's report or a failed
// `expect`.
#pragma once

#include <stdio.h>
#include <stdlib.h>

#include "platform/file.h"
#include "tensor/tensor.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

typedef struct {
  Arena *arena;
  Bytes bytes;
} FuzzInput;

// For a step that cannot rightly fail.
static inline void expect(Status status) {
  if (!status) return;
  fprintf(stderr, "unexpected: %s\n", status_message(status));
  abort();
}

// Reads every element, for the sanitizers to see.
static inline void expect_whole(Arena *arena, const Tensor *tensor) {
  if (!tensor_is_aligned(tensor) || !tensor_identical(tensor, tensor_clone(arena, tensor)))
    expect(fail(FAILED, "the tensor is misaligned or differs from its copy"));
}

// `target` gets a FuzzInput, and returns the error with which the input is refused, if it is.
static inline int fuzz_one(Status (*target)(void *input), const uint8_t *data, size_t size) {
  FuzzInput input = {NULL, {data, size}};
  expect(arena_create(&input.arena));
  status_free(guarded(target, &input));
  arena_free(input.arena);
  return 0;
}
