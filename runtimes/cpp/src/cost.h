#pragma once

#include <string>

#include "maptools/software_chip.h"
#include "regions.h"

namespace maptools::internal {

// What a frame costs the software chip, known before any of it is spent.
struct Cost {
  Size held_bytes = 0;  // crossbars, memories and what was sent
  // The rest are for one image.
  Size stream_bytes = 0;
  Size working_bytes = 0;
  Size assembly_bytes = 0;
  Size operations = 0;

  void AddMemory(const v1::TileConfig& config, const TileMemory& memory) {
    const Size cells = Rows(config) * CrossbarColumns(config);
    held_bytes = Sum({held_bytes, cells, 4 * memory.bias.size(), memory.table.size()});
  }

  // The crossbar reads of a tile in this root's cluster.
  void AddConv(const v1::TileConfig& config, const v1::TileConfig& root) {
    const Size reads = Pack(config).Reads(SummedRect(root));
    operations = Sum({operations, Product({reads, CrossbarColumns(config), Rows(config) + 1})});
  }

  // Counts every stream of a frame as if all were held at once.
  void AddRoot(const v1::DeployedTile& root) {
    const v1::TileConfig& config = root.config();
    const v1::Pooling& pool = config.op().pool();
    const Size columns = config.xbar_num_ochan();
    const Size sums = SummedRect(config).area() * columns;
    const Size pooled = config.op().has_pool() ? Region(config).area() * columns : 0;
    const Size window = std::min(Area(pool.kernel_size()), Area(pool.input_size()));
    const Size emitted = Product({SentRect(config).area(), columns, 1 + Count(root.bridge_taps())});
    AddConv(config, config);
    stream_bytes = Sum({stream_bytes, emitted, root.has_sums_output() ? 4 * sums : 0});
    working_bytes = std::max(working_bytes, 4 * (sums + pooled));
    operations = Sum({operations, Product({pooled, window}), emitted});
  }

  // The values that one cluster copies to put its inputs together.
  void AddAssembly(Size values) {
    assembly_bytes = std::max(assembly_bytes, values);
    operations = Sum({operations, values});
  }

  void Check(const ChipBudget& budget, Size images) const {
    const auto check = [](Size needed, Size allowed, const char* unit) {
      if (needed <= allowed) return;
      throw Error("the software chip would need at least " + std::to_string(needed) + unit +
                  ", over its budget of " + std::to_string(allowed) + "; raise its ChipBudget");
    };
    const Size image_bytes = Sum({stream_bytes, working_bytes, assembly_bytes});
    check(Sum({held_bytes, Product({images, image_bytes})}), budget.bytes, " bytes");
    check(Product({images, operations}), budget.operations, " operations");
  }
};

}  // namespace maptools::internal
