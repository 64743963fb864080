#include "checks.h"

// What a bridge or a root brings.
typedef struct {
  mtl_Extent picture;
  uint32_t images;
  mtl_block block;
  int32_t least, most;
} feed;

// A tile of the cluster that is being checked.
typedef struct {
  const mtl_DeployedTile *tile, *root;
  uint32_t index, root_index;
  const char* field;  // of the input that is being checked
} reader;

static bool input_listens(mtl_loader* l, const mtl_TileInput* input, uint32_t channel) {
  if (input->which_source != mtl_TileInput_assembled_tag) {
    return input->which_source == mtl_TileInput_virtual_channel_tag &&
           input->source.virtual_channel == channel;
  }
  FOR_EACH(mtl_InputPart, part, input->source.assembled.parts) {
    if (part.which_source != mtl_InputPart_virtual_channel_tag) continue;
    if (part.source.virtual_channel == channel) return true;
  }
  return false;
}

bool mtl_listens(mtl_loader* l, const mtl_DeployedTile* tile, uint32_t channel) {
  FOR_EACH(mtl_TileInput, input, tile->cast_inputs) {
    if (input_listens(l, &input, channel)) return true;
  }
  return input_listens(l, &tile->gather_input, channel);
}

static bool bridge_feed(mtl_loader* l, const reader* r, uint32_t id, feed* f) {
  mtl_Bridge bridge;
  TRY(mtl_bridge_of(l, r->tile, id, mtl_BRIDGE_DIRECTION_TO_DEVICE, false, r->field, &bridge));
  const mtl_Extent picture = mtl_bridge_picture(&bridge);
  *f = (feed){picture,
              bridge.view.images,
              {{0, mtl_width(bridge.channels)}, mtl_whole(picture)},
              bridge.quant.min,
              bridge.quant.max};
  return true;
}

static bool root_feed(mtl_loader* l, const reader* r, uint32_t channel, feed* f) {
  const uint32_t index = mtl_find_sender(l, l->tiles[r->index].site, channel);
  mtl_DeployedTile sender;
  NEED(index < r->root_index && l->tiles[index].as.tile.root == index, r->field);
  TRY(mtl_load_tile(l, index, &sender));
  mtl_scope(l, MTL_TILE_SCOPE, r->index);
  NEED(sender.segment == r->tile->segment, r->field);

  const mtl_TileConfig* config = &sender.config;
  const mtl_Extent picture = mtl_output_size(&config->op);
  *f = (feed){picture,
              l->tiles[index].as.tile.images,
              {{config->xbar_ocfg.first, config->xbar_ocfg.end}, mtl_whole(picture)},
              config->tqc.output_min,
              config->tqc.output_max};
  mtl_cursor rectangles = mtl_items(l, &sender.output_pixels);
  FOR_EACH(uint32_t, sent, sender.output_channels) {
    if (sender.output_pixels.count) MTL_NEXT(&rectangles, &f->block.pixels);
    if (sent == channel) return mtl_ok(l);
  }
  return mtl_fail(l, MTL_ERROR_INVALID, r->field);
}

static bool check_part(mtl_loader* l, const reader* r, const mtl_InputPart* part,
                       mtl_Extent picture, bool is_unsigned, mtl_ChannelRange* channels) {
  uint32_t* images = &l->tiles[r->root_index].as.tile.images;
  feed f;
  NEED(part->which_source, r->field);
  if (part->which_source == mtl_InputPart_bridge_tag) {
    TRY(bridge_feed(l, r, part->source.bridge, &f));
  } else {
    TRY(root_feed(l, r, part->source.virtual_channel, &f));
    NEED(mtl_same_rectangle(part->pixels, f.block.pixels), r->field);
  }
  if (*images == 0) *images = f.images;
  if (channels->end == 0) *channels = f.block.channels;
  NEED(f.images == *images && mtl_same_extent(f.picture, picture), r->field);
  NEED(f.block.channels.first == channels->first && f.block.channels.end == channels->end,
       r->field);
  NEED(mtl_fits(f.least, f.most, l->mapping.deployment.precision.activation_bits, is_unsigned),
       r->field);
  return true;
}

// That the input brings each `needed` pixel once, and no other.
static bool check_input(mtl_loader* l, const reader* r, const mtl_TileInput* input,
                        mtl_Extent picture, mtl_Rectangle needed, uint32_t* width) {
  mtl_ChannelRange channels = {0, 0};
  uint64_t pixels = 0;
  if (input->is_unsigned) TRY(mtl_use_feature(l, MTL_FEATURE_UNSIGNED_ACTIVATIONS));
  if (input->which_source == mtl_TileInput_assembled_tag) {
    const mtl_list* parts = &input->source.assembled.parts;
    TRY(mtl_use_feature(l, MTL_FEATURE_REPLICATION));
    FOR_EACH(mtl_InputPart, part, *parts) {
      mtl_InputPart later;
      NEED(part.which_source != mtl_InputPart_bridge_tag || parts->count == 1, r->field);
      NEED(mtl_inside(part.pixels, needed), r->field);
      for (mtl_cursor rest = part_cursor; MTL_NEXT(&rest, &later);) {
        NEED(!mtl_overlap(part.pixels, later.pixels), r->field);
      }
      TRY(check_part(l, r, &part, picture, input->is_unsigned, &channels));
      pixels += mtl_pixels(part.pixels);
    }
  } else {
    mtl_InputPart whole = {.pixels = mtl_whole(picture)};
    NEED(input->which_source, r->field);
    if (input->which_source == mtl_TileInput_bridge_tag) {
      whole.which_source = mtl_InputPart_bridge_tag;
      whole.source.bridge = input->source.bridge;
    } else {
      whole.which_source = mtl_InputPart_virtual_channel_tag;
      whole.source.virtual_channel = input->source.virtual_channel;
    }
    TRY(check_part(l, r, &whole, picture, input->is_unsigned, &channels));
    pixels = mtl_area(picture);
  }
  NEED(pixels == mtl_pixels(needed), r->field);
  *width = mtl_width(channels);
  return mtl_ok(l);
}

static bool check_reader(mtl_loader* l, reader* r) {
  const mtl_TileConfig *config = &r->tile->config, *root = &r->root->config;
  const mtl_Convolution* conv = &config->op.conv;
  bool is_unsigned = false;
  uint32_t width = 0;
  r->field = "cast_inputs[#]";
  FOR_EACH(mtl_TileInput, input, r->tile->cast_inputs) {
    const uint32_t stream = l->item_index = mtl_index(&input_cursor);
    if (stream == 0) is_unsigned = input.is_unsigned;
    NEED(input.is_unsigned == is_unsigned, "cast_inputs[#].is_unsigned");
    TRY(check_input(l, r, &input, conv->input_size, mtl_read(conv, root), &width));
    FOR_EACH(mtl_InputRun, run, config->xbar_icfg.runs) {
      l->item_index = mtl_index(&run_cursor);
      NEED(run.stream != stream || (uint64_t)run.offset + mtl_width(run.channels) <= width,
           "config.xbar_icfg.runs[#].offset");
    }
  }
  if (!r->tile->has_gather_input) return mtl_ok(l);
  r->field = "gather_input";
  TRY(check_input(l, r, &r->tile->gather_input, conv->output_size, mtl_summed(root), &width));
  NEED((uint64_t)config->gather_offset + config->xbar_num_ochan <= width, "config.gather_offset");
  return true;
}

static bool check_root(mtl_loader* l, const mtl_DeployedTile* root) {
  const mtl_TileConfig* config = &root->config;
  const uint32_t rectangles = root->output_pixels.count;
  NEED(config->has_tqc || root->has_sums_output, "config.tqc");
  NEED(!config->has_region || mtl_inside(config->region, mtl_whole(mtl_pooled_size(&config->op))),
       "config.region");
  const mtl_Rectangle sent = mtl_sent(config);
  NEED(rectangles == root->output_channels.count ||
           (rectangles == 0 && mtl_inside(mtl_whole(mtl_output_size(&config->op)), sent)),
       "output_pixels");
  FOR_EACH(mtl_Rectangle, pixels, root->output_pixels) {
    l->item_index = mtl_index(&pixels_cursor);
    NEED(mtl_inside(pixels, sent), "output_pixels[#]");
  }
  return mtl_ok(l);
}

static bool check_member(mtl_loader* l, const mtl_DeployedTile* tile,
                         const mtl_DeployedTile* root) {
  const mtl_TileConfig *own = &tile->config, *roots = &root->config;
  NEED(mtl_only_convolves(tile) && !tile->has_sums_input && !tile->has_sums_output, "");
  NEED(tile->output_pixels.count == 0, "output_pixels");
  NEED(tile->segment == root->segment, "segment");
  NEED(mtl_same_extent(own->op.conv.output_size, roots->op.conv.output_size),
       "config.op.conv.output_size");
  NEED(own->xbar_ocfg.first == roots->xbar_ocfg.first && own->xbar_ocfg.end == roots->xbar_ocfg.end,
       "config.xbar_ocfg");
  NEED(own->has_region == roots->has_region && mtl_same_rectangle(own->region, roots->region),
       "config.region");
  NEED(mtl_same_extent(mtl_pack_size(own), mtl_pack_size(roots)), "config.pack");
  return true;
}

bool mtl_check_inputs(mtl_loader* l) {
  const uint32_t count = l->mapping.deployment.tiles.count;
  mtl_DeployedTile root, member;
  for (uint32_t index = 0; index < count; ++index) {
    if (l->tiles[index].as.tile.root != index) continue;
    reader r = {&root, &root, index, index, ""};
    TRY(mtl_load_tile(l, index, &root) && check_root(l, &root) && check_reader(l, &r));
    r.tile = &member;
    for (r.index = 0; r.index < count; ++r.index) {
      if (r.index == index || l->tiles[r.index].as.tile.root != index) continue;
      TRY(mtl_load_tile(l, r.index, &member) && check_member(l, &member, &root));
      TRY(check_reader(l, &r));
    }
  }
  return true;
}
