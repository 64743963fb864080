// Names for Mapping.required_features. A program and a driver each say which they handle, so that
// a newer library never hands them an artifact that they would misread.
#pragma once

#include <set>
#include <string>

namespace maptools {

// Those of format 1.0, which a program or a driver handles unless it says otherwise.
inline std::set<std::string> BaseFeatures() {
  return {"input_dilation", "multi_stream", "quantized"};
}

// All that this library knows. The set grows with each release, so it suits only a program that
// leaves tiles and routers to a Driver.
inline std::set<std::string> KnownFeatures() {
  std::set<std::string> names = BaseFeatures();
  names.insert({"partial_sums", "physical_array", "programs", "replication", "unsigned_activations",
                "window_packing"});
  return names;
}

}  // namespace maptools
