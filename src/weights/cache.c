// A file is a Header, a Record for each weight, and then their parts. It is never changed once it
// has its name, so any number of processes may map it, and race to replace it.
#include "weights/cache.h"

#include <string.h>

#include "base/map.h"
#include "base/text.h"
#include "source_digest.h"
#include "weights/cache_folder.h"

typedef struct {
  char magic[16];
  Digest owner; // Of the build's sources, the processor and the model
  Digest index; // Of the records
  int64_t count, size;
} Header;

typedef struct {
  Digest key, contents;
  int64_t offsets[MOST_PARTS], sizes[MOST_PARTS]; // An offset of 0 for a part that is absent
  struct PackedTraits traits;
  int32_t unused;
} Record;

typedef struct {
  Digest key;
  Packed packed;
} Entry;

static const char magic[16] = "Gimbal weights\n";

struct Cache {
  const StoreOptions *options;
  const char *path;
  Digest owner, *source_digests;
  bool is_public;  // As the model's files are
  FileStamp stamp; // Of the file that was found, or zeroed
  LIST(Entry *) entries;
  Map by_key;
  int stored; // How many of the entries are in the file
};

static Digest parts_digest(const Cache *cache, const Packed *packed) {
  Digest digest = {0};
  for (int part = 0; part < MOST_PARTS; part++)
    digest = digest_contents(cache->options->pool, cache->options->scratch, digest,
                             packed->parts[part], packed->sizes[part]);
  return digest;
}

void cache_keep(Cache *cache, Digest key, const Packed *packed) {
  if (cache_find(cache, key)) return;
  Arena *scratch = cache->options->scratch;
  Entry *entry = NEW(scratch, Entry);
  *entry = (Entry){key, *packed};
  PUSH(scratch, cache->entries, entry);
  map_set_bytes(&cache->by_key, &entry->key, sizeof key, &entry->packed);
}

const Packed *cache_find(const Cache *cache, Digest key) {
  return map_get_bytes(&cache->by_key, &key, sizeof key);
}

static bool read_record(const Record *record, Bytes file, Packed *packed) {
  *packed = (Packed){.traits = record->traits};
  for (int part = 0; part < MOST_PARTS; part++) {
    const int64_t offset = record->offsets[part], size = packed->sizes[part] = record->sizes[part];
    if (offset < 0 || size < 0 || offset % CACHE_LINE || (size && !offset) ||
        saturating_add(offset, size) > (int64_t)file.size)
      return false;
    if (offset) packed->parts[part] = (void *)(file.data + offset);
  }
  return true;
}

// NULL, or why the file is of no use.
static const char *check_file(const Cache *cache, Bytes file) {
  const Header *header = (const Header *)file.data;
  if (file.size < sizeof *header || memcmp(header->magic, magic, sizeof magic) != 0)
    return "is not one of Gimbal's";
  if (!digest_equal(header->owner, cache->owner)) return "is from another version";
  const Record *records = (const Record *)(header + 1);
  if (header->size != (int64_t)file.size) return "has the wrong length";
  if ((uint64_t)header->count > (file.size - sizeof *header) / sizeof *records ||
      !digest_equal(header->index,
                    digest_bytes(cache->owner, records, header->count * sizeof *records)))
    return "is damaged";
  Digest known;
  const bool is_known =
      cache_recall(cache->options, &cache->stamp, &known) && digest_equal(known, header->index);
  for (int64_t i = 0; i < header->count; i++) {
    Packed packed;
    if (!read_record(&records[i], file, &packed) ||
        (!is_known && !digest_equal(parts_digest(cache, &packed), records[i].contents)))
      return "is damaged";
  }
  if (!is_known) cache_remember(cache->options, &cache->stamp, header->index);
  return NULL;
}

static void read_file(Cache *cache, Arena *arena) {
  Arena *mapping = arena_child(arena);
  arena_set_budget(mapping, NULL);
  Bytes file;
  Status status = file_map_unguarded(mapping, cache->path, &file, &cache->stamp);
  const char *fault = status ? "cannot be opened" : check_file(cache, file);
  if (status) file_stamp(cache->path, &cache->stamp);
  status_free(status);
  if (fault) {
    log_message(cache->options->log, LOG_INFO,
                "the cache file \"%s\" %s, so the weights are packed",
                printable(cache->options->scratch, cache->path), fault);
    arena_free(mapping);
    return;
  }
  const Header *header = (const Header *)file.data;
  const Record *records = (const Record *)(header + 1);
  for (int64_t i = 0; i < header->count; i++) {
    Packed packed;
    read_record(&records[i], file, &packed);
    cache_keep(cache, records[i].key, &packed);
  }
  cache->stored = cache->entries.count;
}

static Digest source_digest(Cache *cache, Bytes source) {
  FileStamp stamp = {0};
  mapping_stamp(source.data, &stamp);
  cache->is_public &= stamp.is_public;
  Digest digest;
  if (cache_recall(cache->options, &stamp, &digest)) return digest;
  digest = digest_contents(cache->options->pool, cache->options->scratch, (Digest){0}, source.data,
                           source.size);
  Status change = mapping_check(source.data);
  if (!change) cache_remember(cache->options, &stamp, digest);
  status_free(change);
  return digest;
}

// The name leaves out the version, so that each replaces the files of the others.
Cache *cache_open(Arena *arena, const StoreOptions *options, Digest seed) {
  Arena *scratch = options->scratch;
  Cache *cache = NEW(scratch, Cache);
  *cache = (Cache){.options = options,
                   .source_digests = NEW_ARRAY(scratch, Digest, options->sources.count),
                   .is_public = true,
                   .by_key = {scratch}};
  for (int i = 0; i < options->sources.count; i++)
    cache->source_digests[i] = source_digest(cache, options->sources.items[i]);
  const Digest name =
      digest_bytes(seed, cache->source_digests, options->sources.count * sizeof(Digest));
  cache->path = cache_weights_path(options, name);
  cache->owner = digest_bytes(name, SOURCE_DIGEST, sizeof SOURCE_DIGEST);
  read_file(cache, arena);
  return cache;
}

Digest cache_source_digest(const Cache *cache, int index) { return cache->source_digests[index]; }

static Header lay_out(const Cache *cache, Record *records) {
  Header header = {.owner = cache->owner, .count = cache->entries.count};
  memcpy(header.magic, magic, sizeof magic);
  header.size = (int64_t)(sizeof header + header.count * sizeof *records);
  for (int i = 0; i < cache->entries.count; i++) {
    const Entry *entry = cache->entries.items[i];
    records[i] =
        (Record){entry->key, parts_digest(cache, &entry->packed), .traits = entry->packed.traits};
    for (int part = 0; part < MOST_PARTS; part++) {
      if (!entry->packed.parts[part]) continue;
      records[i].offsets[part] = round_up(header.size, CACHE_LINE);
      records[i].sizes[part] = entry->packed.sizes[part];
      header.size = records[i].offsets[part] + records[i].sizes[part];
    }
  }
  header.index = digest_bytes(cache->owner, records, header.count * sizeof *records);
  return header;
}

static Status write_file(const Cache *cache, Arena *arena) {
  static const char padding[CACHE_LINE];
  OutputFile *file;
  TRY(cache_create_file(cache->options, arena, cache->path, cache->is_public, &file));
  Record *records = NEW_ARRAY(arena, Record, cache->entries.count);
  const Header header = lay_out(cache, records);
  cache_make_room(cache->options, header.size);
  output_write(file, &header, sizeof header);
  output_write(file, records, header.count * sizeof *records);
  int64_t size = (int64_t)(sizeof header + header.count * sizeof *records);
  for (int i = 0; i < cache->entries.count; i++)
    for (int part = 0; part < MOST_PARTS; part++) {
      if (!records[i].offsets[part]) continue;
      output_write(file, padding, records[i].offsets[part] - size);
      output_write(file, cache->entries.items[i]->packed.parts[part], records[i].sizes[part]);
      size = records[i].offsets[part] + records[i].sizes[part];
    }
  return output_commit(file);
}

// The new file keeps the weights of the old, which sessions with other options have asked for.
void cache_save(Cache *cache) {
  if (cache->entries.count == cache->stored) return;
  FileStamp now;
  const bool is_overtaken = file_stamp(cache->path, &now) &&
                            memcmp(&now.identity, &cache->stamp.identity, sizeof now.identity) != 0;
  if (is_overtaken) return;
  Arena *arena = arena_child(cache->options->scratch);
  Status status = write_file(cache, arena);
  arena_free(arena);
  if (status)
    log_message(cache->options->log, LOG_WARNING, "the weights are not cached: %s",
                status_message(status));
  status_free(status);
}
