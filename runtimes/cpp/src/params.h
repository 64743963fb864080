#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>

#include "mapped_file.h"
#include "maptools/artifact.h"

namespace maptools::internal {

// The weights, checked and indexed by name. The message must outlive it.
class Params {
 public:
  // `folder` holds the weights file, if the message names one.
  Params(const v1::ModelParams& message, const std::optional<std::filesystem::path>& folder,
         const LoadOptions& options);

  // Null if there is no such param.
  const ParamView* Find(const std::string& name) const;

 private:
  std::string_view MapBlob(const v1::ModelParams& message,
                           const std::optional<std::filesystem::path>& folder);

  std::optional<MappedFile> file_;
  std::unordered_map<std::string_view, ParamView> views_;
};

}  // namespace maptools::internal
