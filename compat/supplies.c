#include "supplies.h"

#include "options.h"
#include "value.h"

#include <stdlib.h>
#include <string.h>

static OrtStatus *add(Supplies *supplies, gimbal_supply supply) {
  if (!supply.name) return failure(CODE_INVALID_ARGUMENT, "an initializer's name is NULL");
  TRY(require_tensor((const OrtValue *)supply.value));
  for (size_t i = 0; i < supplies->count; i++)
    if (supplies->items[i].kind == supply.kind && !strcmp(supplies->items[i].name, supply.name))
      return failure(CODE_INVALID_ARGUMENT, "\"%s\" has already been added", supply.name);
  gimbal_supply *longer = realloc(supplies->items, (supplies->count + 1) * sizeof *longer);
  if (!longer) return allocated(NULL);
  supplies->items = longer;
  char *name = NULL;
  TRY(replace_string(&name, supply.name));
  longer[supplies->count++] = (gimbal_supply){supply.kind, name, gimbal_value_retain(supply.value)};
  return NULL;
}

static void truncate_to(Supplies *supplies, size_t count) {
  while (supplies->count > count) {
    const gimbal_supply *last = &supplies->items[--supplies->count];
    free((char *)last->name);
    gimbal_value_free((gimbal_value *)last->value);
  }
}

OrtStatus *supplies_merge(Supplies *supplies, const Supplies *source) {
  for (size_t i = 0; i < source->count; i++)
    TRY(add(supplies, source->items[i]));
  return NULL;
}

void supplies_clear(Supplies *supplies) {
  truncate_to(supplies, 0);
  free(supplies->items);
  supplies->items = NULL;
}

// One set of options may serve several models, so a name that a model lacks is no error.
OrtStatus *AddInitializer(OrtSessionOptions *options, const char *name, const OrtValue *value) {
  return add(&options->supplies, (gimbal_supply){GIMBAL_WEIGHT_IF_ANY, name, engine_value(value)});
}

OrtStatus *AddExternalInitializers(OrtSessionOptions *options, Names names,
                                   const OrtValue *const *values, size_t count) {
  const size_t before = options->supplies.count;
  OrtStatus *status = NULL;
  for (size_t i = 0; i < count && !status; i++)
    status =
        add(&options->supplies, (gimbal_supply){GIMBAL_WEIGHT, names[i], engine_value(values[i])});
  if (status) truncate_to(&options->supplies, before);
  return status;
}

static OrtStatus *add_file(Supplies *supplies, Path path, char *contents, size_t size) {
  gimbal_value *bytes;
  TRY(translate(
      gimbal_value_wrap(GIMBAL_UINT8, &(int64_t){(int64_t)size}, 1, contents, size, &bytes)));
  char *name = NULL;
  OrtStatus *status = replace_path(&name, path);
  if (!status) status = add(supplies, (gimbal_supply){GIMBAL_DATA_FILE, name, bytes});
  free(name);
  gimbal_value_free(bytes);
  return status;
}

OrtStatus *AddExternalInitializersFromFilesInMemory(OrtSessionOptions *options, const Path *names,
                                                    char *const *contents, const size_t *sizes,
                                                    size_t count) {
  const size_t before = options->supplies.count;
  OrtStatus *status = NULL;
  for (size_t i = 0; i < count && !status; i++)
    status = add_file(&options->supplies, names[i], contents[i], sizes[i]);
  if (status) truncate_to(&options->supplies, before);
  return status;
}

// ---- LoRA adapters, which are the engine's. A provider copies their values as it does any input.

OrtStatus *CreateLoraAdapter(Path path, OrtAllocator *allocator, OrtLoraAdapter **adapter) {
  *adapter = NULL;
  if (!path) return failure(CODE_INVALID_ARGUMENT, "the adapter's path is NULL");
  char *text = NULL;
  TRY(replace_path(&text, path));
  gimbal_error *error = gimbal_adapter_load(text, (gimbal_adapter **)adapter);
  free(text);
  return translate_as(CODE_FAIL, error);
}

OrtStatus *CreateLoraAdapterFromArray(const void *bytes, size_t size, OrtAllocator *allocator,
                                      OrtLoraAdapter **adapter) {
  return translate_as(CODE_FAIL, gimbal_adapter_parse(bytes, size, (gimbal_adapter **)adapter));
}

void ReleaseLoraAdapter(OrtLoraAdapter *adapter) { gimbal_adapter_free((gimbal_adapter *)adapter); }

OrtStatus *supplies_add_adapter(Supplies *supplies, const OrtLoraAdapter *adapter) {
  if (!adapter) return failure(CODE_INVALID_ARGUMENT, "the adapter is NULL");
  const size_t before = supplies->count;
  gimbal_supply supply = {GIMBAL_WEIGHT};
  OrtStatus *status = NULL;
  for (size_t i = 0; !status; i++) {
    supply.value = gimbal_adapter_parameter((const gimbal_adapter *)adapter, i, &supply.name);
    if (!supply.value) return NULL;
    status = add(supplies, supply);
  }
  truncate_to(supplies, before);
  return status;
}
