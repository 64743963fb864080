#pragma once

#include <cstdint>
#include <memory>

#include "maptools/driver.h"
#include "maptools/error.h"

namespace maptools {

// What a SoftwareChip may spend. It refuses a larger program or frame before starting on it.
struct ChipBudget {
  // For the crossbars, the tiles' memories and all streams of one frame.
  std::uint64_t bytes = std::uint64_t{1} << 31;
  // Multiply-adds and other steps on single values, in one frame.
  std::uint64_t operations = std::uint64_t{1} << 40;
};

// An exact integer model of the chip. It knows only what is written through the Driver
// interface: streams travel by the routers' packet tables, and partial sums by their merge routes.
// The ADC is ideal. After a Send or a SendSums that fails, it must be programmed again.
class SoftwareChip final : public Driver {
 public:
  explicit SoftwareChip(const ChipBudget& budget = {});
  ~SoftwareChip() override;

  void Reset(const v1::Mesh& mesh, const v1::Crossbar& crossbar,
             const v1::Precision& precision) override;
  void WriteTile(const v1::DeployedTile& tile, TileMemory memory) override;
  void WriteRouter(const v1::Router& router) override;
  void WriteCrossbar(const v1::PhysicalTile& position, CrossbarCells cells) override;
  void Send(std::uint32_t bridge, Stream stream) override;
  Stream Receive(std::uint32_t bridge) override;
  void SendSums(std::uint32_t bridge, SumStream sums) override;
  SumStream ReceiveSums(std::uint32_t bridge) override;
  std::set<std::string> SupportedFeatures() const override;

 private:
  class State;
  State& state();

  ChipBudget budget_;
  std::unique_ptr<State> state_;
};

}  // namespace maptools
