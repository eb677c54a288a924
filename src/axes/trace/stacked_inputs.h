// Inputs that stack several batches, as the state [layers, batch, width] of a recurrent model does.
#pragma once

#include "axes/subject.h"

// Of the inputs whose first axis cannot be the batch, gives one to each that has a later axis of
// the batch's size along which the model keeps rows apart.
Status find_stacked_batches(Subject *subject);
