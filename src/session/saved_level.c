#include "session/saved_level.h"

#include <string.h>

// Metadata is only ever added to, so each level has its own key, and the highest counts.
static const char *const keys[] = {[LEVEL_BASIC] = "gimbal.optimized.basic",
                                   [LEVEL_EXTENDED] = "gimbal.optimized.extended",
                                   [LEVEL_ALL] = "gimbal.optimized.all"};

Level saved_level_of_key(const char *key) {
  for (Level level = LEVEL_BASIC; key && level <= LEVEL_ALL; level++)
    if (!strcmp(key, keys[level])) return level;
  return LEVEL_DISABLE;
}

Level saved_level(const Model *model) {
  Level highest = LEVEL_DISABLE;
  for (int i = 0; i < model->properties.count; i++)
    highest = (Level)max_i64(highest, saved_level_of_key(model->properties.items[i].key));
  return highest;
}

void saved_level_mark(Model *model, Level level) {
  if (level <= saved_level(model)) return;
  PUSH(model->arena, model->properties, (Property){keys[level], "1"});
  model->edited = true;
}
