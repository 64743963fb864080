#include "bytes.h"
#include "checks.h"

static bool overlap(const mtl_block* a, const mtl_block* b) {
  return a->channels.first < b->channels.end && b->channels.first < a->channels.end &&
         mtl_overlap(a->pixels, b->pixels);
}

// Adds the root's taps to the `count` that the piece holds.
static bool check_taps(mtl_loader* l, const mtl_DeployedTile* root, uint32_t images,
                       uint32_t* count) {
  const mtl_TileConfig* config = &root->config;
  const int32_t least = config->tqc.output_min, most = config->tqc.output_max;
  const uint32_t bits = l->mapping.deployment.precision.activation_bits;
  mtl_tap* taps = l->piece;
  FOR_EACH(mtl_BridgeTap, tap, root->bridge_taps) {
    mtl_Bridge bridge;
    l->item_index = mtl_index(&tap_cursor);
    TRY(mtl_bridge_of(l, root, tap.bridge, mtl_BRIDGE_DIRECTION_TO_HOST, false,
                      "bridge_taps[#].bridge", &bridge));
    NEED(bridge.view.images == images &&
             mtl_same_extent(mtl_bridge_picture(&bridge), mtl_output_size(&config->op)),
         "bridge_taps[#].bridge");
    NEED(bridge.cut ? least == bridge.quant.min && most == bridge.quant.max
                    : mtl_fits(least, most, bits, mtl_is_unsigned(bridge.quant.max, bits)),
         "bridge_taps[#].bridge");
    NEED(mtl_is_range(tap.columns, config->xbar_num_ochan), "bridge_taps[#].columns");
    const uint64_t end = (uint64_t)tap.offset + mtl_width(tap.columns);
    NEED(end <= mtl_width(bridge.channels), "bridge_taps[#].offset");

    const mtl_tap own = {tap.bridge, {{tap.offset, (uint32_t)end}, mtl_sent(config)}};
    for (uint32_t at = 0; at < *count; ++at) {
      NEED(taps[at].bridge != own.bridge || !overlap(&taps[at].block, &own.block),
           "bridge_taps[#]");
    }
    NEED(*count < l->piece_size / sizeof own, "bridge_taps");
    taps[(*count)++] = own;
  }
  return mtl_ok(l);
}

static bool claim_sums(mtl_loader* l, const mtl_DeployedTile* root, uint32_t index, uint32_t id,
                       mtl_BridgeDirection direction, const char* field, mtl_Bridge* bridge) {
  TRY(mtl_bridge_of(l, root, id, direction, true, field, bridge));
  NEED(bridge->view.images == l->tiles[index].as.tile.images &&
           mtl_same_extent(mtl_bridge_picture(bridge), root->config.op.conv.output_size) &&
           mtl_width(bridge->channels) == root->config.xbar_num_ochan,
       field);
  NEED(l->bridges[id].root == MTL_NONE, field);
  l->bridges[id].root = index;
  return true;
}

// Whether an earlier piece of the root's cluster gives the sums that it takes.
static bool continues(mtl_loader* l, const mtl_DeployedTile* root, const mtl_Bridge* taken) {
  for (uint32_t id = 0; id < l->mapping.deployment.bridges.count; ++id) {
    const uint32_t index = l->bridges[id].root;
    mtl_Bridge given;
    mtl_DeployedTile giver;
    if (index == MTL_NONE || id == root->sums_input) continue;
    TRY(mtl_get_bridge(l, id, &given));
    if (!mtl_same_strings(l, &given.view.tensor.name, &taken->view.tensor.name)) continue;
    return mtl_load_tile(l, index, &giver) && giver.program < root->program &&
           giver.config.xbar_ocfg.first == root->config.xbar_ocfg.first &&
           mtl_same_strings(l, &giver.config.op.conv.weights, &root->config.op.conv.weights);
  }
  return false;
}

static bool check_sums(mtl_loader* l, const mtl_DeployedTile* root, uint32_t index) {
  mtl_Bridge bridge;
  if (root->has_sums_input) {
    TRY(claim_sums(l, root, index, root->sums_input, mtl_BRIDGE_DIRECTION_TO_DEVICE, "sums_input",
                   &bridge));
    const bool is_continued = continues(l, root, &bridge);
    mtl_scope(l, MTL_TILE_SCOPE, index);
    NEED(is_continued, "sums_input");
  }
  return !root->has_sums_output || claim_sums(l, root, index, root->sums_output,
                                              mtl_BRIDGE_DIRECTION_TO_HOST, "sums_output", &bridge);
}

// Taps lie inside their bridge and apart, so they fill it if they are as large.
static bool check_filled(mtl_loader* l, uint32_t count) {
  const mtl_tap* taps = l->piece;
  FOR_EACH(mtl_Bridge, bridge, l->mapping.deployment.bridges) {
    const uint32_t id = mtl_index(&bridge_cursor);
    uint64_t values = 0;
    mtl_scope(l, MTL_BRIDGE_SCOPE, id);
    if (bridge.cut == mtl_CUT_KIND_PARTIAL_SUMS) {
      NEED(l->bridges[id].root != MTL_NONE, "");
    } else if (bridge.direction == mtl_BRIDGE_DIRECTION_TO_HOST) {
      for (const mtl_tap* tap = taps; tap < taps + count; ++tap) {
        if (tap->bridge != id) continue;
        values += mtl_pixels(tap->block.pixels) * mtl_width(tap->block.channels);
      }
      NEED(values == mtl_area(mtl_bridge_picture(&bridge)) * mtl_width(bridge.channels), "");
    }
  }
  return mtl_ok(l);
}

bool mtl_check_outputs(mtl_loader* l) {
  uint32_t taps = 0;
  for (uint32_t index = 0; index < l->mapping.deployment.tiles.count; ++index) {
    mtl_DeployedTile root;
    if (l->tiles[index].as.tile.root != index) continue;
    TRY(mtl_load_tile(l, index, &root));
    TRY(check_taps(l, &root, l->tiles[index].as.tile.images, &taps) && check_sums(l, &root, index));
  }
  return check_filled(l, taps);
}
