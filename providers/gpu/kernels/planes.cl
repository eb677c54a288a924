// A window that slides over each plane: one of DEPTHWISE, MAXIMUM and AVERAGE is defined.
// CHANNELS_LAST is for the input, the output and the weights, which then have as many channels.

// How many taps of a window that begins at `start` lie before `limit`.
FUNCTION int taps_before(Window window, int start, int limit) {
  return min(window.taps, (max(limit - start, 0) + window.dilation - 1) / window.dilation);
}

KERNEL {
  const Operands operands = OPERANDS;
  const Window down = arguments.down, across = arguments.across;
  const Planes planes = arguments.of.planes;
  if (POSITION >= arguments.count) return;
#ifdef CHANNELS_LAST
  const int spacing = planes.channels; // Between the pixels of a plane
#else
  const int spacing = 1;
#endif
  const int pixel = POSITION / spacing, line = pixel / across.output, plane = line / down.output;
  const int top = line % down.output * down.stride - down.before;
  const int left = pixel % across.output * across.stride - across.before;
  const int first_y = taps_before(down, top, 0), end_y = taps_before(down, top, down.input);
  const int first_x = taps_before(across, left, 0), end_x = taps_before(across, left, across.input);
  const int start = plane / planes.multiplier * down.input * across.input;

#if defined(DEPTHWISE)
#ifdef CHANNELS_LAST
  const int channel = POSITION % spacing, filter = channel;
#else
  const int channel = plane % planes.channels, filter = channel * down.taps * across.taps;
#endif
  float result = operands.at[THIRD] ? READ(THIRD, channel) : 0;
#elif defined(MAXIMUM)
  float result = -INFINITY;
#else
  float result = 0;
#endif
  for (int y = first_y; y < end_y; y++) {
    for (int x = first_x; x < end_x; x++) {
      const int at = start + (top + y * down.dilation) * across.input + left + x * across.dilation;
      const float element = READ(SOURCE, at * spacing + POSITION % spacing);
#if defined(DEPTHWISE)
      result += element * READ(SECOND, filter + (y * across.taps + x) * spacing);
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
