// Telling what a file is, once it has turned out not to be a model.
#include <string.h>

#include "base/ascii.h"
#include "onnx/reader.h"

static bool has_at(Bytes bytes, size_t offset, const char *signature) {
  const size_t size = strlen(signature);
  return bytes.size >= offset + size &&
         ascii_same_start((char *)bytes.data + offset, signature, size);
}

static size_t start_of_text(Bytes bytes) {
  size_t at = has_at(bytes, 0, "\xEF\xBB\xBF") ? 3 : 0;
  while (at < bytes.size && bytes.data[at] && strchr(" \t\r\n", bytes.data[at]))
    at++;
  return at;
}

const char *identify_file(Bytes bytes) {
  static const struct {
    size_t offset;
    const char *signature, *identity;
  } kinds[] = {
      {0, "version https://git-lfs", "a Git LFS pointer; fetch the real file with `git lfs pull`"},
      {0, "PK\x03\x04", "a zip archive, such as a PyTorch checkpoint; export or unpack it first"},
      {4, "ORTM", "an ORT-format model"},
      {4, "TFL3", "a TensorFlow Lite model; convert it to ONNX first"},
      {0, "GGUF", "a GGUF model; use an ONNX export of it"},
      {0, "\x89HDF", "an HDF5 file, such as a Keras model; export it to ONNX first"},
      {0, "\x93NUMPY", "a NumPy array"},
      {0, "\x1F\x8B", "a gzip archive; unpack it first"},
      {0, "\x80\x02", "a Python pickle, such as a PyTorch checkpoint; export it to ONNX first"},
      {0, "\x80\x04", "a Python pickle; export the model to ONNX first"},
      {8, "{\"", "a safetensors file, which holds weights but no graph; export the model first"},
  };
  if (!bytes.size) return "empty";
  for (int i = 0; i < COUNT_OF(kinds); i++)
    if (has_at(bytes, kinds[i].offset, kinds[i].signature)) return kinds[i].identity;
  const size_t text = start_of_text(bytes);
  if (has_at(bytes, text, "<!doctype") || has_at(bytes, text, "<html"))
    return "an HTML page; download the file itself, not the page that shows it";
  return has_at(bytes, text, "{") ? "JSON text" : NULL;
}
