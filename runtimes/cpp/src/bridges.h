// The host's side of a bridge: between a tensor's real numbers and a stream's integers.
#pragma once

#include "maptools/driver.h"
#include "maptools/tensor.h"

namespace maptools::internal {

// `tensor` has the type and the size of the bridge's view.
Stream Quantize(const Tensor& tensor, const v1::Bridge& bridge);

// Fills the bridge's channels of such a tensor. `stream` has the bridge's shape.
void Dequantize(const Stream& stream, const v1::Bridge& bridge, Tensor& tensor);

}  // namespace maptools::internal
