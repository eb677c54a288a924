// ONNX files. The model and its mappings live in the arena.
#pragma once

#include "graph/graph.h"

// The faithful model: nodes in the file's order, every name resolved, external data mapped. An
// `.ort` file becomes the ONNX model that it stands for. Any other file is named for what it is.
Status onnx_load(Arena *arena, const char *path, Model **model);
// Borrows `bytes`. External data is looked for in `folder`, and is an error if that is NULL.
Status onnx_parse(Arena *arena, Bytes bytes, const char *folder, Model **model);

// What the caller has in place of external files. The model borrows the contents.
typedef struct {
  Map files;   // From the names by which the model knows them to their Bytes
  Map weights; // From names to each one's Tensor
} Supplies;
// The same two, which look for external data among the supplies first. Those may be NULL.
Status onnx_load_supplied(Arena *arena, const char *path, const Supplies *supplies, Model **model);
Status onnx_parse_supplied(Arena *arena, Bytes bytes, const char *folder, const Supplies *supplies,
                           Model **model);

// An untouched model is written byte for byte. Weights that were external, or that would take the
// file past 2 GB, go into a file beside it, so the result loads from wherever it is saved. No
// existing file is harmed by a failure. The data file of a model that is replaced goes with it,
// unless another model in the folder uses it; no other file is touched.
Status onnx_save(const Model *model, Arena *scratch, const char *path);
// With every large weight in the file `data_name` beside it, which no other model may be using.
Status onnx_save_split(const Model *model, Arena *scratch, const char *path, const char *data_name);
// With all weights inside, whatever their size; onnx_parse reads that back. Measures when `buffer`
// is NULL, and otherwise fills the `*size` bytes measured.
Status onnx_serialize(const Model *model, Arena *scratch, uint8_t *buffer, size_t *size);

// A TensorProto, as in `.pb` files. The result is aligned and independent of `bytes`.
Status onnx_parse_tensor(Arena *arena, Bytes bytes, const Tensor **tensor);
