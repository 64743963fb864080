// A Driver that notes what it is given.
#pragma once

#include <maptools/driver.h>

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

namespace v1 = maptools::v1;

template <class Proto>
std::string Known(Proto message) {
  message.DiscardUnknownFields();
  return message.SerializeAsString();
}

struct Log : maptools::Driver {
  std::vector<std::pair<std::string, std::string>> writes;
  // As the example firmware's chip.c makes it.
  uint32_t checksum = 0;

  void Reset(const v1::Mesh& mesh, const v1::Crossbar& crossbar,
             const v1::Precision& precision) override {
    writes = {{"mesh", Known(mesh)}, {"crossbar", Known(crossbar)}, {"bits", Known(precision)}};
  }

  void WriteArray(const v1::PhysicalArray& array) override { Note("array", Known(array)); }

  void WriteTile(const v1::DeployedTile& tile, maptools::TileMemory memory) override {
    const v1::TileQuantConfig& tqc = tile.config().tqc();
    Note("tile", Known(tile));
    Note("bias", Bytes(memory.bias));
    Note("table", Bytes(memory.table));
    Sum(tile.position().x(), tile.position().y(), tile.config().op().act().mode(), tqc.sum_min());
    for (int32_t bias : memory.bias) Sum(bias);
    for (uint8_t entry : memory.table) Sum(entry);
    for (const v1::Rescale& rescale : tqc.rescales()) Sum(rescale.multiplier(), rescale.shift());
    for (uint32_t multiplier : tqc.gather_multipliers()) Sum(multiplier);
    for (uint32_t step : tile.adc_column_steps()) Sum(step);
  }

  // The order of a row's ports means nothing.
  void WriteRouter(const v1::Router& given) override {
    v1::Router router = given;
    router.mutable_position();  // an absent one is (0, 0)
    Sum(router.has_merge() ? Sorted(*router.mutable_merge()->mutable_inputs()) : 0,
        router.merge().output());
    for (v1::PacketRoute& row : *router.mutable_packet_table()) {
      Sum(row.input(), row.virtual_channel(), Sorted(*row.mutable_outputs()));
    }
    Note("router", Known(router));
  }

  void WriteCrossbar(const v1::PhysicalTile& position, maptools::CrossbarCells cells) override {
    Note("position", Known(position));
    Note("size", Bytes(std::vector{cells.rows, cells.columns}));
    Note("cells", Bytes(cells.weights));
    for (uint8_t cell : cells.weights) checksum = checksum * 31 + cell;
  }

  void Send(uint32_t, maptools::Stream) override { std::abort(); }
  maptools::Stream Receive(uint32_t) override { std::abort(); }

 private:
  void Note(const char* what, std::string bytes) { writes.emplace_back(what, std::move(bytes)); }

  template <class... Words>
  void Sum(Words... words) {
    ((checksum = checksum * 31 + static_cast<uint32_t>(words)), ...);
  }

  template <class Value>
  static std::string Bytes(const std::vector<Value>& values) {
    const char* bytes = reinterpret_cast<const char*>(values.data());
    return {bytes, bytes + values.size() * sizeof(Value)};
  }

  // Returns the ports as a set.
  static uint32_t Sorted(google::protobuf::RepeatedField<int>& ports) {
    uint32_t set = 0;
    std::sort(ports.begin(), ports.end());
    for (int port : ports) set |= 1u << port;
    return set;
  }
};
