#include "program.h"

#include "checks.h"

namespace maptools::internal {
namespace {

const std::int8_t* Int8s(const ParamView& param) {
  return reinterpret_cast<const std::int8_t*>(param.data);
}

TileMemory MemoryOf(const v1::TileConfig& config, const Artifact& artifact) {
  TileMemory memory;
  const Size first = config.xbar_ocfg().first(), end = config.xbar_ocfg().end();
  if (config.op().has_bias()) {
    const std::byte* bias = artifact.param(config.op().bias()).data;
    for (Size channel = first; channel < end; ++channel) {
      memory.bias.push_back(static_cast<std::int32_t>(LittleEndian(bias + 4 * channel, 4)));
    }
  }
  if (config.tqc().has_table()) {
    const ParamView tables = artifact.param(config.tqc().table().param());
    const Size entries = TableEntries(config.tqc());
    const bool is_shared = tables.info->shape(0) == 1;
    memory.table.assign(Int8s(tables) + (is_shared ? 0 : first) * entries,
                        Int8s(tables) + (is_shared ? 1 : end) * entries);
  }
  return memory;
}

CrossbarCells CellsOf(const v1::TileConfig& config, const Artifact& artifact) {
  const v1::Convolution& conv = config.op().conv();
  const std::int8_t* weights = Int8s(artifact.param(conv.weights()));
  const Size inputs = conv.input_channels() / conv.groups();
  const Size outputs = conv.output_channels() / conv.groups();
  const Size positions = Area(conv.kernel_size());
  const Size first = config.xbar_ocfg().first(), end = config.xbar_ocfg().end();
  const Pack pack(config);

  CrossbarCells cells{static_cast<std::uint32_t>(Rows(config)),
                      static_cast<std::uint32_t>(CrossbarColumns(config)),
                      {}};
  cells.weights.resize(Size{cells.rows} * cells.columns);
  std::int8_t* first_row = cells.weights.data();
  for (const v1::InputRun& run : config.xbar_icfg().runs()) {
    const auto [y, x] = pack.Offsets(run.position());
    for (Size pixel = 0; pixel < pack.pixels(); ++pixel) {
      const auto ky = pack.down.KernelIndex(pixel / pack.across.pixels, y);
      const auto kx = pack.across.KernelIndex(pixel % pack.across.pixels, x);
      if (!ky || !kx) continue;
      const Size position = *ky * pack.across.kernel + *kx;
      for (Size in = run.channels().first(); in < run.channels().end(); ++in) {
        std::int8_t* row =
            first_row + (in - run.channels().first()) * cells.columns + pixel * (end - first);
        const Size group = in / inputs, within = in % inputs;
        const Size group_end = std::min(end, (group + 1) * outputs);
        for (Size out = std::max(first, group * outputs); out < group_end; ++out) {
          row[out - first] = weights[(out * inputs + within) * positions + position];
        }
      }
    }
    first_row += Size{Width(run.channels())} * cells.columns;
  }
  return cells;
}

// A driver is to take its program for the whole mapping.
template <class Message>
Message WithoutProgram(const Message& part) {
  Message alone = part;
  alone.clear_program();
  return alone;
}

}  // namespace

void CheckDrivers(const Artifact& artifact, const std::vector<Driver*>& drivers) {
  if (!artifact.deployment().has_precision()) {
    throw Error(
        "the artifact computes in floats, and a chip takes integers; compile it with "
        "--quantize",
        "deployment.precision");
  }
  const Size chips = artifact.chips();
  if (drivers.size() < chips) {
    throw Error("the artifact needs a driver for each chip, which makes " + std::to_string(chips) +
                    ", and the Runtime got " + std::to_string(drivers.size()) +
                    "; give it more, or compile with --reprogram for fewer chips",
                "deployment.programs");
  }
  std::set<const Driver*> seen;
  for (Size chip = 0; chip < chips; ++chip) {
    const std::string name = "the driver" + (chips > 1 ? " of chip " + std::to_string(chip) : "");
    if (!drivers[chip]) throw Error(name + " is null");
    if (!seen.insert(drivers[chip]).second) throw Error(name + " serves an earlier chip too");
    std::set<std::string> features = drivers[chip]->SupportedFeatures();
    features.insert("programs");
    CheckFeatures(artifact.mapping(), features, "the artifact",
                  (name + " does not list in Driver::SupportedFeatures").c_str());
  }
}

void WriteProgram(const Artifact& artifact, const ChipProgram& program, Driver& driver) {
  const v1::Deployment& deployment = artifact.deployment();
  driver.Reset(deployment.mesh(), deployment.crossbar(), deployment.precision());
  if (deployment.has_array()) driver.WriteArray(deployment.array());
  for (const v1::DeployedTile* tile : program.tiles) {
    driver.WriteTile(WithoutProgram(*tile), MemoryOf(tile->config(), artifact));
  }
  for (const v1::Router* router : program.routers) driver.WriteRouter(WithoutProgram(*router));
  // Crossbars come last: a driver has then had its chance to refuse what is too large for it.
  for (const v1::DeployedTile* tile : program.tiles) {
    driver.WriteCrossbar(tile->position(), CellsOf(tile->config(), artifact));
  }
}

}  // namespace maptools::internal
