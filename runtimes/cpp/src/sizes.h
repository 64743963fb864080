// Arithmetic on sizes that cannot wrap: a result that is too large sticks at the top.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <limits>

namespace maptools::internal {

using Size = std::uint64_t;
constexpr Size kHuge = std::numeric_limits<Size>::max();

inline Size Product(std::initializer_list<Size> factors) {
  Size total = 1;
  for (Size factor : factors) total = factor && total > kHuge / factor ? kHuge : total * factor;
  return total;
}

inline Size Sum(std::initializer_list<Size> terms) {
  Size total = 0;
  for (Size term : terms) total = total > kHuge - term ? kHuge : total + term;
  return total;
}

// The elements of a shape that has no negative size.
template <class Sizes>
Size Elements(const Sizes& sizes) {
  Size total = 1;
  for (auto size : sizes) total = Product({total, static_cast<Size>(size)});
  return total;
}

// The entries of a list. Protobuf counts them in an int.
template <class List>
Size Count(const List& list) {
  return static_cast<Size>(list.size());
}

// The width of a ChannelRange or an OutputChannelConfig that has been checked.
template <class Range>
std::uint32_t Width(const Range& range) {
  return range.end() - range.first();
}

// An entry of a repeated field, by an index that has been checked.
template <class List>
const auto& At(const List& list, Size index) {
  return list.Get(static_cast<int>(index));
}

}  // namespace maptools::internal
