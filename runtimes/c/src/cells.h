// A tile's crossbar, made from the layer's weights a few rows at a time.
#pragma once

#include "maptools/loader.h"

bool mtl_write_cells(mtl_loader* l, const mtl_DeployedTile* tile, const mtl_driver* driver);
