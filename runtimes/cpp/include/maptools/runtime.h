#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "maptools/artifact.h"
#include "maptools/driver.h"
#include "maptools/tensor.h"

namespace maptools {
namespace internal {
struct DeviceSegment;
struct Plan;
}  // namespace internal

// Streams by the id of their bridge.
using Streams = std::map<std::uint32_t, Stream>;

// All that enters a device segment in one frame, or all that leaves it, by the id of the bridge.
struct BridgeValues {
  Streams streams;
  std::map<std::uint32_t, SumStream> sums;  // for CUT_KIND_PARTIAL_SUMS
};

// Computes a host segment's outputs from its inputs. Its operators are those of
// Artifact::host_graph() that carry its id, and their constants are Artifact::param().
using HostCallback = std::function<Tensors(const v1::HostSegment& segment, const Tensors& inputs)>;

// Runs a quantized artifact on one chip or several. Use it from one thread at a time.
//
// A chip is written only when a segment needs a program that it does not hold. What a driver or
// the callback throws passes through; with several programs, a plain Error from a driver gains the
// chip and the phase. A chip that has failed is written again before its next use.
class Runtime {
 public:
  // Programs the chip. The driver must outlive the Runtime, and serve no other meanwhile.
  // It throws if the artifact requires a feature that is not in Driver::SupportedFeatures, other
  // than "programs". `host` may be left out if the artifact has no host segment.
  Runtime(Artifact artifact, Driver& driver, HostCallback host = {});
  // The same with a driver for each of Artifact::chips(), in order. Further drivers are left alone.
  // It writes the first phase.
  Runtime(Artifact artifact, const std::vector<Driver*>& drivers, HostCallback host = {});

  // Runs one frame: from the model's inputs to its outputs, each in its own type and shape.
  Tensors Run(Tensors inputs);

  // Runs all frames through one phase before the next, so that each program is written at most
  // once. Deployment.batch is the number that the compiler planned for, but any number works.
  // If it throws, no frame has a result.
  std::vector<Tensors> RunBatch(std::vector<Tensors> inputs);

  // Runs one device segment alone: from its bridges to the device to its bridges to the host.
  Streams RunDeviceSegment(std::uint32_t segment, Streams inputs);
  // The same for any segment, also one that takes or gives partial sums.
  BridgeValues RunDeviceSegmentWithSums(std::uint32_t segment, BridgeValues inputs);

 private:
  struct Chip {
    Driver* driver;
    // Nothing after a failure, as the chip may then hold part of a program or of a frame.
    std::optional<std::size_t> program;
  };

  // Does the work on the program's chip, after writing the program if need be.
  void WithProgram(std::size_t program, const std::function<void(Driver&)>& work);
  BridgeValues Exchange(const internal::DeviceSegment& segment, BridgeValues inputs);

  Artifact artifact_;
  std::shared_ptr<const internal::Plan> plan_;
  std::vector<Chip> chips_;
  HostCallback host_;
};

}  // namespace maptools
