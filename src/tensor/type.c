#include "tensor/type.h"

#include "base/integers.h"

static const struct {
  const char *name;
  int bits;
} types[] = {
    [TYPE_UNKNOWN] = {"undefined", 0},
    [TYPE_F32] = {"float", 32},
    [TYPE_U8] = {"uint8", 8},
    [TYPE_I8] = {"int8", 8},
    [TYPE_U16] = {"uint16", 16},
    [TYPE_I16] = {"int16", 16},
    [TYPE_I32] = {"int32", 32},
    [TYPE_I64] = {"int64", 64},
    [TYPE_STRING] = {"string", 8 * sizeof(String)},
    [TYPE_BOOL] = {"bool", 8},
    [TYPE_F16] = {"float16", 16},
    [TYPE_F64] = {"double", 64},
    [TYPE_U32] = {"uint32", 32},
    [TYPE_U64] = {"uint64", 64},
    [TYPE_COMPLEX64] = {"complex64", 64},
    [TYPE_COMPLEX128] = {"complex128", 128},
    [TYPE_BF16] = {"bfloat16", 16},
    [TYPE_F8E4M3FN] = {"float8e4m3fn", 8},
    [TYPE_F8E4M3FNUZ] = {"float8e4m3fnuz", 8},
    [TYPE_F8E5M2] = {"float8e5m2", 8},
    [TYPE_F8E5M2FNUZ] = {"float8e5m2fnuz", 8},
    [TYPE_U4] = {"uint4", 4},
    [TYPE_I4] = {"int4", 4},
    [TYPE_F4E2M1] = {"float4e2m1", 4},
    [TYPE_F8E8M0] = {"float8e8m0", 8},
    [TYPE_U2] = {"uint2", 2},
    [TYPE_I2] = {"int2", 2},
    [TYPE_F6E2M3] = {"float6e2m3", 6},
    [TYPE_F6E3M2] = {"float6e3m2", 6},
    [TYPE_DIM] = {"dimension", 128},
};

const char *type_name(ElementType type) { return types[type].name; }
int type_bits(ElementType type) { return types[type].bits; }

int64_t type_bytes(ElementType type, int64_t count) {
  const int bits = type_bits(type);
  return bits % 8 ? count / 8 * bits + ceil_div(count % 8 * bits, 8)
                  : saturating_mul(count, bits / 8);
}
