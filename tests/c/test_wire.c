// The protobuf wire code, against the examples of the format's own description.
#include <string.h>

#include "onnx/onnx.h"
#include "onnx/rope.h"
#include "onnx/schema.h"
#include "session_support.h"

#define BYTES(text) ((Bytes){(const uint8_t *)(text), sizeof(text) - 1})

static Bytes flattened(const Rope *rope) {
  uint8_t *bytes = NEW_ARRAY(rope->arena, uint8_t, rope->size), *next = bytes;
  for (int i = 0; i < rope->spans.count; i++)
    next = mempcpy(next, rope->spans.items[i].data, rope->spans.items[i].size);
  assert_ptr_equal(next, bytes + rope->size);
  return (Bytes){bytes, rope->size};
}

static void assert_bytes(Bytes got, Bytes want) {
  assert_int_equal(got.size, want.size);
  assert_memory_equal(got.data, want.data, want.size);
}

static void assert_refused(Status status, const char *word) {
  assert_non_null(status);
  assert_int_equal(status_code(status), INVALID_FILE);
  assert_non_null(strstr(status_message(status), word));
  status_free(status);
}

static void each_wire_type_is_read_and_written(void **state) {
  const Bytes message = BYTES("\x08\x96\x01"
                              "\x12\x02hi"
                              "\x1a\x03\x08\x96\x01"
                              "\x25\x01\x02\x03\x04"
                              "\x29\x01\x02\x03\x04\x05\x06\x07\x08");
  assert_ok(wire_check(message));
  assert_int_equal(wire_find(message, WIRE_TAG(1, WIRE_VARINT)).number, 150);
  assert_bytes(wire_find(message, WIRE_TAG(2, WIRE_BYTES)).bytes, BYTES("hi"));
  assert_int_equal(wire_find(message, WIRE_TAG(4, WIRE_FIXED32)).number, 0x04030201);
  assert_int_equal(wire_find(message, WIRE_TAG(5, WIRE_FIXED64)).number, 0x0807060504030201);
  assert_int_equal(wire_find(message, WIRE_TAG(1, WIRE_BYTES)).tag, 0);

  Rope rope = {*state};
  rope_add_number(&rope, WIRE_TAG(1, WIRE_VARINT), 150);
  rope_add_string(&rope, WIRE_TAG(2, WIRE_BYTES), "hi");
  const OpenMessage inner = rope_open(&rope, WIRE_TAG(3, WIRE_BYTES));
  rope_add_number(&rope, WIRE_TAG(1, WIRE_VARINT), 150);
  rope_close(&rope, inner);
  rope_add_number(&rope, WIRE_TAG(4, WIRE_FIXED32), 0x04030201);
  rope_add_others(&rope, message, (uint32_t[]){1 << 3, 2 << 3, 3 << 3, 4 << 3, 0});
  assert_bytes(flattened(&rope), message);
}

static void numbers_of_every_length_come_back(void **state) {
  enum { TAG = WIRE_TAG(300, WIRE_VARINT), COUNT = 128 * 40 };
  uint64_t *want = NEW_ARRAY(*state, uint64_t, COUNT), *got = NEW_ARRAY(*state, uint64_t, COUNT);
  Rope rope = {*state};
  const OpenMessage outer = rope_open(&rope, WIRE_TAG(1, WIRE_BYTES));
  for (int i = 0; i < COUNT; i++)
    rope_add_number(&rope, TAG, want[i] = ((uint64_t)1 << i / 2 % 64) - i % 2);
  rope_close(&rope, outer);

  const Bytes message = wire_find(flattened(&rope), WIRE_TAG(1, WIRE_BYTES)).bytes;
  int64_t count;
  assert_ok(wire_count_numbers(message, TAG, &count));
  assert_int_equal(count, COUNT);
  wire_read_numbers(message, TAG, sizeof *got, got);
  assert_memory_equal(got, want, COUNT * sizeof *got);
}

static void damage_is_refused(void **state) {
  assert_refused(wire_check(BYTES("\x08")), "truncated");
  assert_refused(wire_check(BYTES("\x08\x96")), "truncated");
  assert_refused(wire_check(BYTES("\x12\x03hi")), "truncated");
  assert_refused(wire_check(BYTES("\x25\x01\x02\x03")), "truncated");
  assert_refused(wire_check(BYTES("\x12\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01")), "truncated");
  assert_refused(wire_check(BYTES("\x08\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01")), "damaged");
  assert_refused(wire_check(BYTES("\x00\x01")), "damaged");
  assert_ok(wire_check(BYTES("\x0b\x0c"))); // An empty group
  assert_refused(wire_check(BYTES("\x0b\x14")), "damaged");
  assert_refused(wire_check(BYTES("\x0e\x01")), "damaged");
  int64_t count;
  assert_refused(wire_count_numbers(BYTES("\x0a\x02\x01\x80"), WIRE_TAG(1, WIRE_VARINT), &count),
                 "truncated");
  assert_refused(wire_count_numbers(BYTES("\x0a\x03xyz"), WIRE_TAG(1, WIRE_FIXED32), &count),
                 "truncated");
}

static void a_lone_tensor_is_aligned_and_independent(void **state) {
  enum { COUNT = 2000 };
  float elements[COUNT];
  for (int i = 0; i < COUNT; i++)
    elements[i] = (float)i;
  Rope rope = {*state};
  rope_add_number(&rope, TAG_TENSOR_DIMS, COUNT);
  rope_add_number(&rope, TAG_TENSOR_TYPE, TYPE_F32);
  rope_add_string(&rope, TAG_TENSOR_NAME, "odd");
  rope_add_bytes(&rope, TAG_TENSOR_RAW, (Bytes){(uint8_t *)elements, sizeof elements});
  const Bytes message = flattened(&rope);
  const Tensor *tensor;
  assert_ok(onnx_parse_tensor(*state, message, &tensor));
  memset((void *)message.data, 0, message.size);
  assert_true(tensor_is_aligned(tensor));
  assert_true(
      tensor_identical(tensor, tensor_of(*state, TYPE_F32, 1, &(int64_t){COUNT}, elements)));
  assert_refused(onnx_parse_tensor(*state, BYTES(""), &tensor), "empty");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      arena_test(each_wire_type_is_read_and_written),
      arena_test(numbers_of_every_length_come_back),
      arena_test(damage_is_refused),
      arena_test(a_lone_tensor_is_aligned_and_independent),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
