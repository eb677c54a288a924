#include "assignment.h"

#include "pairs.h"

#include <stdlib.h>
#include <string.h>

// Its strings are the engine's.
struct OrtEpAssignedNode {
  gimbal_placement placement;
  const char *domain;
};

// Consecutive nodes of one provider.
struct OrtEpAssignedSubgraph {
  const OrtEpAssignedNode **nodes;
  size_t count;
};

// Each array has room for as many entries as there are nodes.
typedef struct Assignment {
  OrtEpAssignedNode *nodes;
  const OrtEpAssignedNode **node_list;
  OrtEpAssignedSubgraph *parts;
  const OrtEpAssignedSubgraph **part_list;
  size_t part_count;
} Assignment;

OrtStatus *record_assignment(OrtSession *session, const OrtKeyValuePairs *config) {
  if (!pairs_flag(config, "session.record_ep_graph_assignment_info")) return NULL;
  size_t count = 0;
  while (gimbal_session_placement_domain(session->engine, count))
    count++;
  Assignment *all = session->assignment = malloc(sizeof *all);
  if (!all) return allocated(NULL);
  *all = (Assignment){.nodes = calloc(count + 1, sizeof *all->nodes),
                      .node_list = calloc(count + 1, sizeof(void *)),
                      .parts = calloc(count + 1, sizeof *all->parts),
                      .part_list = calloc(count + 1, sizeof(void *))};
  if (!all->nodes || !all->node_list || !all->parts || !all->part_list) return allocated(NULL);

  OrtEpAssignedSubgraph *part = NULL;
  for (size_t i = 0; i < count; i++) {
    OrtEpAssignedNode *node = &all->nodes[i];
    gimbal_session_placement(session->engine, i, &node->placement);
    node->domain = gimbal_session_placement_domain(session->engine, i);
    all->node_list[i] = node;
    if (!part || strcmp(node[-1].placement.provider, node->placement.provider) != 0) {
      part = &all->parts[all->part_count];
      part->nodes = &all->node_list[i];
      all->part_list[all->part_count++] = part;
    }
    part->count++;
  }
  return NULL;
}

void free_assignment(Assignment *assignment) {
  if (!assignment) return;
  free(assignment->nodes);
  free(assignment->node_list);
  free(assignment->parts);
  free(assignment->part_list);
  free(assignment);
}

OrtStatus *Session_GetEpGraphAssignmentInfo(const OrtSession *session,
                                            const OrtEpAssignedSubgraph *const **parts,
                                            size_t *count) {
  if (!session->assignment)
    return failure(CODE_FAIL, "the session was made without the config entry "
                              "session.record_ep_graph_assignment_info set to 1");
  *parts = session->assignment->part_list;
  *count = session->assignment->part_count;
  return NULL;
}

OrtStatus *EpAssignedSubgraph_GetEpName(const OrtEpAssignedSubgraph *part, const char **name) {
  *name = part->nodes[0]->placement.provider;
  return NULL;
}
OrtStatus *EpAssignedSubgraph_GetNodes(const OrtEpAssignedSubgraph *part,
                                       const OrtEpAssignedNode *const **nodes, size_t *count) {
  *nodes = part->nodes;
  *count = part->count;
  return NULL;
}
OrtStatus *EpAssignedNode_GetName(const OrtEpAssignedNode *node, const char **name) {
  *name = node->placement.node;
  return NULL;
}
OrtStatus *EpAssignedNode_GetDomain(const OrtEpAssignedNode *node, const char **domain) {
  *domain = node->domain;
  return NULL;
}
OrtStatus *EpAssignedNode_GetOperatorType(const OrtEpAssignedNode *node, const char **op_type) {
  *op_type = node->placement.op_type;
  return NULL;
}
