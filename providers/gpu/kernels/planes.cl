// A window that slides over each plane: one of DEPTHWISE, MAXIMUM and AVERAGE is defined.

// How many taps of a window that begins at `start` lie before `limit`.
FUNCTION int taps_before(Window window, int start, int limit) {
  return min(window.taps, (max(limit - start, 0) + window.dilation - 1) / window.dilation);
}

KERNEL {
  const Operands operands = OPERANDS;
  const Window down = arguments.down, across = arguments.across;
  const Planes planes = arguments.of.planes;
  if (POSITION >= arguments.count) return;
  const int line = POSITION / across.output, plane = line / down.output;
  const int top = line % down.output * down.stride - down.before;
  const int left = POSITION % across.output * across.stride - across.before;
  const int first_y = taps_before(down, top, 0), end_y = taps_before(down, top, down.input);
  const int first_x = taps_before(across, left, 0), end_x = taps_before(across, left, across.input);
  const int start = plane / planes.multiplier * down.input * across.input;

#if defined(DEPTHWISE)
  const int channel = plane % planes.channels;
  float result = operands.at[THIRD] ? READ(THIRD, channel) : 0;
#elif defined(MAXIMUM)
  float result = -INFINITY;
#else
  float result = 0;
#endif
  for (int y = first_y; y < end_y; y++) {
    for (int x = first_x; x < end_x; x++) {
      const float element =
          READ(SOURCE, start + (top + y * down.dilation) * across.input + left + x * across.dilation);
#if defined(DEPTHWISE)
      result += element * READ(SECOND, (channel * down.taps + y) * across.taps + x);
#elif defined(MAXIMUM)
      result = larger(result, element);
#else
      result += element;
#endif
    }
  }
#ifdef AVERAGE
  result /= planes.counts_padding ? (float)taps_before(down, top, down.input + down.after) *
                                        taps_before(across, left, across.input + across.after)
                                  : (float)(end_y - first_y) * (end_x - first_x);
#endif
  finish(&arguments.chain, operands, result, POSITION);
}
