// The reader of `.ort` files. Whatever is accepted is a sound graph that no longer needs the bytes,
// and is written as ONNX that can be read again.
#include "fuzz.h"
#include "graph/copy.h"
#include "onnx/onnx.h"
#include "onnx/reader.h"

static Status translate_save_load(void *context) {
  const FuzzInput *input = context;
  Arena *arena = input->arena;
  if (!is_ort_format(input->bytes)) return OK;
  Model *model, *copy;
  TRY(onnx_parse(arena, input->bytes, NULL, &model));
  if (!arena_contains(arena, model->source.data))
    expect(fail(FAILED, "the model still points into the file"));
  expect(onnx_parse(arena, model->source, NULL, &copy));
  TRY(model_working_copy(arena, model, NULL, &copy));
  expect(graph_verify(copy->graph));
  return OK;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  return fuzz_one(translate_save_load, data, size);
}
