#include "pipeline.h"

#include <limits>
#include <optional>

#include "maptools/error.h"
#include "readings.h"

namespace maptools::internal {
namespace {

// Crossbar reads computed together, so that a column's weights are fetched once for all of them.
constexpr Size kBatch = 16;

// What Act gives, before an average pool has narrowed it to a stream's 8 bits.
struct FeatureMap {
  FeatureMap(Size image_count, const Rect& rect, Size channel_count)
      : images(image_count),
        pixels(rect),
        channels(channel_count),
        values(images * pixels.area() * channels) {}

  std::int32_t* Pixel(Size image, Size y, Size x) {
    return &values[pixels.Place(image, y, x) * channels];
  }

  Size images;
  Rect pixels;
  Size channels;
  std::vector<std::int32_t> values;
};

// The first pixel of a pack, in Conv's output.
struct PackStart {
  Size image, y, x;
};

// A tile while its cluster runs.
struct RunningTile {
  const ProgrammedTile* tile;
  Rect read;
  std::vector<Patch> inputs;
  std::vector<std::pair<Size, Size>> offsets;  // of each run, in the packed window
};

// Joins parts `first` to `end - 1`, which hold just the pixels `needed`.
Patch Assemble(const ProgrammedTile& tile, Size first, Size end, const Rect& needed) {
  if (end - first == 1) return tile.arrived[first];
  const Stream& any = *tile.arrived[first].stream;
  Stream joined = MakeStream({any.images, needed.rows.size(), needed.columns.size(), any.channels});
  for (Size part = first; part < end; ++part) {
    tile.parts[part].pixels.ForEach(any.images, [&](Size image, Size y, Size x) {
      std::copy_n(tile.arrived[part].Pixel(image, y, x), any.channels,
                  &joined.values[needed.Place(image, y, x) * any.channels]);
    });
  }
  return {std::make_shared<const Stream>(std::move(joined)), needed};
}

RunningTile Start(const ProgrammedTile& tile, const v1::TileConfig& root) {
  RunningTile running{&tile, ReadRect(tile.config->op().conv(), root), {}, {}};
  for (Size first = 0, end = 0; first < tile.parts.size(); first = end) {
    while (end < tile.parts.size() && tile.parts[end].input == tile.parts[first].input) ++end;
    const bool is_gather = tile.config->has_gather_offset() && end == tile.parts.size();
    const Rect needed = is_gather ? SummedRect(root) : running.read;
    running.inputs.push_back(Assemble(tile, first, end, needed));
  }
  const Pack pack(*tile.config);
  for (const v1::InputRun& run : tile.config->xbar_icfg().runs()) {
    running.offsets.push_back(pack.Offsets(run.position()));
  }
  return running;
}

// The input pixel that a place in the padded and dilated map stands for; nothing for a zero.
std::optional<Size> SourcePixel(Size place, Size pad, Size dilation, const Span& read) {
  const std::optional<Size> pixel = Undilated(place, pad, dilation, read.end);
  return pixel >= read.first ? pixel : std::nullopt;
}

// Writes what the crossbar's rows see for one pack.
void FillRows(const RunningTile& running, const PackStart& start, std::int16_t* rows) {
  const v1::TileConfig& config = *running.tile->config;
  const v1::Convolution& conv = config.op().conv();
  const auto read = [is_unsigned = running.tile->has_unsigned_casts](std::int8_t byte) {
    return FromByte(byte, is_unsigned);
  };
  auto offset = running.offsets.begin();
  for (const v1::InputRun& run : config.xbar_icfg().runs()) {
    const auto [down, across] = *offset++;
    const auto y = SourcePixel(start.y * conv.strides().height() + down, conv.pads().top(),
                               conv.input_dilation().height(), running.read.rows);
    const auto x = SourcePixel(start.x * conv.strides().width() + across, conv.pads().left(),
                               conv.input_dilation().width(), running.read.columns);
    if (y && x) {
      const auto* bytes = running.inputs[run.stream()].Pixel(start.image, *y, *x) + run.offset();
      rows = std::transform(bytes, bytes + Width(run.channels()), rows, read);
    } else {
      rows = std::fill_n(rows, Width(run.channels()), std::int16_t{0});
    }
  }
}

// Adds a tile's partial sums for these packs to `sums`, [packs][the crossbar's columns].
void AddPartialSums(const RunningTile& running, const std::vector<PackStart>& packs,
                    std::int64_t* sums) {
  const ProgrammedTile& tile = *running.tile;
  const Size count = packs.size(), columns = CrossbarColumns(*tile.config);
  const Size rows = tile.cells.size() / columns;
  // Compilers turn products of 16-bit numbers into vector multiply-adds.
  std::vector<std::int16_t> windows(count * rows), column_weights(rows);
  for (Size pack = 0; pack < count; ++pack) FillRows(running, packs[pack], &windows[pack * rows]);
  for (Size column = 0; column < columns; ++column) {
    const std::int16_t* weights = column_weights.data();
    std::copy_n(&tile.cells[column * rows], rows, column_weights.data());
    for (Size pack = 0; pack < count; ++pack) {
      const std::int16_t* window = &windows[pack * rows];
      std::int32_t sum = 0;  // at most 2^16 rows of less than 2^15 each
      for (Size row = 0; row < rows; ++row) sum += window[row] * weights[row];
      sums[pack * columns + column] += sum;
    }
  }
}

static_assert((std::int64_t{-3} >> 1) == -2, "a right shift must keep the sign");

std::int64_t RoundedShift(std::int64_t value, std::uint32_t shift) {
  return (value + ((std::int64_t{1} << shift) >> 1)) >> shift;
}

void CheckAccumulator(std::int64_t sum, Size bits) {
  const std::int64_t limit = std::int64_t{1} << (bits - 1);
  if (sum >= -limit && sum < limit) return;
  throw Error("a sum overflows the accumulator; check the artifact with `maptools verify`");
}

// Bias, Add and Act for one pixel. `gather` has that pixel of the gather input, if the tile adds.
void Activate(const ProgrammedTile& root, const std::int64_t* sums, const std::int8_t* gather,
              Size accumulator_bits, std::int32_t* output) {
  const v1::TileQuantConfig& tqc = root.config->tqc();
  const auto& [bias, table] = root.memory;
  const Size table_step = table.size() > TableEntries(tqc) ? TableEntries(tqc) : 0;
  for (Size column = 0; column < root.config->xbar_num_ochan(); ++column) {
    const std::int64_t acc = sums[column] + (bias.empty() ? 0 : bias[column]);
    CheckAccumulator(acc, accumulator_bits);
    const v1::Rescale& rescale = At(tqc.rescales(), column);
    std::int64_t sum = acc * rescale.multiplier();
    if (gather) {
      sum += FromByte(gather[root.config->gather_offset() + column], root.has_unsigned_gather) *
             std::int64_t{At(tqc.gather_multipliers(), column)};
    }
    sum =
        std::clamp<std::int64_t>(RoundedShift(sum, rescale.shift()), tqc.sum_min(), tqc.sum_max());
    output[column] =
        table.empty()
            ? static_cast<std::int32_t>(sum)
            : FromByte(table[column * table_step + static_cast<Size>(sum - tqc.sum_min())],
                       root.has_unsigned_table);
  }
}

// Conv and the merge. finish(sums, gather, output) makes each pixel, as Activate does.
template <class Finish>
FeatureMap Convolve(const std::vector<ProgrammedTile*>& cluster, Finish finish) {
  const ProgrammedTile& root = *cluster.front();
  std::vector<RunningTile> tiles;
  for (const ProgrammedTile* tile : cluster) tiles.push_back(Start(*tile, *root.config));
  const Patch* gather = root.config->has_gather_offset() ? &tiles.front().inputs.back() : nullptr;
  const Rect summed = SummedRect(*root.config);
  const Pack pack(*root.config);
  FeatureMap output(root.arrived.front().stream->images, summed, root.config->xbar_num_ochan());

  std::vector<PackStart> packs;
  std::vector<std::int64_t> sums;
  const auto finish_batch = [&] {
    sums.assign(packs.size() * pack.pixels() * output.channels, 0);
    for (const RunningTile& tile : tiles) AddPartialSums(tile, packs, sums.data());
    std::int64_t* next = sums.data();
    for (const PackStart& start : packs) {
      for (Size pixel = 0; pixel < pack.pixels(); ++pixel, next += output.channels) {
        const Size y = start.y + pixel / pack.across.pixels;
        const Size x = start.x + pixel % pack.across.pixels;
        if (y >= summed.rows.end || x >= summed.columns.end) continue;
        if (root.earlier_sums) {
          const Size first = summed.Place(start.image, y, x) * output.channels;
          for (Size column = 0; column < output.channels; ++column) {
            next[column] += root.earlier_sums->values[first + column];
          }
        }
        finish(next, gather ? gather->Pixel(start.image, y, x) : nullptr,
               output.Pixel(start.image, y, x));
      }
    }
    packs.clear();
  };
  const Rect grid{{0, pack.down.Packs(summed.rows)}, {0, pack.across.Packs(summed.columns)}};
  grid.ForEach(output.images, [&](Size image, Size row, Size column) {
    if (packs.size() == kBatch) finish_batch();
    packs.push_back({image, summed.rows.first + row * pack.down.pixels,
                     summed.columns.first + column * pack.across.pixels});
  });
  finish_batch();
  return output;
}

FeatureMap Pool(FeatureMap input, const v1::TileConfig& root) {
  const v1::Pooling& pool = root.op().pool();
  const v1::TileQuantConfig& tqc = root.tqc();
  const PoolAxis down = Vertical(pool), across = Horizontal(pool);
  const bool is_max = pool.mode() == v1::POOL_MODE_MAX;
  std::vector<std::int64_t> totals;
  FeatureMap pooled(input.images, Region(root), input.channels);
  pooled.pixels.ForEach(input.images, [&](Size image, Size out_y, Size out_x) {
    std::int32_t* output = pooled.Pixel(image, out_y, out_x);
    const auto y = static_cast<std::int64_t>(out_y), x = static_cast<std::int64_t>(out_x);
    totals.assign(input.channels, is_max ? std::numeric_limits<std::int32_t>::min() : 0);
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
  });
  return pooled;
}

// Rsz, by 1 if the tile has no such step.
Patch Emit(FeatureMap input, const v1::TileConfig& root) {
  const std::pair<Size, Size> scales = ResizeScales(root.op());
  const Rect sent = SentRect(root);
  Stream stream = MakeStream({input.images, sent.rows.size(), sent.columns.size(), input.channels});
  std::int8_t* output = stream.values.data();
  sent.ForEach(input.images, [&](Size image, Size y, Size x) {
    const std::int32_t* pixel = input.Pixel(image, y / scales.first, x / scales.second);
    output = std::transform(pixel, pixel + input.channels, output, ToByte);
  });
  return {std::make_shared<const Stream>(std::move(stream)), sent};
}

}  // namespace

Patch RunCluster(const std::vector<ProgrammedTile*>& cluster, Size accumulator_bits) {
  const v1::TileConfig& root = *cluster.front()->config;
  FeatureMap output = Convolve(cluster, [&](const auto* sums, const auto* gather, auto* pixel) {
    Activate(*cluster.front(), sums, gather, accumulator_bits, pixel);
  });
  if (root.op().has_pool()) output = Pool(std::move(output), root);
  return Emit(std::move(output), root);
}

SumStream RunPiece(const std::vector<ProgrammedTile*>& cluster, Size accumulator_bits) {
  const v1::TileConfig& root = *cluster.front()->config;
  FeatureMap merged = Convolve(cluster, [&](const auto* sums, const auto*, auto* pixel) {
    for (Size column = 0; column < root.xbar_num_ochan(); ++column) {
      CheckAccumulator(sums[column], accumulator_bits);
      pixel[column] = static_cast<std::int32_t>(sums[column]);
    }
  });
  const v1::Extent& size = root.op().conv().output_size();
  return {static_cast<std::uint32_t>(merged.images), size.height(), size.width(),
          root.xbar_num_ochan(), std::move(merged.values)};
}

}  // namespace maptools::internal
