#include "checks.h"
#include "size_limits.h"

namespace maptools::internal {
namespace {

void CheckRows(const v1::TileConfig& config, Size streams, Size rows, const Field& at) {
  const v1::Convolution& conv = config.op().conv();
  const Size positions = Pack(config).Positions();
  std::vector<std::pair<Size, Size>> ranges;
  for (const v1::InputRun& run : config.xbar_icfg().runs()) {
    const Field item = at.Item("xbar_icfg.runs", ranges.size());
    item.Index("position", run.position(), positions);
    item.Range("channels", run.channels(), conv.input_channels());
    item.Index("stream", run.stream(), streams);
    ranges.emplace_back(run.channels().first(), run.channels().end());
  }
  at.Within("xbar_icfg", Rows(config), 1, rows);
  std::sort(ranges.begin(), ranges.end());
  Size channels = 0, reached = 0;
  for (const auto& [first, end] : ranges) {
    if (end > reached) channels += end - std::max(first, reached);
    reached = std::max(reached, end);
  }
  at.Equal("xbar_num_ichan", config.xbar_num_ichan(), channels);
}

void CheckConfig(const v1::TileConfig& config, Size streams, const v1::Deployment& chip,
                 const Field& at) {
  const v1::OperatorConfig& op = config.op();
  CheckOperator(op, at["op"]);
  if (config.has_pack()) at.Within("pack", Area(config.pack()), 1, kMaxPackPixels);
  CheckRows(config, streams, chip.crossbar().rows(), at);
  at.Range("xbar_ocfg", config.xbar_ocfg(), op.conv().output_channels());
  const Size columns = Width(config.xbar_ocfg());
  at.Within("xbar_ocfg", columns, 1, chip.crossbar().cols());
  at.Require(Pack(config).pixels() * columns <= chip.crossbar().cols(), "pack",
             "needs more columns than the crossbar has");
  at.Equal("xbar_num_ochan", config.xbar_num_ochan(), columns);
  at.Require(config.has_gather_offset() == Adds(op), "gather_offset",
             "must be present exactly when the tile adds");
  if (!config.has_tqc()) return;
  at.Require(chip.has_precision(), "tqc", "is present in a float deployment");
  CheckArithmetic(config.tqc(), op, columns, chip.precision().activation_bits(), at["tqc"]);
}

// Of a weight; see PhysicalArray.
Size Slices(const v1::Deployment& chip) {
  if (!chip.has_precision() || !chip.array().has_cell_bits()) return 1;
  const Size bits =
      chip.precision().weight_bits() - (chip.array().sign() != v1::WEIGHT_SIGN_OFFSET);
  return (bits + chip.array().cell_bits() - 1) / chip.array().cell_bits();
}

void CheckPiece(const v1::DeployedTile& tile, const Field& at) {
  const v1::TileConfig& config = tile.config();
  at.Require(!config.has_region() && !config.has_pack(), "config",
             "has a region or a pack, which a piece of a cut cluster may not");
  at.Require(!tile.has_sums_output() || OnlyConvolves(tile), "sums_output",
             "hands the sums on, but the tile has a last root's work");
}

}  // namespace

void CheckChip(const v1::Deployment& chip, const Field& at) {
  // A model that runs on the host alone needs no mesh.
  at.Within("mesh.width", chip.mesh().width(), 0, kMaxMeshSide);
  at.Within("mesh.height", chip.mesh().height(), 0, kMaxMeshSide);
  at.Within("crossbar.rows", chip.crossbar().rows(), 1, kMaxCrossbarSide);
  at.Within("crossbar.cols", chip.crossbar().cols(), 1, kMaxCrossbarSide);
  if (!chip.has_precision()) return;
  at.Within("precision.weight_bits", chip.precision().weight_bits(), 2, 8);
  at.Within("precision.activation_bits", chip.precision().activation_bits(), 2, 8);
  at.Within("precision.accumulator_bits", chip.precision().accumulator_bits(), 8, 32);
  if (chip.array().has_cell_bits()) at.Within("array.cell_bits", chip.array().cell_bits(), 1, 8);
}

void CheckAdcSteps(const v1::DeployedTile& tile, const v1::Deployment& chip, const Field& at) {
  const Size slices = Slices(chip);
  if (!tile.adc_column_steps().empty()) {
    at.Equal("adc_column_steps", Count(tile.adc_column_steps()),
             slices * CrossbarColumns(tile.config()));
  }
  at.Equal("adc_slice_steps", Count(tile.adc_slice_steps()),
           slices > 1 && tile.has_adc_step() ? slices : 0);
  at.Within("adc_step_shift", tile.adc_step_shift(), 0, 30);
}

void CheckTile(const v1::DeployedTile& tile, const v1::Deployment& chip, const Field& at) {
  at.Index("program", tile.program(), std::max<Size>(Count(chip.programs()), 1));
  at.Index("position.x", tile.position().x(), chip.mesh().width());
  at.Index("position.y", tile.position().y(), chip.mesh().height());
  at.Within("cast_inputs", Count(tile.cast_inputs()), 1, kMaxStreamsPerTile);
  CheckConfig(tile.config(), Count(tile.cast_inputs()), chip, at["config"]);
  at.Require(tile.has_gather_input() == Adds(tile.config().op()), "gather_input",
             "must be present exactly when the tile adds");
  for (const v1::TileInput& input : tile.cast_inputs()) {
    at.Require(input.is_unsigned() == tile.cast_inputs(0).is_unsigned(), "cast_inputs",
               "are neither all signed nor all unsigned");
  }
  if (tile.has_sums_input() || tile.has_sums_output()) CheckPiece(tile, at);
  for (const Part& part : Parts(tile)) {
    at.Require(part.bridge || part.virtual_channel, "", "has an input without a source");
  }
  for (const v1::TileInput* input : Inputs(tile)) {
    const auto& parts = input->assembled().parts();
    for (const v1::InputPart& part : parts) {
      at.Require(!part.has_bridge() || parts.size() == 1, "", "joins a bridge with other parts");
    }
  }
  at.Require(
      tile.output_pixels().empty() || tile.output_pixels_size() == tile.output_channels_size(),
      "output_pixels", "needs one rectangle for each output channel, or none");
  Size index = 0;
  for (const v1::BridgeTap& tap : tile.bridge_taps()) {
    at.Item("bridge_taps", index++).Range("columns", tap.columns(), tile.config().xbar_num_ochan());
  }
}

}  // namespace maptools::internal
