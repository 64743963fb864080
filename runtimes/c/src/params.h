// The params and their blob.
#pragma once

#include "index.h"

#define MTL_HEX_DIGITS "0123456789abcdef"

// Finds the blob, checks its size, and checks and indexes the params.
bool mtl_check_params(mtl_loader* l);

bool mtl_find_param(mtl_loader* l, const mtl_list* name, mtl_Param* param);

// Where a tile's params start in the blob.
typedef struct {
  uint32_t weights, bias, table;
  bool has_column_tables;
} mtl_tile_params;

// Also checks their types and shapes.
bool mtl_find_tile_params(mtl_loader* l, const mtl_TileConfig* config, mtl_tile_params* found);

bool mtl_read_weights(mtl_loader* l, uint32_t offset, void* bytes, uint32_t count);
