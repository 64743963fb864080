#include <cmath>
#include <unordered_set>

#include "checks.h"
#include "size_limits.h"

namespace maptools::internal {
namespace {

using Names = std::unordered_set<std::string_view>;

void CheckTensorInfo(const v1::TensorInfo& info, const Field& at) {
  const auto& sizes = info.shape().sizes();
  at.Within("shape", Count(sizes), 0, kMaxTensorRank);
  Size extent = 1;
  for (std::int64_t size : sizes) {
    at.Require(size >= -1, "shape", "has a negative size");
    extent = Product({extent, static_cast<Size>(std::max<std::int64_t>(size, 1))});
  }
  at.Within("shape", extent, 1, kMaxTensorElements);
  if (info.has_batch_axis()) at.Index("batch_axis", info.batch_axis(), Count(sizes));
}

void CheckView(const v1::ImageView& view, const Field& at, bool has_sums = false) {
  const v1::TensorInfo& tensor = view.tensor();
  CheckTensorInfo(tensor, at["tensor"]);
  const v1::DataType type = tensor.data_type();
  at.Require(type == v1::DATA_TYPE_FLOAT32 || type == v1::DATA_TYPE_FLOAT16 ||
                 type == v1::DATA_TYPE_FLOAT64 || (has_sums && type == v1::DATA_TYPE_INT32),
             "tensor.data_type", "is not a floating-point type");
  const auto& sizes = tensor.shape().sizes();
  at.Require(tensor.has_shape() && std::count(sizes.begin(), sizes.end(), -1) == 0, "tensor.shape",
             "is not known");
  at.Require(view.order() == v1::ELEMENT_ORDER_CHANNELS_FIRST ||
                 view.order() == v1::ELEMENT_ORDER_CHANNELS_LAST,
             "order", "is unknown");
  const v1::FeatureShape& shape = view.shape();
  const Size values = Product({view.images(), shape.channels(), shape.height(), shape.width()});
  at.Require(values > 0 && values == Elements(sizes), "", "does not hold the tensor's elements");
}

void CheckBusQuant(const v1::OperatorQuantConfig& quant, Size channels, const Field& at) {
  at.Within("bits", quant.bits(), 2, 8);
  CheckIntegerRange(RangeOf(quant), quant.bits(), RangeOf(quant).IsUnsigned(quant.bits()), at);
  at.Require(Count(quant.scales()) == 1 || Count(quant.scales()) == channels, "scales",
             "needs one scale, or one for each channel");
  for (float scale : quant.scales()) {
    at.Require(std::isfinite(scale) && scale > 0, "scales", "must be positive and finite");
  }
}

// Protobuf's own limit on nesting bounds this recursion.
void CheckAttributes(const v1::Operator& op, const Params& params, const Field& at) {
  for (const v1::Attribute& attribute : op.attributes()) {
    at.Require(!attribute.has_param() || params.Find(attribute.param()), "attributes",
               "names a param that does not exist");
    for (const v1::Operator& inner : attribute.graph().operators()) {
      CheckAttributes(inner, params, at);
    }
  }
}

void CheckHostOperator(const v1::Operator& op, const Params& params, Names& known,
                       const Field& at) {
  for (const auto* names : {&op.inputs(), &op.captures()}) {
    for (const std::string& name : *names) {
      if (name.empty() || known.count(name) || params.Find(name)) continue;
      at.Fail("", "reads " + Quoted(name) + ", which its segment does not have");
    }
  }
  CheckAttributes(op, params, at);
  known.insert(op.outputs().begin(), op.outputs().end());
}

// Returns what the box holds. It may name the first `layers` operators, which have been checked.
Shape CheckBox(const v1::Box& box, const v1::DeviceGraph& graph, Size layers, const Field& at) {
  Shape source;
  if (box.has_layer()) {
    at.Index("layer", box.layer(), layers);
    const v1::OperatorConfig& op = At(graph.operators(), box.layer()).config();
    source = OutputShape(op, 1, op.conv().output_channels());
  } else {
    at.Require(box.has_bridge(), "", "has no source");
    at.Index("bridge", box.bridge(), Count(graph.bridges()));
    const v1::Bridge& bridge = At(graph.bridges(), box.bridge());
    at.Require(bridge.direction() == v1::BRIDGE_DIRECTION_TO_DEVICE, "bridge", "goes to the host");
    source = ShapeOf(bridge);
  }
  at.Range("channels", box.channels(), source.channels);
  source.channels = Width(box.channels());
  return source;
}

// That the boxes join into an image of the shape `whole`.
void CheckBoxes(const List<v1::Box>& boxes, const Shape& whole, const v1::DeviceGraph& graph,
                Size layers, const Field& at) {
  Size channels = 0, index = 0;
  for (const v1::Box& box : boxes) {
    const Field item = at.Item("", index++);
    const Shape part = CheckBox(box, graph, layers, item);
    item.Require(part.height == whole.height && part.width == whole.width, "",
                 "has images of another size");
    channels += part.channels;
  }
  at.Equal("", channels, whole.channels);
}

void CheckLayer(const v1::DeviceGraph& graph, Size index, bool is_quantized, Size bits,
                const Params& params, const Field& at) {
  const v1::DeviceOperator& layer = At(graph.operators(), index);
  const v1::OperatorConfig& op = layer.config();
  const v1::Convolution& conv = op.conv();
  at.Equal("id", layer.id(), index);
  at.Index("segment", layer.segment(), Count(graph.schedule()));
  CheckOperator(op, at["config"]);
  CheckOperatorParams(op, is_quantized, params, at["config"]);
  if (is_quantized) {
    CheckArithmetic(layer.tqc(), op, conv.output_channels(), bits, at["tqc"]);
    CheckTableParam(layer.tqc(), op, bits, params, at["tqc"]);
  }
  const Shape input{1, conv.input_size().height(), conv.input_size().width(),
                    conv.input_channels()};
  const Shape addend{1, conv.output_size().height(), conv.output_size().width(),
                     Adds(op) ? conv.output_channels() : 0};
  CheckBoxes(layer.inputs(), input, graph, index, at["inputs"]);
  CheckBoxes(layer.addends(), addend, graph, index, at["addends"]);
}

}  // namespace

void CheckTensorInfos(const List<v1::TensorInfo>& infos, const Field& at) {
  Size index = 0;
  for (const v1::TensorInfo& info : infos) CheckTensorInfo(info, at.Item("", index++));
}

void CheckBridges(const List<v1::Bridge>& bridges, bool is_quantized, bool has_programs,
                  const Field& at) {
  Size index = 0;
  for (const v1::Bridge& bridge : bridges) {
    const Field item = at.Item("", index);
    item.Equal("id", bridge.id(), index++);
    item.Require(bridge.direction() == v1::BRIDGE_DIRECTION_TO_DEVICE ||
                     bridge.direction() == v1::BRIDGE_DIRECTION_TO_HOST,
                 "direction", "is unknown");
    item.Require(v1::CutKind_IsValid(bridge.cut()), "cut", "is unknown");
    item.Require(bridge.has_origin() + IsCut(bridge) == has_programs, "",
                 has_programs ? "must have either an origin or a cut"
                              : "has an origin or a cut, which only several programs have");
    CheckView(bridge.view(), item["view"], HasSums(bridge));
    item.Range("channels", bridge.channels(), bridge.view().shape().channels());
    if (!is_quantized || HasSums(bridge)) continue;
    CheckBusQuant(bridge.quant(), Width(bridge.channels()), item["quant"]);
  }
}

const v1::Bridge& CheckedBridge(const List<v1::Bridge>& bridges, Size id,
                                v1::BridgeDirection direction, Size segment, const Field& at,
                                bool has_sums) {
  at.Index("bridge", id, Count(bridges));
  const v1::Bridge& bridge = At(bridges, id);
  at.Require(bridge.direction() == direction, "bridge", "goes the other way");
  at.Require(bridge.segment() == segment, "bridge", "belongs to another segment");
  at.Require(HasSums(bridge) == has_sums, "bridge",
             has_sums ? "carries no partial sums" : "carries partial sums");
  return bridge;
}

void CheckHostGraph(const v1::HostGraph& graph, const Params& params) {
  const Field at("host_graph");
  at.Within("operators", Count(graph.operators()), 0, kMaxOperators);
  Size index = 0, next = 0;
  for (const v1::HostSegment& segment : graph.segments()) {
    const Field item = at.Item("segments", index);
    item.Equal("id", segment.id(), index++);
    CheckTensorInfos(segment.inputs(), item["inputs"]);
    CheckTensorInfos(segment.outputs(), item["outputs"]);
    Names known;
    for (const v1::TensorInfo& input : segment.inputs()) known.insert(input.name());
    for (; next < Count(graph.operators()); ++next) {
      const v1::HostOperator& entry = At(graph.operators(), next);
      if (entry.segment() != segment.id()) break;
      CheckHostOperator(entry.op(), params, known, at.Item("operators", next));
    }
    for (const v1::TensorInfo& output : segment.outputs()) {
      if (known.count(output.name()) || params.Find(output.name())) continue;
      item.Fail("outputs", "has " + Quoted(output.name()) + ", which no operator makes");
    }
  }
  at.Item("operators", next)
      .Require(next == Count(graph.operators()), "segment", "is unknown or out of order");
}

void CheckDeviceGraph(const v1::Mapping& mapping, const Params& params) {
  const v1::DeviceGraph& graph = mapping.device_graph();
  const Field at("device_graph");
  const Size layers = Count(graph.operators());
  const auto& features = mapping.required_features();
  const bool is_quantized = std::count(features.begin(), features.end(), "quantized") > 0;
  const Size bits = mapping.has_quantization() ? mapping.quantization().activation_bits() : 8;
  Field("quantization").Within("activation_bits", bits, 2, 8);
  at.Within("operators", layers, 0, kMaxOperators);
  CheckSegments(graph.schedule(), graph.bridges(), mapping.host_graph(), at);
  CheckBridges(graph.bridges(), is_quantized, /*has_programs=*/false, at["bridges"]);
  for (Size index = 0; index < layers; ++index) {
    CheckLayer(graph, index, is_quantized, bits, params, at.Item("operators", index));
  }
  Size index = 0;
  for (const v1::DeviceOutput& output : graph.outputs()) {
    const Field item = at.Item("outputs", index++);
    item.Require(output.box().has_layer(), "box", "is not from a layer");
    const Shape shape = CheckBox(output.box(), graph, layers, item["box"]);
    const Size segment = At(graph.operators(), output.box().layer()).segment();
    const Shape carried = ShapeOf(CheckedBridge(graph.bridges(), output.bridge(),
                                                v1::BRIDGE_DIRECTION_TO_HOST, segment, item));
    item.Require(shape.height == carried.height && shape.width == carried.width &&
                     shape.channels == carried.channels,
                 "box", "has not the shape of its bridge");
  }
  index = 0;
  for (const v1::DeviceTensor& tensor : graph.tensors()) {
    const Field item = at.Item("tensors", index++);
    CheckView(tensor.view(), item["view"]);
    const v1::FeatureShape& shape = tensor.view().shape();
    CheckBoxes(tensor.boxes(), {1, shape.height(), shape.width(), shape.channels()}, graph, layers,
               item["boxes"]);
  }
}

}  // namespace maptools::internal
