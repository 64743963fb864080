// The emulator has no chip, so this driver has one register, which sums up what is written to it.
#include "chip.h"

static uint32_t checksum;

static void put(uint32_t word) { checksum = checksum * 31 + word; }

static int put_words(const uint32_t* words, uint32_t count) {
  while (count-- > 0) put(*words++);
  return 0;
}

static int put_bytes(const int8_t* bytes, uint32_t count) {
  while (count-- > 0) put((uint8_t)*bytes++);
  return 0;
}

static int reset(void* chip, const mtl_Mesh* mesh, const mtl_Crossbar* crossbar,
                 const mtl_Precision* precision) {
  checksum = 0;
  return 0;
}

static int write_tile(void* chip, const mtl_DeployedTile* tile) {
  put(tile->position.x);
  put(tile->position.y);
  put(tile->config.op.act.mode);
  put((uint32_t)tile->config.tqc.sum_min);
  return 0;
}

static int write_bias(void* chip, const mtl_DeployedTile* tile, uint32_t first, const int32_t* bias,
                      uint32_t count) {
  return put_words((const uint32_t*)bias, count);
}

static int write_rescales(void* chip, const mtl_DeployedTile* tile, uint32_t first,
                          const mtl_Rescale* rescales, uint32_t count) {
  for (uint32_t at = 0; at < count; ++at) {
    put(rescales[at].multiplier);
    put(rescales[at].shift);
  }
  return 0;
}

static int write_words(void* chip, const mtl_DeployedTile* tile, uint32_t first,
                       const uint32_t* words, uint32_t count) {
  return put_words(words, count);
}

static int write_table(void* chip, const mtl_DeployedTile* tile, uint32_t tables, uint32_t first,
                       const int8_t* entries, uint32_t count) {
  return put_bytes(entries, count);
}

static int write_router(void* chip, const mtl_router* router) {
  put(router->merge_inputs);
  put(router->merge_output);
  return 0;
}

static int write_routes(void* chip, const mtl_router* router, uint32_t first,
                        const mtl_route* routes, uint32_t count) {
  for (uint32_t at = 0; at < count; ++at) {
    put(routes[at].input);
    put(routes[at].virtual_channel);
    put(routes[at].outputs);
  }
  return 0;
}

static int write_cells(void* chip, const mtl_DeployedTile* tile, uint32_t first_row,
                       const int8_t* cells, uint32_t rows, uint32_t columns) {
  return put_bytes(cells, rows * columns);
}

const uint32_t chip_features = MTL_KNOWN_FEATURES;

const mtl_driver chip_driver = {
    .reset = reset,
    .write_tile = write_tile,
    .write_bias = write_bias,
    .write_rescales = write_rescales,
    .write_gather_multipliers = write_words,
    .write_table = write_table,
    .write_adc_steps = write_words,
    .write_router = write_router,
    .write_routes = write_routes,
    .write_cells = write_cells,
};

uint32_t chip_checksum(void) { return checksum; }
