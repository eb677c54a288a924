// The edits that give each row its own total or its own scale. Each is for the kind of its name.
#pragma once

#include "axes/repair/new_nodes.h"

void spread_input(Repair *repair, const Edit *edit);
// Returns the view of input 0.
Value *separate_rows(Repair *repair, const Edit *edit);
// These leave the node without readers.
void quantize_by_row(Repair *repair, const Edit *edit);
void subtract_row_zeros(Repair *repair, const Edit *edit);
void run_on_each_row(Repair *repair, const Edit *edit);
