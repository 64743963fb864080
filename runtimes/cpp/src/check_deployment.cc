#include <map>

#include "checks.h"
#include "size_limits.h"
#include "wiring.h"

namespace maptools::internal {
namespace {

void CheckReading(const v1::Deployment& deployment, const IntegerRange& range, bool is_unsigned,
                  const Field& at) {
  if (!deployment.has_precision()) return;
  at.Require(range.Fits(deployment.precision().activation_bits(), is_unsigned), "",
             "would read a signed stream as unsigned, or the reverse");
}

// What a tile gets. `emitted` has the outputs of the roots before its own.
std::vector<Feed> Feeds(const v1::Deployment& deployment, const Wiring& wiring, Size index,
                        const std::vector<Shape>& emitted, const Field& at) {
  const v1::DeployedTile& tile = At(deployment.tiles(), index);
  std::vector<Feed> feeds;
  const auto inputs = Inputs(tile);
  for (const Part& part : Parts(tile)) {
    const bool is_unsigned = inputs[part.input]->is_unsigned();
    if (const std::optional<Source> source = wiring.sources[index][feeds.size()]) {
      const v1::DeployedTile& root = At(deployment.tiles(), source->root);
      at.Require(source->root < emitted.size(), "",
                 "reads a root that does not come before its own");
      at.Require(root.segment() == tile.segment(), "", "reads a root of another segment");
      CheckReading(deployment, RangeOf(root.config().tqc()), is_unsigned, at);
      feeds.push_back(RootFeed(root, source->output, emitted[source->root].images));
    } else {
      const v1::Bridge& bridge = CheckedBridge(deployment.bridges(), *part.bridge,
                                               v1::BRIDGE_DIRECTION_TO_DEVICE, tile.segment(), at);
      CheckReading(deployment, RangeOf(bridge.quant()), is_unsigned, at);
      feeds.push_back(BridgeFeed(ShapeOf(bridge)));
    }
  }
  return feeds;
}

// Returns the shape of the whole picture in each root's channels.
std::vector<Shape> CheckStreams(const v1::Deployment& deployment, const Field& at) {
  const Wiring wiring = FollowRouters(deployment, at);
  std::vector<Shape> emitted;
  for (const v1::DeployedTile& root : deployment.tiles()) {
    Size images = 0;
    for (Size member : wiring.clusters[emitted.size()]) {
      const Field item = at.Item("tiles", member);
      const std::vector<Feed> feeds = Feeds(deployment, wiring, member, emitted, item);
      if (images == 0) images = feeds.front().picture.images;
      CheckTileInputs(At(deployment.tiles(), member), root.config(), feeds, images, item);
    }
    emitted.push_back(OutputShape(root.config().op(), images, root.config().xbar_num_ochan()));
  }
  return emitted;
}

void CheckTaps(const v1::Deployment& deployment, const std::vector<Shape>& emitted,
               const Field& at) {
  std::vector<std::vector<Block>> filled(Count(deployment.bridges()));
  for (Size index = 0; index < emitted.size(); ++index) {
    const v1::DeployedTile& tile = At(deployment.tiles(), index);
    for (const v1::BridgeTap& tap : tile.bridge_taps()) {
      const Field taps = at.Item("tiles", index)["bridge_taps"];
      const v1::Bridge& bridge = CheckedBridge(deployment.bridges(), tap.bridge(),
                                               v1::BRIDGE_DIRECTION_TO_HOST, tile.segment(), taps);
      taps.Require(emitted[index].SamePixels(ShapeOf(bridge)), "",
                   "gives a bridge images of another number or size");
      CheckReading(deployment, RangeOf(tile.config().tqc()),
                   IsUnsigned(RangeOf(bridge.quant()), deployment), taps);
      const IntegerRange given = RangeOf(tile.config().tqc()), carried = RangeOf(bridge.quant());
      taps.Require(!IsCut(bridge) || (given.least == carried.least && given.most == carried.most),
                   "", "gives a cut values of another range");
      filled[tap.bridge()].push_back(TapBlock(tap, tile.config()));
    }
  }
  for (const v1::Bridge& bridge : deployment.bridges()) {
    if (bridge.direction() != v1::BRIDGE_DIRECTION_TO_HOST || HasSums(bridge)) continue;
    CheckFilled(filled[bridge.id()], ShapeOf(bridge), at.Item("bridges", bridge.id()));
  }
}

// That each bridge of partial sums has one root, and that sums stay within their cluster.
void CheckSums(const v1::Deployment& deployment, const std::vector<Shape>& emitted,
               const Field& at) {
  std::vector<bool> has_root(Count(deployment.bridges()));
  std::map<std::string_view, const v1::DeployedTile*> givers;
  for (Size index = 0; index < emitted.size(); ++index) {
    const v1::DeployedTile& tile = At(deployment.tiles(), index);
    const auto take = [&](const char* name, Size id, v1::BridgeDirection direction) {
      const Field item = at.Item("tiles", index)[name];
      const v1::Bridge& bridge = CheckedBridge(deployment.bridges(), id, direction, tile.segment(),
                                               item, /*has_sums=*/true);
      item.Require(ShapeOf(bridge) == SumsShape(tile.config(), emitted[index].images), "",
                   "names a bridge of another shape than its sums");
      item.Require(!has_root[id], "", "names the bridge of another root");
      has_root[id] = true;
      return std::string_view(bridge.view().tensor().name());
    };
    if (tile.has_sums_input()) {
      const auto giver =
          givers.find(take("sums_input", tile.sums_input(), v1::BRIDGE_DIRECTION_TO_DEVICE));
      const v1::TileConfig& own = tile.config();
      const auto continues = [&](const v1::DeployedTile& earlier) {
        return earlier.program() < tile.program() &&
               earlier.config().op().conv().weights() == own.op().conv().weights() &&
               earlier.config().xbar_ocfg().first() == own.xbar_ocfg().first();
      };
      at.Item("tiles", index)
          .Require(giver != givers.end() && continues(*giver->second), "sums_input",
                   "does not come from an earlier piece of its cluster");
    }
    if (tile.has_sums_output()) {
      givers[take("sums_output", tile.sums_output(), v1::BRIDGE_DIRECTION_TO_HOST)] = &tile;
    }
  }
  for (const v1::Bridge& bridge : deployment.bridges()) {
    at.Item("bridges", bridge.id())
        .Require(!HasSums(bridge) || has_root[bridge.id()], "",
                 "carries partial sums that no root gives or takes");
  }
}

}  // namespace

void CheckDeployment(const v1::Deployment& deployment, const Params& params) {
  const Field at("deployment");
  CheckChip(deployment, at);
  CheckTensorInfos(deployment.inputs(), at["inputs"]);
  CheckTensorInfos(deployment.outputs(), at["outputs"]);
  CheckBridges(deployment.bridges(), deployment.has_precision(), !deployment.programs().empty(),
               at["bridges"]);
  at.Within("tiles", Count(deployment.tiles()), 0, kMaxTiles);
  Size index = 0;
  for (const v1::DeployedTile& tile : deployment.tiles()) {
    const Field item = at.Item("tiles", index++);
    const v1::TileConfig& config = tile.config();
    CheckTile(tile, deployment, item);
    CheckAdcSteps(tile, deployment, item);
    CheckOperatorParams(config.op(), deployment.has_precision(), params, item["config.op"]);
    CheckTableParam(config.tqc(), config.op(), deployment.precision().activation_bits(), params,
                    item["config.tqc"]);
  }
  const std::vector<Shape> emitted = CheckStreams(deployment, at);
  CheckTaps(deployment, emitted, at);
  CheckSums(deployment, emitted, at);
}

}  // namespace maptools::internal
