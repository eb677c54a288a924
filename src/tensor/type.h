// Element types.
#pragma once

#include "base/status.h"

// ONNX's numbers, which are also those of gimbal_type.
typedef enum {
  TYPE_UNKNOWN,
  TYPE_F32,
  TYPE_U8,
  TYPE_I8,
  TYPE_U16,
  TYPE_I16,
  TYPE_I32,
  TYPE_I64,
  TYPE_STRING,
  TYPE_BOOL,
  TYPE_F16,
  TYPE_F64,
  TYPE_U32,
  TYPE_U64,
  TYPE_COMPLEX64,
  TYPE_COMPLEX128,
  TYPE_BF16,
  TYPE_F8E4M3FN,
  TYPE_F8E4M3FNUZ,
  TYPE_F8E5M2,
  TYPE_F8E5M2FNUZ,
  TYPE_U4,
  TYPE_I4,
  TYPE_F4E2M1,
  TYPE_F8E8M0,
  TYPE_U2,
  TYPE_I2,
  TYPE_F6E2M3,
  TYPE_F6E3M2,
  TYPE_COUNT,
  // Symbolic integers, which inference sends through the kernels that only move data.
  TYPE_DIM = TYPE_COUNT,
} ElementType;

// An element of a string tensor. Copying one copies no bytes: they belong to whoever made them,
// and are followed by a zero byte. A zeroed String is the empty string, with NULL for bytes.
typedef struct {
  const char *bytes;
  size_t size;
} String;

typedef uint32_t TypeSet;
#define TYPE_BIT(type) ((TypeSet)1 << (type))
#define TYPES_HALF (TYPE_BIT(TYPE_F16) | TYPE_BIT(TYPE_BF16))
#define TYPES_FLOAT (TYPES_HALF | TYPE_BIT(TYPE_F32) | TYPE_BIT(TYPE_F64))
#define TYPES_INDEX (TYPE_BIT(TYPE_I32) | TYPE_BIT(TYPE_I64))
#define TYPES_SIGNED (TYPE_BIT(TYPE_I8) | TYPE_BIT(TYPE_I16) | TYPES_INDEX)
#define TYPES_UNSIGNED                                                                             \
  (TYPE_BIT(TYPE_U8) | TYPE_BIT(TYPE_U16) | TYPE_BIT(TYPE_U32) | TYPE_BIT(TYPE_U64))
#define TYPES_INTEGER (TYPES_SIGNED | TYPES_UNSIGNED)
#define TYPES_NUMBER (TYPES_FLOAT | TYPES_INTEGER)
#define TYPES_FLOAT8                                                                               \
  (TYPE_BIT(TYPE_F8E4M3FN) | TYPE_BIT(TYPE_F8E4M3FNUZ) | TYPE_BIT(TYPE_F8E5M2) |                   \
   TYPE_BIT(TYPE_F8E5M2FNUZ))
#define TYPES_FLOAT6 (TYPE_BIT(TYPE_F6E2M3) | TYPE_BIT(TYPE_F6E3M2))
// Of fewer than 8 bits, which follow each other without gaps from the lowest bit of the first byte
// on, as in ONNX files.
#define TYPES_PACKED                                                                               \
  (TYPE_BIT(TYPE_U4) | TYPE_BIT(TYPE_I4) | TYPE_BIT(TYPE_F4E2M1) | TYPE_BIT(TYPE_U2) |             \
   TYPE_BIT(TYPE_I2) | TYPES_FLOAT6)
#define TYPES_COMPLEX (TYPE_BIT(TYPE_COMPLEX64) | TYPE_BIT(TYPE_COMPLEX128))
#define TYPES_ANY (~TYPE_BIT(TYPE_UNKNOWN))
#define TYPES_UNPACKED (TYPES_ANY & ~TYPES_PACKED)

static inline bool type_in(ElementType type, TypeSet set) { return set >> type & 1; }
static inline bool type_is_valid(int64_t number) { return number > 0 && number < TYPE_COUNT; }

// ONNX's spelling: "float", "int64", "float8e4m3fn".
const char *type_name(ElementType type);
int type_bits(ElementType type);
// Bytes in one element; 0 for a packed type.
static inline size_t type_size(ElementType type) { return type_bits(type) / 8; }
// Bytes in `count` elements. Saturates.
int64_t type_bytes(ElementType type, int64_t count);
