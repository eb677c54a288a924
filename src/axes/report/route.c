#include "axes/report/route.h"

typedef struct {
  int from, to;
} Link;

typedef struct {
  Arena *arena;
  const Trace *trace;
  Station *marks; // By node id: the station of its own that a node gets, or zeros
  int *stations;  // By value id: the index of the station that makes it, plus 1
  LIST(Link) links;
  Route route;
} Router;

static bool is_carried(const Router *router, const Value *value) {
  FlowKind kind = value ? router->trace->flows[value->id].kind : FLOW_FREE;
  return kind == FLOW_ROWS || kind == FLOW_LOST;
}

static void read_value(Router *router, const Value *value) {
  int from = value ? router->stations[value->id] - 1 : -1, to = router->route.stations.count - 1;
  if (from < 0 || from == to) return;
  router->route.stations.items[from].last_reader = to;
  PUSH(router->arena, router->links, (Link){from, to});
}

static void make_value(Router *router, const Value *value) {
  Station *station = &router->route.stations.items[router->route.stations.count - 1];
  router->stations[value->id] = router->route.stations.count;
  station->value = value;
  station->is_lost = router->trace->flows[value->id].kind == FLOW_LOST;
}

static void add_node(Router *router, const Node *node) {
  Route *route = &router->route;
  Station mark = router->marks[node->id];
  bool is_on_route = mark.why;
  for (int i = 0; i < node->output_count; i++)
    is_on_route |= is_carried(router, node->outputs[i]);
  ++*(is_on_route ? &route->nodes_on_route : &route->nodes_aside);
  if (!is_on_route) return;
  if (mark.why)
    PUSH(router->arena, route->stations, mark);
  else if (!route->stations.count ||
           route->stations.items[route->stations.count - 1].kind != STATION_NODES)
    PUSH(router->arena, route->stations, (Station){STATION_NODES});
  PUSH(router->arena, route->stations.items[route->stations.count - 1].nodes, node);

  for (int slot = 0; slot < node->input_count; slot++)
    read_value(router, node->inputs[slot]);
  for (int i = 0; i < node_body_count(node); i++)
    for (int output = 0; output < node_body(node, i)->outputs.count; output++)
      read_value(router, node_body(node, i)->outputs.items[output].value);
  for (int i = node->output_count - 1; i >= 0; i--)
    if (node->outputs[i] && (mark.why || is_carried(router, node->outputs[i])))
      make_value(router, node->outputs[i]);
}

static void add_graph(Router *router, const Graph *graph) {
  FOR_EACH_NODE(node, graph) {
    for (int index = 0; index < node_body_count(node); index++) {
      const Graph *body = node_body(node, index);
      for (int i = 0; i < body->inputs.count; i++)
        if (node_input(node, i))
          router->stations[body->inputs.items[i]->id] = router->stations[node->inputs[i]->id];
      add_graph(router, body);
    }
    add_node(router, node);
  }
}

// Each station takes the leftmost track that is free by then. The last one is shared if need be.
static void lay_tracks(Router *router) {
  Route *route = &router->route;
  int busy_until[MOST_TRACKS] = {0};
  for (int index = 0; index < route->stations.count; index++) {
    Station *station = &route->stations.items[index];
    while (station->track < MOST_TRACKS - 1 && busy_until[station->track] > index)
      station->track++;
    busy_until[station->track] = max_i64(busy_until[station->track], station->last_reader);
    route->tracks = max_i64(route->tracks, station->track + 1);
  }
  for (int i = 0; i < router->links.count; i++) {
    Link link = router->links.items[i];
    route->stations.items[link.to].joined |= 1U << route->stations.items[link.from].track;
  }
}

Route route_new(Arena *arena, const Check *check) {
  const Subject *subject = check->subject;
  const Model *model = subject->working;
  const Trace *trace = check->diagnosis.trace;
  Router router = {arena, trace, NEW_ARRAY(arena, Station, model->node_limit),
                   NEW_ARRAY(arena, int, model->value_limit)};
  for (int i = 0; i < trace->obstacles.count; i++)
    if (trace->obstacles.items[i].node)
      router.marks[trace->obstacles.items[i].node->id] =
          (Station){STATION_STOP, .why = trace->obstacles.items[i].why};
  CulpritList culprits = find_culprits(arena, check);
  for (int i = 0; i < culprits.count; i++) {
    const Culprit *culprit = &culprits.items[i];
    router.marks[culprit->node->id] =
        (Station){STATION_CULPRIT, .why = culprit->why, .remedy = culprit->remedy};
  }

  for (int i = 0; i < subject->input_count; i++) {
    if (subject->inputs[i].axis == NO_BATCH) continue;
    PUSH(arena, router.route.stations, (Station){STATION_INPUT, subject->inputs[i].value->name});
    make_value(&router, subject->inputs[i].value);
  }
  add_graph(&router, model->graph);
  for (int i = 0; i < model->graph->outputs.count; i++) {
    const GraphOutput *output = &model->graph->outputs.items[i];
    PUSH(arena, router.route.stations,
         (Station){STATION_OUTPUT, output->name, output->value,
                   .is_lost = trace->flows[output->value->id].kind == FLOW_LOST});
    read_value(&router, output->value);
  }
  lay_tracks(&router);
  return router.route;
}
