// What must hold before a message is used. Each check throws Error.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "field.h"
#include "maptools/v1/mapping.pb.h"
#include "params.h"
#include "readings.h"
#include "regions.h"

namespace maptools::internal {

template <class Message>
using List = google::protobuf::RepeatedPtrField<Message>;

// check_operator.cc
void CheckOperator(const v1::OperatorConfig& op, const Field& at);
// `op` has been checked, and `columns` is how many output channels `tqc` serves. `bits` is
// the width of an activation.
void CheckArithmetic(const v1::TileQuantConfig& tqc, const v1::OperatorConfig& op, Size columns,
                     Size bits, const Field& at);
// The params that a checked `op` or `tqc` names.
void CheckOperatorParams(const v1::OperatorConfig& op, bool is_quantized, const Params& params,
                         const Field& at);
void CheckTableParam(const v1::TileQuantConfig& tqc, const v1::OperatorConfig& op, Size bits,
                     const Params& params, const Field& at);
void CheckIntegerRange(const IntegerRange& range, Size bits, bool is_unsigned, const Field& at);

// check_graphs.cc
void CheckTensorInfos(const List<v1::TensorInfo>& infos, const Field& at);
void CheckBridges(const List<v1::Bridge>& bridges, bool is_quantized, bool has_programs,
                  const Field& at);
// The bridge with this id, if it goes in that direction, into or out of that segment, and carries
// partial sums just if `has_sums`.
const v1::Bridge& CheckedBridge(const List<v1::Bridge>& bridges, Size id,
                                v1::BridgeDirection direction, Size segment, const Field& at,
                                bool has_sums = false);
void CheckHostGraph(const v1::HostGraph& graph, const Params& params);
void CheckDeviceGraph(const v1::Mapping& mapping, const Params& params);

// check_tile.cc. Of `chip`, these read neither the tiles nor the routers nor the bridges.
void CheckChip(const v1::Deployment& chip, const Field& at);
// All that a tile's message shows by itself.
void CheckTile(const v1::DeployedTile& tile, const v1::Deployment& chip, const Field& at);
// Of a checked tile. An exact chip ignores the steps and the array, so only the loader asks.
void CheckAdcSteps(const v1::DeployedTile& tile, const v1::Deployment& chip, const Field& at);

// check_pixels.cc
// What arrives for one of a tile's Parts().
struct Feed {
  Shape picture;  // all that its source's layer or bridge has, in the source's channels
  Rect pixels;    // those that come
  Span channels;  // counted in that layer or bridge
};
// From an entry of a root's `output_channels`.
Feed RootFeed(const v1::DeployedTile& root, Size output, Size images);
Feed BridgeFeed(const Shape& shape);
// The region of a checked tile that is a root, and the rectangles that it sends.
void CheckSentPixels(const v1::DeployedTile& root, const Field& at);
// That a checked tile of this root's cluster gets just what it reads.
void CheckTileInputs(const v1::DeployedTile& tile, const v1::TileConfig& root,
                     const std::vector<Feed>& feeds, Size images, const Field& at);
// Some channels of some pixels.
struct Block {
  Span channels;
  Rect pixels;
};
// What a tap fills of its bridge.
Block TapBlock(const v1::BridgeTap& tap, const v1::TileConfig& root);
// Whether the blocks, in any order, hold each value of `whole` once, and no other.
bool Covers(const std::vector<Block>& blocks, const Block& whole);
// That they cover an image of this shape.
void CheckFilled(const std::vector<Block>& blocks, const Shape& shape, const Field& at);

// check_features.cc
// That each required feature is among `handled`. The error is "SUBJECT requires the feature
// NAME, which LACK".
void CheckFeatures(const v1::Mapping& mapping, const std::set<std::string>& handled,
                   const char* subject, const char* lack);
// That the deployment uses no feature beyond BaseFeatures() without requiring it.
void CheckFeaturesListed(const v1::Mapping& mapping);

// check_deployment.cc
void CheckDeployment(const v1::Deployment& deployment, const Params& params);

// check_programs.cc
// The chips, phases and cuts of a checked deployment.
void CheckPrograms(const v1::Mapping& mapping, const Params& params);

// check_schedule.cc
void CheckSegments(const List<v1::Segment>& schedule, const List<v1::Bridge>& bridges,
                   const v1::HostGraph& host, const Field& at);
// That each tensor of a checked deployment is made before it is needed.
void CheckSchedule(const v1::Deployment& deployment, const v1::HostGraph& host,
                   const Params& params);

}  // namespace maptools::internal
