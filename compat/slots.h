// The functions behind ONNX Runtime's table, under the names of their slots. This header defines no
// struct, so that a test can include it beside ONNX Runtime's own.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "platform/host.h"

typedef struct OrtAllocator OrtAllocator;
typedef struct OrtArenaCfg OrtArenaCfg;
typedef struct OrtCUDAProviderOptions OrtCUDAProviderOptions;
typedef struct OrtCUDAProviderOptionsV2 OrtCUDAProviderOptionsV2;
typedef struct OrtCustomOp OrtCustomOp;
typedef struct OrtCustomOpDomain OrtCustomOpDomain;
typedef struct OrtCompileApi OrtCompileApi;
typedef struct OrtEnv OrtEnv;
typedef struct OrtEnvCreationOptions OrtEnvCreationOptions;
typedef struct OrtEpAssignedNode OrtEpAssignedNode;
typedef struct OrtEpAssignedSubgraph OrtEpAssignedSubgraph;
typedef struct OrtEpDevice OrtEpDevice;
typedef struct OrtHardwareDevice OrtHardwareDevice;
typedef struct OrtIoBinding OrtIoBinding;
typedef struct OrtKernelContext OrtKernelContext;
typedef struct OrtKernelInfo OrtKernelInfo;
typedef struct OrtKeyValuePairs OrtKeyValuePairs;
typedef struct OrtLogger OrtLogger;
typedef struct OrtLoraAdapter OrtLoraAdapter;
typedef struct OrtMapTypeInfo OrtMapTypeInfo;
typedef struct OrtMemoryInfo OrtMemoryInfo;
typedef struct OrtModelMetadata OrtModelMetadata;
typedef struct OrtOp OrtOp;
typedef struct OrtOpAttr OrtOpAttr;
typedef struct OrtOpenVINOProviderOptions OrtOpenVINOProviderOptions;
typedef struct OrtOptionalTypeInfo OrtOptionalTypeInfo;
typedef struct OrtPrepackedWeightsContainer OrtPrepackedWeightsContainer;
typedef struct OrtROCMProviderOptions OrtROCMProviderOptions;
typedef struct OrtRunOptions OrtRunOptions;
typedef struct OrtSequenceTypeInfo OrtSequenceTypeInfo;
typedef struct OrtSession OrtSession;
typedef struct OrtSessionOptions OrtSessionOptions;
typedef struct OrtShapeInferContext OrtShapeInferContext;
typedef struct OrtStatus OrtStatus;
typedef struct OrtSyncStream OrtSyncStream;
typedef struct OrtTensorRTProviderOptions OrtTensorRTProviderOptions;
typedef struct OrtTensorRTProviderOptionsV2 OrtTensorRTProviderOptionsV2;
typedef struct OrtTensorTypeAndShapeInfo OrtTensorTypeAndShapeInfo;
typedef struct OrtThreadingOptions OrtThreadingOptions;
typedef struct OrtTypeInfo OrtTypeInfo;
typedef struct OrtValue OrtValue;

// Any enumeration without negative members.
typedef unsigned Choice;
typedef const char *const *Names;
// Of wide characters on Windows. See replace_path.
typedef const PathCharacter *Path;
typedef const enum ONNXTensorElementDataType *ElementTypes; // Never read
typedef void (*LogFunction)(void *user, Choice level, const char *category, const char *log_id,
                            const char *place, const char *message);
typedef const struct OrtCustomHandleType *ThreadHandle;
typedef ThreadHandle (*StartThread)(void *options, void (*work)(void *argument), void *argument);
typedef void (*JoinThread)(ThreadHandle thread);
typedef void (*RunCallback)(void *user, OrtValue **outputs, size_t count, OrtStatus *status);
typedef OrtStatus *(*ChooseDevices)(const OrtEpDevice **devices, size_t count,
                                    const OrtKeyValuePairs *model, const OrtKeyValuePairs *runtime,
                                    const OrtEpDevice **chosen, size_t room, size_t *chosen_count,
                                    void *user);

#define CALL(name, ...) OrtStatus *name(__VA_ARGS__);
#define PLAIN(type, name, ...) type name(__VA_ARGS__);
#define ACCEPTED(name)
#define ABSENT(name)
#define ZERO(name)
#include "slots.inc"
#undef CALL
#undef PLAIN
#undef ACCEPTED
#undef ABSENT
#undef ZERO
