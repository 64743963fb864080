#include <string.h>

#include "cells.h"
#include "checks.h"
#include "params.h"

// A callback may have read a list, and missed that the read failed.
#define WRITE(call, field) NEED_AS(MTL_ERROR_DRIVER, driver->call == 0 && mtl_ok(l), field)

// Fills the piece with the list's next items, and gives their number.
static uint32_t take(mtl_loader* l, mtl_cursor* cursor, size_t size) {
  uint32_t count = 0;
  while (count < l->piece_size / size && mtl_next(cursor, (char*)l->piece + count * size, size)) {
    ++count;
  }
  return mtl_ok(l) ? count : 0;
}

static bool write_bias(mtl_loader* l, const mtl_DeployedTile* tile, uint32_t offset,
                       const mtl_driver* driver) {
  const mtl_TileConfig* config = &tile->config;
  uint32_t* words = l->piece;
  for (uint32_t first = 0, count; first < config->xbar_num_ochan; first += count) {
    count = (uint32_t)mtl_min(config->xbar_num_ochan - first, l->piece_size / 4);
    TRY(mtl_read_weights(l, offset + 4 * (config->xbar_ocfg.first + first), words, 4 * count));
    for (uint32_t at = 0; at < count; ++at) {
      const uint8_t* b = (const uint8_t*)&words[at];
      words[at] = b[0] | (uint32_t)b[1] << 8 | (uint32_t)b[2] << 16 | (uint32_t)b[3] << 24;
    }
    WRITE(write_bias(driver->context, tile, first, l->piece, count), "config.op.bias");
  }
  return true;
}

static bool write_table(mtl_loader* l, const mtl_DeployedTile* tile, const mtl_tile_params* params,
                        const mtl_driver* driver) {
  const mtl_TileConfig* config = &tile->config;
  const uint32_t entries = (uint32_t)mtl_table_entries(&config->tqc);
  const uint32_t tables = params->has_column_tables ? config->xbar_num_ochan : 1;
  const uint32_t skipped = params->has_column_tables ? config->xbar_ocfg.first * entries : 0;
  for (uint32_t first = 0, count; first < tables * entries; first += count) {
    count = (uint32_t)mtl_min(tables * entries - first, l->piece_size);
    TRY(mtl_read_weights(l, params->table + skipped + first, l->piece, count));
    WRITE(write_table(driver->context, tile, tables, first, l->piece, count), "config.tqc.table");
  }
  return true;
}

static bool write_lists(mtl_loader* l, const mtl_DeployedTile* tile, const mtl_driver* driver) {
  mtl_cursor items = mtl_items(l, &tile->config.tqc.rescales);
  uint32_t first, count;
  for (first = 0; (count = take(l, &items, sizeof(mtl_Rescale))) > 0; first += count) {
    WRITE(write_rescales(driver->context, tile, first, l->piece, count), "config.tqc.rescales");
  }
  items = mtl_items(l, &tile->config.tqc.gather_multipliers);
  for (first = 0; (count = take(l, &items, sizeof(uint32_t))) > 0; first += count) {
    WRITE(write_gather_multipliers(driver->context, tile, first, l->piece, count),
          "config.tqc.gather_multipliers");
  }
  if (!driver->write_adc_steps) return mtl_ok(l);
  items = mtl_items(l, &tile->adc_column_steps);
  for (first = 0; (count = take(l, &items, sizeof(uint32_t))) > 0; first += count) {
    WRITE(write_adc_steps(driver->context, tile, first, l->piece, count), "adc_column_steps");
  }
  return mtl_ok(l);
}

static bool write_tile(mtl_loader* l, const mtl_DeployedTile* tile, const mtl_driver* driver) {
  mtl_tile_params params;
  TRY(mtl_check_memories(l, tile, &params));
  WRITE(write_tile(driver->context, tile), "");
  if (tile->config.op.bias.field) TRY(write_bias(l, tile, params.bias, driver));
  if (tile->config.tqc.has_table) TRY(write_table(l, tile, &params, driver));
  return write_lists(l, tile, driver);
}

static bool write_tiles(mtl_loader* l, uint32_t program, const mtl_driver* driver,
                        bool (*write)(mtl_loader*, const mtl_DeployedTile*, const mtl_driver*)) {
  for (uint32_t index = 0; index < l->mapping.deployment.tiles.count; ++index) {
    mtl_DeployedTile tile;
    if (l->tiles[index].site.program != program) continue;
    TRY(mtl_load_tile(l, index, &tile));
    tile.program = 0;
    TRY(write(l, &tile, driver));
  }
  return true;
}

static bool write_router(mtl_loader* l, uint32_t index, const mtl_driver* driver) {
  mtl_route* routes = l->piece;
  mtl_Router message;
  mtl_router router;
  uint32_t count = 0;
  mtl_scope(l, MTL_ROUTER_SCOPE, index);
  TRY(mtl_load_router(l, index, &message) && mtl_read_router(l, &message, &router));
  WRITE(write_router(driver->context, &router), "");
  FOR_EACH(mtl_PacketRoute, row, message.packet_table) {
    const uint32_t end = (l->item_index = mtl_index(&row_cursor)) + 1;
    TRY(mtl_read_route(l, &row, &routes[count++]));
    if (end < router.routes && count < l->piece_size / sizeof *routes) continue;
    WRITE(write_routes(driver->context, &router, end - count, routes, count), "packet_table");
    count = 0;
  }
  return mtl_ok(l);
}

static bool is_complete(const mtl_driver* d) {
  return d && d->reset && d->write_tile && d->write_bias && d->write_rescales &&
         d->write_gather_multipliers && d->write_table && d->write_router && d->write_routes &&
         d->write_cells;
}

static bool write_program(mtl_loader* l, uint32_t program, const mtl_driver* driver) {
  const mtl_Deployment* d = &l->mapping.deployment;
  NEED_AS(MTL_ERROR_ARGUMENT, program < l->programs, "program");
  NEED_AS(MTL_ERROR_ARGUMENT, is_complete(driver), "driver");
  WRITE(reset(driver->context, &d->mesh, &d->crossbar, &d->precision), "deployment");
  if (d->has_array && driver->write_array) {
    WRITE(write_array(driver->context, &d->array), "deployment.array");
  }
  TRY(write_tiles(l, program, driver, write_tile));
  for (uint32_t index = 0; index < d->routers.count; ++index) {
    if (l->routers[index].site.program == program) TRY(write_router(l, index, driver));
  }
  return write_tiles(l, program, driver, mtl_write_cells);
}

mtl_status mtl_write_program(mtl_loader* l, uint32_t program, const mtl_driver* driver) {
  if (!l) return MTL_ERROR_ARGUMENT;
  if (!l->is_open) {
    // The refusal of mtl_open stays, if there was one.
    mtl_fail(l, MTL_ERROR_ARGUMENT, "loader");
    return l->error.status;
  }
  memset(&l->error, 0, sizeof l->error);
  if (!write_program(l, program, driver)) mtl_fail(l, MTL_ERROR_INVALID, "");
  mtl_scope(l, "", 0);
  return l->error.status;
}
