#include "params.h"

#include <openssl/evp.h>

#include <algorithm>
#include <array>

#include "field.h"
#include "maptools/tensor.h"
#include "size_limits.h"

namespace maptools::internal {
namespace {

constexpr Size kAlignment = 64;
constexpr std::string_view kHexDigits = "0123456789abcdef";

std::string Sha256(std::string_view bytes) {
  std::array<unsigned char, 32> digest{};
  if (!EVP_Digest(bytes.data(), bytes.size(), digest.data(), nullptr, EVP_sha256(), nullptr)) {
    throw Error("OpenSSL cannot compute SHA-256; check its configuration");
  }
  std::string hex;
  for (unsigned byte : digest) hex += {kHexDigits[byte >> 4], kHexDigits[byte & 15]};
  return hex;
}

ParamView View(const v1::Param& param, std::string_view blob, const Field& at) {
  at.Within("shape", Count(param.shape()), 0, kMaxTensorRank);
  Size extent = 1;  // an empty axis must not hide an enormous one
  for (Size size : param.shape()) extent = Product({extent, std::max<Size>(size, 1)});
  at.Within("shape", extent, 1, kMaxTensorElements);
  at.Require(ElementSize(param.data_type()) > 0, "data_type",
             "is not a type that a param can have");
  const Size size = Elements(param.shape()) * ElementSize(param.data_type());
  at.Require(param.offset() % kAlignment == 0, "offset", "is not a multiple of 64");
  at.Require(Sum({param.offset(), size}) <= blob.size(), "", "reaches past the weights' end");
  return {&param, reinterpret_cast<const std::byte*>(blob.data()) + param.offset(), size};
}

}  // namespace

Params::Params(const v1::ModelParams& message, const std::optional<std::filesystem::path>& folder,
               const LoadOptions& options) {
  const Field at("params");
  const std::string& digest = message.sha256();
  at.Require(digest.size() == 64 && digest.find_first_not_of(kHexDigits) == std::string::npos,
             "sha256", "is not a SHA-256 digest");
  at.Require(message.has_inline_data() || message.has_file_name() || message.size() == 0, "",
             "has no weights; get the whole artifact");
  const std::string_view blob =
      message.has_file_name() ? MapBlob(message, folder) : message.inline_data();
  if (blob.size() != message.size()) {
    at.Fail("size", "is " + std::to_string(message.size()) + ", but the weights have " +
                        std::to_string(blob.size()) + " bytes");
  }
  if (options.check_digest || !file_) {
    at.Require(Sha256(blob) == digest, "sha256", "does not match the weights; they were altered");
  }
  for (const v1::Param& param : message.tensors()) {
    const Field entry = at.Item("tensors", views_.size());
    const bool is_new = views_.emplace(param.name(), View(param, blob, entry)).second;
    entry.Require(is_new, "name", "is the name of another param too");
  }
}

std::string_view Params::MapBlob(const v1::ModelParams& message,
                                 const std::optional<std::filesystem::path>& folder) {
  const Field at("params.file_name");
  const std::string name = message.sha256() + ".weights";
  if (message.file_name() != name) at.Fail("", "must be " + name);
  at.Require(folder.has_value(), "", "puts the weights in a file; load the artifact by its path");
  try {
    return file_.emplace(*folder / name).bytes();
  } catch (const Error& error) {
    at.Fail("", "is " + name + ": " + error.what() + "; keep that file beside the artifact");
  }
}

const ParamView* Params::Find(const std::string& name) const {
  const auto found = views_.find(name);
  return found == views_.end() ? nullptr : &found->second;
}

}  // namespace maptools::internal
