// Lets the caller stop long work other than a run, such as making a session.
#pragma once

#include "base/status.h"

// Never stops anything when zeroed.
typedef struct {
  bool (*requested)(void *user);
  void *user;
} Interrupt;

// TERMINATED if the caller wants to stop. Cheap enough for each node, and only for the thread that
// the caller called on.
static inline Status interrupt_poll(const Interrupt *interrupt) {
  if (!interrupt->requested || !interrupt->requested(interrupt->user)) return OK;
  return fail(TERMINATED, "the work was cancelled");
}
