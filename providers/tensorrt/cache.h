// Files that keep engines and timings from one session to the next.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

// SHA-256, in hexadecimal.
std::string digest_of(std::string_view bytes);

// A file starts with the digests of its key and of its contents. That guards against damage and
// mix-ups, but not against someone who may write to the folder.
class CacheFile {
public:
  CacheFile() = default;
  // `key` is all that the contents depend on. The path is `stem`, the key's digest and `extension`;
  // with an empty stem there is no file.
  CacheFile(const std::string &stem, std::string_view key, const char *extension);

  // Empty unless the file is whole and was written for this key.
  std::string read() const;
  // Replaces the file in one step. If that fails, as on a full disk, the folder stays as it was.
  void write(std::string_view contents) const;

private:
  std::string key_digest;
  std::filesystem::path path;
};
