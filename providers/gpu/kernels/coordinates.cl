// Finds the block that each pick of SOURCE names. A gather notes it in TARGET. A scatter notes the
// pick there, for the block, where the last one wins as it does on the CPU. A coordinate that is out
// of range is left in the check of its axis, from EXTRA on.

#ifdef __OPENCL_VERSION__
#define RAISE atomic_max
#else
#define RAISE atomicMax
#endif

KERNEL {
  const Operands operands = OPERANDS;
  const Picking *job = OWN_ARGUMENTS(const Picking, arguments);
  if (POSITION >= arguments.count) return;
  int block = POSITION / job->picks_per_batch;
#pragma unroll
  for (int axis = 0; axis < MOST_AXES; axis++) {
    if (axis >= job->tuple_length) continue;
    const int extent = job->extents[axis];
    const long index =
        read_integer(job->index_size, operands.at[SOURCE], POSITION * job->tuple_length + axis);
    const bool is_inside = index >= -extent && index < extent;
    if (!is_inside) *OPERAND(long, EXTRA + axis) = index;
    block = block * extent + (is_inside ? (int)(index < 0 ? index + extent : index) : 0);
  }
  if (job->scatters)
    RAISE(OPERAND(int, TARGET) + block, POSITION);
  else
    OPERAND(int, TARGET)[POSITION] = block;
}
