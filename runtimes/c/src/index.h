// The workspace: where each tile, router, param and bridge lies in the file, and then the piece.
#pragma once

#include "decode.h"
#include "shapes.h"

#define MTL_NONE UINT32_MAX

// A position within a program. A step off the mesh gives one that nothing has.
typedef struct {
  uint32_t program;
  uint16_t x, y;
} mtl_site;

typedef struct mtl_place {
  uint32_t begin, end;
  mtl_site site;
  union {
    struct {
      uint32_t root, images;
    } tile;
    struct {
      uint8_t inputs, output;
    } merge;
  } as;
} mtl_place;

typedef struct mtl_named {
  uint32_t begin, end, hash;
} mtl_named;

typedef struct mtl_bridge_entry {
  mtl_named at;   // with the hash of its tensor's name
  uint32_t step;  // of the schedule
  uint32_t root;  // that gives or takes its partial sums
} mtl_bridge_entry;

// What a tap fills. They are kept in the piece while they are checked.
typedef struct {
  uint32_t bridge;
  mtl_block block;
} mtl_tap;

// Divides the workspace. The checks fill the entries.
bool mtl_lay_out(mtl_loader* l);

// Each gives an index, or MTL_NONE.
uint32_t mtl_find_place(const mtl_place* places, uint32_t count, mtl_site site);
uint32_t mtl_find_step(const mtl_step* steps, uint32_t count, bool on_device, uint32_t segment);

bool mtl_load_router(mtl_loader* l, uint32_t index, mtl_Router* router);
