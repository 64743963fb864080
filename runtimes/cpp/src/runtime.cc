#include "maptools/runtime.h"

#include <typeinfo>
#include <utility>

#include "bridges.h"
#include "field.h"
#include "plan.h"
#include "program.h"
#include "readings.h"
#include "shapes.h"

namespace maptools {
namespace {

using namespace internal;

template <class Sizes>
std::string Describe(v1::DataType type, const Sizes& shape) {
  std::string sizes;
  for (std::int64_t size : shape) sizes += (sizes.empty() ? "" : ", ") + std::to_string(size);
  return v1::DataType_Name(type) + " [" + sizes + "]";
}

void CheckTensor(const Tensor& tensor, const v1::TensorInfo& info) {
  if (!info.containers().empty() || ElementSize(info.data_type()) == 0) return;
  const auto& sizes = info.shape().sizes();
  const auto& shape = tensor.shape;
  const auto fits = [](std::int64_t size, std::int64_t wanted) {
    return size == wanted || wanted == -1;
  };
  const bool has_shape =
      !info.has_shape() || std::equal(shape.begin(), shape.end(), sizes.begin(), sizes.end(), fits);
  if (tensor.data_type != info.data_type() || !has_shape) {
    throw Error("the tensor " + Quoted(info.name()) + " is " + Describe(tensor.data_type, shape) +
                ", and must be " + Describe(info.data_type(), sizes));
  }
  if (tensor.data.size() != Product({Elements(shape), ElementSize(tensor.data_type)})) {
    throw Error("the tensor " + Quoted(info.name()) + " has " + std::to_string(tensor.data.size()) +
                " bytes, which is not the size of " + Describe(tensor.data_type, shape));
  }
}

template <class Values>
void CheckStream(const Values& stream, const v1::Bridge& bridge) {
  const Shape wanted = ShapeOf(bridge);
  if (ShapeOf(stream) == wanted && stream.values.size() == wanted.values()) return;
  throw Error("bridge " + std::to_string(bridge.id()) + " must carry " +
              std::to_string(wanted.images) + " x " + std::to_string(wanted.height) + " x " +
              std::to_string(wanted.width) + " x " + std::to_string(wanted.channels) +
              " values (images, height, width, channels)");
}

// That `given` has the bridge's values, each of which `read` finds within the range.
template <class Values, class Read>
void CheckGiven(const std::map<std::uint32_t, Values>& given, const v1::Bridge& bridge,
                const IntegerRange& range, Read read) {
  const std::string name = "bridge " + std::to_string(bridge.id());
  const auto found = given.find(bridge.id());
  if (found == given.end()) {
    throw Error("device segment " + std::to_string(bridge.segment()) + " needs " + name);
  }
  CheckStream(found->second, bridge);
  for (const auto value : found->second.values) {
    if (read(value) >= range.least && read(value) <= range.most) continue;
    throw Error(name + " takes only values from " + std::to_string(range.least) + " to " +
                std::to_string(range.most));
  }
}

// Puts `place` before the message of a plain Error. Other exceptions keep their types.
template <class Work>
void Locating(const std::string& place, Work work) {
  try {
    work();
  } catch (const Error& error) {
    if (place.empty() || typeid(error) != typeid(Error)) throw;
    throw Error(place + ": " + error.what(), error.field());
  }
}

// The tensors of one frame, by name.
class Frame {
 public:
  explicit Frame(const Artifact& artifact) : artifact_(artifact) {}

  // Takes exactly the tensors of `infos` from `giver`.
  template <class Infos>
  void Put(Tensors given, const Infos& infos, const std::string& giver) {
    for (const v1::TensorInfo& info : infos) {
      auto entry = given.extract(info.name());
      if (entry.empty()) throw Error(giver + " lacks the tensor " + Quoted(info.name()));
      CheckTensor(entry.mapped(), info);
      tensors_[info.name()] = std::move(entry.mapped());
    }
    if (given.empty()) return;
    throw Error(giver + " has the tensor " + Quoted(given.begin()->first) + ", which is unknown");
  }

  const Tensor& Get(const v1::TensorInfo& info) {
    auto found = tensors_.find(info.name());
    if (found == tensors_.end()) {
      const auto [param, data, size] = artifact_.param(info.name());
      Tensor constant{param->data_type(), {}, {data, data + size}};
      for (Size axis : param->shape()) constant.shape.push_back(static_cast<std::int64_t>(axis));
      found = tensors_.emplace(info.name(), std::move(constant)).first;
    }
    CheckTensor(found->second, info);
    return found->second;
  }

  template <class Infos>
  Tensors GetAll(const Infos& infos) {
    Tensors tensors;
    for (const v1::TensorInfo& info : infos) tensors[info.name()] = Get(info);
    return tensors;
  }

  BridgeValues Sent(const DeviceSegment& segment) {
    BridgeValues values;
    for (const v1::Bridge* bridge : segment.sent) {
      const v1::TensorInfo& info = bridge->view().tensor();
      if (HasSums(*bridge)) {
        values.sums[bridge->id()] = std::move(sums_.at(info.name()));  // they have one reader
      } else {
        values.streams[bridge->id()] =
            IsCut(*bridge) ? cuts_.at(info.name()) : Quantize(Get(info), *bridge);
      }
    }
    return values;
  }

  void Keep(const DeviceSegment& segment, BridgeValues values) {
    for (const v1::Bridge* bridge : segment.received) {
      const std::string& name = bridge->view().tensor().name();
      if (HasSums(*bridge)) {
        sums_[name] = std::move(values.sums.at(bridge->id()));
      } else if (IsCut(*bridge)) {
        cuts_[name] = std::move(values.streams.at(bridge->id()));
      } else {
        Fill(*bridge, values.streams.at(bridge->id()));
      }
    }
  }

  void Drop(std::string_view name) {
    tensors_.erase(std::string(name));
    cuts_.erase(name);
  }

 private:
  void Fill(const v1::Bridge& bridge, const Stream& stream) {
    const v1::TensorInfo& info = bridge.view().tensor();
    auto& [tensor, filled] = unfinished_[info.name()];
    if (filled == 0) {
      tensor = {info.data_type(), {info.shape().sizes().begin(), info.shape().sizes().end()}, {}};
      tensor.data.resize(Elements(tensor.shape) * ElementSize(tensor.data_type));
    }
    Dequantize(stream, bridge, tensor);
    filled += stream.channels;
    if (filled == bridge.view().shape().channels()) tensors_[info.name()] = std::move(tensor);
  }

  const Artifact& artifact_;
  Tensors tensors_;
  std::map<std::string, std::pair<Tensor, Size>> unfinished_;
  // The tensors of cuts stay as the chips gave them.
  std::map<std::string_view, Stream> cuts_;
  std::map<std::string_view, SumStream> sums_;
};

}  // namespace

Runtime::Runtime(Artifact artifact, Driver& driver, HostCallback host)
    : Runtime(std::move(artifact), std::vector<Driver*>{&driver}, std::move(host)) {}

Runtime::Runtime(Artifact artifact, const std::vector<Driver*>& drivers, HostCallback host)
    : artifact_(std::move(artifact)),
      plan_(std::make_shared<const Plan>(artifact_)),
      chips_(artifact_.chips()),
      host_(std::move(host)) {
  CheckDrivers(artifact_, drivers);
  for (std::size_t chip = 0; chip < chips_.size(); ++chip) {
    chips_[chip].driver = drivers[chip];
    WithProgram(chip, [](Driver&) {});
  }
}

void Runtime::WithProgram(std::size_t program, const std::function<void(Driver&)>& work) {
  const std::size_t number = program % chips_.size(), phase = program / chips_.size();
  const std::string place = "chip " + std::to_string(number) + ", phase " + std::to_string(phase);
  Chip& chip = chips_[number];
  const bool is_written = std::exchange(chip.program, std::nullopt) == program;
  Locating(plan_->programs.size() > 1 ? place : "", [&] {
    if (!is_written) WriteProgram(artifact_, plan_->programs[program], *chip.driver);
    work(*chip.driver);
  });
  chip.program = program;
}

BridgeValues Runtime::Exchange(const DeviceSegment& segment, BridgeValues inputs) {
  BridgeValues outputs;
  WithProgram(segment.program, [&](Driver& driver) {
    for (auto& [id, stream] : inputs.streams) driver.Send(id, std::move(stream));
    for (auto& [id, sums] : inputs.sums) driver.SendSums(id, std::move(sums));
    for (const v1::Bridge* bridge : segment.received) {
      if (HasSums(*bridge)) {
        CheckStream(outputs.sums[bridge->id()] = driver.ReceiveSums(bridge->id()), *bridge);
      } else {
        CheckStream(outputs.streams[bridge->id()] = driver.Receive(bridge->id()), *bridge);
      }
    }
  });
  return outputs;
}

Tensors Runtime::Run(Tensors inputs) {
  std::vector<Tensors> batch;
  batch.push_back(std::move(inputs));
  return std::move(RunBatch(std::move(batch)).front());
}

std::vector<Tensors> Runtime::RunBatch(std::vector<Tensors> inputs) {
  const v1::Deployment& deployment = artifact_.deployment();
  const auto& host_segments = artifact_.host_graph().segments();
  if (!host_ && !host_segments.empty()) {
    throw Error("the artifact has host segments; give the Runtime a HostCallback", "host_graph");
  }
  const auto run = [&](const v1::Segment& segment, Frame& frame) {
    if (segment.has_host()) {
      const v1::HostSegment& work = At(host_segments, segment.host());
      frame.Put(host_(work, frame.GetAll(work.inputs())), work.outputs(),
                "the result of host segment " + std::to_string(work.id()));
    } else {
      const DeviceSegment& work = plan_->segments.at(segment.device());
      frame.Keep(work, Exchange(work, frame.Sent(work)));
    }
  };
  std::vector<Frame> frames(inputs.size(), Frame(artifact_));
  const auto for_each_frame = [&](const auto& work) {
    for (std::size_t index = 0; index < frames.size(); ++index) {
      Locating(frames.size() > 1 ? "frame " + std::to_string(index) : "", [&] { work(index); });
    }
  };
  for_each_frame([&](std::size_t index) {
    frames[index].Put(std::move(inputs[index]), deployment.inputs(), "the input");
  });
  for (const std::vector<Step>& phase : plan_->phases) {
    for_each_frame([&](std::size_t index) {
      for (const Step& step : phase) {
        run(*step.segment, frames[index]);
        for (std::string_view name : step.spent) frames[index].Drop(name);
      }
    });
  }
  std::vector<Tensors> outputs;
  for (Frame& frame : frames) outputs.push_back(frame.GetAll(deployment.outputs()));
  return outputs;
}

Streams Runtime::RunDeviceSegment(std::uint32_t segment, Streams inputs) {
  if (const auto found = plan_->segments.find(segment); found != plan_->segments.end()) {
    for (const auto* bridges : {&found->second.sent, &found->second.received}) {
      for (const v1::Bridge* bridge : *bridges) {
        if (!HasSums(*bridge)) continue;
        throw Error("device segment " + std::to_string(segment) +
                    " has partial sums; run it with RunDeviceSegmentWithSums");
      }
    }
  }
  return RunDeviceSegmentWithSums(segment, {std::move(inputs), {}}).streams;
}

BridgeValues Runtime::RunDeviceSegmentWithSums(std::uint32_t segment, BridgeValues inputs) {
  const std::string label = "device segment " + std::to_string(segment);
  const auto found = plan_->segments.find(segment);
  if (found == plan_->segments.end()) throw Error("the artifact has no " + label);
  for (const v1::Bridge* bridge : found->second.sent) {
    if (HasSums(*bridge)) {
      const auto half = std::int64_t{1}
                        << (artifact_.deployment().precision().accumulator_bits() - 1);
      CheckGiven(inputs.sums, *bridge, {-half, half - 1}, [](std::int32_t sum) { return sum; });
    } else {
      const IntegerRange range = RangeOf(bridge->quant());
      CheckGiven(inputs.streams, *bridge, range,
                 [&](std::int8_t byte) { return FromByte(byte, range.IsUnsigned(8)); });
    }
  }
  if (inputs.streams.size() + inputs.sums.size() != found->second.sent.size()) {
    throw Error(label + " got a stream for a bridge that does not enter it");
  }
  return Exchange(found->second, std::move(inputs));
}

}  // namespace maptools
