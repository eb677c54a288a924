#include "tensor/npy.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "tensor/convert.h"

#define MAGIC "\x93NUMPY"
enum { MAGIC_SIZE = 6, DATA_ALIGNMENT = 64 };

// NumPy spells a type as a byte order, one of these letters, and a size.
static const struct {
  char letter;
  TypeSet types;
} kinds[] = {
    {'f', TYPES_FLOAT & ~TYPE_BIT(TYPE_BF16)},
    {'i', TYPES_SIGNED},
    {'u', TYPES_UNSIGNED},
    {'b', TYPE_BIT(TYPE_BOOL)},
    {'c', TYPES_COMPLEX},
};

// The first byte of a UTF-8 character, by the number of bytes that follow it.
static const uint8_t utf8_marks[] = {0, 0xC0, 0xE0, 0xF0};

typedef struct {
  ElementType type;
  size_t item_size;
  size_t word_size; // The unit of the byte order
  bool big_endian, fortran_order;
  int rank;
  int64_t dims[MAX_RANK];
} Header;

bool npy_recognize(Bytes bytes) {
  return bytes.size >= MAGIC_SIZE && !memcmp(bytes.data, MAGIC, MAGIC_SIZE);
}

// The header is a Python dictionary. Gives "" for a key that it lacks.
static const char *header_entry(const char *text, const char *key) {
  const char *found = strstr(text, key);
  return found ? found + strlen(key) + strspn(found + strlen(key), "'\": ") : "";
}

static Status parse_descriptor(const char *text, Header *header) {
  if (!*text || !strchr("<>|=", *text) || !text[1])
    return fail(UNSUPPORTED, "the array has records or no type; expected numbers or strings");
  char letter = text[1];
  if (letter == 'O')
    return fail(UNSUPPORTED, "the array holds pickled objects; save it with .astype(str) or with "
                             "a numeric type");
  header->big_endian = *text == '>';
  size_t size = min_i64(strtoul(text + 2, NULL, 10) & INT64_MAX, INT32_MAX);
  if (size > 0 && (letter == 'U' || letter == 'S')) {
    header->type = TYPE_STRING;
    header->word_size = letter == 'U' ? 4 : 1;
    header->item_size = size * header->word_size;
    return OK;
  }
  header->item_size = size;
  header->word_size = letter == 'c' ? size / 2 : size;
  for (int kind = 0; kind < COUNT_OF(kinds); kind++)
    for (header->type = TYPE_F32; header->type < TYPE_COUNT; header->type++)
      if (kinds[kind].letter == letter && type_in(header->type, kinds[kind].types) &&
          type_size(header->type) == size)
        return OK;
  return fail(UNSUPPORTED, "NumPy's type %.*s is not an ONNX element type",
              (int)min_i64(strcspn(text, "'\""), 20), text);
}

static Status parse_dims(const char *text, Header *header) {
  if (*text++ != '(') return fail(INVALID_FILE, "the header has no shape");
  while (isdigit((unsigned char)*text)) {
    if (header->rank == MAX_RANK)
      return fail(UNSUPPORTED, "the array has more than %d axes", MAX_RANK);
    char *end;
    header->dims[header->rank++] = strtoll(text, &end, 10);
    text = end + strspn(end, "L, ");
  }
  if (*text != ')') return fail(INVALID_FILE, "the header's shape is not a tuple of sizes");
  return tensor_check_shape(header->type, header->rank, header->dims);
}

// Leaves `bytes` at the elements.
static Status parse_header(Arena *arena, Bytes *bytes, Header *header) {
  if (bytes->size < MAGIC_SIZE + 6) return fail(INVALID_FILE, "the header is truncated");
  int version = bytes->data[MAGIC_SIZE];
  if (version < 1 || version > 3)
    return fail(UNSUPPORTED, "the .npy format has version %d; expected 1 to 3", version);
  size_t length_size = version == 1 ? 2 : 4, start = MAGIC_SIZE + 2 + length_size;
  uint32_t length = 0;
  memcpy(&length, bytes->data + MAGIC_SIZE + 2, length_size);
  if (length > bytes->size - start) return fail(INVALID_FILE, "the header is truncated");

  const char *text = arena_copy(arena, bytes->data + start, length);
  *bytes = (Bytes){bytes->data + start + length, bytes->size - start - length};
  header->fortran_order = *header_entry(text, "fortran_order") == 'T';
  TRY(parse_descriptor(header_entry(text, "descr"), header));
  return parse_dims(header_entry(text, "shape"), header);
}

static void copy_from_fortran_order(const Header *header, const uint8_t *source, int64_t count,
                                    uint8_t *target) {
  int64_t strides[MAX_RANK];
  dims_strides(header->dims, header->rank, strides);
  for (int64_t index = 0; index < count; index++) {
    int64_t rest = index, offset = 0;
    for (int axis = 0; axis < header->rank; axis++) {
      offset += rest % header->dims[axis] * strides[axis];
      rest /= header->dims[axis];
    }
    memcpy(target + offset * header->item_size, source + index * header->item_size,
           header->item_size);
  }
}

static void reverse_words(uint8_t *bytes, size_t size, size_t word_size) {
  for (uint8_t *word = bytes; word < bytes + size; word += word_size)
    for (size_t low = 0, high = word_size - 1; low < high; low++, high--) {
      uint8_t byte = word[low];
      word[low] = word[high];
      word[high] = byte;
    }
}

// An item is bytes or UTF-32, padded with zeros.
static String string_from_item(Arena *arena, const Header *header, const uint8_t *item) {
  char *bytes = NEW_ARRAY(arena, char, header->item_size + 1);
  size_t size = 0;
  for (size_t offset = 0; offset < header->item_size; offset += header->word_size) {
    uint32_t code = 0;
    memcpy(&code, item + offset, header->word_size);
    int more = header->word_size == 1 ? 0 : (code > 0x7F) + (code > 0x7FF) + (code > 0xFFFF);
    bytes[size++] = utf8_marks[more] | code >> 6 * more;
    while (more--)
      bytes[size++] = 0x80 | (code >> 6 * more & 0x3F);
  }
  while (size && !bytes[size - 1])
    size--;
  return (String){bytes, size};
}

Status npy_parse(Arena *arena, Bytes bytes, const Tensor **tensor) {
  Header header = {0};
  TRY(parse_header(arena, &bytes, &header));
  Tensor shaped = tensor_shaped(header.type, header.rank, header.dims);
  size_t size = saturating_mul(shaped.count, header.item_size);
  if (bytes.size < size)
    return fail(INVALID_FILE, "the array is truncated: %s needs %zu bytes, and there are %zu",
                dims_format(arena, header.dims, header.rank), size, bytes.size);

  Tensor *result = tensor_new(arena, header.type, header.rank, header.dims);
  *tensor = result;
  if (!size) return OK;
  uint8_t *items = header.type == TYPE_STRING ? NEW_BUFFER(arena, uint8_t, size) : result->data;
  if (header.fortran_order)
    copy_from_fortran_order(&header, bytes.data, result->count, items);
  else
    memcpy(items, bytes.data, size);
  if (header.big_endian) reverse_words(items, size, header.word_size);

  for (int64_t index = 0; header.type == TYPE_BOOL && index < result->count; index++)
    items[index] = items[index] != 0;
  for (int64_t index = 0; header.type == TYPE_STRING && index < result->count; index++)
    ((String *)result->data)[index] =
        string_from_item(arena, &header, items + index * header.item_size);
  return OK;
}

static void utf32_from_string(String string, uint32_t *codes) {
  int length;
  for (size_t at = 0; at < string.size; at += length)
    *codes++ = utf8_decode(string.bytes + at, string.size - at, &length);
}

// As text, or as bytes if that would lose any.
static Bytes strings_as_items(Arena *arena, const Tensor *tensor, const char **descriptor) {
  const String *strings = tensor->data;
  int64_t width = 1;
  bool is_text = true;
  for (int64_t index = 0; index < tensor->count; index++) {
    width = max_i64(width, strings[index].size);
    is_text &= utf8_is_valid(strings[index].bytes, strings[index].size);
  }
  const size_t item_size = width * (is_text ? sizeof(uint32_t) : 1);
  uint8_t *items = arena_zeroed(arena, tensor->count, item_size);
  for (int64_t index = 0; index < tensor->count; index++)
    if (is_text)
      utf32_from_string(strings[index], (uint32_t *)items + index * width);
    else if (strings[index].size)
      memcpy(items + index * width, strings[index].bytes, strings[index].size);
  *descriptor = arena_format(arena, "%s%" PRId64, is_text ? "<U" : "|S", width);
  return (Bytes){items, tensor->count * item_size};
}

static Bytes numbers_as_items(Arena *arena, const Tensor *tensor, const char **descriptor) {
  ElementType type = tensor->type;
  for (int kind = 0; kind < COUNT_OF(kinds); kind++)
    if (type_in(type, kinds[kind].types)) {
      *descriptor = arena_format(arena, "<%c%zu", kinds[kind].letter, type_size(type));
      return (Bytes){tensor->data, tensor_bytes(tensor)};
    }
  ElementType wider = type == TYPE_U4 || type == TYPE_U2   ? TYPE_U8
                      : type == TYPE_I4 || type == TYPE_I2 ? TYPE_I8
                                                           : TYPE_F32;
  return numbers_as_items(arena, tensor_as(arena, tensor, wider), descriptor);
}

Status npy_save(Arena *scratch, const Tensor *tensor, const char *path) {
  const char *descriptor;
  Bytes items = tensor->type == TYPE_STRING ? strings_as_items(scratch, tensor, &descriptor)
                                            : numbers_as_items(scratch, tensor, &descriptor);
  Text header = {scratch};
  text_add(&header, "{'descr': '%s', 'fortran_order': False, 'shape': (", descriptor);
  for (int axis = 0; axis < tensor->rank; axis++)
    text_add(&header, "%" PRId64 ", ", tensor->dims[axis]);
  text_add(&header, ")}");
  int unpadded = MAGIC_SIZE + 4 + header.length + 1;
  text_add(&header, "%*s\n", (int)round_up(unpadded, DATA_ALIGNMENT) - unpadded, "");

  OutputFile *file;
  TRY(output_open(scratch, path, &file));
  output_write(file, MAGIC, MAGIC_SIZE);
  output_write(file, (uint8_t[]){1, 0, header.length & 0xFF, header.length >> 8}, 4);
  output_write(file, header.bytes, header.length);
  if (items.size) output_write(file, items.data, items.size);
  return output_commit(file);
}
