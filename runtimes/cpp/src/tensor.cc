#include "maptools/tensor.h"

namespace maptools {

std::size_t ElementSize(v1::DataType type) {
  switch (type) {
    case v1::DATA_TYPE_BOOL:
    case v1::DATA_TYPE_INT8:
    case v1::DATA_TYPE_UINT8:
      return 1;
    case v1::DATA_TYPE_FLOAT16:
    case v1::DATA_TYPE_INT16:
    case v1::DATA_TYPE_UINT16:
      return 2;
    case v1::DATA_TYPE_FLOAT32:
    case v1::DATA_TYPE_INT32:
    case v1::DATA_TYPE_UINT32:
      return 4;
    case v1::DATA_TYPE_FLOAT64:
    case v1::DATA_TYPE_INT64:
    case v1::DATA_TYPE_UINT64:
      return 8;
    default:
      return 0;
  }
}

}  // namespace maptools
