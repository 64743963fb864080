#include <map>
#include <tuple>

#include "checks.h"
#include "plan.h"

namespace maptools::internal {
namespace {

void CheckTurns(const v1::Deployment& deployment, const Field& at) {
  const Size count = Count(deployment.programs()), chips = Chips(deployment);
  at.Require(count != 1, "programs", "must be empty if there is only one");
  for (Size index = 0; index < count; ++index) {
    const Field item = at.Item("programs", index);
    item.Equal("chip", At(deployment.programs(), index).chip(), index % chips);
    item.Equal("phase", At(deployment.programs(), index).phase(), index / chips);
  }
  at.Require((deployment.batch() > 0) == (count > chips), "batch",
             "must be 0 exactly when there is one phase");
}

void CheckSegmentOwners(const v1::Deployment& deployment, const Field& at) {
  std::map<Size, Size> owners;
  std::vector<bool> has_tiles(Count(deployment.programs()));
  Size index = 0;
  for (const v1::DeployedTile& tile : deployment.tiles()) {
    const Size owner = owners.emplace(tile.segment(), tile.program()).first->second;
    at.Item("tiles", index++)
        .Require(owner == tile.program(), "program", "differs from that of its segment's tiles");
    has_tiles[owner] = true;
  }
  for (index = 0; index < has_tiles.size(); ++index) {
    at.Item("programs", index).Require(has_tiles[index], "", "has no tile");
  }
  Size reached = index = 0;
  for (const v1::Segment& segment : deployment.schedule()) {
    const Field item = at.Item("schedule", index++);
    if (!segment.has_device()) continue;
    const auto owner = owners.find(segment.device());
    item.Require(owner != owners.end(), "", "has no tile, and so no program");
    item.Require(owner->second >= reached, "", "returns to an earlier program");
    reached = owner->second;
  }
}

// The runtime passes a cut's values on as they are, so converting them must change nothing.
void CheckCutBridge(const v1::Bridge& bridge, bool is_quantized, const Field& at) {
  const v1::ImageView& view = bridge.view();
  const bool has_integers = is_quantized && HasSums(bridge);
  at.Require(
      view.tensor().data_type() == (has_integers ? v1::DATA_TYPE_INT32 : v1::DATA_TYPE_FLOAT32),
      "view.tensor.data_type", "is wrong for this kind of cut");
  at.Require(view.order() == v1::ELEMENT_ORDER_CHANNELS_LAST, "view.order",
             "must have the channels last in a cut");
  at.Require(Width(bridge.channels()) == view.shape().channels(), "channels",
             "must be all those of its cut");
  if (!is_quantized || HasSums(bridge)) {
    at.Require(!bridge.has_quant(), "quant", "must be absent in this kind of cut");
  } else {
    const auto& scales = bridge.quant().scales();
    at.Require(scales.size() == 1 && scales[0] == 1, "quant.scales", "must be just 1 in a cut");
  }
}

struct Cut {
  const v1::Bridge* source = nullptr;
  Size readers = 0;
};
using Cuts = std::map<std::string_view, Cut>;

Cuts PairCuts(const v1::Deployment& deployment, const Field& at) {
  Cuts cuts;
  for (const v1::Bridge& bridge : deployment.bridges()) {
    if (!IsCut(bridge)) continue;
    const Field item = at.Item("bridges", bridge.id());
    CheckCutBridge(bridge, deployment.has_precision(), item);
    if (bridge.direction() != v1::BRIDGE_DIRECTION_TO_HOST) continue;
    item.Require(cuts.emplace(bridge.view().tensor().name(), Cut{&bridge}).second, "view.tensor",
                 "is filled by another cut too");
  }
  const auto form = [](const v1::Bridge& bridge) {
    const Shape shape = ShapeOf(bridge);
    const v1::OperatorQuantConfig& quant = bridge.quant();
    return std::tuple(bridge.cut(), shape.images, shape.height, shape.width, shape.channels,
                      quant.bits(), quant.min(), quant.max());
  };
  for (const v1::Bridge& bridge : deployment.bridges()) {
    const Field item = at.Item("bridges", bridge.id());
    const auto cut = cuts.find(bridge.view().tensor().name());
    item.Require(IsCut(bridge) == (cut != cuts.end()), "cut",
                 "must be set exactly when a cut to the host fills its tensor");
    if (!IsCut(bridge) || cut->second.source == &bridge) continue;
    item.Require(form(bridge) == form(*cut->second.source), "",
                 "differs from the other side of its cut");
    ++cut->second.readers;
  }
  return cuts;
}

void CheckCuts(const v1::Mapping& mapping, const Params& params, const Field& at) {
  const v1::Deployment& deployment = mapping.deployment();
  const Cuts cuts = PairCuts(deployment, at);
  std::set<std::string_view> others;
  const auto add = [&](const List<v1::TensorInfo>& infos) {
    for (const v1::TensorInfo& info : infos) others.insert(info.name());
  };
  add(deployment.inputs());
  add(deployment.outputs());
  for (const v1::HostSegment& segment : mapping.host_graph().segments()) {
    add(segment.inputs());
    add(segment.outputs());
  }
  for (const auto& [name, cut] : cuts) {
    const Field item = at.Item("bridges", cut.source->id());
    item.Require(!others.count(name) && !params.Find(cut.source->view().tensor().name()),
                 "view.tensor", "must belong to its cut alone");
    item.Require(!HasSums(*cut.source) || cut.readers == 1, "",
                 "has partial sums that must return to the device exactly once");
  }
}

}  // namespace

void CheckPrograms(const v1::Mapping& mapping, const Params& params) {
  const v1::Deployment& deployment = mapping.deployment();
  const Field at("deployment");
  CheckTurns(deployment, at);
  if (deployment.programs().empty()) return;
  CheckSegmentOwners(deployment, at);
  CheckCuts(mapping, params, at);
  for (const v1::Bridge& bridge : deployment.bridges()) {
    if (!bridge.has_origin() || !mapping.has_device_graph()) continue;
    at.Item("bridges", bridge.id())
        .Index("origin", bridge.origin(), Count(mapping.device_graph().bridges()));
  }
}

}  // namespace maptools::internal
