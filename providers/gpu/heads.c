// The views of attention.h, and copies between them.
#include "gpu/attention.h"

#include "gpu/kernels/attention_arguments.h"
#include "gpu/operators/operators.h"

static int repeating_stride(const gimbal_tensor *tensor, size_t from_end) {
  const size_t axis = tensor->rank - from_end;
  return from_end > tensor->rank || tensor->shape[axis] == 1 ? 0 : axis_stride(tensor, axis);
}

Heads heads_of(const gimbal_tensor *tensor) {
  if (!tensor) return (Heads){0};
  return (Heads){tensor, .entry = repeating_stride(tensor, 4), .head = repeating_stride(tensor, 3),
                 .row = repeating_stride(tensor, 2), .column = repeating_stride(tensor, 1)};
}

Heads heads_within(const gimbal_tensor *tensor, int first_column, int columns) {
  if (!tensor) return (Heads){0};
  return (Heads){tensor, first_column, axis_stride(tensor, 0), columns, axis_stride(tensor, 1), 1};
}

Heads dense_heads(const gimbal_tensor *tensor, int heads, int rows, int columns) {
  if (!tensor || !tensor->bytes) return (Heads){tensor};
  return (Heads){tensor, 0, heads * rows * columns, rows * columns, columns, 1};
}

void attach_heads(Planner *planner, Launch *launch, int slot, const Heads *heads) {
  attach(planner, launch, slot, heads->tensor);
  if (heads->tensor && heads->tensor->bytes)
    launch->arguments.offsets[slot] += heads->start * (long)element_size(heads->tensor->type);
}

void emit_copy(Planner *planner, const Copying *copying) {
  if (planner->has_failed) return;
  const Heads *from = &copying->from, *to = &copying->to;
  Launch launch =
      launch_over((int64_t)copying->batch * copying->heads * copying->rows * copying->columns);
  launch.carries_state = !copying->bias.tensor;
  *OWN_ARGUMENTS(HeadsCopy, launch.arguments) =
      (HeadsCopy){.from = {from->entry, from->head, from->row, from->column},
                  .to = {to->entry, to->head, to->row, to->column},
                  .heads = copying->heads,
                  .rows = copying->rows,
                  .columns = copying->columns,
                  .group = copying->group ? copying->group : 1,
                  .live_rows = copying->rows - copying->padding};
  attach_heads(planner, &launch, SOURCE, from);
  attach_heads(planner, &launch, TARGET, to);
  attach_heads(planner, &launch, COPY_BIAS, &copying->bias);
  attach_heads(planner, &launch, COPY_LIVE_ROWS, &copying->live_rows);
  emit(planner, &launch, (KernelSource){"", NULL, copy_heads_source, attention_arguments_source});
}
