#pragma once

#include "maptools/artifact.h"
#include "maptools/driver.h"
#include "plan.h"

namespace maptools::internal {

// That there is a driver for each chip, and that each can run the artifact.
void CheckDrivers(const Artifact& artifact, const std::vector<Driver*>& drivers);

// Writes one program and its share of the params through a checked driver.
void WriteProgram(const Artifact& artifact, const ChipProgram& program, Driver& driver);

// Reads `size` bytes, at most 8, as a little-endian number.
inline std::uint64_t LittleEndian(const std::byte* bytes, std::size_t size) {
  std::uint64_t value = 0;
  while (size-- > 0) value = value << 8 | std::to_integer<std::uint64_t>(bytes[size]);
  return value;
}

}  // namespace maptools::internal
