// CUDA's streams and graphs.
//
// A session's own stream waits for the default stream, so what other libraries have queued there
// comes first, as it does with the default settings. Such a stream cannot be recorded while others
// use the default one, nor may the caller's be, so a graph is recorded on a second stream.
#include <stdlib.h>

#include "gpu/cuda/cuda.h"

// Waiting for the whole device is an error while any stream is being recorded.
static pthread_rwlock_t recordings = PTHREAD_RWLOCK_INITIALIZER;

bool driver_synchronize(Driver *driver, gimbal_failure *failure) {
  pthread_rwlock_rdlock(&recordings);
  const unsigned error = driver->api.cuCtxSynchronize();
  pthread_rwlock_unlock(&recordings);
  return cuda_check(driver, error, "waiting for the device", failure);
}

static bool check_context(const Driver *driver, CUstream stream, gimbal_failure *failure) {
  CUcontext context;
  return (!driver->api.cuStreamGetCtx(stream, &context) && context == driver->context) ||
         report(failure, GIMBAL_INVALID_ARGUMENT,
                "user_compute_stream is not a stream of this device's primary context");
}

bool stream_open(Driver *driver, const Settings *settings, Stream **stream,
                 gimbal_failure *failure) {
  CUstream handle = settings->stream;
  if (handle && !check_context(driver, handle, failure)) return false;
  *stream = malloc(sizeof **stream);
  if (!*stream) return report_no_memory(failure);
  const bool is_own = !handle && settings->is_fast;
  const unsigned error = is_own ? driver->api.cuStreamCreate(&handle, VENDOR_CU_STREAM_DEFAULT) : 0;
  **stream = (Stream){.driver = driver, .handle = handle, .running = handle, .is_own = is_own};
  if (error) free(*stream);
  return cuda_check(driver, error, "making a stream", failure);
}

void stream_close(Stream *stream) {
  const CudaApi *api = &stream->driver->api;
  pthread_rwlock_rdlock(&recordings); // The libraries wait for the device as they close
  if (stream->blas) api->cublasDestroy_v2(stream->blas);
  if (stream->lt) stream->driver->lt.cublasLtDestroy(stream->lt);
  cudnn_close(stream);
  pthread_rwlock_unlock(&recordings);
  if (stream->recording) api->cuStreamDestroy_v2(stream->recording);
  if (stream->is_own) api->cuStreamDestroy_v2(stream->running);
  free(stream);
}

// With unified addressing, the pointers tell the direction.
bool stream_copy(Stream *stream, Address target, Address source, size_t bytes,
                 gimbal_direction direction, gimbal_failure *failure) {
  const CudaApi *api = &stream->driver->api;
  const CUdeviceptr to = (CUdeviceptr)pointer_to(target), from = (CUdeviceptr)pointer_to(source);
  const unsigned error = stream->handle ? api->cuMemcpyAsync(to, from, bytes, stream->handle)
                                        : api->cuMemcpy(to, from, bytes);
  return cuda_check(stream->driver, error, "copying", failure);
}

bool stream_launch(Stream *stream, void *kernel, int groups, int threads, Arguments *arguments,
                   void *buffers[OPERAND_COUNT], gimbal_failure *failure) {
  void *parameters[1 + OPERAND_COUNT] = {arguments};
  for (int slot = 0; slot < OPERAND_COUNT; slot++)
    parameters[1 + slot] = &buffers[slot];
  const unsigned error = stream->driver->api.cuLaunchKernel(kernel, groups, 1, 1, threads, 1, 1, 0,
                                                            stream->handle, parameters, NULL);
  return cuda_check(stream->driver, error, "launching a kernel", failure);
}

bool stream_finish(Stream *stream, gimbal_failure *failure) {
  const Driver *driver = stream->driver;
  return cuda_check(driver, driver->api.cuStreamSynchronize(stream->handle), "running", failure);
}

// In this mode, other threads may go on allocating and freeing.
bool cuda_begin_graph(Stream *stream) {
  const CudaApi *api = &stream->driver->api;
  CUstream recording = stream->recording;
  if (!recording && api->cuStreamCreate(&recording, VENDOR_CU_STREAM_NON_BLOCKING)) return false;
  stream->recording = recording;
  pthread_rwlock_wrlock(&recordings);
  if (api->cuStreamBeginCapture_v2(recording, VENDOR_CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)) {
    pthread_rwlock_unlock(&recordings);
    return false;
  }
  stream->handle = recording;
  return true;
}

void *cuda_end_graph(Stream *stream) {
  const CudaApi *api = &stream->driver->api;
  CUgraph graph = NULL;
  CUgraphExec executable = NULL;
  const unsigned error = api->cuStreamEndCapture(stream->recording, &graph);
  pthread_rwlock_unlock(&recordings);
  stream->handle = stream->running;
  if (error) return NULL;
  if (api->cuGraphInstantiateWithFlags(&executable, graph, 0)) executable = NULL;
  api->cuGraphDestroy(graph);
  return executable;
}

bool cuda_launch_graph(Stream *stream, void *graph, gimbal_failure *failure) {
  const Driver *driver = stream->driver;
  return cuda_check(driver, driver->api.cuGraphLaunch(graph, stream->handle), "launching a graph",
                    failure);
}

void cuda_release_graph(Stream *stream, void *graph) {
  stream->driver->api.cuGraphExecDestroy(graph);
}

// Asking about ordinary memory is an error, which leaves no trace.
static bool is_pinned_byte(const CudaApi *api, CUdeviceptr address) {
  unsigned type = 0;
  return !api->cuPointerGetAttribute(&type, VENDOR_CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address) &&
         type == VENDOR_CU_MEMORYTYPE_HOST;
}

bool cuda_is_pinned(Stream *stream, const void *memory, size_t bytes) {
  const CudaApi *api = &stream->driver->api;
  return is_pinned_byte(api, (CUdeviceptr)memory) &&
         is_pinned_byte(api, (CUdeviceptr)memory + bytes - 1);
}
