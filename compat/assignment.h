// Which provider runs each node of a session.
#pragma once

#include "session.h"

// Sets the session's `assignment`, if `config` has session.record_ep_graph_assignment_info.
OrtStatus *record_assignment(OrtSession *session, const OrtKeyValuePairs *config);
// Accepts NULL.
void free_assignment(struct Assignment *assignment);
