#pragma once

#include <functional>
#include <random>

#include "maptools/runtime.h"
#include "maptools/software_chip.h"

namespace maptools {

inline const LoadOptions kAllFeatures{/*check_digest=*/true, KnownFeatures()};

// Seeded noise in the types and shapes of `infos`, where those are small.
template <class Infos>
Tensors Noise(const Infos& infos, unsigned seed = 1) {
  Tensors tensors;
  std::minstd_rand random(seed);
  for (const v1::TensorInfo& info : infos) {
    Tensor& tensor = tensors[info.name()];
    tensor.data_type = info.data_type();
    const std::size_t width = ElementSize(info.data_type());
    std::size_t size = width;
    for (std::int64_t axis : info.shape().sizes()) {
      size *= static_cast<std::size_t>(tensor.shape.emplace_back(axis < 0 ? 1 : axis));
    }
    if (size > 1 << 20) throw Error("the test does not make so large a tensor");
    tensor.data.resize(size);
    for (std::size_t at = 0; at < size; ++at) {
      // In every float type, this top byte gives a number of either sign that is not NaN.
      const bool is_top = at % width == width - 1;
      tensor.data[at] = static_cast<std::byte>(is_top ? (random() & 0x80) | 0x3f : random() & 0xff);
    }
  }
  return tensors;
}

inline Tensors NoisyHost(const v1::HostSegment& segment, const Tensors&) {
  return Noise(segment.outputs());
}

// A software chip behind a bus that may alter what passes. It has only the methods of release 1.0.
struct BaseBus : Driver {
  SoftwareChip chip{{/*bytes=*/1 << 25, /*operations=*/1 << 24}};
  int resets = 0;
  std::function<void(v1::DeployedTile&, TileMemory&)> on_tile = [](auto&, auto&) {};
  std::function<void(v1::Router&)> on_router = [](auto&) {};
  std::function<void(CrossbarCells&)> on_cells = [](auto&) {};
  std::function<void(Stream&)> on_receive = [](auto&) {};

  void Reset(const v1::Mesh& mesh, const v1::Crossbar& crossbar,
             const v1::Precision& precision) override {
    ++resets;
    chip.Reset(mesh, crossbar, precision);
  }
  void WriteTile(const v1::DeployedTile& tile, TileMemory memory) override {
    v1::DeployedTile altered = tile;
    on_tile(altered, memory);
    chip.WriteTile(altered, std::move(memory));
  }
  void WriteRouter(const v1::Router& router) override {
    v1::Router altered = router;
    on_router(altered);
    chip.WriteRouter(altered);
  }
  void WriteCrossbar(const v1::PhysicalTile& position, CrossbarCells cells) override {
    on_cells(cells);
    chip.WriteCrossbar(position, std::move(cells));
  }
  void Send(std::uint32_t bridge, Stream stream) override { chip.Send(bridge, std::move(stream)); }
  Stream Receive(std::uint32_t bridge) override {
    Stream stream = chip.Receive(bridge);
    on_receive(stream);
    return stream;
  }
};

struct FaultyBus : BaseBus {
  std::set<std::string> features = chip.SupportedFeatures();
  std::function<void(SumStream&)> on_sums = [](auto&) {};

  std::set<std::string> SupportedFeatures() const override { return features; }
  void SendSums(std::uint32_t bridge, SumStream sums) override {
    chip.SendSums(bridge, std::move(sums));
  }
  SumStream ReceiveSums(std::uint32_t bridge) override {
    SumStream sums = chip.ReceiveSums(bridge);
    on_sums(sums);
    return sums;
  }
};

// A driver for each chip of an artifact.
template <class Bus>
struct Board {
  explicit Board(const Artifact& artifact) : chips(artifact.chips()) {
    for (Bus& chip : chips) drivers.push_back(&chip);
  }

  std::vector<Bus> chips;
  std::vector<Driver*> drivers;
};

inline Tensors RunOnNoise(const Artifact& artifact, const std::vector<Driver*>& drivers) {
  return Runtime(artifact, drivers, NoisyHost).Run(Noise(artifact.deployment().inputs()));
}

inline Tensors RunOnNoise(const Artifact& artifact, Driver& driver) {
  return RunOnNoise(artifact, {&driver});
}

}  // namespace maptools
