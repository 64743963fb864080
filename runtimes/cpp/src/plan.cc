#include "plan.h"

#include <algorithm>

namespace maptools::internal {
namespace {

// A batch would otherwise hold every cut of every frame until its end.
void MarkSpentTensors(const Artifact& artifact, Plan& plan) {
  std::map<std::string_view, Step*> last_uses;
  for (std::vector<Step>& phase : plan.phases) {
    for (Step& step : phase) {
      if (step.segment->has_host()) {
        const v1::HostSegment& work = At(artifact.host_graph().segments(), step.segment->host());
        for (const auto* infos : {&work.inputs(), &work.outputs()}) {
          for (const v1::TensorInfo& info : *infos) last_uses[info.name()] = &step;
        }
        continue;
      }
      const DeviceSegment& segment = plan.segments.at(step.segment->device());
      for (const auto* bridges : {&segment.sent, &segment.received}) {
        for (const v1::Bridge* bridge : *bridges) last_uses[bridge->view().tensor().name()] = &step;
      }
    }
  }
  for (const v1::TensorInfo& info : artifact.deployment().outputs()) last_uses.erase(info.name());
  for (const auto& [name, step] : last_uses) step->spent.push_back(name);
}

}  // namespace

Size Chips(const v1::Deployment& deployment) {
  const auto& programs = deployment.programs();
  const auto is_first = [](const v1::Program& program) { return program.phase() == 0; };
  const auto end = std::find_if_not(programs.begin(), programs.end(), is_first);
  return std::max<Size>(static_cast<Size>(end - programs.begin()), 1);
}

Plan::Plan(const Artifact& artifact) {
  const v1::Deployment& deployment = artifact.deployment();
  for (const v1::Bridge& bridge : deployment.bridges()) {
    DeviceSegment& segment = segments[bridge.segment()];
    const bool is_sent = bridge.direction() == v1::BRIDGE_DIRECTION_TO_DEVICE;
    (is_sent ? segment.sent : segment.received).push_back(&bridge);
  }
  programs.resize(std::max<Size>(Count(deployment.programs()), 1));
  for (const v1::DeployedTile& tile : deployment.tiles()) {
    programs[tile.program()].tiles.push_back(&tile);
    const auto segment = segments.find(tile.segment());
    if (segment != segments.end()) segment->second.program = tile.program();
  }
  for (const v1::Router& router : deployment.routers()) {
    programs[router.program()].routers.push_back(&router);
  }
  const Size chips = Chips(deployment);
  phases.resize(1);
  for (const v1::Segment& segment : deployment.schedule()) {
    if (segment.has_device()) {
      const auto found = segments.find(segment.device());
      if (found == segments.end()) continue;
      phases.resize(found->second.program / chips + 1);  // the schedule never goes back
    }
    phases.back().push_back({&segment, {}});
  }
  MarkSpentTensors(artifact, *this);
}

}  // namespace maptools::internal
