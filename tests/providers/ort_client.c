// A client of ONNX Runtime's C interface that uses providers and their memory.
//
//   ort_client options FOLDER          FOLDER has the fake provider under every vendor's name
//   ort_client PROVIDER MEMORY MODEL   MODEL makes y = -x, of shape [rows, 2]
#include <dlfcn.h>
#include <onnxruntime_c_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const OrtApi *ort;

static void expect(int holds, int line, const char *what) {
  if (holds) return;
  printf("line %d: %s\n", line, what);
  exit(1);
}

static void expect_code(OrtErrorCode code, int line, OrtStatus *status) {
  expect((status ? ort->GetErrorCode(status) : ORT_OK) == code, line,
         status ? ort->GetErrorMessage(status) : "no error");
  ort->ReleaseStatus(status);
}

#define EXPECT(condition) expect(condition, __LINE__, #condition)
#define CALL(call) expect_code(ORT_OK, __LINE__, ort->call)
#define REFUSED(code, call) expect_code(code, __LINE__, ort->call)

static int has_received(const char *folder, const char *name, const char *options) {
  char path[4096];
  snprintf(path, sizeof path, "%s/libgimbal_provider_%s.so", folder, name);
  return !strcmp(dlsym(dlopen(path, RTLD_NOW), "fake_options"), options);
}

static void check_structs(const char *folder, OrtSessionOptions *options) {
  // A device's first use opens it with options of its own, so each call is made twice.
  for (int turn = 0; turn < 2; turn++) {
    CALL(SessionOptionsAppendExecutionProvider_CUDA(
        options, &(OrtCUDAProviderOptions){.device_id = 1, .gpu_mem_limit = 99}));
    CALL(SessionOptionsAppendExecutionProvider_ROCM(
        options, &(OrtROCMProviderOptions){.device_id = 1, .gpu_mem_limit = 98}));
    CALL(SessionOptionsAppendExecutionProvider_TensorRT(
        options, &(OrtTensorRTProviderOptions){.device_id = 1, .trt_max_workspace_size = 97}));
    CALL(SessionOptionsAppendExecutionProvider_OpenVINO(
        options, &(OrtOpenVINOProviderOptions){
                     .device_type = "GPU", .num_of_threads = 3, .cache_dir = "c"}));
  }
  EXPECT(has_received(folder, "cuda", "device_id=1;gpu_mem_limit=99;"));
  EXPECT(has_received(folder, "rocm", "device_id=1;gpu_mem_limit=98;"));
  EXPECT(has_received(folder, "tensorrt", "device_id=1;trt_max_workspace_size=97;"));
  EXPECT(has_received(folder, "openvino", "device_type=GPU;num_of_threads=3;cache_dir=c;"));
  REFUSED(ORT_FAIL, SessionOptionsAppendExecutionProvider_CUDA(
                        options, &(OrtCUDAProviderOptions){.device_id = 2}));
  REFUSED(ORT_NOT_IMPLEMENTED,
          SessionOptionsAppendExecutionProvider_CUDA(
              options, &(OrtCUDAProviderOptions){.default_memory_arena_cfg = (void *)options}));
  REFUSED(ORT_NOT_IMPLEMENTED, SessionOptionsAppendExecutionProvider_TensorRT(
                                   options, &(OrtTensorRTProviderOptions){.trt_dla_enable = 1}));
  REFUSED(ORT_NOT_IMPLEMENTED,
          SessionOptionsAppendExecutionProvider_TensorRT(
              options, &(OrtTensorRTProviderOptions){.trt_engine_decryption_enable = 1}));
  REFUSED(ORT_NOT_IMPLEMENTED, SessionOptionsAppendExecutionProvider_OpenVINO(
                                   options, &(OrtOpenVINOProviderOptions){.context = options}));
  expect_code(ORT_OK, __LINE__, OrtSessionOptionsAppendExecutionProvider_ROCM(options, 1));
  EXPECT(has_received(folder, "rocm", "device_id=1;"));
  // Declared in a header that only ONNX Runtime's OpenVINO build has.
  OrtStatus *(*append_openvino)(OrtSessionOptions *, const char *) =
      dlsym(dlopen(NULL, RTLD_NOW), "OrtSessionOptionsAppendExecutionProvider_OpenVINO");
  expect_code(ORT_OK, __LINE__, append_openvino(options, "NPU"));
  EXPECT(has_received(folder, "openvino", "device_type=NPU;"));
}

#define STREAM "user_compute_stream=4096;"

static void check_streams(const char *folder, OrtSessionOptions *options) {
  void *stream = (void *)4096; // NOLINT(performance-no-int-to-ptr)
  for (int flag = 0; flag < 2; flag++) {
    OrtCUDAProviderOptions cuda = {1, .has_user_compute_stream = flag};
    OrtTensorRTProviderOptions trt = {1, .has_user_compute_stream = flag, .trt_fp16_enable = flag,
                                      .trt_engine_cache_enable = flag,
                                      .trt_engine_cache_path = "c"};
    cuda.user_compute_stream = trt.user_compute_stream = stream;
    CALL(SessionOptionsAppendExecutionProvider_CUDA(options, &cuda));
    EXPECT(has_received(folder, "cuda", flag ? "device_id=1;" STREAM : "device_id=1;"));
    CALL(SessionOptionsAppendExecutionProvider_TensorRT(options, &trt));
    EXPECT(has_received(folder, "tensorrt",
                        flag ? "device_id=1;" STREAM "trt_fp16_enable=1;"
                               "trt_engine_cache_enable=1;trt_engine_cache_path=c;"
                             : "device_id=1;"));
  }
  OrtCUDAProviderOptionsV2 *cuda;
  CALL(CreateCUDAProviderOptions(&cuda));
  CALL(UpdateCUDAProviderOptions(cuda, (const char *[]){"device_id"}, (const char *[]){"1"}, 1));
  CALL(UpdateCUDAProviderOptionsWithValue(cuda, "user_compute_stream", stream));
  CALL(SessionOptionsAppendExecutionProvider_CUDA_V2(options, cuda));
  ort->ReleaseCUDAProviderOptions(cuda);
  EXPECT(has_received(folder, "cuda", "device_id=1;user_compute_stream=4096;"));
  OrtROCMProviderOptions *rocm;
  const char *keys[] = {"device_id", "user_compute_stream", "has_user_compute_stream"};
  CALL(CreateROCMProviderOptions(&rocm));
  CALL(UpdateROCMProviderOptions(rocm, keys, (const char *[]){"1", "4096", "0"}, 3));
  CALL(SessionOptionsAppendExecutionProvider_ROCM(options, rocm));
  EXPECT(has_received(folder, "rocm", "device_id=1;" STREAM));
  REFUSED(ORT_INVALID_ARGUMENT,
          UpdateROCMProviderOptions(rocm, keys + 1, (const char *[]){"0x10"}, 1));
  ort->ReleaseROCMProviderOptions(rocm);
}

// Before release 1.13, a flag and a folder lay where cache_dir and context are.
static void check_old_struct(const char *folder, OrtSessionOptions *options) {
  for (int turn = 0; turn < 3; turn++) {
    OrtOpenVINOProviderOptions old = {.device_type = "CPU_FP32", .context = "blobs"};
    memset((void *)&old.cache_dir, turn ? 0xa5 : 0, sizeof old.cache_dir); // The flag's padding
    *(unsigned char *)&old.cache_dir = turn < 2;
    CALL(SessionOptionsAppendExecutionProvider_OpenVINO(options, &old));
    EXPECT(has_received(folder, "openvino",
                        turn < 2 ? "device_type=CPU_FP32;num_of_threads=0;cache_dir=blobs;"
                                 : "device_type=CPU_FP32;num_of_threads=0;cache_dir=;"));
  }
}

static void check_list(void) {
  char **names;
  int count, cpu = 0;
  CALL(GetAvailableProviders(&names, &count));
  while (strcmp(names[cpu], "CPUExecutionProvider") != 0)
    cpu++;
  EXPECT(!strcmp(names[0], "TensorrtExecutionProvider"));
  EXPECT(!strcmp(names[cpu + 1], "OpenVINOExecutionProvider"));
  EXPECT(!strcmp(names[count - 1], "CPUExecutionProvider"));
  CALL(ReleaseAvailableProviders(names, count));
}

static void check_keys(const char *folder, OrtSessionOptions *options) {
  const char *keys[] = {"device_id", "gpu_mem_limit"}, *values[] = {"1", "5"};
  OrtCUDAProviderOptionsV2 *cuda;
  CALL(CreateCUDAProviderOptions(&cuda));
  CALL(UpdateCUDAProviderOptions(cuda, keys, values, 2));
  CALL(SessionOptionsAppendExecutionProvider_CUDA_V2(options, cuda));
  ort->ReleaseCUDAProviderOptions(cuda);
  OrtTensorRTProviderOptionsV2 *trt;
  CALL(CreateTensorRTProviderOptions(&trt));
  CALL(UpdateTensorRTProviderOptions(trt, keys, values, 2));
  CALL(SessionOptionsAppendExecutionProvider_TensorRT_V2(options, trt));
  ort->ReleaseTensorRTProviderOptions(trt);
  OrtROCMProviderOptions *rocm;
  CALL(CreateROCMProviderOptions(&rocm));
  CALL(UpdateROCMProviderOptions(rocm, keys, values, 2));
  EXPECT(rocm->gpu_mem_limit == 5 && rocm->tunable_op_max_tuning_duration_ms == 0);
  CALL(SessionOptionsAppendExecutionProvider_ROCM(options, rocm));
  ort->ReleaseROCMProviderOptions(rocm);
  CALL(SessionOptionsAppendExecutionProvider_OpenVINO_V2(options, keys + 1, values + 1, 1));
  EXPECT(has_received(folder, "cuda", "device_id=1;gpu_mem_limit=5;"));
  EXPECT(has_received(folder, "rocm", "device_id=1;gpu_mem_limit=5;"));
  EXPECT(has_received(folder, "tensorrt", "device_id=1;gpu_mem_limit=5;"));
  EXPECT(has_received(folder, "openvino", "gpu_mem_limit=5;"));
}

static const int64_t SHAPE[] = {1, 2};
static const ONNXTensorElementDataType FLOAT = ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT;

static int is_in(const OrtValue *value, const char *memory) {
  const OrtMemoryInfo *info;
  const char *name;
  CALL(GetTensorMemoryInfo(value, &info));
  CALL(MemoryInfoGetName(info, &name));
  return !strcmp(name, memory);
}

// Three runs, each on the last one's result, and a fourth into a buffer of the client's own.
static void check_binding(OrtEnv *env, OrtSession *session, const char *memory) {
  OrtMemoryInfo *host, *device;
  OrtAllocator *plain, *allocator;
  CALL(CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &host));
  CALL(CreateMemoryInfo(memory, OrtDeviceAllocator, 0, OrtMemTypeDefault, &device));
  CALL(GetAllocatorWithDefaultOptions(&plain));
  CALL(CreateAllocator(session, device, &allocator));
  float numbers[] = {1, -2};
  OrtValue *on_host, *state, *own, **results;
  CALL(CreateTensorWithDataAsOrtValue(host, numbers, sizeof numbers, SHAPE, 2, FLOAT, &on_host));
  CALL(CreateTensorAsOrtValue(allocator, SHAPE, 2, FLOAT, &state));
  CALL(CopyTensors(env, (const OrtValue *[]){on_host}, &state, NULL, 1));

  OrtIoBinding *binding;
  CALL(CreateIoBinding(session, &binding));
  CALL(BindOutputToDevice(binding, "y", device));
  REFUSED(ORT_RUNTIME_EXCEPTION, RunWithBinding(session, NULL, binding));
  for (int turn = 0; turn < 3; turn++) {
    size_t count;
    CALL(BindInput(binding, "x", state));
    ort->ReleaseValue(state);
    CALL(SynchronizeBoundInputs(binding));
    CALL(RunWithBinding(session, NULL, binding));
    CALL(SynchronizeBoundOutputs(binding));
    CALL(GetBoundOutputValues(binding, plain, &results, &count));
    state = results[0];
    CALL(AllocatorFree(plain, (void *)results));
    EXPECT(is_in(state, memory));
  }
  CALL(CopyTensors(env, (const OrtValue *[]){state}, &on_host, NULL, 1));
  EXPECT(numbers[0] == -1 && numbers[1] == 2);

  void *buffer, *data;
  CALL(AllocatorAlloc(allocator, sizeof numbers, &buffer));
  REFUSED(ORT_INVALID_ARGUMENT,
          CreateTensorWithDataAsOrtValue(device, buffer, 4, SHAPE, 2, FLOAT, &own));
  CALL(CreateTensorWithDataAsOrtValue(device, buffer, sizeof numbers, SHAPE, 2, FLOAT, &own));
  CALL(GetTensorMutableData(own, &data));
  EXPECT(data == buffer);
  CALL(BindInput(binding, "x", state));
  CALL(BindOutput(binding, "y", own));
  CALL(RunWithBinding(session, NULL, binding));
  CALL(CopyTensors(env, (const OrtValue *[]){own}, &on_host, NULL, 1));
  EXPECT(numbers[0] == 1 && numbers[1] == -2);
  if (!strstr(memory, "Pinned")) {
    OrtValue *sequence;
    REFUSED(ORT_INVALID_ARGUMENT, TensorAt(own, (int64_t[]){0, 0}, 2, &data));
    REFUSED(ORT_INVALID_ARGUMENT,
            CreateValue((const OrtValue *[]){own}, 1, ONNX_TYPE_SEQUENCE, &sequence));
  }
  CALL(AllocatorFree(allocator, buffer));
}

int main(int count, char **arguments) {
  ort = OrtGetApiBase()->GetApi(ORT_API_VERSION);
  OrtEnv *env;
  OrtSessionOptions *options;
  CALL(CreateEnv(ORT_LOGGING_LEVEL_WARNING, "client", &env));
  CALL(CreateSessionOptions(&options));
  if (count == 3) {
    check_structs(arguments[2], options);
    check_old_struct(arguments[2], options);
    check_list();
    check_keys(arguments[2], options);
    check_streams(arguments[2], options);
    return 0;
  }
  OrtSession *session;
  CALL(SessionOptionsAppendExecutionProvider(options, arguments[1], NULL, NULL, 0));
  CALL(CreateSession(env, arguments[3], options, &session));
  check_binding(env, session, arguments[2]);
  return 0;
}
