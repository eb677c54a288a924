// Joins what the parts of attend.cl have made of their keys. A thread makes one element.

KERNEL {
  const Operands operands = OPERANDS;
  const Attending *job = OWN_ARGUMENTS(const Attending, arguments);
  if (POSITION >= arguments.count) return;
  const int size = job->value_size, stride = size + PART_EXTRAS;
  const int row = POSITION / size, column = POSITION % size;
  GLOBAL const float *parts = OPERAND(float, ATTEND_FLOATS) + row * job->parts * stride;
  float largest = -INFINITY, sum = 0, output = 0;
  for (int part = 0; part < job->parts; part++)
    largest = fmax(largest, parts[part * stride + size]);
  for (int part = 0; part < job->parts; part++) {
    const float shrink = exp(parts[part * stride + size] - shift_for(largest));
    sum += shrink * parts[part * stride + size + 1];
    output += shrink * parts[part * stride + column];
  }
  const int start = row_start(&job->output, row / job->queries / job->heads,
                              row / job->queries % job->heads, row % job->queries);
  WRITE(ATTEND_OUTPUT, start + column * job->output.column, normalize_by(job, sum, output));
}
