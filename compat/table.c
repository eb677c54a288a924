// The table itself, and the way to it.
#include "table.h"

#include "status.h"

#include <stdio.h>

#define QUOTE(text) #text
#define RELEASE(minor) "1." QUOTE(minor) ".0"

// Callers pass and clean up the arguments, so one stub without parameters can fill any slot.
typedef void (*Slot)(void);

static void *give_zero(void) { return NULL; }
static OrtStatus *refuse(const char *name) {
  return failure(CODE_NOT_IMPLEMENTED, "%s is not implemented by Gimbal", name);
}

#define CALL(...)
#define PLAIN(...)
#define ACCEPTED(name)
#define ZERO(name)
#define ABSENT(name)                                                                               \
  static OrtStatus *name(void) { return refuse(#name); }
#include "slots.inc"
#undef CALL
#undef PLAIN
#undef ACCEPTED
#undef ZERO
#undef ABSENT

#define CALL(name, ...) (Slot)(name),
#define PLAIN(type, name, ...) (Slot)(name),
#define ACCEPTED(name) (Slot) give_zero,
#define ZERO(name) (Slot) give_zero,
#define ABSENT(name) (Slot)(name),
static const Slot table[] = {
#include "slots.inc"
};

static const void *get_table(uint32_t version) {
  if (version >= 1 && version <= NEWEST_VERSION) return table;
  // Clients do not check for NULL, so this line is all that explains their crash.
  fprintf(stderr, "ONNX Runtime API version %u was asked for, but Gimbal serves 1 to %d\n", version,
          NEWEST_VERSION);
  return NULL;
}

// Bindings refuse a library whose minor number is below the version of their header.
static const char *get_release(void) { return RELEASE(NEWEST_VERSION); }

static OrtStatus *refuse_compiling(void) { return refuse("OrtCompileApi"); }

// The C# binding reads this table when it starts, and takes neither it nor a slot to be NULL. Only
// the first slot returns no status. There is room for the 14 of version 24 and for later ones.
#define EIGHT(slot) slot, slot, slot, slot, slot, slot, slot, slot
const OrtCompileApi *GetCompileApi(void) {
  static const Slot refusals[] = {(Slot)give_zero, EIGHT((Slot)refuse_compiling),
                                  EIGHT((Slot)refuse_compiling), EIGHT((Slot)refuse_compiling)};
  return (const OrtCompileApi *)refusals;
}

const char *GetBuildInfoString(void) { return "Gimbal, with ONNX Runtime's binary interface"; }

const ApiBase *api_base(void) {
  static const ApiBase base = {get_table, get_release};
  return &base;
}

GIMBAL_API const void *OrtGetApiBase(void) { return api_base(); }
