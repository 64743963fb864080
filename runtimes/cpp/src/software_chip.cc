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
    cost_.AddTile(tile, memory);
    cost_.Check(budget_, 1);
    const bool is_new = tile_at_.emplace(PositionOf(tile.position()), tiles_.size()).second;
    at.Require(is_new, "position", "holds another tile too");
    const v1::DeployedTile& kept = *program_.add_tiles() = tile;
    tiles_.push_back({&kept.config(), std::move(memory), {}, {}});
  }

  void WriteRouter(const v1::Router& router) {
    RequireUnlinked();
    *program_.add_routers() = router;
  }

  void WriteCrossbar(const v1::PhysicalTile& position, const CrossbarCells& cells) {
    const auto found = tile_at_.find(PositionOf(position));
    at_.Require(found != tile_at_.end(), "", "got a crossbar before its tile");
    ProgrammedTile& tile = tiles_[found->second];
    const Size rows = Rows(*tile.config), columns = tile.config->xbar_num_ochan();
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
    Deliver(readers->second.inputs, std::move(stream));
    while (!ready_.empty()) {
      const Size root = ready_.back();
      ready_.pop_back();
      Fire(root);
    }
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
    Size root, tile, index;
  };
  struct Cluster {
    std::vector<Size> tiles;  // empty if this is no root
    std::vector<Input> readers;
    Size missing_inputs = 0;
  };
  struct Inbox {
    std::vector<Input> inputs;
    Size last_size = 0;
  };
  struct Outbox {
    std::vector<std::pair<Size, Size>> taps;  // the channels that each fills
    Size channels = 0;
    Size arrived = 0;
    Stream stream;
  };

  const v1::DeployedTile& Config(Size tile) const { return At(program_.tiles(), tile); }

  void RequireUnlinked() const { at_.Require(!is_linked_, "", "is running; reset it first"); }

  // Works out from the programmed tables where each stream goes.
  void Link() {
    const Wiring wiring = FollowRouters(program_, at_);
    clusters_.resize(tiles_.size());
    for (Size root = 0; root < tiles_.size(); ++root) {
      clusters_[root].tiles = wiring.clusters[root];
      for (Size tile : wiring.clusters[root]) {
        at_.Item("tiles", tile).Require(!tiles_[tile].cells.empty(), "", "got no crossbar");
        const auto inputs = Inputs(Config(tile));
        tiles_[tile].inputs.resize(inputs.size());
        clusters_[root].missing_inputs += inputs.size();
        for (Size index = 0; index < inputs.size(); ++index) {
          const std::optional<Size> source = wiring.sources[tile][index];
          auto& readers =
              source ? clusters_[*source].readers : inboxes_[inputs[index]->bridge()].inputs;
          readers.push_back({root, tile, index});
        }
      }
      for (const v1::BridgeTap& tap : Config(root).bridge_taps()) {
        Outbox& outbox = outboxes_[tap.bridge()];
        outbox.taps.emplace_back(tap.offset(), Size{tap.offset()} + Width(tap.columns()));
        outbox.channels += Width(tap.columns());
      }
    }
    for (const auto& [bridge, outbox] : outboxes_) {
      CheckCover(outbox.taps, outbox.channels, at_.Item("bridges", bridge));
    }
    is_linked_ = true;
  }

  void Deliver(const std::vector<Input>& readers, Stream stream) {
    const auto shared = std::make_shared<const Stream>(std::move(stream));
    for (const Input& reader : readers) {
      std::shared_ptr<const Stream>& held = tiles_[reader.tile].inputs[reader.index];
      if (held) at_.Item("tiles", reader.tile).Fail("", "got a stream before it used the last one");
      held = shared;
      if (--clusters_[reader.root].missing_inputs == 0) ready_.push_back(reader.root);
    }
  }

  void Fire(Size root) {
    Cluster& cluster = clusters_[root];
    std::vector<ProgrammedTile*> members;
    for (Size tile : cluster.tiles) {
      std::vector<Shape> shapes;
      for (const auto& input : tiles_[tile].inputs) shapes.push_back(ShapeOf(*input));
      CheckTileInputs(Config(tile), shapes, tiles_[root].inputs.front()->images,
                      at_.Item("tiles", tile));
      members.push_back(&tiles_[tile]);
    }
    Stream output = RunCluster(members, program_.precision().accumulator_bits());
    for (ProgrammedTile* member : members) {
      for (auto& input : member->inputs) input.reset();
      cluster.missing_inputs += member->inputs.size();
    }
    for (const v1::BridgeTap& tap : Config(root).bridge_taps()) Tap(tap, output);
    Deliver(cluster.readers, std::move(output));
  }

  void Tap(const v1::BridgeTap& tap, const Stream& output) {
    const Field at = at_.Item("bridges", tap.bridge());
    Outbox& outbox = outboxes_.at(tap.bridge());
    const Shape shape{output.images, output.height, output.width, outbox.channels};
    at.Require(outbox.arrived < outbox.taps.size(), "", "got a frame before the last was received");
    at.Within("", shape.values(), 1, std::min(kMaxTensorElements, budget_.bytes));
    if (outbox.arrived == 0) outbox.stream = MakeStream(shape);
    at.Require(shape.SamePixels(ShapeOf(outbox.stream)), "", "has taps of different sizes");
    for (Size pixel = 0; pixel < output.values.size() / output.channels; ++pixel) {
      std::copy_n(&output.values[pixel * output.channels + tap.columns().first()],
                  Width(tap.columns()),
                  &outbox.stream.values[pixel * shape.channels + tap.offset()]);
    }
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
  std::vector<Cluster> clusters_;  // by the index of the root
  std::map<std::uint32_t, Inbox> inboxes_;
  std::map<std::uint32_t, Outbox> outboxes_;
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

}  // namespace maptools
