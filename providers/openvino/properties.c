// OpenVINO's own properties, and the option load_config, which sets them as ONNX Runtime's does:
//
//   {"CPU": {"PERFORMANCE_HINT": "THROUGHPUT", "NUM_STREAMS": 2}, "GPU": {...}}
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "openvino/openvino.h"

enum { LONGEST_CONFIG = 1 << 16 };

void set_property(Properties *properties, const char *key, const char *value) {
  size_t i = 0;
  while (i < properties->count && strcmp(properties->words[i], key) != 0)
    i += 2;
  if (i == properties->count) properties->count += 2;
  properties->words[i] = key;
  properties->words[i + 1] = value;
}

// Reads the JSON that such a configuration needs. Each word is copied to `end`, with a zero.
typedef struct {
  const char *start, *next;
  char *end;
  gimbal_failure *failure;
} Reader;

static bool accept(Reader *reader, char symbol) {
  reader->next += strspn(reader->next, " \t\r\n");
  if (*reader->next != symbol) return false;
  reader->next++;
  return true;
}

static bool report_unexpected(const Reader *reader) {
  return report(reader->failure, GIMBAL_INVALID_ARGUMENT,
                "load_config must be JSON like {\"CPU\": {\"NUM_STREAMS\": \"2\"}}, but has "
                "\"%.20s\" at byte %td",
                reader->next, reader->next - reader->start);
}

static bool expect(Reader *reader, char symbol) {
  return accept(reader, symbol) || report_unexpected(reader);
}

static bool read_string(Reader *reader, const char **string) {
  *string = reader->end;
  if (!expect(reader, '"')) return false;
  for (; *reader->next && *reader->next != '"'; reader->next++) {
    if (*reader->next == '\\' && (!*++reader->next || !strchr("\"\\/", *reader->next)))
      return report_unexpected(reader);
    *reader->end++ = *reader->next;
  }
  *reader->end++ = 0;
  return expect(reader, '"');
}

// A string, a number or a truth value.
static bool read_value(Reader *reader, const char **value) {
  reader->next += strspn(reader->next, " \t\r\n");
  const size_t length = strspn(reader->next, "0123456789+-.Eaeflrstu");
  if (!length) return read_string(reader, value);
  *value = memcpy(reader->end, reader->next, length);
  reader->end[length] = 0;
  reader->end += length + 1;
  reader->next += length;
  if (is_listed("true false", *value)) *value = **value == 't' ? "YES" : "NO";
  return true;
}

static bool read_properties(Reader *reader, Properties *properties) {
  if (!expect(reader, '{')) return false;
  if (accept(reader, '}')) return true;
  do {
    const char *key = NULL, *value = NULL;
    if (!read_string(reader, &key) || !expect(reader, ':') || !read_value(reader, &value))
      return false;
    if (properties->count == 2 * (size_t)MOST_CONFIGURED)
      return report(reader->failure, GIMBAL_INVALID_ARGUMENT,
                    "load_config has more than %d properties for one device", MOST_CONFIGURED);
    set_property(properties, key, value);
  } while (accept(reader, ','));
  return expect(reader, '}');
}

// "GPU" stands for "GPU.1" too, and "AUTO" for "AUTO:GPU,CPU".
static bool names_device(const char *name, const char *device) {
  const size_t length = strlen(name);
  return !strncmp(device, name, length) && strchr(".:", device[length]);
}

static bool read_devices(Reader *reader, const char *device, Properties *properties) {
  if (!expect(reader, '{')) return false;
  if (accept(reader, '}')) return true;
  do {
    const char *name = NULL;
    Properties unused = {0};
    if (!read_string(reader, &name) || !expect(reader, ':') ||
        !read_properties(reader, names_device(name, device) ? properties : &unused))
      return false;
    const char *list = strchr(device, ':');
    if (unused.count && (list ? strstr(list, name) != NULL : !strcmp(device, "AUTO")))
      return report(reader->failure, GIMBAL_UNSUPPORTED,
                    "load_config cannot set the properties of %s within the device_type %s", name,
                    device);
    if (strspn(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZ.0123456789") != strlen(name))
      return report(reader->failure, GIMBAL_INVALID_ARGUMENT,
                    "load_config has \"%s\" in the place of a device, such as CPU", name);
  } while (accept(reader, ','));
  return expect(reader, '}');
}

// On a core of its own, since the process shares the other.
static bool try_properties(const char *device, const Properties *properties,
                           gimbal_failure *failure) {
  ov_core_t *core = NULL;
  char *name = NULL, action[256];
  if (!succeeded(ov.core_create(&core), "start", failure)) return false;
  // A device looks at its properties only once it is loaded.
  ov.core_get_property(core, device, "FULL_DEVICE_NAME", &name);
  ov.free(name);
  bool are_taken = true;
  for (size_t i = 0; are_taken && i < properties->count; i += 2) {
    const char *key = properties->words[i], *value = properties->words[i + 1];
    snprintf(action, sizeof action, "set %s to \"%s\", as load_config asks", key, value);
    are_taken = succeeded(ov.core_set_property(core, device, key, value), action, failure);
  }
  ov.core_free(core);
  if (!are_taken) failure->code = GIMBAL_INVALID_ARGUMENT;
  return are_taken;
}

static bool read_file(const char *path, char *text, gimbal_failure *failure) {
  FILE *file = fopen(path, "r");
  const size_t size = file ? fread(text, 1, LONGEST_CONFIG, file) : 0;
  if (file) fclose(file);
  return (size && size < LONGEST_CONFIG) ||
         report(failure, GIMBAL_INVALID_ARGUMENT,
                "load_config is neither JSON nor a file of under 64 kB that can be read: \"%s\"",
                path);
}

bool load_config(Instance *instance, const char *config, gimbal_failure *failure) {
  const bool is_path = config[strspn(config, " \t\r\n")] != '{';
  // Room for the words, and then for a file's text.
  const size_t room = (is_path ? LONGEST_CONFIG : strlen(config)) + 1;
  char *words = instance->config_words = calloc(2, room);
  if (!words) return report_no_memory(failure);
  if (is_path && !read_file(config, words + room, failure)) return false;
  const char *text = is_path ? words + room : config;
  Reader reader = {.start = text, .next = text, .end = words, .failure = failure};
  if (!read_devices(&reader, instance->device, &instance->configured) || !expect(&reader, 0))
    return false;
  // A list of devices is for OpenVINO to judge when it compiles.
  return strchr(instance->device, ':') ||
         try_properties(instance->device, &instance->configured, failure);
}
