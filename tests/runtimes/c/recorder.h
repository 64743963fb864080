// An mtl_driver that joins the pieces again. It ends the process at a write that is out of range
// or out of order.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <optional>

#include "log.h"
#include "to_proto.h"

#define EXPECT(condition) \
  ((condition)            \
       ? void()           \
       : (std::fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition), std::abort()))

class Recorder {
 public:
  explicit Recorder(mtl_loader* loader) : l_(loader) {}

  long calls = 0;
  long failing_call = -1;

  mtl_status Write(uint32_t program) {
    mtl_driver d{};
    d.context = this;
#define BIND(member, Method)                               \
  d.member = [](void* context, auto... arguments) -> int { \
    auto* self = static_cast<Recorder*>(context);          \
    if (self->calls++ == self->failing_call) return 1;     \
    self->Method(arguments...);                            \
    return 0;                                              \
  }
    BIND(reset, Reset);
    BIND(write_array, Array);
    BIND(write_tile, Tile);
    BIND(write_bias, Bias);
    BIND(write_rescales, Rescales);
    BIND(write_gather_multipliers, Multipliers);
    BIND(write_table, Table);
    BIND(write_adc_steps, Steps);
    BIND(write_router, Router);
    BIND(write_routes, Routes);
    BIND(write_cells, Cells);
    driver = d;
    return mtl_write_program(l_, program, &driver);
  }

  mtl_driver driver{};

  Log Replay() const {
    Log log;
    log.Reset(mesh_, crossbar_, precision_);
    if (array_) log.WriteArray(*array_);
    for (const auto& [tile, memory] : tiles_) log.WriteTile(tile, memory);
    for (const v1::Router& router : routers_) log.WriteRouter(router);
    for (const auto& [position, cells] : crossbars_) log.WriteCrossbar(position, cells);
    return log;
  }

 private:
  void Reset(const mtl_Mesh* mesh, const mtl_Crossbar* crossbar, const mtl_Precision* precision) {
    mesh_ = ToProto<v1::Mesh>(l_, *mesh);
    crossbar_ = ToProto<v1::Crossbar>(l_, *crossbar);
    precision_ = ToProto<v1::Precision>(l_, *precision);
    array_.reset(), tiles_.clear(), routers_.clear(), crossbars_.clear();
  }

  void Array(const mtl_PhysicalArray* array) {
    EXPECT(tiles_.empty());
    array_ = ToProto<v1::PhysicalArray>(l_, *array);
  }

  void OnMesh(const mtl_PhysicalTile& at) { EXPECT(at.x < mesh_.width() && at.y < mesh_.height()); }

  // The lists that come in pieces are taken from the pieces alone.
  void Tile(const mtl_DeployedTile* given) {
    OnMesh(given->position);
    EXPECT(routers_.empty() && crossbars_.empty());
    EXPECT(given->config.xbar_num_ochan <= crossbar_.cols());
    auto tile = ToProto<v1::DeployedTile>(l_, *given);
    tile.clear_adc_column_steps();
    if (tile.config().has_tqc()) {
      tile.mutable_config()->mutable_tqc()->clear_rescales();
      tile.mutable_config()->mutable_tqc()->clear_gather_multipliers();
    }
    tiles_.push_back({tile, {}});
  }

  // That a piece follows the `held` items of the latest tile, and ends by `most`.
  void Follows(const mtl_DeployedTile* tile, size_t held, uint32_t first, uint32_t count,
               uint64_t most) {
    EXPECT(Is(tiles_.back().first.position(), tile->position));
    EXPECT(first == held && count > 0 && uint64_t{first} + count <= most);
  }

  void Bias(const mtl_DeployedTile* tile, uint32_t first, const int32_t* values, uint32_t count) {
    auto& bias = tiles_.back().second.bias;
    Follows(tile, bias.size(), first, count, tile->config.xbar_num_ochan);
    bias.insert(bias.end(), values, values + count);
  }

  void Table(const mtl_DeployedTile* tile, uint32_t tables, uint32_t first, const int8_t* values,
             uint32_t count) {
    auto& table = tiles_.back().second.table;
    const int64_t entries = int64_t{tile->config.tqc.sum_max} - tile->config.tqc.sum_min + 1;
    EXPECT(entries > 0 && entries <= 1 << precision_.table_bits());
    EXPECT(tables == 1 || tables == tile->config.xbar_num_ochan);
    Follows(tile, table.size(), first, count, tables * entries);
    table.insert(table.end(), values, values + count);
  }

  void Rescales(const mtl_DeployedTile* tile, uint32_t first, const mtl_Rescale* values,
                uint32_t count) {
    auto* tqc = tiles_.back().first.mutable_config()->mutable_tqc();
    Follows(tile, tqc->rescales_size(), first, count, tile->config.xbar_num_ochan);
    for (uint32_t at = 0; at < count; ++at) Copy(l_, values[at], tqc->add_rescales());
  }

  void Multipliers(const mtl_DeployedTile* tile, uint32_t first, const uint32_t* values,
                   uint32_t count) {
    auto* tqc = tiles_.back().first.mutable_config()->mutable_tqc();
    Follows(tile, tqc->gather_multipliers_size(), first, count, tile->config.xbar_num_ochan);
    tqc->mutable_gather_multipliers()->Add(values, values + count);
  }

  void Steps(const mtl_DeployedTile* tile, uint32_t first, const uint32_t* values, uint32_t count) {
    auto* steps = tiles_.back().first.mutable_adc_column_steps();
    Follows(tile, steps->size(), first, count, crossbar_.cols() * (array_ ? 8 : 1));
    steps->Add(values, values + count);
  }

  void Router(const mtl_router* given) {
    OnMesh(given->position);
    EXPECT(crossbars_.empty());
    v1::Router& router = routers_.emplace_back();
    Copy(l_, given->position, router.mutable_position());
    if (!given->merge_inputs) return;
    EXPECT(given->merge_output >= v1::PORT_LOCAL && given->merge_output <= v1::PORT_SOUTH);
    AddPorts(given->merge_inputs, router.mutable_merge()->mutable_inputs());
    router.mutable_merge()->set_output(v1::Port(given->merge_output));
  }

  void Routes(const mtl_router* given, uint32_t first, const mtl_route* routes, uint32_t count) {
    v1::Router& router = routers_.back();
    EXPECT(Is(router.position(), given->position) && first == size_t(router.packet_table_size()));
    EXPECT(count > 0 && first + count <= given->routes);
    for (const mtl_route* route = routes; route < routes + count; ++route) {
      EXPECT(route->input >= v1::PORT_LOCAL && route->input <= v1::PORT_SOUTH);
      EXPECT(route->virtual_channel < 65536);
      v1::PacketRoute* row = router.add_packet_table();
      row->set_input(v1::Port(route->input));
      row->set_virtual_channel(route->virtual_channel);
      AddPorts(route->outputs, row->mutable_outputs());
    }
  }

  void Cells(const mtl_DeployedTile* tile, uint32_t first, const int8_t* values, uint32_t rows,
             uint32_t columns) {
    OnMesh(tile->position);
    if (first == 0) {
      crossbars_.push_back({ToProto<v1::PhysicalTile>(l_, tile->position), {0, columns, {}}});
    }
    auto& [position, cells] = crossbars_.back();
    EXPECT(Is(position, tile->position) && first == cells.rows && columns == cells.columns);
    EXPECT(rows > 0 && first + rows <= crossbar_.rows() && columns <= crossbar_.cols());
    cells.rows += rows;
    cells.weights.insert(cells.weights.end(), values, values + rows * columns);
  }

  static bool Is(const v1::PhysicalTile& a, const mtl_PhysicalTile& b) {
    return a.x() == b.x && a.y() == b.y;
  }

  static void AddPorts(unsigned set, google::protobuf::RepeatedField<int>* ports) {
    EXPECT(set != 0 && (set & ~0b111110u) == 0);
    for (int port = v1::PORT_LOCAL; port <= v1::PORT_SOUTH; ++port) {
      if (set & MTL_PORT(port)) ports->Add(port);
    }
  }

  mtl_loader* l_;
  v1::Mesh mesh_;
  v1::Crossbar crossbar_;
  v1::Precision precision_;
  std::optional<v1::PhysicalArray> array_;
  std::vector<std::pair<v1::DeployedTile, maptools::TileMemory>> tiles_;
  std::vector<v1::Router> routers_;
  std::vector<std::pair<v1::PhysicalTile, maptools::CrossbarCells>> crossbars_;
};
