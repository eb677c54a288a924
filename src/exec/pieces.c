// Runs a stage, piece by piece.
#include "exec/cuts.h"
#include "exec/execute.h"
#include "exec/stages.h"
#include "platform/system.h"

typedef struct {
  const BoundStep *bound;
  Frame *frame;
  RunThread *caller;
  Pool *pool;           // Inside a piece
  Tensor *inputs;       // For each worker, as is the next
  int64_t *nanoseconds; // By step, if the run is observed
  _Atomic(Status) error;
} StageRun;

typedef struct {
  const StageRun *run;
  int64_t first, rows;
  int worker;
} Piece;

static Status place_piece(void *context, int output, const Tensor *shape, Location *location) {
  const Piece *piece = context;
  const BoundStep *bound = piece->run->bound;
  const Tensor part =
      tensor_piece(bound->outputs[output], bound->stage->rows, piece->first, piece->rows);
  if (!tensor_same_shape(&part, shape))
    return fail(FAILED, "a piece of the batch changed its shape");
  location->data = part.data;
  return OK;
}

static void add_time(void *context, const StepReport *report) {
  const Piece *piece = context;
  const Program *program = &piece->run->bound->stage->program;
  int index = 0;
  while (program->steps.items[index].operation.node != report->node)
    index++;
  piece->run->nanoseconds[piece->worker * program->steps.count + index] +=
      report->end - report->start;
}

static Status execute_piece(void *context) {
  Piece *piece = context;
  const StageRun *run = piece->run;
  const Stage *stage = run->bound->stage;
  Frame *frame = run->frame->piece_frames.items[piece->worker];
  Tensor *inputs = run->inputs + (int64_t)piece->worker * stage->program.input_count;
  for (int i = 0; i < stage->program.input_count; i++) {
    const Tensor *whole = run->bound->inputs[i];
    inputs[i] =
        stage->is_cut[i] ? tensor_piece(whole, stage->rows, piece->first, piece->rows) : *whole;
    frame->arguments[i] = &inputs[i];
  }
  RunControl control = *run->caller->control;
  control.observe = run->nanoseconds ? add_time : NULL;
  control.observe_context = piece;
  RunThread thread = {run->pool, &control, frame->results[0], run->caller->index + piece->worker};
  recycle_arena(thread.lasting);
  if (!piece->worker) thread.next_poll = run->caller->next_poll;
  const OutputSink sink = {place_piece, .context = piece};
  Status status = frame_execute(frame, frame->arguments, &sink, &thread, NULL);
  if (!piece->worker) run->caller->next_poll = thread.next_poll;
  return status;
}

static void run_piece(void *context, int64_t index, int worker) {
  StageRun *run = context;
  if (run->error) return;
  const Stage *stage = run->bound->stage;
  const int64_t first = index * stage->piece_rows;
  Status status = guarded(
      execute_piece, &(Piece){run, first, min_i64(stage->piece_rows, stage->rows - first), worker});
  if (status && !atomic_compare_exchange_strong(&run->error, &(Status){OK}, status))
    status_free(status);
}

// Each step is reported once, with whole tensors and its share of the stage's time.
static void report_steps(const StageRun *run, int workers, int64_t start) {
  const Stage *stage = run->bound->stage;
  const RunControl *control = run->caller->control;
  const int count = stage->program.steps.count;
  int64_t total = 1;
  for (int i = 0; i < count * workers; i++) {
    total += run->nanoseconds[i];
    if (i >= count) run->nanoseconds[i % count] += run->nanoseconds[i];
  }
  const double share = (double)(system_nanoseconds() - start) / (double)total;
  for (int i = 0; i < count; i++) {
    const BoundStep *whole = &stage->whole[i];
    if (whole->step->operation.op->flags & OP_VIEW) continue;
    const int64_t end = start + (int64_t)((double)run->nanoseconds[i] * share);
    control->observe(control->observe_context,
                     &(StepReport){whole->step->operation.node, start, end, run->caller->index,
                                   whole->inputs, whole->outputs});
    start = end;
  }
}

Status stage_execute(Frame *frame, const BoundStep *bound, RunThread *thread, Arena *scratch) {
  const Stage *stage = bound->stage;
  const int64_t start = system_nanoseconds(),
                workers = stage->side_by_side ? pool_size(thread->pool) : 1;
  frame_ready_pieces(frame, &stage->program, (int)workers);
  StageRun run = {bound, frame, thread, NULL,
                  NEW_BUFFER(scratch, Tensor, (workers * stage->program.input_count))};
  if (thread->control->observe)
    run.nanoseconds = NEW_ARRAY(scratch, int64_t, (workers * stage->program.steps.count));

  pool_run(thread->pool, stage->side_by_side, run_piece, &run);
  run.pool = thread->pool;
  for (int64_t index = stage->side_by_side; index * stage->piece_rows < stage->rows; index++)
    run_piece(&run, index, 0);
  if (run.nanoseconds && !run.error) report_steps(&run, (int)workers, start);
  return run.error;
}
