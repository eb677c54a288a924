// Inputs whose batch is on a later axis, as in the state [layers, batch, width] of a recurrent
// model.
#pragma once

#include "axes/subject.h"

// Of the inputs whose first axis cannot be the batch, gives one to each that has a later axis of
// the batch's size along which the model keeps rows apart. If the model cannot be followed along
// the first axes at all, and nothing calls them a batch, tries later ones, as for [sequence, batch,
// width].
Status find_stacked_batches(Subject *subject);
