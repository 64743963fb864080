// logging_driver ARTIFACT.pb: the outline of a hardware driver. Where a real one would write
// registers, it prints, and lets the software chip do the work.

#include <maptools/runtime.h>
#include <maptools/software_chip.h>

#include <iostream>

namespace v1 = maptools::v1;

class LoggingDriver : public maptools::Driver {
 public:
  void Reset(const v1::Mesh& mesh, const v1::Crossbar& crossbar,
             const v1::Precision& precision) override {
    std::cout << "reset " << mesh.width() << 'x' << mesh.height() << '\n';
    chip_.Reset(mesh, crossbar, precision);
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
    std::cout << "send " << bridge << ": " << stream.values.size() << " values\n";
    chip_.Send(bridge, std::move(stream));
  }
  maptools::Stream Receive(std::uint32_t bridge) override {
    maptools::Stream stream = chip_.Receive(bridge);
    std::cout << "receive " << bridge << ": " << stream.values.size() << " values\n";
    return stream;
  }

 private:
  static std::ostream& Log(const char* part, const v1::PhysicalTile& position) {
    return std::cout << part << " (" << position.x() << ", " << position.y() << "): ";
  }

  maptools::SoftwareChip chip_;
};

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "Usage: logging_driver ARTIFACT.pb\n";
    return 2;
  }
  try {
    const auto artifact = maptools::Artifact::Load(argv[1]);
    LoggingDriver driver;
    maptools::Runtime runtime(artifact, driver);
    maptools::Streams zeros;
    for (const v1::Bridge& bridge : artifact.deployment().bridges()) {
      if (bridge.segment() == 0 && bridge.direction() == v1::BRIDGE_DIRECTION_TO_DEVICE) {
        zeros[bridge.id()] = maptools::ZeroStream(bridge);
      }
    }
    runtime.RunDeviceSegment(0, zeros);
  } catch (const maptools::Error& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}
