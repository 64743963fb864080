#include "index.h"

#define MIN_PIECE 256

static bool count_taps(mtl_loader* l, uint64_t* taps) {
  FOR_EACH(mtl_DeployedTile, tile, l->mapping.deployment.tiles)* taps += tile.bridge_taps.count;
  return mtl_ok(l);
}

bool mtl_lay_out(mtl_loader* l) {
  const mtl_Deployment* d = &l->mapping.deployment;
  uint64_t taps = 0;
  TRY(count_taps(l, &taps));
  const uint64_t routers = (uint64_t)d->tiles.count * sizeof(mtl_place);
  const uint64_t params = routers + (uint64_t)d->routers.count * sizeof(mtl_place);
  const uint64_t bridges = params + (uint64_t)l->mapping.params.tensors.count * sizeof(mtl_named);
  const uint64_t steps = bridges + (uint64_t)d->bridges.count * sizeof(mtl_bridge_entry);
  const uint64_t piece = steps + (uint64_t)d->schedule.count * sizeof(mtl_step);
  const uint64_t least = mtl_max(mtl_max(MIN_PIECE, d->crossbar.cols), taps * sizeof(mtl_tap));
  const size_t skipped = (0 - (uintptr_t)l->options.workspace) % sizeof(uint32_t);
  const uint64_t needed = skipped + piece + least;

  mtl_scope(l, "", 0);
  l->workspace_needed = (size_t)mtl_min(needed, SIZE_MAX);
  NEED_AS(MTL_ERROR_LIMIT, needed <= INT32_MAX, "deployment");
  NEED_AS(MTL_ERROR_WORKSPACE, needed <= l->options.workspace_size, "workspace_size");
  char* start = (char*)l->options.workspace + skipped;
  l->tiles = (void*)start;
  l->routers = (void*)(start + routers);
  l->params = (void*)(start + params);
  l->bridges = (void*)(start + bridges);
  l->steps = (void*)(start + steps);
  l->piece = start + piece;
  l->piece_size = (uint32_t)mtl_min(l->options.workspace_size - skipped - piece, INT32_MAX);
  return true;
}

uint32_t mtl_find_place(const mtl_place* places, uint32_t count, mtl_site site) {
  for (uint32_t index = 0; index < count; ++index) {
    const mtl_site* at = &places[index].site;
    if (at->x == site.x && at->y == site.y && at->program == site.program) return index;
  }
  return MTL_NONE;
}

uint32_t mtl_find_step(const mtl_step* steps, uint32_t count, bool on_device, uint32_t segment) {
  for (uint32_t index = 0; index < count; ++index) {
    if (steps[index].on_device == on_device && steps[index].segment == segment) return index;
  }
  return MTL_NONE;
}

bool mtl_load_router(mtl_loader* l, uint32_t index, mtl_Router* router) {
  return mtl_decode(l, &mtl_Router_type, l->routers[index].begin, l->routers[index].end, router);
}

bool mtl_get_bridge(mtl_loader* l, uint32_t id, mtl_Bridge* bridge) {
  NEED_AS(MTL_ERROR_ARGUMENT, l->bridges && id < l->mapping.deployment.bridges.count, "id");
  return mtl_decode(l, &mtl_Bridge_type, l->bridges[id].at.begin, l->bridges[id].at.end, bridge);
}
