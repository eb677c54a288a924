// A session's own operators, as include/gimbal_operator.h describes them. Each node that has one
// gets a delegate, so passes do not take it for the built-in operator of the same name.
#pragma once

#include "graph/graph.h"

typedef LIST(const struct gimbal_operator *) CustomList;

// A copy that shares everything, but lacks the functions for which there is an operator.
const Model *custom_hide_functions(Arena *arena, const Model *model, CustomList operators);
// Gives the nodes of a working copy their delegates, in nested graphs too.
Status custom_attach(Graph *graph, CustomList operators);
// ONNX Runtime lets an input that is declared as a scalar have any shape, and the models of
// onnxruntime-extensions rely on that. So those that a custom operator reads lose their rank.
void custom_open_scalars(Graph *graph);
