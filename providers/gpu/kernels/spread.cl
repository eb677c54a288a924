// A transposed convolution: each element of the output collects from the pixels that reach it.

// An axis as one index of the output sees it. Only every `step`th tap from the first can reach that.
typedef struct {
  int distance, first, step;
} Reach;

FUNCTION Reach find_reach(Window window, int index) {
  const int distance = index + window.before, step = window.dilation == 1 ? window.stride : 1;
  const Reach reach = {distance, distance % step, step};
  return reach;
}

// The input's index from which the tap reaches it, or -1.
FUNCTION int find_source(Window window, Reach reach, int tap) {
  const int offset = reach.distance - tap * window.dilation, source = offset / window.stride;
  return offset >= 0 && source * window.stride == offset && source < window.input ? source : -1;
}

KERNEL {
  const Operands operands = OPERANDS;
  const Spreading *job = OWN_ARGUMENTS(const Spreading, arguments);
  const Window deep = job->deep, down = arguments.down, across = arguments.across;
  if (POSITION >= arguments.count) return;
  const int line = POSITION / across.output, plane = line / down.output, volume = plane / deep.output;
  const Reach far = find_reach(deep, plane % deep.output), high = find_reach(down, line % down.output),
              wide = find_reach(across, POSITION % across.output);
  const int pixels = deep.input * down.input * across.input, taps = deep.taps * down.taps * across.taps;
  const int channel = volume % (job->groups * job->makes), group = channel / job->makes;

  float result = operands.at[THIRD] ? READ(THIRD, channel) : 0;
  for (int i = far.first; i < deep.taps; i += far.step) {
    const int z = find_source(deep, far, i);
    for (int j = high.first; j < down.taps && z >= 0; j += high.step) {
      const int y = find_source(down, high, j);
      for (int k = wide.first; k < across.taps && y >= 0; k += wide.step) {
        const int x = find_source(across, wide, k);
        if (x < 0) continue;
        const int pixel = (z * down.input + y) * across.input + x;
        const int tap = (i * down.taps + j) * across.taps + k;
        if (job->is_multiplied) result += READ(SOURCE, (volume * taps + tap) * pixels + pixel);
        for (int read = 0; read < job->reads && !job->is_multiplied; read++)
          result +=
              READ(SOURCE, (volume / job->makes * job->reads + read) * pixels + pixel) *
              READ(SECOND, ((group * job->reads + read) * job->makes + channel % job->makes) * taps + tap);
      }
    }
  }
  finish(&arguments.chain, operands, result, POSITION);
}
