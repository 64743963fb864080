#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <set>
#include <string>
#include <string_view>

#include "maptools/error.h"
#include "maptools/required_features.h"
#include "maptools/v1/mapping.pb.h"

namespace maptools {

// A constant in the weights. It lives as long as any copy of its Artifact.
struct ParamView {
  const v1::Param* info = nullptr;
  const std::byte* data = nullptr;
  std::size_t size = 0;  // in bytes
};

struct LoadOptions {
  // Without it, a weights file is checked for its size only, and is not read until it is used.
  bool check_digest = true;
  // The required features that the program handles. An artifact with any other is refused.
  std::set<std::string> features = BaseFeatures();
};

// A compiled model and its weights. It never changes; copies are cheap and share the data.
//
// Loading checks the format version, the required features, the weights' digest, and every
// index, offset and size in the params, the HostGraph, the DeviceGraph and the Deployment.
class Artifact {
 public:
  // Opens a .pb file. A weights file beside it is memory-mapped, and must not change meanwhile.
  static Artifact Load(const std::filesystem::path& path, const LoadOptions& options = {});
  // Reads a serialized Mapping that has its weights inside.
  static Artifact FromBytes(std::string_view bytes, const LoadOptions& options = {});

  // The whole message. Stages other than the three below are as parsed, not checked.
  const v1::Mapping& mapping() const;

  // Each of these throws if the artifact lacks the stage.
  const v1::HostGraph& host_graph() const;
  const v1::DeviceGraph& device_graph() const;
  // The bridges, each tile's config and each router's tables.
  const v1::Deployment& deployment() const;

  // How many chips the deployment runs on, and so how many drivers a Runtime needs. At least 1.
  std::size_t chips() const;

  // Throws if there is no such param.
  ParamView param(const std::string& name) const;

 private:
  struct Data;
  explicit Artifact(std::shared_ptr<const Data> data);
  std::shared_ptr<const Data> data_;
};

}  // namespace maptools
