// Firmware that programs a chip from artifact.pb, and lists its bridges.
#include <maptools/loader.h>

#include "board.h"
#include "chip.h"
#include "sha256.h"

static mtl_loader loader;
static uint32_t workspace[8192];
static sha256_state sha;

static int open_weights(void* context, const char* name, mtl_file* weights) {
  (void)context;
  return board_open(name, weights);
}

static int refuse(void) {
  board_print(mtl_status_name(loader.error.status));
  board_print(" at ");
  board_print(loader.error.field);
  board_print("\n");
  return 1;
}

int main(void) {
  mtl_options options = {
      .open_weights = open_weights,
      .sha256 = {sha256_begin, sha256_update, sha256_finish, &sha},
      .features = chip_features,
      .workspace = workspace,
      .workspace_size = sizeof workspace,
  };
  if (board_open("artifact.pb", &options.artifact) != 0) {
    board_print("cannot open artifact.pb\n");
    return 1;
  }
  if (mtl_open(&loader, &options) != MTL_OK) return refuse();
  board_report("workspace needed", (uint32_t)loader.workspace_needed);

  uint32_t written = 0;
  for (uint32_t index = 0; index < loader.mapping.deployment.schedule.count; ++index) {
    const mtl_step* step = &loader.schedule[index];
    if (!step->on_device) continue;
    // The schedule takes the programs in their order.
    if (step->program == written) {
      if (mtl_write_program(&loader, written++, &chip_driver) != MTL_OK) return refuse();
      board_report("checksum", chip_checksum());
    }
    // Real firmware would move a frame across these bridges.
    mtl_Bridge bridge;
    for (uint32_t id = 0; id < loader.mapping.deployment.bridges.count; ++id) {
      if (!mtl_get_bridge(&loader, id, &bridge)) return refuse();
      if (bridge.segment != step->segment) continue;
      board_report(bridge.direction == mtl_BRIDGE_DIRECTION_TO_DEVICE ? "send" : "receive", id);
    }
  }
  return 0;
}
