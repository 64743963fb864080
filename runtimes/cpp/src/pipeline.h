#pragma once

#include <memory>
#include <vector>

#include "maptools/driver.h"
#include "sizes.h"

namespace maptools::internal {

// A tile of the software chip.
struct ProgrammedTile {
  const v1::TileConfig* config = nullptr;
  TileMemory memory;
  std::vector<std::int8_t> cells;  // [columns][rows]
  // The streams that have arrived at its Inputs().
  std::vector<std::shared_ptr<const Stream>> inputs;
};

// Runs Conv on each tile, adds the partial sums, and runs the later steps of the first tile.
// The configs, memories and inputs have been checked against each other.
Stream RunCluster(const std::vector<ProgrammedTile*>& cluster, Size accumulator_bits);

}  // namespace maptools::internal
