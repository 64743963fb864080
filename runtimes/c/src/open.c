#include <string.h>

#include "bytes.h"
#include "checks.h"
#include "params.h"

static bool check_options(mtl_loader* l) {
  const mtl_options* o = &l->options;
  NEED_AS(MTL_ERROR_ARGUMENT, o->artifact.read, "artifact.read");
  NEED_AS(MTL_ERROR_ARGUMENT, o->sha256.begin && o->sha256.update && o->sha256.finish, "sha256");
  NEED_AS(MTL_ERROR_ARGUMENT, o->workspace || o->workspace_size == 0, "workspace");
  // Protobuf's own limit.
  NEED_AS(MTL_ERROR_LIMIT, o->artifact.size <= INT32_MAX, "artifact.size");
  return true;
}

static bool read_mapping(mtl_loader* l) {
  const uint32_t size = (uint32_t)l->options.artifact.size;
  TRY(mtl_validate(l, &mtl_Mapping_type, 0, size));
  TRY(mtl_decode(l, &mtl_Mapping_type, 0, size, &l->mapping));
  NEED_AS(MTL_ERROR_MISSING, l->mapping.has_params, "params");
  return true;
}

// The digests take longest, and so come last.
static bool (*const stages[])(mtl_loader*) = {
    check_options,      mtl_check_format,   read_mapping,      mtl_check_chip,    mtl_lay_out,
    mtl_check_params,   mtl_check_schedule, mtl_check_bridges, mtl_check_tensors, mtl_check_tiles,
    mtl_check_programs, mtl_check_routers,  mtl_check_inputs,  mtl_check_outputs, mtl_check_digests,
};

mtl_status mtl_open(mtl_loader* l, const mtl_options* options) {
  if (!l) return MTL_ERROR_ARGUMENT;
  memset(l, 0, sizeof *l);
  if (options) l->options = *options;
  if (l->options.features == 0) l->options.features = MTL_BASE_FEATURES;
  mtl_clear_cache(l);
  for (size_t stage = 0; stage < sizeof stages / sizeof *stages && mtl_ok(l); ++stage) {
    if (!stages[stage](l)) mtl_fail(l, MTL_ERROR_INVALID, "");
  }
  mtl_scope(l, "", 0);
  l->is_open = mtl_ok(l);
  l->schedule = l->is_open ? l->steps : NULL;
  if (!l->is_open) l->bridges = NULL;
  return l->error.status;
}
