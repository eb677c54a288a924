// Picks slices of a quantized table by indices of the type Index. One out of range gives zeros.

FUNCTION int read_level(const QuantizedGather *job, GLOBAL const unsigned char *bytes, long index) {
  const long bit = index * job->bits;
  return (bytes[bit >> 3] >> (bit & 7) & ((1 << job->bits) - 1)) ^ job->flip;
}

KERNEL {
  const Operands operands = OPERANDS;
  const QuantizedGather *job = OWN_ARGUMENTS(const QuantizedGather, arguments);
  if (POSITION >= arguments.count) return;
  const long index = OPERAND(Index, SOURCE)[POSITION / job->slice];
  float result = 0;
  if (index >= -job->choices && index < job->choices) {
    const int chosen = (int)(index < 0 ? index + job->choices : index), within = POSITION % job->slice;
    const int line = chosen * (job->slice / job->length) + within / job->length;
    const int k = within % job->length, block = k / job->block;
    const int level = read_level(job, OPERAND(unsigned char, LEVELS), (long)line * job->length + k);
    const int zero = operands.at[ZERO_POINTS] ? read_level(job, OPERAND(unsigned char, ZERO_POINTS),
                                                           (long)line * job->zero_stride + block)
                                              : job->zero;
    result = (level - zero) * READ(SCALES, line * job->blocks + block);
  }
  WRITE(TARGET, POSITION, result);
}
