#include "checks.h"

static bool check_array(mtl_loader* l, const mtl_PhysicalArray* a) {
  NEED(a->sign <= _mtl_WeightSign_MAX, "array.sign");
  NEED(a->subtract <= _mtl_SignalDomain_MAX, "array.subtract");
  NEED(a->accumulate <= _mtl_SignalDomain_MAX, "array.accumulate");
  NEED(!a->has_cell_bits || mtl_within(a->cell_bits, 1, 8), "array.cell_bits");
  NEED(!a->has_input_bits || mtl_within(a->input_bits, 1, 8), "array.input_bits");
  NEED(!a->has_subarray || (a->subarray.rows > 0 && a->subarray.cols > 0), "array.subarray");
  return mtl_use_feature(l, MTL_FEATURE_PHYSICAL_ARRAY);
}

static bool check_turns(mtl_loader* l, const mtl_Deployment* d) {
  NEED(d->programs.count != 1, "programs");
  l->programs = d->programs.count ? d->programs.count : 1;
  l->chips = 1;
  FOR_EACH(mtl_Program, program, d->programs) {
    const uint32_t index = l->item_index = mtl_index(&program_cursor);
    if (index == l->chips && program.phase == 0) ++l->chips;
    NEED(program.chip == index % l->chips, "programs[#].chip");
    NEED(program.phase == index / l->chips, "programs[#].phase");
  }
  NEED((d->batch > 0) == (l->programs > l->chips), "batch");
  return mtl_ok(l) && (l->programs == 1 || mtl_use_feature(l, MTL_FEATURE_PROGRAMS));
}

bool mtl_check_chip(mtl_loader* l) {
  const mtl_Deployment* d = &l->mapping.deployment;
  const mtl_Precision* p = &d->precision;
  mtl_scope(l, "deployment", 0);
  NEED_AS(MTL_ERROR_MISSING, l->mapping.has_deployment, "");
  NEED_AS(MTL_ERROR_MISSING, d->has_precision, "precision");
  // A model that runs on the host alone needs no mesh.
  NEED(d->mesh.width <= MTL_MAX_MESH_SIDE, "mesh.width");
  NEED(d->mesh.height <= MTL_MAX_MESH_SIDE, "mesh.height");
  NEED(mtl_within(d->crossbar.rows, 1, MTL_MAX_CROSSBAR_SIDE), "crossbar.rows");
  NEED(mtl_within(d->crossbar.cols, 1, MTL_MAX_CROSSBAR_SIDE), "crossbar.cols");
  NEED(mtl_within(p->weight_bits, 2, 8), "precision.weight_bits");
  NEED(mtl_within(p->activation_bits, 2, 8), "precision.activation_bits");
  NEED(mtl_within(p->accumulator_bits, 8, 32), "precision.accumulator_bits");
  NEED(mtl_within(p->adc_bits, 2, 32), "precision.adc_bits");
  NEED(mtl_within(p->table_bits, 2, 12), "precision.table_bits");
  NEED(!p->has_cell_bits || mtl_within(p->cell_bits, 1, 8), "precision.cell_bits");
  NEED(d->tiles.count <= MTL_MAX_TILES, "tiles");
  if (d->has_array) TRY(check_array(l, &d->array));
  return check_turns(l, d);
}
