// What follows from a config: its sizes, inputs and windows.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "maptools/driver.h"
#include "sizes.h"

namespace maptools::internal {

using Position = std::pair<std::uint32_t, std::uint32_t>;

inline Position PositionOf(const v1::PhysicalTile& tile) { return {tile.x(), tile.y()}; }

// The sizes of a stream.
struct Shape {
  Size images = 0;
  Size height = 0;
  Size width = 0;
  Size channels = 0;

  Size values() const { return Product({images, height, width, channels}); }
  bool Has(const v1::Extent& size) const {
    return height == size.height() && width == size.width();
  }
  bool SamePixels(const Shape& other) const {
    return images == other.images && height == other.height && width == other.width;
  }
  bool operator==(const Shape& other) const {
    return SamePixels(other) && channels == other.channels;
  }
};

inline Shape ShapeOf(const Stream& stream) {
  return {stream.images, stream.height, stream.width, stream.channels};
}

inline Shape ShapeOf(const SumStream& sums) {
  return {sums.images, sums.height, sums.width, sums.channels};
}

inline bool IsCut(const v1::Bridge& bridge) { return bridge.cut() != v1::CUT_KIND_UNSPECIFIED; }

inline bool HasSums(const v1::Bridge& bridge) { return bridge.cut() == v1::CUT_KIND_PARTIAL_SUMS; }

inline Shape ShapeOf(const v1::Bridge& bridge) {
  const v1::ImageView& view = bridge.view();
  return {view.images(), view.shape().height(), view.shape().width(), Width(bridge.channels())};
}

// A stream of zeros, of a shape within the limits.
template <class Values = Stream>
Values MakeStream(const Shape& shape) {
  const auto narrow = [](Size size) { return static_cast<std::uint32_t>(size); };
  return {narrow(shape.images), narrow(shape.height), narrow(shape.width), narrow(shape.channels),
          decltype(Values::values)(shape.values())};
}

// The picture after Pool and before Rsz.
inline const v1::Extent& PooledSize(const v1::OperatorConfig& op) {
  return op.has_pool() ? op.pool().output_size() : op.conv().output_size();
}

// For the height, then the width. Both are 1 without Rsz.
inline std::pair<Size, Size> ResizeScales(const v1::OperatorConfig& op) {
  if (!op.has_resize_scales()) return {1, 1};
  return {op.resize_scales().height(), op.resize_scales().width()};
}

// What an operator emits on `channels` channels, after all its steps.
inline Shape OutputShape(const v1::OperatorConfig& op, Size images, Size channels) {
  const v1::Extent& size = PooledSize(op);
  const auto [taller, wider] = ResizeScales(op);
  return {images, Product({size.height(), taller}), Product({size.width(), wider}), channels};
}

// The merged sums of a cluster that has no region.
inline Shape SumsShape(const v1::TileConfig& root, Size images) {
  const v1::Extent& size = root.op().conv().output_size();
  return {images, size.height(), size.width(), root.xbar_num_ochan()};
}

// Which of `count` things lies at `place`, if they stand `dilation` apart from `start`.
inline std::optional<Size> Undilated(Size place, Size start, Size dilation, Size count) {
  if (place < start || (place - start) % dilation != 0) return std::nullopt;
  const Size index = (place - start) / dilation;
  return index < count ? std::optional(index) : std::nullopt;
}

inline Size Area(const v1::Extent& size) { return Size{size.height()} * size.width(); }

inline Size Rows(const v1::TileConfig& config) {
  Size rows = 0;
  for (const v1::InputRun& run : config.xbar_icfg().runs()) rows += Width(run.channels());
  return rows;
}

inline bool Adds(const v1::OperatorConfig& op) {
  return std::count(op.steps().begin(), op.steps().end(), v1::TILE_STEP_ADD) > 0;
}

// Whether the tile's sums are all that it gives.
inline bool OnlyConvolves(const v1::DeployedTile& tile) {
  return tile.config().op().steps_size() == 1 && !tile.config().has_tqc() &&
         tile.output_channels().empty() && tile.bridge_taps().empty();
}

// A tile's cast inputs, then its gather input.
inline std::vector<const v1::TileInput*> Inputs(const v1::DeployedTile& tile) {
  std::vector<const v1::TileInput*> inputs;
  for (const v1::TileInput& input : tile.cast_inputs()) inputs.push_back(&input);
  if (tile.has_gather_input()) inputs.push_back(&tile.gather_input());
  return inputs;
}

inline Size TableEntries(const v1::TileQuantConfig& tqc) {
  return static_cast<Size>(std::int64_t{tqc.sum_max()} - tqc.sum_min() + 1);
}

// A pool's windows along one axis.
struct PoolAxis {
  std::int64_t input, output, kernel, stride, pad, counted_before, counted_after;

  // The window of output `at` holds the input's pixels First(at) to End(at) - 1.
  std::int64_t First(std::int64_t at) const { return std::max<std::int64_t>(at * stride - pad, 0); }
  std::int64_t End(std::int64_t at) const { return std::min(at * stride - pad + kernel, input); }
  // Its share in an average's divisor.
  std::int64_t Counted(std::int64_t at) const {
    const std::int64_t start = at * stride - pad;
    return std::min(start + kernel, input + counted_after) - std::max(start, -counted_before);
  }
};

inline PoolAxis Vertical(const v1::Pooling& pool) {
  return {pool.input_size().height(),  pool.output_size().height(), pool.kernel_size().height(),
          pool.strides().height(),     pool.pads().top(),           pool.counted_pads().top(),
          pool.counted_pads().bottom()};
}

inline PoolAxis Horizontal(const v1::Pooling& pool) {
  return {pool.input_size().width(),  pool.output_size().width(), pool.kernel_size().width(),
          pool.strides().width(),     pool.pads().left(),         pool.counted_pads().left(),
          pool.counted_pads().right()};
}

// Null if `tqc` has no rescale for that divisor.
inline const v1::Rescale* FindAverage(const v1::TileQuantConfig& tqc, std::int64_t divisor) {
  const auto& list = tqc.average_rescales();
  const auto found = std::partition_point(
      list.begin(), list.end(), [&](const auto& entry) { return entry.divisor() < divisor; });
  return found != list.end() && found->divisor() == divisor ? &found->rescale() : nullptr;
}

}  // namespace maptools::internal
