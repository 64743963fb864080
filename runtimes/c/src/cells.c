#include "cells.h"

#include <string.h>

#include "checks.h"
#include "params.h"

#define READ_BYTES 512

// Copies `count` weights, which lie `stride` apart, into a column of cells.
static bool read_column(mtl_loader* l, uint32_t offset, uint32_t stride, uint32_t count,
                        int8_t* cells, uint32_t columns) {
  uint32_t words[READ_BYTES / 4];
  const int8_t* bytes = (const int8_t*)words;
  const uint32_t most = (READ_BYTES - 1) / stride + 1;
  for (uint32_t done = 0; done < count;) {
    const uint32_t taken = (uint32_t)mtl_min(count - done, most);
    TRY(mtl_read_weights(l, offset + done * stride, words, (taken - 1) * stride + 1));
    for (uint32_t at = 0; at < taken; ++at) cells[done++ * columns] = bytes[at * stride];
  }
  return true;
}

// Fills one pixel's columns, on the rows of some input channels. `weights` is the offset of the
// layer's first weight at the kernel position that the pixel reads there.
static bool fill_pixel(mtl_loader* l, const mtl_TileConfig* config, uint32_t weights,
                       mtl_ChannelRange rows, int8_t* cells) {
  const mtl_Convolution* conv = &config->op.conv;
  const uint32_t inputs = conv->input_channels / conv->groups;
  const uint32_t outputs = conv->output_channels / conv->groups;
  const uint32_t positions = (uint32_t)mtl_area(conv->kernel_size), columns = mtl_columns(config);
  for (uint32_t column = 0; column < config->xbar_num_ochan; ++column) {
    const uint32_t output = config->xbar_ocfg.first + column, group = output / outputs * inputs;
    const uint32_t first = (uint32_t)mtl_max(rows.first, group);
    const uint32_t end = (uint32_t)mtl_min(rows.end, group + inputs);
    if (first >= end) continue;
    TRY(read_column(l, weights + (output * inputs + first - group) * positions, positions,
                    end - first, cells + (first - rows.first) * columns + column, columns));
  }
  return true;
}

static bool fill_piece(mtl_loader* l, const mtl_TileConfig* config, const mtl_pack* pack,
                       uint32_t weights, uint32_t position, mtl_ChannelRange rows) {
  const uint64_t y = mtl_pack_offset(&pack->down, position / pack->across.positions);
  const uint64_t x = mtl_pack_offset(&pack->across, position % pack->across.positions);
  int8_t* cells = l->piece;
  memset(cells, 0, mtl_width(rows) * mtl_columns(config));
  for (uint32_t pixel = 0; pixel < pack->down.pixels * pack->across.pixels; ++pixel) {
    uint32_t ky, kx;
    if (!mtl_kernel_index(&pack->down, pixel / pack->across.pixels, y, &ky)) continue;
    if (!mtl_kernel_index(&pack->across, pixel % pack->across.pixels, x, &kx)) continue;
    TRY(fill_pixel(l, config, weights + ky * pack->across.kernel + kx, rows,
                   cells + pixel * config->xbar_num_ochan));
  }
  return true;
}

bool mtl_write_cells(mtl_loader* l, const mtl_DeployedTile* tile, const mtl_driver* driver) {
  const mtl_TileConfig* config = &tile->config;
  const mtl_pack pack = mtl_pack_of(config);
  const uint32_t columns = mtl_columns(config), most = l->piece_size / columns;
  uint32_t row = 0;
  mtl_tile_params params;
  TRY(mtl_find_tile_params(l, config, &params));
  FOR_EACH(mtl_InputRun, run, config->xbar_icfg.runs) {
    l->item_index = mtl_index(&run_cursor);
    TRY(mtl_check_run(l, tile, &pack, &run));
    NEED(mtl_width(run.channels) <= l->mapping.deployment.crossbar.rows - row, "config.xbar_icfg");
    for (uint32_t first = run.channels.first, rows; first < run.channels.end; first += rows) {
      rows = (uint32_t)mtl_min(run.channels.end - first, most);
      TRY(fill_piece(l, config, &pack, params.weights, run.position,
                     (mtl_ChannelRange){first, first + rows}));
      NEED_AS(MTL_ERROR_DRIVER,
              driver->write_cells(driver->context, tile, row, l->piece, rows, columns) == 0,
              "config.op.conv.weights");
      TRY(mtl_ok(l));
      row += rows;
    }
  }
  return mtl_ok(l);
}
