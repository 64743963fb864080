#pragma once

#include "maptools/artifact.h"
#include "maptools/driver.h"

namespace maptools::internal {

// Writes a quantized deployment and its share of the params through the driver.
void Program(const Artifact& artifact, Driver& driver);

// Reads `size` bytes, at most 8, as a little-endian number.
inline std::uint64_t LittleEndian(const std::byte* bytes, std::size_t size) {
  std::uint64_t value = 0;
  while (size-- > 0) value = value << 8 | std::to_integer<std::uint64_t>(bytes[size]);
  return value;
}

}  // namespace maptools::internal
