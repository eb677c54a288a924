// Microsoft's compiler throws C++ exceptions as structured ones, which MinGW's C++ cannot catch.
#include "exceptions.h"

#define WIN32_LEAN_AND_MEAN
#include <stdio.h>
#include <string.h>
#include <windows.h>

enum { MESSAGE_BYTES = 2048 };
static const DWORD CPP_EXCEPTION = 0xE06D7363;

// What describes a thrown object. The numbers that lead to further structs count from its module.
typedef struct {
  DWORD attributes, destructor, reserved, types;
} ThrowInfo;
typedef struct {
  DWORD count, types[];
} CatchableTypes;
typedef struct {
  DWORD properties, descriptor;
  int offset, virtual_base; // Of this base within the object; -1 unless it is virtual
} CatchableType;
typedef struct {
  const void *methods, *reserved;
  char name[];
} TypeDescriptor;

typedef struct StandardException {
  const struct {
    const void *destructor;
    const char *(*what)(const struct StandardException *self);
  } * methods;
} StandardException;

static int read_message(const EXCEPTION_RECORD *record, char *message) {
  if (record->ExceptionCode != CPP_EXCEPTION || record->NumberParameters < 4)
    return EXCEPTION_CONTINUE_SEARCH;
  const char *object = (const char *)record->ExceptionInformation[1];
  const ThrowInfo *info = (const ThrowInfo *)record->ExceptionInformation[2];
  const char *module = (const char *)record->ExceptionInformation[3];
  const CatchableTypes *bases = info ? (const CatchableTypes *)(module + info->types) : NULL;
  const char *text = UNKNOWN_EXCEPTION;
  for (DWORD i = 0; bases && i < bases->count; i++) {
    const CatchableType *base = (const CatchableType *)(module + bases->types[i]);
    const TypeDescriptor *type = (const TypeDescriptor *)(module + base->descriptor);
    if (strcmp(type->name, ".?AVexception@std@@") != 0 || base->virtual_base >= 0) continue;
    const StandardException *exception = (const StandardException *)(object + base->offset);
    text = exception->methods->what(exception);
  }
  snprintf(message, MESSAGE_BYTES, "%s", text);
  return EXCEPTION_EXECUTE_HANDLER;
}

struct OrtStatus *call_catching(struct OrtStatus *(*work)(void *context), void *context) {
  char message[MESSAGE_BYTES];
  __try {
    return work(context);
  } __except (read_message(((EXCEPTION_POINTERS *)_exception_info())->ExceptionRecord, message)) {
    return exception_status(message);
  }
}
