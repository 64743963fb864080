// The driver. Replace it with one that writes your chip's registers.
#pragma once

#include <maptools/loader.h>

extern const uint32_t chip_features;
extern const mtl_driver chip_driver;

// Of the positions, memories, routes and cells that were written since the last reset.
uint32_t chip_checksum(void);
