#include "ops/movement/copy_plane.h"

#include <string.h>

#include "kernels/image/transpose.h"

enum {
  SHORT_AXIS = 8,
  // Columns that are taken together, so that their cache lines last through all the rows
  STRIP = 32,
  LONG_STRIP = 256, // For few rows
};

// A block is moved as its first `width` bytes and, if it is longer, its last.
static inline __attribute__((always_inline)) void move_blocks(Plane plane, const char *from,
                                                              char *to, size_t width, bool longer) {
  int64_t last = plane.block - width;
  for (int64_t row = 0; row < plane.rows.size; row++) {
    const char *source = from + row * plane.rows.from;
    char *target = to + row * plane.rows.to;
#pragma GCC unroll 4
    for (int64_t column = 0; column < plane.columns.size; column++) {
      const char *block_from = source + column * plane.columns.from;
      char *block_to = target + column * plane.columns.to;
      memcpy(block_to, block_from, width);
      if (longer) memcpy(block_to + last, block_from + last, width);
    }
  }
}

// Spaced elements of four bytes into a dense row, with one store for every four.
static void pack_words(Plane plane, const char *from, char *to) {
  typedef uint32_t Word __attribute__((aligned(1), may_alias));
  typedef uint32_t Words __attribute__((vector_size(16), aligned(1), may_alias));
  int64_t step = plane.columns.from, count = plane.columns.size;
  for (int64_t row = 0; row < plane.rows.size; row++) {
    const char *source = from + row * plane.rows.from;
    Word *target = (Word *)(to + row * plane.rows.to);
    int64_t i = 0;
#pragma GCC unroll 2
    for (; i + 4 <= count; i += 4, source += 4 * step)
      *(Words *)(target + i) =
          (Words){*(const Word *)source, *(const Word *)(source + step),
                  *(const Word *)(source + 2 * step), *(const Word *)(source + 3 * step)};
    for (; i < count; i++, source += step)
      target[i] = *(const Word *)source;
  }
}

static void move_plane(Plane plane, const char *from, char *to) {
  int64_t block = plane.block;
  if (block == 4 && plane.columns.to == 4)
    pack_words(plane, from, to);
  else if (block == 4)
    move_blocks(plane, from, to, 4, false);
  else if (block == 8)
    move_blocks(plane, from, to, 8, false);
  else if (block == 1)
    move_blocks(plane, from, to, 1, false);
  else if (block == 2)
    move_blocks(plane, from, to, 2, false);
  else if (block < 4)
    move_blocks(plane, from, to, 2, true);
  else if (block < 8)
    move_blocks(plane, from, to, 4, true);
  else if (block <= 16)
    move_blocks(plane, from, to, 8, true);
  else if (block <= 32)
    move_blocks(plane, from, to, 16, true);
  else if (block <= 64)
    move_blocks(plane, from, to, 32, true);
  else
    move_blocks(plane, from, to, block, false);
}

// Repeats an element, whose size divides 16, over `bytes` that are at least 16.
static void repeat_element(const char *element, int64_t size, char *to, int64_t bytes) {
  uint64_t pattern[2] = {0};
  copy_block(pattern, element, size);
  for (int64_t bits = size * 8; bits < 64; bits *= 2)
    pattern[0] |= pattern[0] << bits;
  if (size < 16) pattern[1] = pattern[0];
#pragma GCC unroll 4
  for (int64_t at = 0; at < bytes - 16; at += 16)
    memcpy(to + at, pattern, 16);
  memcpy(to + bytes - 16, pattern, 16);
}

typedef uint8_t Line __attribute__((vector_size(16)));
typedef uint16_t PairLine __attribute__((vector_size(16)));

#ifdef __clang__
#define SHUFFLE(Type, a, b, ...) __builtin_shufflevector((Type)(a), (Type)(b), __VA_ARGS__)
#else
#define SHUFFLE(Type, a, b, ...) __builtin_shuffle((Type)(a), (Type)(b), (Type){__VA_ARGS__})
#endif

// Interleaves the elements of two lines into two others.
static inline void zip_lines(Line a, Line b, size_t size, Line *to) {
  if (size == 1) {
    to[0] = SHUFFLE(Line, a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    to[1] = SHUFFLE(Line, a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
  } else {
    to[0] = (Line)SHUFFLE(PairLine, a, b, 0, 8, 1, 9, 2, 10, 3, 11);
    to[1] = (Line)SHUFFLE(PairLine, a, b, 4, 12, 5, 13, 6, 14, 7, 15);
  }
}

// Two dense columns of four-byte elements into dense rows, as when channels are shuffled.
static void zip_words(const char *first, const char *second, char *to, int64_t count) {
  typedef uint32_t Words __attribute__((vector_size(16), aligned(1), may_alias));
  for (int64_t done = 0; done < count; done += 4) {
    const int64_t at = 4 * min_i64(done, count - 4); // The last step overlaps the one before
    const Words a = *(const Words *)(first + at), b = *(const Words *)(second + at);
    *(Words *)(to + 2 * at) = SHUFFLE(Words, a, b, 0, 4, 1, 5);
    *(Words *)(to + 2 * at + 16) = SHUFFLE(Words, a, b, 2, 6, 3, 7);
  }
}

// For elements of one or two bytes, in squares of whole lines. Those at the ends overlap others.
static inline __attribute__((always_inline)) void transpose_narrow(Plane plane, const char *from,
                                                                   char *to, size_t size) {
  const int side = sizeof(Line) / size;
  for (int64_t top = 0; top < plane.rows.size; top += side)
    for (int64_t left = 0; left < plane.columns.size; left += side) {
      int64_t row = min_i64(top, plane.rows.size - side),
              column = min_i64(left, plane.columns.size - side);
      Line lines[sizeof(Line)], zipped[sizeof(Line)];
#pragma GCC unroll 16
      for (int i = 0; i < side; i++)
        memcpy(&lines[i], from + row * size + (column + i) * plane.columns.from, sizeof(Line));
#pragma GCC unroll 4
      for (int round = 1; round < side; round *= 2) {
#pragma GCC unroll 8
        for (int i = 0; i < side / 2; i++)
          zip_lines(lines[i], lines[i + side / 2], size, &zipped[2 * i]);
#pragma GCC unroll 16
        for (int i = 0; i < side; i++)
          lines[i] = zipped[i];
      }
#pragma GCC unroll 16
      for (int i = 0; i < side; i++)
        memcpy(to + (row + i) * plane.rows.to + column * size, &lines[i], sizeof(Line));
    }
}

void copy_plane(const Plane *whole, const char *from, char *to) {
  Plane plane = *whole;
  CopyAxis rows = plane.rows, columns = plane.columns;
  if (columns.from == 0 && columns.to == plane.block && 16 % plane.block == 0 &&
      columns.size * plane.block >= 32) {
    for (int64_t row = 0; row < rows.size; row++)
      repeat_element(from + row * rows.from, plane.block, to + row * rows.to,
                     columns.size * plane.block);
  } else if (plane.transposes && plane.block == 4 && rows.size >= SHORT_AXIS &&
             columns.size >= SHORT_AXIS) {
    transpose_kernels()->transpose(from, columns.from / 4, to, rows.to / 4, columns.size,
                                   rows.size);
  } else if (plane.transposes && plane.block == 4 && columns.size == 2 && rows.to == 8 &&
             rows.size >= 4) {
    zip_words(from, from + columns.from, to, rows.size);
  } else if (plane.transposes && plane.block <= 2 &&
             min_i64(rows.size, columns.size) * plane.block >= 16) {
    if (plane.block == 1)
      transpose_narrow(plane, from, to, 1);
    else
      transpose_narrow(plane, from, to, 2);
  } else if (columns.size < SHORT_AXIS && rows.size > columns.size) {
    // The long axis goes inside, in strips that stay in the cache.
    plane.rows = columns, plane.columns = rows;
    for (int64_t first = 0; first < rows.size; first += LONG_STRIP) {
      plane.columns.size = min_i64(LONG_STRIP, rows.size - first);
      move_plane(plane, from + first * rows.from, to + first * rows.to);
    }
  } else if (plane.transposes) {
    int64_t strip = rows.size < SHORT_AXIS ? LONG_STRIP : STRIP;
    for (int64_t first = 0; first < columns.size; first += strip) {
      plane.columns.size = min_i64(strip, columns.size - first);
      move_plane(plane, from + first * columns.from, to + first * columns.to);
    }
  } else {
    move_plane(plane, from, to);
  }
}
