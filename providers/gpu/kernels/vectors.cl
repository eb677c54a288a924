// Reads and writes WIDTH neighbouring reals at once. That is 1, or 8 from a multiple of 8 on, which
// go to and from memory 16 bytes at a time.

typedef struct {
  float at[WIDTH];
} Vector;

#define EACH(index, count) _Pragma("unroll") for (int index = 0; index < (count); index++)

FUNCTION Vector repeated(float x) {
  Vector vector;
  EACH(i, WIDTH) vector.at[i] = x;
  return vector;
}

#if WIDTH == 1
#define READ_VECTOR(slot, index) repeated(READ(slot, index))
#define WRITE_VECTOR(slot, index, vector) WRITE(slot, index, (vector).at[0])
#else
#define READ_VECTOR(slot, index) read_vector(STORAGE_OF(slot), OPERAND(uint4, slot), index)
#define WRITE_VECTOR(slot, index, x) write_vector(STORAGE_OF(slot), OPERAND(uint4, slot), index, x)

FUNCTION Vector read_vector(int storage, GLOBAL const uint4 *elements, unsigned index) {
  Vector vector;
  EACH(part, storage == AS_FLOAT ? 2 : 1) {
    const uint4 loaded = elements[index / (storage == AS_FLOAT ? 4 : 8) + part];
    const unsigned words[4] = {loaded.x, loaded.y, loaded.z, loaded.w};
    EACH(i, 4) {
      if (storage == AS_FLOAT) {
        vector.at[4 * part + i] = FLOAT_OF(words[i]);
      } else {
        vector.at[2 * i] = widen(storage, words[i] & 0xffff);
        vector.at[2 * i + 1] = widen(storage, words[i] >> 16);
      }
    }
  }
  return vector;
}

FUNCTION void write_vector(int storage, GLOBAL uint4 *elements, unsigned index, Vector vector) {
  EACH(part, storage == AS_FLOAT ? 2 : 1) {
    unsigned words[4];
    EACH(i, 4) {
      words[i] = storage == AS_FLOAT ? BITS_OF(vector.at[4 * part + i])
                                     : narrow(storage, vector.at[2 * i]) |
                                           (unsigned)narrow(storage, vector.at[2 * i + 1]) << 16;
    }
    uint4 stored;
    stored.x = words[0];
    stored.y = words[1];
    stored.z = words[2];
    stored.w = words[3];
    elements[index / (storage == AS_FLOAT ? 4 : 8) + part] = stored;
  }
}
#endif
