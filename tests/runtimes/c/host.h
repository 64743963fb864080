// The loader on the host, with files in memory, OpenSSL's SHA-256 and a workspace of an exact size.
#pragma once

#include <openssl/evp.h>

#include <filesystem>
#include <fstream>
#include <memory>
#include <sstream>

#include "recorder.h"

inline std::optional<std::string> Content(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) return std::nullopt;
  std::ostringstream bytes;
  bytes << file.rdbuf();
  return bytes.str();
}

struct Host {
  explicit Host(const std::filesystem::path& path)
      : folder(path.parent_path()), artifact(Content(path).value()), size(artifact.size()) {}
  ~Host() { EVP_MD_CTX_free(sha); }

  std::filesystem::path folder;
  std::string artifact, weights;
  size_t size;  // of the artifact, as the loader is told
  uint32_t features = MTL_KNOWN_FEATURES;
  const uint8_t* artifact_sha256 = nullptr;
  // Counts the calls for reading and hashing.
  long calls = 0, failing_call = -1;
  mtl_loader loader;

  mtl_status Open(size_t workspace_size, size_t misalignment = 0) {
    workspace_.reset(new char[misalignment + workspace_size]);
    mtl_options options{};
    options.artifact = {Read<&Host::artifact>, this, size};
    options.open_weights = OpenWeights;
    options.context = this;
    options.sha256 = {Begin, Update, Finish, this};
    options.artifact_sha256 = artifact_sha256;
    options.features = features;
    options.workspace = workspace_.get() + misalignment;
    options.workspace_size = workspace_size;
    return mtl_open(&loader, &options);
  }

  // With the least workspace, and so with the smallest pieces.
  mtl_status OpenTightly() {
    return Open(0) == MTL_ERROR_WORKSPACE ? Open(loader.workspace_needed) : loader.error.status;
  }

 private:
  static Host& Of(void* context) { return *static_cast<Host*>(context); }
  bool Fails() { return calls++ == failing_call; }

  template <std::string Host::*file>
  static int Read(void* context, uint32_t offset, void* bytes, uint32_t count) {
    Host& host = Of(context);
    const size_t size = file == &Host::artifact ? host.size : host.weights.size();
    EXPECT(count > 0 && size_t{offset} + count <= size);
    if (host.Fails()) return std::memset(bytes, 0xee, count), 1;
    std::memcpy(bytes, (host.*file).data() + offset, count);
    return 0;
  }

  static int OpenWeights(void* context, const char* name, mtl_file* file) {
    Host& host = Of(context);
    EXPECT(std::strspn(name, "0123456789abcdef") == 64 && !std::strcmp(name + 64, ".weights"));
    auto content = Content(host.folder / name);
    if (!content || host.Fails()) return 1;
    host.weights = std::move(*content);
    *file = {Read<&Host::weights>, context, host.weights.size()};
    return 0;
  }

  static int Begin(void* context) {
    Of(context).hashed_ = 0;
    return Of(context).Fails() || !EVP_DigestInit(Of(context).sha, EVP_sha256());
  }

  static int Update(void* context, const void* bytes, uint32_t count) {
    EXPECT(Of(context).hashed_ % 64 == 0 && reinterpret_cast<uintptr_t>(bytes) % 4 == 0);
    Of(context).hashed_ += count;
    return Of(context).Fails() || !EVP_DigestUpdate(Of(context).sha, bytes, count);
  }

  static int Finish(void* context, uint8_t* digest) {
    return Of(context).Fails() || !EVP_DigestFinal(Of(context).sha, digest, nullptr);
  }

  EVP_MD_CTX* sha = EVP_MD_CTX_new();
  size_t hashed_ = 0;
  std::unique_ptr<char[]> workspace_;
};
