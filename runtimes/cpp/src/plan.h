#pragma once

#include <map>
#include <string_view>
#include <vector>

#include "maptools/artifact.h"
#include "sizes.h"

namespace maptools::internal {

// Every chip has a program in the first phase, so those count them. At least 1.
Size Chips(const v1::Deployment& deployment);

// What a chip holds at one time.
struct ChipProgram {
  std::vector<const v1::DeployedTile*> tiles;
  std::vector<const v1::Router*> routers;
};

struct DeviceSegment {
  Size program = 0;
  std::vector<const v1::Bridge*> sent, received;
};

// An entry of the schedule.
struct Step {
  const v1::Segment* segment;
  // The tensors that nothing needs after it.
  std::vector<std::string_view> spent;
};

// A deployment sorted once, so that no program or step costs a search of the whole. It points into
// the artifact.
struct Plan {
  explicit Plan(const Artifact& artifact);

  std::vector<ChipProgram> programs;
  std::map<std::uint32_t, DeviceSegment> segments;  // those that have bridges
  std::vector<std::vector<Step>> phases;
};

}  // namespace maptools::internal
