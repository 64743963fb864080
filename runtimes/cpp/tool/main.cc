// maptools-runtime: prints an artifact, or runs it on software chips.

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <iostream>
#include <utility>

#include "../src/program.h"
#include "../src/text.h"
#include "maptools/runtime.h"
#include "maptools/software_chip.h"

namespace {

namespace fs = std::filesystem;
namespace v1 = maptools::v1;
using maptools::Artifact;
using maptools::Error;
using maptools::internal::Printable;
using Files = std::map<std::string, fs::path>;

constexpr const char* kUsage = R"(Usage:
  maptools-runtime inspect ARTIFACT.pb
  maptools-runtime run ARTIFACT.pb [--input NAME FILE]... [--output NAME FILE]...
  maptools-runtime run-device ARTIFACT.pb [--input BRIDGE FILE]... [--output BRIDGE FILE]...

run         Runs one frame of a quantized artifact on software chips. A file holds a tensor's
            elements in its own type: row-major, little-endian, no header. The command runs no
            host operator: give what a host segment makes as --input, and ask for what it reads
            as --output.
run-device  Runs the device segments whose bridges are named, by id. A file holds int8 values as
            [images, height, width, channels], or uint8 values if the bridge's range exceeds 127.
            Partial sums are little-endian int32 values in the same order.
)";

// "DATA_TYPE_INT8" without its first two words is "INT8".
std::string Word(const std::string& enum_name) {
  return enum_name.substr(enum_name.find('_', enum_name.find('_') + 1) + 1);
}

void PrintTensor(const char* role, const v1::TensorInfo& info) {
  std::cout << role << ' ' << Printable(info.name()) << ": "
            << Word(v1::DataType_Name(info.data_type()));
  const char* separator = " ";
  for (auto size : info.shape().sizes()) std::cout << std::exchange(separator, "x") << size;
  std::cout << '\n';
}

void PrintDeployment(const v1::Deployment& deployment) {
  std::cout << "chip: " << deployment.mesh().width() << 'x' << deployment.mesh().height()
            << " mesh, " << deployment.crossbar().rows() << 'x' << deployment.crossbar().cols()
            << " crossbars, " << (deployment.has_precision() ? "integer" : "float") << '\n';
  for (int index = 0; index < deployment.programs_size(); ++index) {
    const v1::Program& program = deployment.programs(index);
    std::cout << "program " << index << ": chip " << program.chip() << ", phase " << program.phase()
              << '\n';
  }
  if (deployment.batch()) std::cout << "batch: " << deployment.batch() << '\n';
  for (const v1::TensorInfo& info : deployment.inputs()) PrintTensor("input", info);
  for (const v1::TensorInfo& info : deployment.outputs()) PrintTensor("output", info);
  std::cout << "schedule:";
  for (const v1::Segment& segment : deployment.schedule()) {
    std::cout << (segment.has_host() ? " host/" : " device/")
              << (segment.has_host() ? segment.host() : segment.device());
  }
  std::cout << '\n';
  for (const v1::Bridge& bridge : deployment.bridges()) {
    const v1::ImageView& view = bridge.view();
    std::cout << "bridge " << bridge.id() << ": "
              << Word(v1::BridgeDirection_Name(bridge.direction())) << ", segment "
              << bridge.segment() << ", " << view.images() << 'x' << view.shape().height() << 'x'
              << view.shape().width() << 'x' << bridge.channels().end() - bridge.channels().first()
              << " of " << Printable(view.tensor().name());
    if (bridge.cut()) std::cout << ", cut " << Word(v1::CutKind_Name(bridge.cut()));
    std::cout << '\n';
  }
  for (const v1::DeployedTile& tile : deployment.tiles()) {
    const v1::LogicalTile& id = tile.id();
    std::cout << "tile " << id.layer() << ',' << id.cluster() << ',' << id.block() << ','
              << id.index() << " at (" << tile.position().x() << ", " << tile.position().y() << ')';
    if (!deployment.programs().empty()) std::cout << " in program " << tile.program();
    std::cout << ": " << tile.config().xbar_num_ichan() << " to " << tile.config().xbar_num_ochan()
              << " channels,";
    for (int step : tile.config().op().steps()) std::cout << ' ' << Word(v1::TileStep_Name(step));
    if (const v1::Rectangle& region = tile.config().region(); tile.config().has_region()) {
      std::cout << ", region " << region.height() << 'x' << region.width() << " from row "
                << region.top() << " and column " << region.left();
    }
    if (const v1::Extent& pack = tile.config().pack(); tile.config().has_pack()) {
      std::cout << ", pack " << pack.height() << 'x' << pack.width();
    }
    if (tile.has_sums_input()) std::cout << ", sums from bridge " << tile.sums_input();
    if (tile.has_sums_output()) std::cout << ", sums to bridge " << tile.sums_output();
    std::cout << '\n';
  }
}

void Inspect(const Artifact& artifact) {
  const v1::Mapping& mapping = artifact.mapping();
  std::cout << "format: " << mapping.format_version().major() << '.'
            << mapping.format_version().minor();
  for (const std::string& feature : mapping.required_features()) std::cout << ", " << feature;
  std::cout << "\nparams: " << mapping.params().tensors_size() << " tensors, "
            << mapping.params().size() << " bytes, "
            << (mapping.params().has_file_name() ? "memory-mapped" : "inline") << '\n';
  for (const v1::HostOperator& entry : mapping.host_graph().operators()) {
    std::cout << "host operator " << Printable(entry.op().name()) << ": "
              << Printable(entry.op().op_type()) << ", segment " << entry.segment() << '\n';
  }
  for (const v1::DeviceOperator& layer : mapping.device_graph().operators()) {
    std::cout << "layer " << layer.id() << ": " << Printable(layer.name()) << '\n';
  }
  if (mapping.has_deployment()) PrintDeployment(mapping.deployment());
}

// Takes the file of `name` off the list, and reads it.
template <class Byte>
std::vector<Byte> TakeInput(Files& inputs, const std::string& name, std::uintmax_t size) {
  const auto entry = inputs.extract(name);
  if (entry.empty()) throw Error("'" + name + "' is missing; give it with --input");
  const std::string path = entry.mapped().string();
  std::error_code failure;
  const std::uintmax_t found = fs::file_size(path, failure);
  if (failure) throw Error("cannot read " + path + ": " + failure.message());
  if (found != size) {
    throw Error(path + " has " + std::to_string(found) + " bytes, and '" + name + "' needs " +
                std::to_string(size));
  }
  std::vector<Byte> data(size);
  std::ifstream file(path, std::ios::binary);
  file.read(reinterpret_cast<char*>(data.data()), static_cast<std::streamsize>(size));
  if (!file) throw Error("cannot read " + path + ": " + std::strerror(errno));
  return data;
}

template <class Infos>
maptools::Tensors TakeTensors(Files& inputs, const Infos& infos) {
  maptools::Tensors tensors;
  for (const v1::TensorInfo& info : infos) {
    const std::vector<std::int64_t> shape(info.shape().sizes().begin(), info.shape().sizes().end());
    std::uintmax_t size = maptools::ElementSize(info.data_type());
    if (!size || !info.has_shape() || std::count(shape.begin(), shape.end(), -1)) {
      throw Error("'" + info.name() + "' has no fixed size, so a raw file cannot hold it");
    }
    for (std::int64_t axis : shape) size *= static_cast<std::uintmax_t>(axis);
    tensors[info.name()] = {info.data_type(), shape,
                            TakeInput<std::byte>(inputs, info.name(), size)};
  }
  return tensors;
}

using Results = std::map<std::string, std::string>;

template <class Byte>
std::string AsBytes(const std::vector<Byte>& data) {
  return {reinterpret_cast<const char*>(data.data()), data.size()};
}

std::string AsBytes(const maptools::SumStream& sums) {
  std::string bytes;
  for (std::int32_t sum : sums.values) {
    for (int shift = 0; shift < 32; shift += 8) bytes += static_cast<char>(sum >> shift);
  }
  return bytes;
}

maptools::SumStream TakeSums(Files& inputs, const v1::Bridge& bridge) {
  maptools::SumStream sums = maptools::ZeroSums(bridge);
  const auto bytes =
      TakeInput<std::byte>(inputs, std::to_string(bridge.id()), 4 * sums.values.size());
  for (std::size_t at = 0; at < sums.values.size(); ++at) {
    sums.values[at] =
        static_cast<std::int32_t>(maptools::internal::LittleEndian(&bytes[4 * at], 4));
  }
  return sums;
}

std::vector<maptools::Driver*> Drivers(std::vector<maptools::SoftwareChip>& chips) {
  std::vector<maptools::Driver*> drivers;
  for (maptools::SoftwareChip& chip : chips) drivers.push_back(&chip);
  return drivers;
}

Results Run(const Artifact& artifact, Files& inputs) {
  Results results;
  const auto keep = [&](const maptools::Tensors& tensors) {
    for (const auto& [name, tensor] : tensors) results[name] = AsBytes(tensor.data);
  };
  const auto host = [&](const v1::HostSegment& segment, const maptools::Tensors& read) {
    keep(read);
    return TakeTensors(inputs, segment.outputs());
  };
  std::vector<maptools::SoftwareChip> chips(artifact.chips());
  maptools::Runtime runtime(artifact, Drivers(chips), host);
  keep(runtime.Run(TakeTensors(inputs, artifact.deployment().inputs())));
  return results;
}

Results RunDevice(const Artifact& artifact, Files& inputs, const Files& outputs) {
  std::vector<maptools::SoftwareChip> chips(artifact.chips());
  maptools::Runtime runtime(artifact, Drivers(chips));
  std::map<std::uint32_t, maptools::BridgeValues> segments;
  for (const v1::Bridge& bridge : artifact.deployment().bridges()) {
    const std::string id = std::to_string(bridge.id());
    if (inputs.count(id) || outputs.count(id)) segments.try_emplace(bridge.segment());
  }
  for (const v1::Bridge& bridge : artifact.deployment().bridges()) {
    const bool is_sent = bridge.direction() == v1::BRIDGE_DIRECTION_TO_DEVICE;
    if (!is_sent || !segments.count(bridge.segment())) continue;
    if (bridge.cut() == v1::CUT_KIND_PARTIAL_SUMS) {
      segments[bridge.segment()].sums[bridge.id()] = TakeSums(inputs, bridge);
      continue;
    }
    auto& stream = segments[bridge.segment()].streams[bridge.id()] = maptools::ZeroStream(bridge);
    stream.values =
        TakeInput<std::int8_t>(inputs, std::to_string(bridge.id()), stream.values.size());
  }
  Results results;
  for (auto& [segment, given] : segments) {
    const auto [streams, sums] = runtime.RunDeviceSegmentWithSums(segment, std::move(given));
    for (const auto& [id, stream] : streams) results[std::to_string(id)] = AsBytes(stream.values);
    for (const auto& [id, stream] : sums) results[std::to_string(id)] = AsBytes(stream);
  }
  return results;
}

// A failure leaves an earlier file whole.
void WriteFile(const fs::path& path, const std::string& bytes) {
  std::error_code failure;
  const fs::file_status status = fs::symlink_status(path, failure);
  const bool is_special = fs::exists(status) && !fs::is_regular_file(status);
  const fs::path draft = is_special ? path : fs::path(path) += "." + std::to_string(::getpid());
  std::ofstream file(draft, std::ios::binary);
  file << bytes;
  file.close();
  failure.assign(file ? 0 : errno, std::generic_category());
  if (!failure && !is_special) fs::rename(draft, path, failure);
  if (!failure) return;
  const std::string cause = failure.message();
  if (!is_special) fs::remove(draft, failure);
  throw Error("cannot write " + path.string() + ": " + cause);
}

void WriteResults(const Results& results, const Files& unused, const Files& outputs) {
  if (!unused.empty()) throw Error("'" + unused.begin()->first + "' is not an input");
  for (const auto& [name, path] : outputs) {
    if (!results.count(name)) throw Error("'" + name + "' is not an output");
  }
  for (const auto& [name, path] : outputs) WriteFile(path, results.at(name));
}

bool ParseFiles(const std::vector<std::string>& words, Files& inputs, Files& outputs) {
  for (std::size_t at = 2; at < words.size(); at += 3) {
    if (at + 2 >= words.size() || (words[at] != "--input" && words[at] != "--output")) return false;
    Files& files = words[at] == "--input" ? inputs : outputs;
    if (!files.emplace(words[at + 1], words[at + 2]).second) return false;
  }
  return true;
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> words(argv + std::min(argc, 1), argv + argc);
  if (std::count(words.begin(), words.end(), "--help")) {
    std::cout << kUsage;
    return 0;
  }
  const std::string verb = words.size() < 2 ? "" : words[0];
  Files inputs, outputs;
  const bool runs = (verb == "run" || verb == "run-device") && ParseFiles(words, inputs, outputs);
  if (!runs && !(verb == "inspect" && words.size() == 2)) {
    std::cerr << kUsage;
    return 2;
  }
  try {
    maptools::LoadOptions options;
    options.features = maptools::KnownFeatures();
    const Artifact artifact = Artifact::Load(words[1], options);
    if (!runs) {
      Inspect(artifact);
      if (!std::cout.flush()) throw Error("cannot write to standard output");
      return 0;
    }
    const Results results =
        verb == "run" ? Run(artifact, inputs) : RunDevice(artifact, inputs, outputs);
    WriteResults(results, inputs, outputs);
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "error: " << Printable(error.what()) << '\n';
    return 1;
  }
}
