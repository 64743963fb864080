#include "checks.h"
#include "params.h"

#define MAX_ADC_SHIFT 30

bool mtl_only_convolves(const mtl_DeployedTile* tile) {
  return tile->config.op.steps.count == 1 && !tile->config.has_tqc &&
         tile->output_channels.count == 0 && tile->bridge_taps.count == 0;
}

// All that arithmetic on the tile's sizes relies on.
static bool check_sizes(mtl_loader* l, const mtl_DeployedTile* tile) {
  const mtl_Deployment* d = &l->mapping.deployment;
  const mtl_TileConfig* config = &tile->config;
  const mtl_ChannelRange channels = {config->xbar_ocfg.first, config->xbar_ocfg.end};
  bool adds = false;
  NEED(tile->program < l->programs, "program");
  NEED(tile->position.x < d->mesh.width, "position.x");
  NEED(tile->position.y < d->mesh.height, "position.y");
  TRY(mtl_check_operator(l, &config->op, &adds));
  NEED(config->has_gather_offset == adds, "config.gather_offset");
  NEED(tile->has_gather_input == adds, "gather_input");
  NEED(mtl_is_range(channels, config->op.conv.output_channels) &&
           mtl_width(channels) <= d->crossbar.cols,
       "config.xbar_ocfg");
  NEED(config->xbar_num_ochan == mtl_width(channels), "config.xbar_num_ochan");
  NEED(mtl_within(mtl_area(mtl_pack_size(config)), 1, MTL_MAX_PACK_PIXELS) &&
           mtl_columns(config) <= d->crossbar.cols,
       "config.pack");
  NEED(mtl_within(tile->cast_inputs.count, 1, MTL_MAX_STREAMS_PER_TILE), "cast_inputs");
  return true;
}

bool mtl_load_tile(mtl_loader* l, uint32_t index, mtl_DeployedTile* tile) {
  const mtl_place* place = &l->tiles[index];
  mtl_scope(l, MTL_TILE_SCOPE, index);
  return mtl_decode(l, &mtl_DeployedTile_type, place->begin, place->end, tile) &&
         check_sizes(l, tile);
}

bool mtl_check_run(mtl_loader* l, const mtl_DeployedTile* tile, const mtl_pack* pack,
                   const mtl_InputRun* run) {
  NEED(run->position / pack->across.positions < pack->down.positions,
       "config.xbar_icfg.runs[#].position");
  NEED(mtl_is_range(run->channels, tile->config.op.conv.input_channels),
       "config.xbar_icfg.runs[#].channels");
  NEED(run->stream < tile->cast_inputs.count, "config.xbar_icfg.runs[#].stream");
  return true;
}

// How many different channels the runs read. Each pass takes the lowest range that is left.
static uint32_t count_channels(mtl_loader* l, const mtl_list* runs) {
  for (uint32_t count = 0, reached = 0;;) {
    mtl_ChannelRange lowest = {UINT32_MAX, 0};
    FOR_EACH(mtl_InputRun, run, *runs) {
      const uint32_t first = (uint32_t)mtl_max(run.channels.first, reached), end = run.channels.end;
      if (end <= first) continue;
      if (first < lowest.first) lowest = (mtl_ChannelRange){first, end};
      if (first <= lowest.end && end > lowest.end) lowest.end = end;
    }
    if (lowest.end == 0) return count;
    count += mtl_width(lowest);
    reached = lowest.end;
  }
}

static bool check_rows(mtl_loader* l, const mtl_DeployedTile* tile) {
  const mtl_TileConfig* config = &tile->config;
  const mtl_pack pack = mtl_pack_of(config);
  uint64_t rows = 0;
  FOR_EACH(mtl_InputRun, run, config->xbar_icfg.runs) {
    l->item_index = mtl_index(&run_cursor);
    TRY(mtl_check_run(l, tile, &pack, &run));
    rows += mtl_width(run.channels);
  }
  NEED(mtl_within(rows, 1, l->mapping.deployment.crossbar.rows), "config.xbar_icfg");
  NEED(config->xbar_num_ichan == count_channels(l, &config->xbar_icfg.runs),
       "config.xbar_num_ichan");
  return mtl_ok(l);
}

static bool are_steps(mtl_loader* l, const mtl_list* steps, uint32_t count) {
  FOR_EACH(uint32_t, step, *steps) TRY(step > 0);
  return steps->count == count;
}

static bool check_adc_steps(mtl_loader* l, const mtl_DeployedTile* tile) {
  const mtl_Deployment* d = &l->mapping.deployment;
  const uint32_t bits = d->precision.weight_bits - (d->array.sign != mtl_WEIGHT_SIGN_OFFSET);
  const uint32_t slices = d->array.has_cell_bits ? (bits - 1) / d->array.cell_bits + 1 : 1;
  NEED(!tile->has_adc_step || tile->adc_step > 0, "adc_step");
  NEED(tile->adc_column_steps.count == 0 ||
           are_steps(l, &tile->adc_column_steps, slices * mtl_columns(&tile->config)),
       "adc_column_steps");
  NEED(are_steps(l, &tile->adc_slice_steps, slices > 1 && tile->has_adc_step ? slices : 0),
       "adc_slice_steps");
  NEED(tile->adc_step_shift <= MAX_ADC_SHIFT, "adc_step_shift");
  return mtl_ok(l);
}

bool mtl_check_memories(mtl_loader* l, const mtl_DeployedTile* tile, mtl_tile_params* params) {
  if (tile->config.has_tqc) TRY(mtl_check_arithmetic(l, &tile->config));
  return check_adc_steps(l, tile) && mtl_find_tile_params(l, &tile->config, params);
}

static bool check_features(mtl_loader* l, const mtl_DeployedTile* tile) {
  const mtl_TileConfig* config = &tile->config;
  if (tile->cast_inputs.count > 1) TRY(mtl_use_feature(l, MTL_FEATURE_MULTI_STREAM));
  if (config->has_pack) TRY(mtl_use_feature(l, MTL_FEATURE_WINDOW_PACKING));
  if (config->has_region || tile->output_pixels.count) {
    TRY(mtl_use_feature(l, MTL_FEATURE_REPLICATION));
  }
  if (!tile->has_sums_input && !tile->has_sums_output) return true;
  NEED(!config->has_region, "config.region");
  NEED(!config->has_pack, "config.pack");
  NEED(!tile->has_sums_output || mtl_only_convolves(tile), "sums_output");
  return true;
}

static bool claim_segment(mtl_loader* l, const mtl_DeployedTile* tile) {
  const uint32_t steps = l->mapping.deployment.schedule.count;
  const uint32_t index = mtl_find_step(l->steps, steps, true, tile->segment);
  NEED(index != MTL_NONE, "segment");
  if (l->steps[index].program == MTL_NONE) l->steps[index].program = tile->program;
  NEED(l->steps[index].program == tile->program, "program");
  return true;
}

bool mtl_check_tiles(mtl_loader* l) {
  FOR_EACH(mtl_DeployedTile, tile, l->mapping.deployment.tiles) {
    const uint32_t index = mtl_index(&tile_cursor);
    const mtl_site site = {tile.program, (uint16_t)tile.position.x, (uint16_t)tile.position.y};
    mtl_tile_params params;
    mtl_scope(l, MTL_TILE_SCOPE, index);
    TRY(check_sizes(l, &tile) && check_rows(l, &tile) && mtl_check_memories(l, &tile, &params));
    TRY(check_features(l, &tile) && claim_segment(l, &tile));
    NEED(mtl_find_place(l->tiles, index, site) == MTL_NONE, "position");
    l->tiles[index] = (mtl_place){tile_cursor.item_begin, tile_cursor.item_end, site, {{index, 0}}};
  }
  return mtl_ok(l);
}
