// The best classes of each row of a classifier's scores.
#pragma once

#include "arguments.h"

typedef struct {
  int64_t count; // Classes to show; 0 without --top and --labels
  Words labels;  // May be empty
} Ranking;

Ranking ranking_of(const Arguments *arguments);
// True for a tensor of floating-point numbers that has, for each row, one axis of several.
bool holds_scores(const gimbal_value *value);

// `files` names the rows, if it has as many.
void print_classes(const Ranking *ranking, const gimbal_value *scores, Words files);
// Adds a member to the JSON object that is open.
void json_classes(Json *json, const Ranking *ranking, const gimbal_value *scores);
