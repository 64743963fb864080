#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "maptools/driver.h"
#include "regions.h"

namespace maptools::internal {

// A stream, and the pixels of the whole picture that it has.
struct Patch {
  std::shared_ptr<const Stream> stream;
  Rect pixels;

  const std::int8_t* Pixel(Size image, Size y, Size x) const {
    return &stream->values[pixels.Place(image, y, x) * stream->channels];
  }
};

// A tile of the software chip.
struct ProgrammedTile {
  const v1::TileConfig* config = nullptr;
  TileMemory memory;
  std::vector<std::int8_t> cells;  // [columns][rows]
  std::vector<Part> parts;
  // What has arrived for each part. It may have more pixels than the part takes.
  std::vector<Patch> arrived;
  // What has arrived for `sums_input`.
  std::optional<SumStream> earlier_sums;
  // How it reads the bytes of its cast inputs, of its gather input and of its table.
  bool has_unsigned_casts = false, has_unsigned_gather = false, has_unsigned_table = false;
};

// Runs Conv on each tile, adds the partial sums, and runs the later steps of the first tile.
// The configs, memories and inputs have been checked against each other.
Patch RunCluster(const std::vector<ProgrammedTile*>& cluster, Size accumulator_bits);

// The same for a root with a `sums_output`, which has no later steps.
SumStream RunPiece(const std::vector<ProgrammedTile*>& cluster, Size accumulator_bits);

}  // namespace maptools::internal
