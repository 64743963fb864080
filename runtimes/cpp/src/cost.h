#pragma once

#include <string>

#include "maptools/software_chip.h"
#include "shapes.h"

namespace maptools::internal {

// What a frame costs the software chip, known before any of it is spent.
struct Cost {
  Size held_bytes = 0;  // crossbars, memories and what was sent
  // The rest are for one image.
  Size stream_bytes = 0;
  Size working_bytes = 0;
  Size operations = 0;

  // Counts every stream of a frame as if all were held at once.
  void AddTile(const v1::DeployedTile& tile, const TileMemory& memory) {
    const v1::OperatorConfig& op = tile.config().op();
    const Size columns = tile.config().xbar_num_ochan(), rows = Rows(tile.config());
    const Size sums = Area(op.conv().output_size()) * columns;
    const Size pooled = Area(op.pool().output_size()) * columns;
    const Size window = std::min(Area(op.pool().kernel_size()), Area(op.pool().input_size()));
    const Size emitted =
        Product({OutputShape(op, 1, columns).values(), 1 + Count(tile.bridge_taps())});
    held_bytes = Sum({held_bytes, rows * columns, 4 * memory.bias.size(), memory.table.size()});
    stream_bytes = Sum({stream_bytes, emitted});
    working_bytes = std::max(working_bytes, 4 * (sums + pooled));
    operations = Sum({operations, Product({sums, rows + 1}), Product({pooled, window}), emitted});
  }

  void Check(const ChipBudget& budget, Size images) const {
    const auto check = [](Size needed, Size allowed, const char* unit) {
      if (needed <= allowed) return;
      throw Error("the software chip would need at least " + std::to_string(needed) + unit +
                  ", over its budget of " + std::to_string(allowed) + "; raise its ChipBudget");
    };
    const Size image_bytes = Sum({stream_bytes, working_bytes});
    check(Sum({held_bytes, Product({images, image_bytes})}), budget.bytes, " bytes");
    check(Product({images, operations}), budget.operations, " operations");
  }
};

}  // namespace maptools::internal
