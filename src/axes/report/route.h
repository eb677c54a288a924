// The batch's way through the graph, folded and laid out like a history of commits: stations from
// top to bottom, each with a track that runs down to its last reader.
#pragma once

#include "axes/report/findings.h"

typedef enum {
  STATION_INPUT,
  STATION_NODES,
  STATION_CULPRIT,
  STATION_STOP,
  STATION_OUTPUT
} StationKind;

enum { MOST_TRACKS = 10 };

typedef struct {
  StationKind kind;
  const char *name;   // Of an input or an output
  const Value *value; // What it hands on; may be NULL
  LIST(const Node *) nodes;
  const char *why, *remedy;
  int track, last_reader; // The second is a station's index
  unsigned joined;        // Bit i: it reads from track i
  bool is_lost;           // The batch no longer reaches it
} Station;

typedef struct {
  LIST(Station) stations;
  int tracks;
  int nodes_on_route, nodes_aside;
} Route;

Route route_new(Arena *arena, const Check *check);
