// logging_driver ARTIFACT.pb: the outline of a hardware driver. Where a real one would write
// registers, it prints, and lets the software chip do the work.

#include <maptools/runtime.h>
#include <maptools/software_chip.h>

#include <deque>
#include <iostream>

namespace v1 = maptools::v1;

class LoggingDriver : public maptools::Driver {
 public:
  explicit LoggingDriver(std::string prefix) : prefix_(std::move(prefix)) {}

  void Reset(const v1::Mesh& mesh, const v1::Crossbar& crossbar,
             const v1::Precision& precision) override {
    Log() << "reset " << mesh.width() << 'x' << mesh.height() << '\n';
    chip_.Reset(mesh, crossbar, precision);
  }
  void WriteArray(const v1::PhysicalArray& array) override {
    Log() << "array " << v1::WeightSign_Name(array.sign()) << '\n';
    chip_.WriteArray(array);
  }
  void WriteTile(const v1::DeployedTile& tile, maptools::TileMemory memory) override {
    Log("tile", tile.position()) << tile.config().op().steps_size() << " steps\n";
    chip_.WriteTile(tile, std::move(memory));
  }
  void WriteRouter(const v1::Router& router) override {
    Log("router", router.position()) << router.packet_table_size() << " rows\n";
    chip_.WriteRouter(router);
  }
  void WriteCrossbar(const v1::PhysicalTile& position, maptools::CrossbarCells cells) override {
    Log("crossbar", position) << cells.rows << 'x' << cells.columns << '\n';
    chip_.WriteCrossbar(position, std::move(cells));
  }
  void Send(std::uint32_t bridge, maptools::Stream stream) override {
    Log() << "send " << bridge << ": " << stream.values.size() << " values\n";
    chip_.Send(bridge, std::move(stream));
  }
  maptools::Stream Receive(std::uint32_t bridge) override {
    maptools::Stream stream = chip_.Receive(bridge);
    Log() << "receive " << bridge << ": " << stream.values.size() << " values\n";
    return stream;
  }
  void SendSums(std::uint32_t bridge, maptools::SumStream sums) override {
    Log() << "send " << bridge << ": " << sums.values.size() << " partial sums\n";
    chip_.SendSums(bridge, std::move(sums));
  }
  maptools::SumStream ReceiveSums(std::uint32_t bridge) override {
    maptools::SumStream sums = chip_.ReceiveSums(bridge);
    Log() << "receive " << bridge << ": " << sums.values.size() << " partial sums\n";
    return sums;
  }
  // A real driver names the features that its chip has, such as {"quantized", "window_packing"}.
  std::set<std::string> SupportedFeatures() const override { return chip_.SupportedFeatures(); }

 private:
  std::ostream& Log() const { return std::cout << prefix_; }
  std::ostream& Log(const char* part, const v1::PhysicalTile& position) const {
    return Log() << part << " (" << position.x() << ", " << position.y() << "): ";
  }

  std::string prefix_;
  maptools::SoftwareChip chip_;
};

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "Usage: logging_driver ARTIFACT.pb\n";
    return 2;
  }
  try {
    maptools::LoadOptions options;
    options.features = maptools::KnownFeatures();  // only the drivers read tiles
    const auto artifact = maptools::Artifact::Load(argv[1], options);
    std::deque<LoggingDriver> chips;
    std::vector<maptools::Driver*> drivers;
    for (std::size_t chip = 0; chip < artifact.chips(); ++chip) {
      const std::string prefix = artifact.chips() > 1 ? "chip " + std::to_string(chip) + ": " : "";
      drivers.push_back(&chips.emplace_back(prefix));
    }
    maptools::Runtime runtime(artifact, drivers);
    std::map<std::uint32_t, maptools::BridgeValues> zeros;  // by segment
    for (const v1::Bridge& bridge : artifact.deployment().bridges()) {
      if (bridge.direction() != v1::BRIDGE_DIRECTION_TO_DEVICE) continue;
      if (bridge.cut() == v1::CUT_KIND_PARTIAL_SUMS) {
        zeros[bridge.segment()].sums[bridge.id()] = maptools::ZeroSums(bridge);
      } else {
        zeros[bridge.segment()].streams[bridge.id()] = maptools::ZeroStream(bridge);
      }
    }
    for (const auto& [segment, values] : zeros) runtime.RunDeviceSegmentWithSums(segment, values);
  } catch (const maptools::Error& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}
