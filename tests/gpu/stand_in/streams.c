// The driver's streams and graphs. Work stays in a queue until something waits for it.
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "stand_in.h"

typedef struct {
  Work *first, *last;
  int count;
} Queue;

struct CUgraph_st {
  Queue nodes;
  CUcontext context;
};

struct CUgraphExec_st {
  struct CUgraph_st graph;
  CUstream last_stream;
};

struct CUstream_st {
  CUcontext context;
  bool is_blocking, is_awaited;
  CUstream next;
  struct {
    bool is_active, is_invalidated;
    CUstreamCaptureMode mode;
    pthread_t thread;
    Queue nodes;
  } capture;
};

static Queue pending; // Of all streams, in the order of the calls
static CUstream streams;

static void append(Queue *queue, const Work *work, CUstream stream) {
  Work *copy = memcpy(malloc(work->size), work, work->size);
  copy->stream = stream;
  copy->next = NULL;
  copy->previous = queue->last;
  *(queue->last ? &queue->last->next : &queue->first) = copy;
  queue->last = copy;
  queue->count++;
  if (queue == &pending) add_live("pending work", 1);
}

static void discard(Queue *queue, Work *work) {
  *(work->previous ? &work->previous->next : &queue->first) = work->next;
  *(work->next ? &work->next->previous : &queue->last) = work->previous;
  queue->count--;
  if (queue == &pending) add_live("pending work", -1);
  free(work);
}

static void clear(Queue *queue) {
  while (queue->first)
    discard(queue, queue->first);
}

void add_range(Work *work, const char *name, uintptr_t address, size_t bytes) {
  int i = 0;
  while (work->ranges[i].name)
    if (++i == MOST_RANGES - 1) abort();
  work->ranges[i] = (Range){name, address, bytes};
}

static CUresult check_ranges(const Work *work, CUcontext context) {
  if (work->workspace.bytes) TRY(check_range(work->workspace, context));
  for (const Range *range = work->ranges; range->name; range++) {
    TRY(check_range(*range, work->is_copy ? NULL : context));
    REQUIRE(!work->workspace.bytes || !overlap(*range, work->workspace), CUDA_ERROR_INVALID_VALUE,
            "%s overlaps the workspace", range->name);
  }
  return CUDA_SUCCESS;
}

static bool is_legacy(CUstream stream) { return stream == stream->context->legacy; }

// The legacy stream's work comes after that of its context's blocking streams, and the reverse.
static void await_before(CUstream stream) {
  for (CUstream other = streams; other; other = other->next)
    other->is_awaited |=
        other == stream || (other->context == stream->context && other->is_blocking &&
                            stream->is_blocking && (is_legacy(other) || is_legacy(stream)));
}

// Of a large workspace only the start is spoiled, to save time.
static CUresult run(const Work *work) {
  const size_t bytes = work->workspace.bytes;
  if (bytes) memset(contents_at(work->workspace.address), 0xff, bytes < 65536 ? bytes : 65536);
  return work->run(work);
}

// Carries out the work that is due or on an awaited stream, and all that must come before it.
static CUresult run_awaited(void) {
  for (Work *work = pending.last; work; work = work->previous)
    if ((work->is_due |= work->stream->is_awaited)) await_before(work->stream);
  for (CUstream stream = streams; stream; stream = stream->next)
    stream->is_awaited = false;
  CUresult error = CUDA_SUCCESS;
  for (Work *work = pending.first, *next; work; work = next) {
    next = work->next;
    if (!work->is_due) continue;
    if (!error && (work->is_copy || setting("STAND_IN_EXECUTE", 1))) error = run(work);
    discard(&pending, work);
  }
  return error;
}

CUresult wait_for_stream(CUstream stream) {
  stream->is_awaited = true;
  if (is_legacy(stream)) await_before(stream);
  return run_awaited();
}

CUresult wait_for_users(Range range) {
  range.bytes++;
  for (Work *work = pending.first; work; work = work->next)
    for (const Range *used = work->ranges; used->name; used++)
      work->is_due |= used->address - range.address < range.bytes ||
                      work->workspace.address - range.address < range.bytes;
  return run_awaited();
}

bool is_capturing(CUstream stream) { return stream->capture.is_active; }

static CUresult spoil_capture(CUstream stream, CUresult error, const char *reason) {
  stream->capture.is_invalidated = true;
  return violation(error, "%s", reason);
}

CUresult require_no_capture(void) {
  for (CUstream stream = streams; stream; stream = stream->next) {
    const CUstreamCaptureMode mode = stream->capture.mode;
    if (is_capturing(stream) && mode != CU_STREAM_CAPTURE_MODE_RELAXED &&
        (mode == CU_STREAM_CAPTURE_MODE_GLOBAL ||
         pthread_equal(stream->capture.thread, pthread_self())))
      return spoil_capture(stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                           "this call is unsafe during a capture");
  }
  return CUDA_SUCCESS;
}

static CUresult require_usable(CUstream stream) {
  for (CUstream other = streams; other && is_legacy(stream); other = other->next)
    if (is_capturing(other) && other->is_blocking && other->context == stream->context)
      return spoil_capture(other, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
                           "the legacy stream is used while a blocking stream is capturing");
  return stream->capture.is_invalidated ? refusal(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED) : 0;
}

static CUstream link_stream(CUstream stream, CUcontext context, bool is_blocking) {
  *stream = (struct CUstream_st){.context = context, .is_blocking = is_blocking, .next = streams};
  return streams = stream;
}

CUstream new_default_stream(CUcontext context) {
  return link_stream(malloc(sizeof *streams), context, true);
}

static CUresult resolve(CUstream *stream) {
  static _Thread_local CUstream of_thread;
  if ((uintptr_t)*stream > (uintptr_t)CU_STREAM_PER_THREAD) {
    REQUIRE_LIVE(*stream, "stream", CUDA_ERROR_INVALID_HANDLE);
    return CUDA_SUCCESS;
  }
  TRY(require_context());
  if (*stream == CU_STREAM_PER_THREAD && (!of_thread || of_thread->context != current_context()))
    of_thread = new_default_stream(current_context());
  *stream = *stream == CU_STREAM_PER_THREAD ? of_thread : current_context()->legacy;
  return CUDA_SUCCESS;
}

CUresult find_stream(CUstream *stream) {
  note("stream", "%zu", (uintptr_t)*stream);
  TRY(require_context());
  TRY(resolve(stream));
  REQUIRE((*stream)->context == current_context(), CUDA_ERROR_INVALID_HANDLE,
          "the stream is not of the current context");
  return CUDA_SUCCESS;
}

CUresult submit(CUstream stream, const Work *work) {
  note("captured", is_capturing(stream) ? "true" : "false");
  TRY(require_usable(stream));
  TRY(check_ranges(work, stream->context));
  append(is_capturing(stream) ? &stream->capture.nodes : &pending, work, stream);
  return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *phStream, unsigned Flags) {
  CALL;
  TRY(require_context());
  REQUIRE(Flags <= CU_STREAM_NON_BLOCKING, CUDA_ERROR_INVALID_VALUE, "unknown flags %u", Flags);
  *phStream = link_stream(new_handle("stream", sizeof **phStream), current_context(), !Flags);
  note("stream", "%zu", (uintptr_t)*phStream);
  note("blocking", Flags ? "false" : "true");
  return CUDA_SUCCESS;
}

// Its work stays in the queue.
CUresult cuStreamDestroy(CUstream hStream) {
  CALL;
  REQUIRE_LIVE(hStream, "stream", CUDA_ERROR_INVALID_HANDLE);
  TRY(find_stream(&hStream));
  REQUIRE(!is_capturing(hStream), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "it is still capturing");
  end_handle(hStream);
  return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream hStream, CUcontext *pctx) {
  CALL;
  TRY(resolve(&hStream));
  *pctx = hStream->context;
  return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream hStream) {
  CALL;
  TRY(find_stream(&hStream));
  if (is_capturing(hStream))
    return spoil_capture(hStream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                         "a capturing stream cannot be waited for");
  TRY(require_usable(hStream));
  TRY(require_no_capture());
  return wait_for_stream(hStream);
}

CUresult wait_for_context(void) {
  for (CUstream stream = streams; stream; stream = stream->next)
    if (stream->context == current_context() && is_capturing(stream))
      return spoil_capture(stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                           "a context cannot be waited for while one of its streams is capturing");
  for (Work *work = pending.first; work; work = work->next)
    work->is_due = work->stream->context == current_context();
  return run_awaited();
}

CUresult cuCtxSynchronize(void) {
  CALL;
  TRY(require_context());
  return wait_for_context();
}

CUresult cuStreamBeginCapture(CUstream hStream, CUstreamCaptureMode mode) {
  CALL;
  note("mode", "%d", mode);
  TRY(find_stream(&hStream));
  REQUIRE(mode <= CU_STREAM_CAPTURE_MODE_RELAXED, CUDA_ERROR_INVALID_VALUE, "unknown mode");
  REQUIRE(!is_legacy(hStream), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
          "the legacy stream cannot be captured");
  REQUIRE(!is_capturing(hStream), CUDA_ERROR_ILLEGAL_STATE, "the stream is already capturing");
  hStream->capture.is_active = true;
  hStream->capture.mode = mode;
  hStream->capture.thread = pthread_self();
  return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream hStream, CUstreamCaptureStatus *captureStatus) {
  CALL;
  TRY(find_stream(&hStream));
  *captureStatus = hStream->capture.is_invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                   : is_capturing(hStream)         ? CU_STREAM_CAPTURE_STATUS_ACTIVE
                                                   : CU_STREAM_CAPTURE_STATUS_NONE;
  return CUDA_SUCCESS;
}

// A capture ends even if this fails, so a planned failure comes last.
CUresult cuStreamEndCapture(CUstream hStream, CUgraph *phGraph) {
  __attribute__((cleanup(end_call))) const int injected = begin_call(__func__);
  *phGraph = NULL;
  TRY(find_stream(&hStream));
  REQUIRE(is_capturing(hStream), CUDA_ERROR_ILLEGAL_STATE, "the stream is not capturing");
  REQUIRE(hStream->capture.mode == CU_STREAM_CAPTURE_MODE_RELAXED ||
              pthread_equal(hStream->capture.thread, pthread_self()),
          CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "another thread began the capture");
  const CUresult error = injected ? (CUresult)injected : require_usable(hStream);
  note("nodes", "%d", hStream->capture.nodes.count);
  if (error) {
    clear(&hStream->capture.nodes);
  } else {
    *phGraph = new_handle("graph", sizeof **phGraph);
    **phGraph = (struct CUgraph_st){hStream->capture.nodes, hStream->context};
  }
  memset(&hStream->capture, 0, sizeof hStream->capture);
  return error;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *phGraphExec, CUgraph hGraph,
                                     unsigned long long flags) {
  CALL;
  TRY(require_context());
  TRY(require_no_capture());
  REQUIRE_LIVE(hGraph, "graph", CUDA_ERROR_INVALID_VALUE);
  REQUIRE(!flags, CUDA_ERROR_INVALID_VALUE, "the stand-in knows no flags");
  *phGraphExec = new_handle("executable graph", sizeof **phGraphExec);
  (*phGraphExec)->graph.context = hGraph->context;
  for (const Work *node = hGraph->nodes.first; node; node = node->next)
    append(&(*phGraphExec)->graph.nodes, node, NULL);
  return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec hGraphExec, CUstream hStream) {
  CALL;
  TRY(find_stream(&hStream));
  REQUIRE_LIVE(hGraphExec, "executable graph", CUDA_ERROR_INVALID_VALUE);
  const struct CUgraph_st *graph = &hGraphExec->graph;
  note("graph", "%zu", (uintptr_t)hGraphExec);
  note("nodes", "%d", graph->nodes.count);
  if (is_capturing(hStream))
    return spoil_capture(hStream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                         "a graph cannot be launched into a capturing stream");
  TRY(require_usable(hStream));
  REQUIRE(graph->context == hStream->context, CUDA_ERROR_INVALID_VALUE,
          "the graph is of another context");
  for (const Work *node = graph->nodes.first; node; node = node->next) {
    REQUIRE(!node->owner || is_live(node->owner, NULL), CUDA_ERROR_INVALID_VALUE,
            "the handle or plan that a node was captured with is destroyed");
    TRY(check_ranges(node, graph->context));
  }
  // A launch comes after the graph's earlier ones, whatever their stream.
  if (hGraphExec->last_stream && hGraphExec->last_stream != hStream)
    TRY(wait_for_stream(hGraphExec->last_stream));
  hGraphExec->last_stream = hStream;
  for (const Work *node = graph->nodes.first; node; node = node->next)
    append(&pending, node, hStream);
  return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph hGraph) {
  CALL;
  REQUIRE_LIVE(hGraph, "graph", CUDA_ERROR_INVALID_VALUE);
  clear(&hGraph->nodes);
  end_handle(hGraph);
  return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec hGraphExec) {
  CALL;
  REQUIRE_LIVE(hGraphExec, "executable graph", CUDA_ERROR_INVALID_VALUE);
  TRY(require_no_capture());
  clear(&hGraphExec->graph.nodes);
  end_handle(hGraphExec);
  return CUDA_SUCCESS;
}
