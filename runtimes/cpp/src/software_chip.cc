#include "maptools/software_chip.h"

#include <map>
#include <utility>

#include "checks.h"
#include "cost.h"
#include "pipeline.h"
#include "size_limits.h"
#include "wiring.h"

namespace maptools {

using namespace internal;

class SoftwareChip::State {
 public:
  State(const ChipBudget& budget, v1::Deployment empty_chip)
      : budget_(budget), program_(std::move(empty_chip)) {
    CheckChip(program_, at_);
  }

  void WriteTile(const v1::DeployedTile& tile, TileMemory memory) {
    RequireUnlinked();
    const Field at = at_.Item("tiles", tiles_.size());
    at_.Within("tiles", tiles_.size() + 1, 1, kMaxTiles);
    CheckTile(tile, program_, at);
    const v1::TileConfig& config = tile.config();
    const Size columns = config.xbar_num_ochan();
    const Size entries = config.tqc().has_table() ? TableEntries(config.tqc()) : 0;
    at.Equal("bias", memory.bias.size(), config.op().has_bias() ? columns : 0);
    if (memory.table.size() != entries) at.Equal("table", memory.table.size(), columns * entries);
    cost_.AddMemory(config, memory);
    // What any other tile computes depends on its root, which the routers have yet to name.
    if (config.has_tqc() || tile.has_sums_output()) {
      CheckSentPixels(tile, at);
      cost_.AddRoot(tile);
    }
    cost_.Check(budget_, 1);
    const bool is_new = tile_at_.emplace(PositionOf(tile.position()), tiles_.size()).second;
    at.Require(is_new, "position", "holds another tile too");
    const v1::DeployedTile& kept = *program_.add_tiles() = tile;
    tiles_.push_back({&kept.config(),
                      std::move(memory),
                      {},
                      Parts(kept),
                      {},
                      {},
                      kept.cast_inputs(0).is_unsigned(),
                      kept.gather_input().is_unsigned(),
                      IsUnsigned(RangeOf(config.tqc()), program_)});
  }

  void WriteRouter(const v1::Router& router) {
    RequireUnlinked();
    *program_.add_routers() = router;
  }

  void WriteCrossbar(const v1::PhysicalTile& position, const CrossbarCells& cells) {
    const auto found = tile_at_.find(PositionOf(position));
    at_.Require(found != tile_at_.end(), "", "got a crossbar before its tile");
    ProgrammedTile& tile = tiles_[found->second];
    const Size rows = Rows(*tile.config), columns = CrossbarColumns(*tile.config);
    at_.Item("tiles", found->second)
        .Require(cells.rows == rows && cells.columns == columns &&
                     cells.weights.size() == rows * columns,
                 "", "got a crossbar of another size than its config's");
    tile.cells.resize(rows * columns);
    for (Size row = 0; row < rows; ++row) {
      for (Size column = 0; column < columns; ++column) {
        tile.cells[column * rows + row] = cells.weights[row * columns + column];
      }
    }
  }

  void Send(std::uint32_t bridge, Stream stream) {
    if (!is_linked_) Link();
    const Field at = at_.Item("bridges", bridge);
    const Size values = stream.values.size();
    at.Require(values > 0 && values == ShapeOf(stream).values(), "",
               "got a stream whose values do not fill its shape");
    const auto readers = inboxes_.find(bridge);
    if (readers == inboxes_.end()) return;
    cost_.held_bytes += values - std::exchange(readers->second.last_size, values);
    cost_.Check(budget_, stream.images);
    const Rect pixels = Whole(ShapeOf(stream));
    Deliver(readers->second.inputs, {std::make_shared<const Stream>(std::move(stream)), pixels});
    FireAll();
  }

  void SendSums(std::uint32_t bridge, SumStream sums) {
    if (!is_linked_) Link();
    const Field at = at_.Item("bridges", bridge);
    const auto found = sum_inboxes_.find(bridge);
    at.Require(found != sum_inboxes_.end(), "", "got partial sums that no root takes");
    auto& [root, last_size] = found->second;
    const Shape shape = SumsShape(*tiles_[root].config, sums.images);
    at.Require(ShapeOf(sums) == shape && sums.values.size() == shape.values(), "",
               "got partial sums of another shape than its root's");
    at.Require(!tiles_[root].earlier_sums, "", "got partial sums before it used the last ones");
    const Size bytes = 4 * sums.values.size();
    cost_.held_bytes += bytes - std::exchange(last_size, bytes);
    cost_.Check(budget_, sums.images);
    tiles_[root].earlier_sums = std::move(sums);
    if (--clusters_[root].missing_parts == 0) ready_.push_back(root);
    FireAll();
  }

  SumStream ReceiveSums(std::uint32_t bridge) {
    const auto found = sum_outboxes_.find(bridge);
    at_.Item("bridges", bridge)
        .Require(found != sum_outboxes_.end() && found->second, "",
                 "has no partial sums to receive; send all bridges of its segment first");
    return *std::exchange(found->second, std::nullopt);
  }

  Stream Receive(std::uint32_t bridge) {
    const auto found = outboxes_.find(bridge);
    at_.Item("bridges", bridge)
        .Require(found != outboxes_.end() && found->second.arrived == found->second.taps.size(), "",
                 "has nothing to receive; send all bridges of its segment first");
    found->second.arrived = 0;
    return std::exchange(found->second.stream, {});
  }

 private:
  struct Input {
    Size root, tile, part;
  };
  struct Cluster {
    std::vector<Input> readers;
    Size missing_parts = 0;
  };
  struct Inbox {
    std::vector<Input> inputs;
    Size last_size = 0;
  };
  struct SumInbox {
    Size root, last_size;
  };
  struct Outbox {
    std::vector<Block> taps;  // what each fills
    Shape image;
    Size arrived = 0;
    Stream stream;
  };

  const v1::DeployedTile& Config(Size tile) const { return At(program_.tiles(), tile); }

  void RequireUnlinked() const { at_.Require(!is_linked_, "", "is running; reset it first"); }

  // Works out from the programmed tables where each stream goes.
  void Link() {
    wiring_ = FollowRouters(program_, at_);
    clusters_.resize(tiles_.size());
    for (Size root = 0; root < tiles_.size(); ++root) {
      Size assembled_values = 0;
      for (Size tile : wiring_.clusters[root]) {
        at_.Item("tiles", tile).Require(!tiles_[tile].cells.empty(), "", "got no crossbar");
        if (tile != root) cost_.AddConv(*tiles_[tile].config, *tiles_[root].config);
        assembled_values = Sum({assembled_values, LinkParts(root, tile)});
      }
      cost_.AddAssembly(assembled_values);
      LinkSums(root);
      for (const v1::BridgeTap& tap : Config(root).bridge_taps()) {
        const v1::TileConfig& config = *tiles_[root].config;
        Outbox& outbox = outboxes_[tap.bridge()];
        const Block& block = outbox.taps.emplace_back(TapBlock(tap, config));
        const Size channels = std::max(outbox.image.channels, block.channels.end);
        outbox.image = OutputShape(config.op(), 1, channels);
      }
    }
    for (const auto& [bridge, outbox] : outboxes_) {
      CheckFilled(outbox.taps, outbox.image, at_.Item("bridges", bridge));
    }
    is_linked_ = true;
  }

  void LinkSums(Size root) {
    const v1::DeployedTile& tile = Config(root);
    bool is_new = true;
    if (tile.has_sums_input()) {
      is_new &= sum_inboxes_.emplace(tile.sums_input(), SumInbox{root, 0}).second;
      ++clusters_[root].missing_parts;
    }
    if (tile.has_sums_output()) is_new &= sum_outboxes_.try_emplace(tile.sums_output()).second;
    at_.Item("tiles", root)
        .Require(is_new, "", "shares a bridge of partial sums with another root");
  }

  // Returns how many values of an image the tile copies to assemble its inputs.
  Size LinkParts(Size root, Size tile) {
    const std::vector<Part>& parts = tiles_[tile].parts;
    const auto inputs = Inputs(Config(tile));
    tiles_[tile].arrived.resize(parts.size());
    clusters_[root].missing_parts += parts.size();
    Size copied = 0;
    for (Size index = 0; index < parts.size(); ++index) {
      const Part& part = parts[index];
      const std::optional<Source> source = wiring_.sources[tile][index];
      auto& readers = source ? clusters_[source->root].readers : inboxes_[*part.bridge].inputs;
      readers.push_back({root, tile, index});
      if (source && inputs[part.input]->assembled().parts_size() > 1) {
        const Size channels = tiles_[source->root].config->xbar_num_ochan();
        copied = Sum({copied, Product({part.pixels.area(), channels})});
      }
    }
    return copied;
  }

  void Deliver(const std::vector<Input>& readers, const Patch& patch) {
    for (const Input& reader : readers) {
      Patch& held = tiles_[reader.tile].arrived[reader.part];
      if (held.stream) {
        at_.Item("tiles", reader.tile).Fail("", "got a stream before it used the last one");
      }
      held = patch;
      if (--clusters_[reader.root].missing_parts == 0) ready_.push_back(reader.root);
    }
  }

  std::vector<Feed> Feeds(Size tile) const {
    std::vector<Feed> feeds;
    for (const std::optional<Source>& source : wiring_.sources[tile]) {
      const Stream& stream = *tiles_[tile].arrived[feeds.size()].stream;
      feeds.push_back(source ? RootFeed(Config(source->root), source->output, stream.images)
                             : BridgeFeed(ShapeOf(stream)));
    }
    return feeds;
  }

  void FireAll() {
    while (!ready_.empty()) {
      const Size root = ready_.back();
      ready_.pop_back();
      Fire(root);
    }
  }

  void Fire(Size root) {
    Cluster& cluster = clusters_[root];
    const v1::TileConfig& config = *tiles_[root].config;
    const Size images = tiles_[root].arrived.front().stream->images;
    std::vector<ProgrammedTile*> members;
    for (Size tile : wiring_.clusters[root]) {
      CheckTileInputs(Config(tile), config, Feeds(tile), images, at_.Item("tiles", tile));
      members.push_back(&tiles_[tile]);
    }
    std::optional<SumStream>& earlier = tiles_[root].earlier_sums;
    at_.Item("tiles", root)
        .Require(!earlier || earlier->images == images, "sums_input",
                 "got another number of images");
    const Size bits = program_.precision().accumulator_bits();
    Patch output;  // a root that hands its sums on has no tap and no reader
    if (Config(root).has_sums_output()) {
      std::optional<SumStream>& outbox = sum_outboxes_.at(Config(root).sums_output());
      at_.Item("bridges", Config(root).sums_output())
          .Require(!outbox, "", "got a frame before the last was received");
      outbox = RunPiece(members, bits);
    } else {
      output = RunCluster(members, bits);
    }
    if (std::exchange(earlier, std::nullopt)) ++cluster.missing_parts;
    for (ProgrammedTile* member : members) {
      for (Patch& patch : member->arrived) patch = {};
      cluster.missing_parts += member->arrived.size();
    }
    for (const v1::BridgeTap& tap : Config(root).bridge_taps()) Tap(tap, config.op(), output);
    Deliver(cluster.readers, output);
  }

  void Tap(const v1::BridgeTap& tap, const v1::OperatorConfig& op, const Patch& output) {
    const Field at = at_.Item("bridges", tap.bridge());
    Outbox& outbox = outboxes_.at(tap.bridge());
    const Shape shape = OutputShape(op, output.stream->images, outbox.image.channels);
    at.Require(outbox.arrived < outbox.taps.size(), "", "got a frame before the last was received");
    at.Within("", shape.values(), 1, std::min(kMaxTensorElements, budget_.bytes));
    if (outbox.arrived == 0) outbox.stream = MakeStream(shape);
    at.Require(shape.SamePixels(ShapeOf(outbox.stream)), "", "has taps of different sizes");
    output.pixels.ForEach(shape.images, [&](Size image, Size y, Size x) {
      const Size pixel = Whole(shape).Place(image, y, x);
      std::copy_n(output.Pixel(image, y, x) + tap.columns().first(), Width(tap.columns()),
                  &outbox.stream.values[pixel * shape.channels + tap.offset()]);
    });
    ++outbox.arrived;
  }

  const Field at_{"chip"};
  const ChipBudget budget_;
  Cost cost_;

  // What was written: the mesh, the crossbar, the precision, tiles and routers. Nothing else.
  v1::Deployment program_;
  std::vector<ProgrammedTile> tiles_;
  std::map<Position, Size> tile_at_;

  bool is_linked_ = false;
  Wiring wiring_;
  std::vector<Cluster> clusters_;  // by the index of the root
  std::map<std::uint32_t, Inbox> inboxes_;
  std::map<std::uint32_t, Outbox> outboxes_;
  std::map<std::uint32_t, SumInbox> sum_inboxes_;
  std::map<std::uint32_t, std::optional<SumStream>> sum_outboxes_;
  std::vector<Size> ready_;
};

SoftwareChip::SoftwareChip(const ChipBudget& budget) : budget_(budget) {}

SoftwareChip::~SoftwareChip() = default;

SoftwareChip::State& SoftwareChip::state() {
  if (!state_) throw Error("the software chip is not programmed; start with Reset");
  return *state_;
}

void SoftwareChip::Reset(const v1::Mesh& mesh, const v1::Crossbar& crossbar,
                         const v1::Precision& precision) {
  v1::Deployment chip;
  *chip.mutable_mesh() = mesh;
  *chip.mutable_crossbar() = crossbar;
  *chip.mutable_precision() = precision;
  state_.reset();
  state_ = std::make_unique<State>(budget_, std::move(chip));
}

void SoftwareChip::WriteTile(const v1::DeployedTile& tile, TileMemory memory) {
  state().WriteTile(tile, std::move(memory));
}

void SoftwareChip::WriteRouter(const v1::Router& router) { state().WriteRouter(router); }

void SoftwareChip::WriteCrossbar(const v1::PhysicalTile& position, CrossbarCells cells) {
  state().WriteCrossbar(position, cells);
}

void SoftwareChip::Send(std::uint32_t bridge, Stream stream) {
  State& chip = state();
  try {
    chip.Send(bridge, std::move(stream));
  } catch (...) {
    state_.reset();  // a frame that stopped halfway would mix with the next
    throw;
  }
}

Stream SoftwareChip::Receive(std::uint32_t bridge) { return state().Receive(bridge); }

void SoftwareChip::SendSums(std::uint32_t bridge, SumStream sums) {
  State& chip = state();
  try {
    chip.SendSums(bridge, std::move(sums));
  } catch (...) {
    state_.reset();
    throw;
  }
}

SumStream SoftwareChip::ReceiveSums(std::uint32_t bridge) { return state().ReceiveSums(bridge); }

std::set<std::string> SoftwareChip::SupportedFeatures() const { return KnownFeatures(); }

}  // namespace maptools
