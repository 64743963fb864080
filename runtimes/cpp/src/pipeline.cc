#include "pipeline.h"

#include <limits>
#include <optional>

#include "maptools/error.h"
#include "shapes.h"

namespace maptools::internal {
namespace {

// Output pixels computed together, so that a column's weights are fetched once for all of them.
constexpr Size kBatch = 16;

// What Act gives, before an average pool has narrowed it to a stream's 8 bits.
struct FeatureMap {
  explicit FeatureMap(const Shape& of) : shape(of), values(of.values()) {}

  const std::int32_t* Pixel(Size image, Size y, Size x) const {
    return &values[((image * shape.height + y) * shape.width + x) * shape.channels];
  }

  Shape shape;
  std::vector<std::int32_t> values;
};

// The input pixel that a place in the padded and dilated map stands for; nothing for a zero.
std::optional<Size> SourcePixel(Size place, Size pad, Size dilation, Size size) {
  if (place < pad || (place - pad) % dilation != 0) return std::nullopt;
  const Size pixel = (place - pad) / dilation;
  return pixel < size ? std::optional(pixel) : std::nullopt;
}

// Writes what the crossbar's rows see for one output pixel, counted over all images.
void FillRows(const ProgrammedTile& tile, Size pixel, std::int16_t* rows) {
  const v1::Convolution& conv = tile.config->op().conv();
  const Size image = pixel / Area(conv.output_size());
  const Size x = pixel % conv.output_size().width();
  const Size y = pixel / conv.output_size().width() % conv.output_size().height();
  for (const v1::InputRun& run : tile.config->xbar_icfg().runs()) {
    const Stream& input = *tile.inputs[run.stream()];
    const Size ky = run.position() / conv.kernel_size().width();
    const Size kx = run.position() % conv.kernel_size().width();
    const auto row = SourcePixel(y * conv.strides().height() + ky * conv.dilation().height(),
                                 conv.pads().top(), conv.input_dilation().height(), input.height);
    const auto column = SourcePixel(x * conv.strides().width() + kx * conv.dilation().width(),
                                    conv.pads().left(), conv.input_dilation().width(), input.width);
    if (row && column) {
      const Size source = (image * input.height + *row) * input.width + *column;
      rows = std::copy_n(&input.values[source * input.channels + run.offset()],
                         Width(run.channels()), rows);
    } else {
      rows = std::fill_n(rows, Width(run.channels()), std::int16_t{0});
    }
  }
}

// Adds a tile's partial sums for `count` pixels from `first` to `sums`, [pixels][columns].
void AddPartialSums(const ProgrammedTile& tile, Size first, Size count, std::int64_t* sums) {
  const Size columns = tile.config->xbar_num_ochan();
  const Size rows = tile.cells.size() / columns;
  // Compilers turn products of 16-bit numbers into vector multiply-adds.
  std::vector<std::int16_t> windows(count * rows), column_weights(rows);
  for (Size pixel = 0; pixel < count; ++pixel)
    FillRows(tile, first + pixel, &windows[pixel * rows]);
  for (Size column = 0; column < columns; ++column) {
    const std::int16_t* weights = column_weights.data();
    std::copy_n(&tile.cells[column * rows], rows, column_weights.data());
    for (Size pixel = 0; pixel < count; ++pixel) {
      const std::int16_t* window = &windows[pixel * rows];
      std::int32_t sum = 0;  // at most 2^16 rows of 2^14 each
      for (Size row = 0; row < rows; ++row) sum += window[row] * weights[row];
      sums[pixel * columns + column] += sum;
    }
  }
}

static_assert((std::int64_t{-3} >> 1) == -2, "a right shift must keep the sign");

std::int64_t RoundedShift(std::int64_t value, std::uint32_t shift) {
  return (value + ((std::int64_t{1} << shift) >> 1)) >> shift;
}

// Bias, Add and Act for one pixel.
void Activate(const ProgrammedTile& root, Size pixel, const std::int64_t* sums,
              Size accumulator_bits, std::int32_t* output) {
  const v1::TileQuantConfig& tqc = root.config->tqc();
  const auto& [bias, table] = root.memory;
  const std::int64_t limit = std::int64_t{1} << (accumulator_bits - 1);
  const Size table_step = table.size() > TableEntries(tqc) ? TableEntries(tqc) : 0;
  const Stream* gather = root.config->has_gather_offset() ? root.inputs.back().get() : nullptr;
  for (Size column = 0; column < root.config->xbar_num_ochan(); ++column) {
    const std::int64_t acc = sums[column] + (bias.empty() ? 0 : bias[column]);
    if (acc < -limit || acc >= limit) {
      throw Error("a sum overflows the accumulator; check the artifact with `maptools verify`");
    }
    const v1::Rescale& rescale = At(tqc.rescales(), column);
    std::int64_t sum = acc * rescale.multiplier();
    if (gather) {
      sum += gather->values[pixel * gather->channels + root.config->gather_offset() + column] *
             std::int64_t{At(tqc.gather_multipliers(), column)};
    }
    sum =
        std::clamp<std::int64_t>(RoundedShift(sum, rescale.shift()), tqc.sum_min(), tqc.sum_max());
    output[column] = table.empty()
                         ? static_cast<std::int32_t>(sum)
                         : table[column * table_step + static_cast<Size>(sum - tqc.sum_min())];
  }
}

// Calls write(image, y, x, the pixel's values) for each pixel of `shape`.
template <class Value, class Write>
void WritePixels(const Shape& shape, Value* values, Write write) {
  for (Size image = 0; image < shape.images; ++image) {
    for (Size y = 0; y < shape.height; ++y) {
      for (Size x = 0; x < shape.width; ++x, values += shape.channels) write(image, y, x, values);
    }
  }
}

FeatureMap Pool(const FeatureMap& input, const v1::Pooling& pool, const v1::TileQuantConfig& tqc) {
  const PoolAxis down = Vertical(pool), across = Horizontal(pool);
  const bool is_max = pool.mode() == v1::POOL_MODE_MAX;
  std::vector<std::int64_t> totals;
  const auto write = [&](Size image, Size out_y, Size out_x, std::int32_t* output) {
    const auto y = static_cast<std::int64_t>(out_y), x = static_cast<std::int64_t>(out_x);
    totals.assign(input.shape.channels, is_max ? std::numeric_limits<std::int32_t>::min() : 0);
    for (std::int64_t row = down.First(y); row < down.End(y); ++row) {
      for (std::int64_t column = across.First(x); column < across.End(x); ++column) {
        const auto* value = input.Pixel(image, static_cast<Size>(row), static_cast<Size>(column));
        for (std::int64_t& total : totals) {
          total = is_max ? std::max<std::int64_t>(total, *value) : total + *value;
          ++value;
        }
      }
    }
    const auto* average = is_max ? nullptr : FindAverage(tqc, down.Counted(y) * across.Counted(x));
    for (std::int64_t total : totals) {
      if (average) {
        total = RoundedShift(total * average->multiplier(), average->shift());
        total = std::clamp<std::int64_t>(total, tqc.output_min(), tqc.output_max());
      }
      *output++ = static_cast<std::int32_t>(total);
    }
  };
  const v1::Extent& size = pool.output_size();
  FeatureMap pooled({input.shape.images, size.height(), size.width(), input.shape.channels});
  WritePixels(pooled.shape, pooled.values.data(), write);
  return pooled;
}

// Rsz, by 1 if the tile has no such step.
Stream Emit(const FeatureMap& input, const Shape& shape) {
  const Size taller = shape.height / input.shape.height, wider = shape.width / input.shape.width;
  Stream stream = MakeStream(shape);
  WritePixels(shape, stream.values.data(), [&](Size image, Size y, Size x, std::int8_t* output) {
    const std::int32_t* pixel = input.Pixel(image, y / taller, x / wider);
    std::transform(pixel, pixel + shape.channels, output,
                   [](std::int32_t value) { return static_cast<std::int8_t>(value); });
  });
  return stream;
}

}  // namespace

Stream RunCluster(const std::vector<ProgrammedTile*>& cluster, Size accumulator_bits) {
  const ProgrammedTile& root = *cluster.front();
  const v1::OperatorConfig& op = root.config->op();
  const v1::Extent& size = op.conv().output_size();
  const Size images = root.inputs.front()->images, columns = root.config->xbar_num_ochan();
  FeatureMap output({images, size.height(), size.width(), columns});
  const Size pixels = images * Area(size);
  std::vector<std::int64_t> sums;
  for (Size first = 0; first < pixels; first += kBatch) {
    const Size count = std::min(kBatch, pixels - first);
    sums.assign(count * columns, 0);
    for (const ProgrammedTile* tile : cluster) AddPartialSums(*tile, first, count, sums.data());
    for (Size pixel = first; pixel < first + count; ++pixel) {
      Activate(root, pixel, &sums[(pixel - first) * columns], accumulator_bits,
               &output.values[pixel * columns]);
    }
  }
  if (op.has_pool()) output = Pool(output, op.pool(), root.config->tqc());
  return Emit(output, OutputShape(op, images, columns));
}

}  // namespace maptools::internal
