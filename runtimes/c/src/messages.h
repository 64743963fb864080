// The messages that the loader reads. If the schema nests another in them, linking fails until it
// is listed here.
#pragma once

// clang-format off
#define MTL_MESSAGES(X) \
  X(Activation) X(ActivationTable) X(ArrayWires) X(AssembledInput) X(AverageRescale) X(Bridge) \
  X(BridgeTap) X(ChannelRange) X(Convolution) X(Crossbar) X(DeployedTile) X(Deployment) X(Extent) \
  X(FeatureShape) X(FormatVersion) X(HostGraph) X(HostSegment) X(ImageView) X(InputChannelConfig) \
  X(InputPart) X(InputRun) X(LogicalTile) X(Mapping) X(MemoryDevice) X(MergeRoute) X(Mesh) \
  X(ModelParams) X(OperatorConfig) X(OperatorQuantConfig) X(OutputChannelConfig) X(PacketRoute) \
  X(Padding) X(Param) X(PhysicalArray) X(PhysicalTile) X(Pooling) X(Precision) X(Program) \
  X(Rectangle) X(Rescale) X(Router) X(Segment) X(Subarray) X(TensorInfo) X(TensorShape) \
  X(TileBuffers) X(TileConfig) X(TileInput) X(TileQuantConfig)
// clang-format on
