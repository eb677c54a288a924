#include "tensorrt/cache.h"

#include <openssl/evp.h>

#include <cstdio>
#include <fstream>
#include <random>

#include "tensorrt/failure.h"

namespace {

constexpr size_t DIGEST_BYTES = 32, DIGEST_LENGTH = 2 * DIGEST_BYTES;

std::string read_some(std::ifstream &file, size_t count) {
  std::string bytes(count, 0);
  file.read(bytes.data(), static_cast<std::streamsize>(count));
  return bytes;
}

bool write_all(std::FILE *file, std::string_view bytes) {
  return std::fwrite(bytes.data(), 1, bytes.size(), file) == bytes.size();
}

} // namespace

std::string digest_of(std::string_view bytes) {
  unsigned char digest[DIGEST_BYTES];
  if (!EVP_Digest(bytes.data(), bytes.size(), digest, nullptr, EVP_sha256(), nullptr))
    throw Failure(GIMBAL_FAILED, "OpenSSL cannot compute a digest for the cache");
  std::string text;
  for (const unsigned char byte : digest)
    text += {"0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15]};
  return text;
}

CacheFile::CacheFile(const std::string &stem, std::string_view key, const char *extension) {
  if (stem.empty()) return;
  key_digest = digest_of(key);
  path = stem + key_digest + extension;
}

std::string CacheFile::read() const {
  std::error_code error;
  const uintmax_t size = std::filesystem::file_size(path, error); // Only a plain file has one
  if (error || size < 2 * DIGEST_LENGTH) return {};
  std::ifstream file(path, std::ios::binary);
  if (read_some(file, DIGEST_LENGTH) != key_digest) return {};
  const std::string digest = read_some(file, DIGEST_LENGTH);
  std::string contents = read_some(file, size - 2 * DIGEST_LENGTH);
  if (!file || digest_of(contents) != digest) return {};
  return contents;
}

void CacheFile::write(std::string_view contents) const {
  if (path.empty()) return;
  const std::string header = key_digest + digest_of(contents);
  const std::string draft = path.string() + "." + std::to_string(std::random_device()());
  std::FILE *file = std::fopen(draft.c_str(), "wbxe");
  if (!file) return;
  const bool is_written = write_all(file, header) && write_all(file, contents);
  if (std::fclose(file) != 0 || !is_written || std::rename(draft.c_str(), path.c_str()) != 0)
    std::remove(draft.c_str());
}
