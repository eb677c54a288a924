#include "onnx/flatbuffer.h"

#include <string.h>

// Names are stored once and read wherever they are used, which a sound file does a few times each.
enum { READS_PER_BYTE = 32, SMALLEST_ALLOWANCE = 1 << 20 };

static bool can_read(FlatBuffer *buffer, int64_t start, int64_t size) {
  if (start < 0 || size > (int64_t)buffer->bytes.size - start || size > buffer->allowance)
    buffer->is_damaged = true;
  if (!buffer->is_damaged) buffer->allowance -= size;
  return !buffer->is_damaged;
}

static uint64_t read_number(FlatBuffer *buffer, int64_t start, int64_t width) {
  uint64_t number = 0;
  if (can_read(buffer, start, width)) memcpy(&number, buffer->bytes.data + start, (size_t)width);
  return number;
}

// Where the offset that lies at `place` leads. It only ever leads forward.
static int64_t follow(FlatBuffer *buffer, int64_t place) {
  const int64_t offset = (int64_t)read_number(buffer, place, FLAT_OFFSET);
  buffer->is_damaged |= offset < FLAT_OFFSET;
  return buffer->is_damaged ? 0 : place + offset;
}

// 0 if the field is absent. A table starts with the distance back to a list of 16-bit numbers: the
// size of that list, the size of the table, and where each field is in the table.
static int64_t find_field(FlatTable table, int field) {
  if (!table.start) return 0;
  const int64_t list = table.start - (int32_t)read_number(table.buffer, table.start, 4);
  const int64_t entry = 4 + 2 * (int64_t)field;
  if (entry + 2 > (int64_t)read_number(table.buffer, list, 2)) return 0;
  const int64_t offset = (int64_t)read_number(table.buffer, list + entry, 2);
  return offset ? table.start + offset : 0;
}

static FlatVector vector_at(FlatBuffer *buffer, int64_t start, int width) {
  const int64_t count = start ? (int64_t)read_number(buffer, start, 4) : 0;
  if (!start || !can_read(buffer, start + 4, count * width)) return (FlatVector){buffer};
  return (FlatVector){.buffer = buffer, .start = start + 4, .count = count, .width = width};
}

static Bytes bytes_of(FlatVector vector) {
  return (Bytes){vector.buffer->bytes.data + vector.start, (size_t)vector.count};
}

FlatTable flat_root(FlatBuffer *buffer, Bytes bytes) {
  *buffer = (FlatBuffer){bytes, SMALLEST_ALLOWANCE + READS_PER_BYTE * (int64_t)bytes.size};
  return (FlatTable){buffer, follow(buffer, 0)};
}

uint64_t flat_number(FlatTable table, int field, int width) {
  const int64_t place = find_field(table, field);
  return place ? read_number(table.buffer, place, width) : 0;
}

FlatTable flat_table(FlatTable table, int field) {
  const int64_t place = find_field(table, field);
  return (FlatTable){table.buffer, place ? follow(table.buffer, place) : 0};
}

FlatVector flat_vector(FlatTable table, int field, int width) {
  return vector_at(table.buffer, flat_table(table, field).start, width);
}

Bytes flat_string(FlatTable table, int field) { return bytes_of(flat_vector(table, field, 1)); }

uint64_t flat_number_at(FlatVector vector, int64_t index) {
  return read_number(vector.buffer, vector.start + index * vector.width, vector.width);
}

FlatTable flat_table_at(FlatVector vector, int64_t index) {
  return (FlatTable){vector.buffer, follow(vector.buffer, vector.start + index * FLAT_OFFSET)};
}

Bytes flat_string_at(FlatVector vector, int64_t index) {
  return bytes_of(vector_at(vector.buffer, flat_table_at(vector, index).start, 1));
}
