#include "checks.h"
#include "maptools/error.h"

namespace maptools::internal {

void CheckFeatures(const v1::Mapping& mapping, const std::set<std::string>& handled,
                   const char* subject, const char* lack) {
  for (const std::string& name : mapping.required_features()) {
    if (handled.count(name)) continue;
    throw Error(std::string(subject) + " requires the feature " + Quoted(name) + ", which " + lack,
                "required_features");
  }
}

// Programs and drivers are guarded by the list alone, so it must not hide anything from them.
void CheckFeaturesListed(const v1::Mapping& mapping) {
  const v1::Deployment& deployment = mapping.deployment();
  bool replicates = false, packs = false, has_unsigned = false, has_sums = false;
  for (const v1::Bridge& bridge : deployment.bridges()) {
    has_unsigned |= IsUnsigned(RangeOf(bridge.quant()), deployment);
    has_sums |= HasSums(bridge);
  }
  for (const v1::DeployedTile& tile : deployment.tiles()) {
    for (const v1::TileInput* input : Inputs(tile)) {
      replicates |= input->has_assembled();
      has_unsigned |= input->is_unsigned();
    }
    has_unsigned |= IsUnsigned(RangeOf(tile.config().tqc()), deployment);
    replicates |= tile.config().has_region() || !tile.output_pixels().empty();
    packs |= tile.config().has_pack();
  }
  const auto& listed = mapping.required_features();
  const auto check = [&](bool is_used, const char* name) {
    if (!is_used || std::count(listed.begin(), listed.end(), name) > 0) return;
    Field("required_features").Fail("", "lacks " + Quoted(name) + ", which the deployment uses");
  };
  check(has_sums, "partial_sums");
  check(deployment.has_array(), "physical_array");
  check(!deployment.programs().empty(), "programs");
  check(replicates, "replication");
  check(has_unsigned, "unsigned_activations");
  check(packs, "window_packing");
}

}  // namespace maptools::internal
