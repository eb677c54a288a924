// Partial loads and stores for the sets that have no masked ones. Include vector.h instead.
#pragma once

INLINE Vec vec_load_partial(const void *from, int count) {
  Vec x = {0};
  memcpy(&x, from, (size_t)count * sizeof(float));
  return x;
}
INLINE void vec_store_partial(void *to, Vec x, int count) {
  memcpy(to, &x, (size_t)count * sizeof(float));
}
