// Reading FlatBuffers in place. Every read is checked as it is made, so the bytes may be anything,
// and may change meanwhile. Numbers are little-endian, as is the host.
#pragma once

#include "platform/file.h"

// A read that cannot be made sets `is_damaged`, and gives what an absent field would.
typedef struct {
  Bytes bytes;
  // Many offsets may lead to one object, so a short file can stand for an endless one. Reading more
  // than so many bytes in all counts as damage.
  int64_t allowance;
  bool is_damaged;
} FlatBuffer;

typedef struct {
  FlatBuffer *buffer;
  int64_t start; // 0 if it is absent
} FlatTable;

// A vector, or the bytes of a string.
typedef struct {
  FlatBuffer *buffer;
  int64_t start, count; // Both 0 if it is absent
  int64_t width;        // Of an item
} FlatVector;

enum { FLAT_OFFSET = 4 }; // The width of a table or a string in a vector

FlatTable flat_root(FlatBuffer *buffer, Bytes bytes);

// Fields are numbered from 0 in the order of the schema, and a union takes two: its kind and then
// its table. An absent number is 0, and a number is not sign-extended.
uint64_t flat_number(FlatTable table, int field, int width);
FlatTable flat_table(FlatTable table, int field);
FlatVector flat_vector(FlatTable table, int field, int width);
Bytes flat_string(FlatTable table, int field);

uint64_t flat_number_at(FlatVector vector, int64_t index);
FlatTable flat_table_at(FlatVector vector, int64_t index);
Bytes flat_string_at(FlatVector vector, int64_t index);
