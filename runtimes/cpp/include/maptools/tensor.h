#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "maptools/v1/tensor.pb.h"

namespace maptools {

// A tensor on the host: row-major, little-endian, no gaps.
//
// Strings, sequences and optionals pass only between host segments. The host may encode them
// in `data` as it likes.
struct Tensor {
  v1::DataType data_type = v1::DATA_TYPE_UNSPECIFIED;
  std::vector<std::int64_t> shape;
  std::vector<std::byte> data;
};

using Tensors = std::map<std::string, Tensor>;

// The bytes of one element. 0 for strings and for types that this release does not know.
std::size_t ElementSize(v1::DataType type);

}  // namespace maptools
