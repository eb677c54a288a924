// A library of custom operators for ONNX Runtime's C API, in the domain "tests". It is built
// against compat/ rather than ONNX Runtime's header, and the tests load it into both runtimes.
#include "custom_ops/custom_op.h"
#include "table.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// NOLINTBEGIN(bugprone-macro-parentheses)
static const struct {
#define CALL(name, ...) OrtStatus *(*name)(__VA_ARGS__);
#define PLAIN(type, name, ...) type (*name)(__VA_ARGS__);
#define ACCEPTED(name) ABSENT(name)
#define ZERO(name) void (*name)(void *);
#define ABSENT(name) OrtStatus *(*name)(void);
#include "slots.inc"
} * ort;
// NOLINTEND(bugprone-macro-parentheses)

_Noreturn void throw_error(const char *message);

atomic_int live_kernels, counted_calls;

enum { ANY, FLOAT, INT64 = 7, STRING, DOUBLE = 11, MOST_OPERANDS = 3 };

typedef struct Kernel Kernel;

typedef struct {
  OrtCustomOp base;
  const char *name;
  OrtStatus *(*compute)(Kernel *kernel, OrtKernelContext *context);
  // A letter for each operand: required, optional, or variadic of one type or mixed.
  const char *inputs, *outputs;
  Choice input_types[MOST_OPERANDS], output_types[MOST_OPERANDS];
  OrtStatus *(*create)(Kernel *kernel);
  OrtStatus *(*infer)(const OrtCustomOp *op, OrtShapeInferContext *context);
  int since, version;
  const char *provider, *domain;
} Op;

struct Kernel {
  const Op *op;
  OrtKernelInfo *info;
  OrtOp *builtin;
};

// ---- Shorthands

typedef struct {
  const OrtValue *value; // NULL if it is left out
  Choice type;
  size_t rank, count;
  int64_t shape[GIMBAL_MAX_RANK];
  void *data;
} View;

static void must(OrtStatus *status) {
  if (!status) return;
  static _Thread_local char message[512];
  snprintf(message, sizeof message, "%s", ort->GetErrorMessage(status));
  ort->ReleaseStatus(status);
  throw_error(message);
}

static Choice code_of(OrtStatus *status) {
  const Choice code = status ? ort->GetErrorCode(status) : 0;
  ort->ReleaseStatus(status);
  return code;
}

static View view_of(const OrtValue *value) {
  View view = {value};
  if (!value) return view;
  OrtTensorTypeAndShapeInfo *info;
  must(ort->GetTensorTypeAndShape(value, &info));
  must(ort->GetTensorElementType(info, &view.type));
  must(ort->GetDimensionsCount(info, &view.rank));
  must(ort->GetDimensions(info, view.shape, view.rank));
  must(ort->GetTensorShapeElementCount(info, &view.count));
  ort->ReleaseTensorTypeAndShapeInfo(info);
  if (view.type != STRING) must(ort->GetTensorMutableData((OrtValue *)value, &view.data));
  return view;
}

static View input(OrtKernelContext *context, size_t index) {
  const OrtValue *value;
  must(ort->KernelContext_GetInput(context, index, &value));
  return view_of(value);
}

static View output(OrtKernelContext *context, size_t index, const int64_t *shape, size_t rank) {
  OrtValue *value;
  must(ort->KernelContext_GetOutput(context, index, shape, rank, &value));
  return view_of(value);
}

static void copy_out(OrtKernelContext *context, size_t index, View from) {
  const View to = output(context, index, from.shape, from.rank);
  size_t bytes = 0;
  if (to.value) must(ort->GetTensorSizeInBytes(to.value, &bytes));
  if (bytes) memcpy(to.data, from.data, bytes);
}

// ---- Operators

// Multiplies by `by`, with a kernel for floats and one for doubles.
static OrtStatus *check_scale(Kernel *kernel) {
  return ort->KernelInfoGetAttribute_float(kernel->info, "by", &(float){0});
}
static OrtStatus *scale(Kernel *kernel, OrtKernelContext *context) {
  float by;
  must(ort->KernelInfoGetAttribute_float(kernel->info, "by", &by));
  const View x = input(context, 0), y = output(context, 0, x.shape, x.rank);
  for (size_t i = 0; i < x.count; i++) {
    if (kernel->op->input_types[0] == FLOAT)
      ((float *)y.data)[i] = by * ((float *)x.data)[i];
    else
      ((double *)y.data)[i] = by * ((double *)x.data)[i];
  }
  return NULL;
}
static OrtStatus *infer_same(const OrtCustomOp *op, OrtShapeInferContext *context) {
  OrtTensorTypeAndShapeInfo *info;
  TRY(ort->ShapeInferContext_GetInputTypeShape(context, 0, &info));
  return ort->ShapeInferContext_SetOutputTypeShape(context, 0, info);
}

// Gives zeros of the shape and the type in its attributes, whatever its rule has claimed.
static OrtStatus *zeros(Kernel *kernel, OrtKernelContext *context) {
  int64_t shape[16];
  size_t rank = COUNT_OF(shape), bytes;
  must(ort->KernelInfoGetAttributeArray_int64(kernel->info, "shape", shape, &rank));
  const View y = output(context, 0, shape, rank);
  must(ort->GetTensorSizeInBytes(y.value, &bytes));
  if (bytes) memset(y.data, 0, bytes);
  return NULL;
}
static OrtStatus *infer_claim(const OrtCustomOp *op, OrtShapeInferContext *context) {
  const OrtOpAttr *claim, *type;
  int64_t shape[GIMBAL_MAX_RANK], number;
  size_t bytes;
  TRY(ort->ShapeInferContext_GetAttribute(context, "type", &type));
  TRY(ort->ReadOpAttr(type, ATTRIBUTE_INT, &number, sizeof number, &bytes));
  TRY(ort->ShapeInferContext_GetAttribute(context, "claim", &claim));
  TRY(ort->ReadOpAttr(claim, ATTRIBUTE_INTS, shape, sizeof shape, &bytes));
  OrtTensorTypeAndShapeInfo *info;
  const char *symbols[] = {"", "", "", ""};
  must(ort->CreateTensorTypeAndShapeInfo(&info));
  must(ort->SetTensorElementType(info, (Choice)number));
  must(ort->SetDimensions(info, shape, bytes / sizeof *shape));
  must(ort->SetSymbolicDimensions(info, symbols, bytes / sizeof *shape));
  OrtStatus *status = ort->ShapeInferContext_SetOutputTypeShape(context, 0, info);
  ort->ReleaseTensorTypeAndShapeInfo(info);
  return status;
}

// Each output is a copy of the input of its number, or else of the first.
static OrtStatus *copy(Kernel *kernel, OrtKernelContext *context) {
  size_t inputs, outputs;
  must(ort->KernelContext_GetInputCount(context, &inputs));
  must(ort->KernelContext_GetOutputCount(context, &outputs));
  for (size_t i = 0; i < outputs; i++)
    copy_out(context, i, input(context, i < inputs ? i : 0));
  return NULL;
}

// The first input, times the optional second, plus all the others.
static OrtStatus *total(Kernel *kernel, OrtKernelContext *context) {
  size_t count;
  must(ort->KernelContext_GetInputCount(context, &count));
  const View x = input(context, 0), factor = input(context, 1);
  float *y = output(context, 0, x.shape, x.rank).data;
  for (size_t i = 0; i < x.count; i++) {
    y[i] = ((float *)x.data)[i] * (factor.data ? *(float *)factor.data : 1);
    for (size_t term = 2; term < count; term++)
      y[i] += ((float *)input(context, term).data)[i];
  }
  return NULL;
}

// Keeps the strings that are not empty.
static OrtStatus *filter(Kernel *kernel, OrtKernelContext *context) {
  const View x = input(context, 0);
  int64_t count = 0;
  for (size_t i = 0, size; i < x.count; i++) {
    must(ort->GetStringTensorElementLength(x.value, i, &size));
    count += size > 0;
  }
  OrtValue *y = (OrtValue *)output(context, 0, &count, 1).value;
  for (size_t i = 0, kept = 0, size; i < x.count; i++) {
    char *buffer;
    must(ort->GetStringTensorElementLength(x.value, i, &size));
    if (!size) continue;
    must(ort->GetResizedStringTensorElementBuffer(y, kept++, size, &buffer));
    must(ort->GetStringTensorElement(x.value, size, i, buffer));
  }
  return NULL;
}

// Its first element says how to fail.
static void throw_in_task(void *user, size_t index) {
  if (index == 5) throw_error("thrown in a task");
}
static OrtStatus *fail(Kernel *kernel, OrtKernelContext *context) {
  const View x = input(context, 0);
  switch ((int)*(float *)x.data) {
  case 1: return ort->CreateStatus(CODE_INVALID_ARGUMENT, "returned by the kernel");
  case 2: throw_error("thrown by the kernel");
  case 3: throw_error(NULL);
  case 4: return NULL;
  case 5: return ort->KernelContext_ParallelFor(context, throw_in_task, 8, 0, NULL);
  default: return copy(kernel, context);
  }
}

static OrtStatus *count_calls(Kernel *kernel, OrtKernelContext *context) {
  *(int64_t *)output(context, 0, NULL, 0).data = ++counted_calls;
  return NULL;
}

static OrtStatus *tell_opset(Kernel *kernel, OrtKernelContext *context) {
  int since;
  must(ort->KernelInfo_GetOperatorSinceVersion(kernel->info, &since));
  *(int64_t *)output(context, 0, NULL, 0).data = since;
  return NULL;
}

// Transposes with the runtime's operator of that name, and doubles on its threads.
static OrtStatus *make_builtin(Kernel *kernel) {
  char name[32];
  OrtOpAttr *perm;
  must(ort->KernelInfoGetAttribute_string(kernel->info, "op", name, &(size_t){sizeof name}));
  must(ort->CreateOpAttr("perm", (int64_t[]){1, 0}, 2, ATTRIBUTE_INTS, &perm));
  OrtStatus *status = ort->CreateOp(kernel->info, name, "", 13, (const char *[]){"T"},
                                    (ElementTypes) & (Choice){FLOAT}, 1,
                                    (const OrtOpAttr *[]){perm}, 1, 1, 1, &kernel->builtin);
  ort->ReleaseOpAttr(perm);
  return status;
}
static void double_one(void *floats, size_t index) { ((float *)floats)[index] *= 2; }
static OrtStatus *borrow(Kernel *kernel, OrtKernelContext *context) {
  const View x = input(context, 0);
  const View y = output(context, 0, (int64_t[]){x.shape[1], x.shape[0]}, 2);
  const OrtMemoryInfo *memory;
  OrtAllocator *allocator;
  void *scratch;
  must(ort->GetTensorMemoryInfo(x.value, &memory));
  must(ort->KernelContext_GetAllocator(context, memory, &allocator));
  must(ort->KernelContext_GetScratchBuffer(context, memory, x.count * sizeof(float), &scratch));
  memcpy(scratch, x.data, x.count * sizeof(float));
  must(ort->KernelContext_ParallelFor(context, double_one, x.count, 0, scratch));
  must(ort->KernelContext_ParallelFor(context, double_one, x.count, 4, scratch));
  OrtValue *doubled;
  must(ort->CreateTensorWithDataAsOrtValue(memory, scratch, x.count * sizeof(float), x.shape, 2,
                                           FLOAT, &doubled));
  OrtStatus *status = ort->InvokeOp(context, kernel->builtin, (const OrtValue *[]){doubled}, 1,
                                    (OrtValue *[]){(OrtValue *)y.value}, 1);
  ort->ReleaseValue(doubled);
  must(ort->AllocatorFree(allocator, scratch));
  ort->ReleaseAllocator(allocator);
  return status;
}

// Translates strings with the runtime's LabelEncoder.
static OrtStatus *make_encoder(Kernel *kernel) {
  OrtOpAttr *attributes[3];
  must(ort->CreateOpAttr("keys_strings", (const char *[]){"één", ""}, 2, ATTRIBUTE_STRINGS,
                         &attributes[0]));
  must(ort->CreateOpAttr("values_strings", (const char *[]){"one", "none"}, 2, ATTRIBUTE_STRINGS,
                         &attributes[1]));
  must(ort->CreateOpAttr("default_string", "other", 5, ATTRIBUTE_STRING, &attributes[2]));
  OrtStatus *status =
      ort->CreateOp(kernel->info, "LabelEncoder", "ai.onnx.ml", 2, (const char *[]){"T1", "T2"},
                    (ElementTypes)(Choice[]){STRING, STRING}, 2, (const OrtOpAttr **)attributes, 3,
                    1, 1, &kernel->builtin);
  for (size_t i = 0; i < COUNT_OF(attributes); i++)
    ort->ReleaseOpAttr(attributes[i]);
  return status;
}
static OrtStatus *encode(Kernel *kernel, OrtKernelContext *context) {
  const View x = input(context, 0), y = output(context, 0, x.shape, x.rank);
  return ort->InvokeOp(context, kernel->builtin, &x.value, 1, (OrtValue *[]){(OrtValue *)y.value},
                       1);
}

// Declares that its output is its input's memory, and so only negates the first element.
static size_t list_aliases(int **inputs, int **outputs) {
  static int first;
  *inputs = *outputs = &first;
  return 1;
}
static void release_aliases(int *inputs, int *outputs) {}
static OrtStatus *negate_first(Kernel *kernel, OrtKernelContext *context) {
  const View x = input(context, 0);
  *(float *)output(context, 0, x.shape, x.rank).data *= -1;
  return NULL;
}

// ---- An operator that says, as one string, all that it can learn of its node

typedef struct {
  char text[2048];
  size_t length;
} Report;
#define SAY(...)                                                                                   \
  (report->length +=                                                                               \
   snprintf(report->text + report->length, sizeof report->text - report->length, __VA_ARGS__))

static void report_attributes(Report *report, const OrtKernelInfo *info) {
  int64_t integer, integers[4];
  float reals[4];
  char text[16];
  size_t size = 0;
  must(ort->KernelInfoGetAttribute_int64(info, "integer", &integer));
  SAY("integer %d\n", (int)integer);
  SAY("absent %u\n", code_of(ort->KernelInfoGetAttribute_int64(info, "absent", &integer)));
  SAY("mistyped %u\n", code_of(ort->KernelInfoGetAttribute_int64(info, "text", &integer)));
  must(ort->KernelInfoGetAttribute_string(info, "text", NULL, &size));
  SAY("text needs %zu\n", size--);
  SAY("short %u\n", code_of(ort->KernelInfoGetAttribute_string(info, "text", text, &size)));
  must(ort->KernelInfoGetAttribute_string(info, "text", text, &size));
  SAY("text %s, %s\n", text, text + strlen(text) + 1);
  size = COUNT_OF(reals);
  must(ort->KernelInfoGetAttributeArray_float(info, "reals", reals, &size));
  SAY("%zu reals to %g\n", size, reals[size - 1]);
  size = COUNT_OF(integers);
  must(ort->KernelInfoGetAttributeArray_int64(info, "integers", integers, &size));
  SAY("%zu integers to %d\n", size, (int)integers[size - 1]);

  OrtAllocator *allocator;
  OrtValue *tensor;
  char **texts;
  must(ort->KernelInfoGetAllocator(info, 0, &allocator));
  must(ort->KernelInfoGetAttribute_tensor(info, "tensor", allocator, &tensor));
  SAY("tensor of %zu from %g\n", view_of(tensor).count, *(double *)view_of(tensor).data);
  ort->ReleaseValue(tensor);
  must(ort->KernelInfoGetAttributeArray_string(info, "texts", allocator, &texts, &size));
  for (size_t i = 0; i < size; i++) {
    SAY("texts \"%s\"\n", texts[i]);
    must(ort->AllocatorFree(allocator, texts[i]));
  }
  must(ort->AllocatorFree(allocator, texts));
  ort->ReleaseAllocator(allocator);
}

static void report_input(Report *report, const OrtKernelInfo *info, size_t index) {
  char name[32];
  OrtTypeInfo *type;
  const OrtTensorTypeAndShapeInfo *tensor;
  View view = {0};
  int is_constant;
  must(ort->KernelInfo_GetInputName(info, index, name, &(size_t){sizeof name}));
  must(ort->KernelInfo_GetInputTypeInfo(info, index, &type));
  must(ort->CastTypeInfoToTensorInfo(type, &tensor));
  must(ort->GetTensorElementType(tensor, &view.type));
  must(ort->GetDimensions(tensor, view.shape, GIMBAL_MAX_RANK));
  ort->ReleaseTypeInfo(type);
  must(ort->KernelInfoGetConstantInput_tensor(info, index, &is_constant, &view.value));
  SAY("input %s of type %u, [%d,%d]", name, view.type, (int)view.shape[0], (int)view.shape[1]);
  if (is_constant) SAY(", up to %g", ((float *)view_of(view.value).data)[view.shape[0] - 1]);
  SAY("\n");
}

static Report heard_by_rule;

static OrtStatus *infer_telling(const OrtCustomOp *op, OrtShapeInferContext *context) {
  static const char *const names[] = {"integer", "text", "reals", "texts", "tensor"};
  Report *report = &heard_by_rule;
  report->length = 0;
  const OrtOpAttr *attribute;
  size_t count;
  must(ort->ShapeInferContext_GetInputCount(context, &count));
  SAY("rule on %zu, absent %u\n", count,
      code_of(ort->ShapeInferContext_GetAttribute(context, "absent", &attribute)));
  for (size_t i = 0; i < COUNT_OF(names); i++) {
    const char *name;
    Choice type;
    unsigned char bytes[16];
    must(ort->ShapeInferContext_GetAttribute(context, names[i], &attribute));
    must(ort->OpAttr_GetName(attribute, &name));
    must(ort->OpAttr_GetType(attribute, &type));
    SAY("rule reads %s of type %u:", name, type);
    if (type == ATTRIBUTE_TENSOR) break;
    SAY(" short %u,", code_of(ort->ReadOpAttr(attribute, type, NULL, 0, &count)));
    must(ort->ReadOpAttr(attribute, type, bytes, count, &count));
    for (size_t at = 0; at < count; at++)
      SAY(" %d", bytes[at]);
    SAY("\n");
  }
  OrtValue *tensor;
  must(ort->OpAttr_GetTensorAttributeAsOrtValue(attribute, &tensor));
  SAY(" %g\n", *(double *)view_of(tensor).data);
  ort->ReleaseValue(tensor);
  return NULL;
}

static OrtStatus *tell_all(Kernel *kernel, OrtKernelContext *context) {
  const OrtKernelInfo *info = kernel->info;
  Report own = heard_by_rule, *report = &own;
  char name[32];
  must(ort->KernelInfo_GetNodeName(info, name, &(size_t){sizeof name}));
  SAY("node %s\n", name);
  must(ort->KernelInfo_GetOperatorDomain(info, name, &(size_t){sizeof name}));
  SAY("domain %s\n", name);
  must(ort->KernelInfo_GetOperatorType(info, name, &(size_t){sizeof name}));
  SAY("type %s\n", name);
  must(ort->KernelInfo_GetOutputName(info, 0, name, &(size_t){sizeof name}));
  SAY("output %s\n", name);
  SAY("past the end %u\n", code_of(ort->KernelInfo_GetInputName(info, 2, NULL, &(size_t){0})));
  report_attributes(report, info);
  report_input(report, info, 0);
  report_input(report, info, 1);

  OrtKeyValuePairs *config;
  must(ort->KernelInfo_GetConfigEntries(info, &config));
  SAY("config %s\n", ort->GetKeyValue(config, "tests.colour"));
  ort->ReleaseKeyValuePairs(config);
  const OrtLogger *logger;
  Choice level;
  void *stream = &level;
  must(ort->KernelContext_GetLogger(context, &logger));
  must(ort->Logger_GetLoggingSeverityLevel(logger, &level));
  static const PathCharacter file[] = {'f', 0};
  must(ort->Logger_LogMessage(logger, GIMBAL_LOG_INFO, "unheard", file, __LINE__, __func__));
  must(ort->Logger_LogMessage(logger, GIMBAL_LOG_ERROR, "heard", file, __LINE__, __func__));
  must(ort->KernelContext_GetGPUComputeStream(context, &stream));
  SAY("level %u, stream %d\n", level, stream != NULL);
  return ort->FillStringTensorElement((OrtValue *)output(context, 0, NULL, 0).value, report->text,
                                      0);
}

// ---- The table

static Op operators[] = {
    {{0}, "Scale", scale, "r", "r", {FLOAT}, {FLOAT}, check_scale, infer_same},
    {{0}, "Scale", scale, "r", "r", {DOUBLE}, {DOUBLE}, check_scale},
    {{0}, "Zeros", zeros, "r", "r", {ANY}, {ANY}, .infer = infer_claim},
    {{0}, "Copy", copy, "r", "roo", {ANY}, {ANY, ANY, ANY}},
    {{0}, "Alike", copy, "v", "v", {ANY}, {ANY}},
    {{0}, "Mixed", copy, "m", "m", {ANY}, {ANY}},
    {{0}, "Total", total, "rov", "r", {FLOAT, FLOAT, FLOAT}, {FLOAT}},
    {{0}, "Filter", filter, "r", "r", {STRING}, {STRING}},
    {{0}, "Fail", fail, "r", "r", {FLOAT}, {FLOAT}},
    {{0}, "Oldest", fail, "r", "r", {FLOAT}, {FLOAT}, .version = 1},
    {{0}, "Future", copy, "r", "r", {FLOAT}, {FLOAT}, .version = 1000},
    {{0}, "Count", count_calls, "r", "r", {FLOAT}, {INT64}},
    {{0}, "Opset", tell_opset, "r", "r", {FLOAT}, {INT64}, .since = 2},
    {{0}, "Opset", tell_opset, "r", "r", {FLOAT}, {INT64}, .since = 4},
    {{0}, "Borrow", borrow, "r", "r", {FLOAT}, {FLOAT}, make_builtin},
    {{0}, "Tell", tell_all, "rr", "r", {FLOAT, FLOAT}, {STRING}, .infer = infer_telling},
    {{0}, "Encode", encode, "r", "r", {STRING}, {STRING}, make_encoder},
    {{0}, "Alias", negate_first, "r", "r", {FLOAT}, {FLOAT}},
    {{0}, "OnDevice", copy, "r", "r", {FLOAT}, {FLOAT}, .provider = "CUDAExecutionProvider"},
    {{0}, "Gelu", copy, "r", "r", {FLOAT}, {FLOAT}, .infer = infer_same, .domain = "com.microsoft"},
};

#define OP ((const Op *)op)
static const char *name_of(const OrtCustomOp *op) { return OP->name; }
static const char *provider_of(const OrtCustomOp *op) { return OP->provider; }
static size_t input_count(const OrtCustomOp *op) { return strlen(OP->inputs); }
static size_t output_count(const OrtCustomOp *op) { return strlen(OP->outputs); }
static Choice input_type(const OrtCustomOp *op, size_t i) { return OP->input_types[i]; }
static Choice output_type(const OrtCustomOp *op, size_t i) { return OP->output_types[i]; }
static Choice kind_of(char letter) {
  return letter == 'r' ? OPERAND_REQUIRED : letter == 'o' ? OPERAND_OPTIONAL : OPERAND_VARIADIC;
}
static Choice input_kind(const OrtCustomOp *op, size_t i) { return kind_of(OP->inputs[i]); }
static Choice output_kind(const OrtCustomOp *op, size_t i) { return kind_of(OP->outputs[i]); }
static int input_memory(const OrtCustomOp *op, size_t i) { return 0; }
static int one(const OrtCustomOp *op) { return 1; }
static int are_alike(const OrtCustomOp *op) { return !strchr(OP->inputs, 'm'); }
static int first_opset(const OrtCustomOp *op) { return OP->since ? OP->since : 1; }
static int last_opset(const OrtCustomOp *op) { return OP->since == 2 ? 3 : 1000; }

static void destroy(void *resource) {
  Kernel *kernel = resource;
  ort->ReleaseOp(kernel->builtin);
  ort->ReleaseKernelInfo(kernel->info);
  free(kernel);
  live_kernels--;
}

static void *create(const OrtCustomOp *op, const void *api, const OrtKernelInfo *info) {
  OrtKernelInfo *copied;
  must(ort->CopyKernelInfo(info, &copied));
  Kernel *kernel = malloc(sizeof *kernel);
  if (!kernel) abort();
  *kernel = (Kernel){OP, copied};
  live_kernels++;
  return kernel;
}

static OrtStatus *create_checked(const OrtCustomOp *op, const void *api, const OrtKernelInfo *info,
                                 void **kernel) {
  *kernel = create(op, api, info);
  OrtStatus *status = OP->create ? OP->create(*kernel) : NULL;
  if (status) destroy(*kernel);
  return status;
}

static OrtStatus *compute_checked(void *kernel, OrtKernelContext *context) {
  return ((Kernel *)kernel)->op->compute(kernel, context);
}
static void compute(void *kernel, OrtKernelContext *context) {
  must(compute_checked(kernel, context));
}

static void fill_in(Op *op) {
  op->base = (OrtCustomOp){op->version ? op->version : 24,
                           create,
                           name_of,
                           provider_of,
                           input_type,
                           input_count,
                           output_type,
                           output_count,
                           compute,
                           destroy,
                           input_kind,
                           output_kind,
                           input_memory,
                           one,
                           are_alike,
                           one,
                           are_alike,
                           create_checked,
                           compute_checked,
                           op->infer,
                           first_opset,
                           last_opset};
  if (op->compute == negate_first) {
    op->base.list_aliases = list_aliases;
    op->base.release_aliases = release_aliases;
  }
  // Whatever lies behind an old operator must not be called.
  const size_t known = offsetof(OrtCustomOp, input_memory);
  if (op->version == 1) memset((char *)&op->base + known, 0xAB, sizeof op->base - known);
}

OrtStatus *RegisterCustomOps(OrtSessionOptions *options, const ApiBase *base) {
  static OrtCustomOpDomain *domains[2];
  ort = base->get_table(25);
  int refuses;
  TRY(ort->HasSessionConfigEntry(options, "tests.refuse", &refuses));
  for (size_t domain = 0; domain < COUNT_OF(domains); domain++) {
    TRY(ort->CreateCustomOpDomain(domain ? "com.microsoft" : "tests", &domains[domain]));
    for (Op *op = operators; op < operators + COUNT_OF(operators); op++) {
      fill_in(op);
      if (!op->domain == !domain) TRY(ort->CustomOpDomain_Add(domains[domain], &op->base));
    }
    TRY(ort->AddCustomOpDomain(options, domains[domain]));
  }
  if (refuses) throw_error("thrown while registering");
  return NULL;
}
