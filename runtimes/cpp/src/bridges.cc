#include "bridges.h"

#include <cmath>
#include <cstring>
#include <limits>

#include "field.h"
#include "maptools/error.h"
#include "program.h"
#include "readings.h"
#include "shapes.h"

namespace maptools::internal {
namespace {

static_assert(std::numeric_limits<float>::is_iec559 && std::numeric_limits<double>::is_iec559);
constexpr float kInfinity = std::numeric_limits<float>::infinity();

template <class To, class From>
To BitCast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

float FromHalf(std::uint64_t bits) {
  const int exponent = static_cast<int>(bits >> 10 & 31), fraction = static_cast<int>(bits & 1023);
  float magnitude = fraction ? std::numeric_limits<float>::quiet_NaN() : kInfinity;
  if (exponent < 31) {
    const int steps = exponent ? fraction + 1024 : fraction;
    magnitude = std::ldexp(static_cast<float>(steps), std::max(exponent, 1) - 25);
  }
  return bits >> 15 ? -magnitude : magnitude;
}

// Rounds to nearest, ties to even. `value` is not NaN.
std::uint64_t ToHalf(float value) {
  const std::uint64_t sign = std::signbit(value) ? 0x8000 : 0;
  const float magnitude = std::min(std::fabs(value), 65536.0f);  // which encodes as infinity
  const int exponent = std::ilogb(std::max(magnitude, 0x1p-14f));
  // A fraction that rounds up to the next power of two carries into the exponent.
  const auto steps = static_cast<int>(std::nearbyint(std::ldexp(magnitude, 10 - exponent)));
  return sign | static_cast<std::uint64_t>((exponent + 14) * 1024 + steps);
}

float ReadReal(const Tensor& tensor, Size index) {
  const Size size = ElementSize(tensor.data_type);
  const std::uint64_t bits = LittleEndian(&tensor.data[index * size], size);
  if (size == 2) return FromHalf(bits);
  if (size == 4) return BitCast<float>(static_cast<std::uint32_t>(bits));
  return static_cast<float>(BitCast<double>(bits));
}

void WriteReal(Tensor& tensor, Size index, float value) {
  const Size size = ElementSize(tensor.data_type);
  std::uint64_t bits = size == 2   ? ToHalf(value)
                       : size == 4 ? BitCast<std::uint32_t>(value)
                                   : BitCast<std::uint64_t>(static_cast<double>(value));
  for (Size at = 0; at < size; ++at, bits >>= 8) {
    tensor.data[index * size + at] = static_cast<std::byte>(bits & 255);
  }
}

// Calls visit(index in the stream, index in the tensor, scale) for each value on the bridge.
template <class Visit>
void ForEachValue(const v1::Bridge& bridge, Visit visit) {
  const Shape shape = ShapeOf(bridge);
  const Size pixels = shape.height * shape.width, all = bridge.view().shape().channels();
  const bool is_planar = bridge.view().order() == v1::ELEMENT_ORDER_CHANNELS_FIRST;
  const auto& scales = bridge.quant().scales();
  Size next = 0;
  for (Size image = 0; image < shape.images; ++image) {
    for (Size pixel = 0; pixel < pixels; ++pixel) {
      for (Size carried = 0; carried < shape.channels; ++carried) {
        const Size channel = bridge.channels().first() + carried;
        const Size within = is_planar ? channel * pixels + pixel : pixel * all + channel;
        visit(next++, image * pixels * all + within, At(scales, scales.size() > 1 ? carried : 0));
      }
    }
  }
}

}  // namespace

Stream Quantize(const Tensor& tensor, const v1::Bridge& bridge) {
  Stream stream = ZeroStream(bridge);
  const auto least = static_cast<float>(bridge.quant().min());
  const auto most = static_cast<float>(bridge.quant().max());
  ForEachValue(bridge, [&](Size to, Size from, float scale) {
    const float steps = std::nearbyint(ReadReal(tensor, from) / scale);
    if (std::isnan(steps)) {
      throw Error("the tensor " + Quoted(bridge.view().tensor().name()) +
                  " holds NaN, for which there is no integer");
    }
    stream.values[to] = ToByte(static_cast<std::int32_t>(std::clamp(steps, least, most)));
  });
  return stream;
}

void Dequantize(const Stream& stream, const v1::Bridge& bridge, Tensor& tensor) {
  const bool is_unsigned = RangeOf(bridge.quant()).IsUnsigned(8);
  ForEachValue(bridge, [&](Size from, Size to, float scale) {
    WriteReal(tensor, to, static_cast<float>(FromByte(stream.values[from], is_unsigned)) * scale);
  });
}

}  // namespace maptools::internal

maptools::Stream maptools::ZeroStream(const v1::Bridge& bridge) {
  return internal::MakeStream(internal::ShapeOf(bridge));
}

maptools::SumStream maptools::ZeroSums(const v1::Bridge& bridge) {
  return internal::MakeStream<SumStream>(internal::ShapeOf(bridge));
}
