#pragma once

#include "graph/graph.h"

// Gives each random node that lacks a seed its own, made from `text`, in nested graphs too.
void seed_random_nodes(Graph *graph, const char *text);
