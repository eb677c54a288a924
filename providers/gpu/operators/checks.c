// What the optimizer adds to refuse an input. The host has done that by the time it binds.
#include "gpu/operators/operators.h"

// The host makes no step of a view, but a copy is what one would be.
static void plan_copy(Planner *planner, const gimbal_step *step, const Operator *op) {
  emit_move(planner, step->inputs[0], step->outputs[0], element_count(step->outputs[0]),
            (Move){DENSE, DENSE});
}

const Operator check_operators[] = {
    {"NotEmpty", MOVED, plan_copy, .domain = "gimbal"},
    {0},
};
