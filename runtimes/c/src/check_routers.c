// No two rows of a router share an input or an output on one channel, so packets flow in trees,
// and a tree can be followed backwards from a leaf with no memory.
#include "checks.h"

static bool is_port(mtl_Port port) { return port >= mtl_PORT_LOCAL && port <= mtl_PORT_SOUTH; }

static uint8_t opposite(uint8_t port) {
  if (port == mtl_PORT_WEST) return mtl_PORT_EAST;
  if (port == mtl_PORT_EAST) return mtl_PORT_WEST;
  return port == mtl_PORT_NORTH ? mtl_PORT_SOUTH : mtl_PORT_NORTH;
}

static mtl_site neighbour(mtl_site site, uint8_t port) {
  site.x = (uint16_t)(site.x + (port == mtl_PORT_EAST) - (port == mtl_PORT_WEST));
  site.y = (uint16_t)(site.y + (port == mtl_PORT_SOUTH) - (port == mtl_PORT_NORTH));
  return site;
}

static uint32_t tile_at(const mtl_loader* l, mtl_site site) {
  return mtl_find_place(l->tiles, l->mapping.deployment.tiles.count, site);
}

static uint32_t router_at(const mtl_loader* l, mtl_site site) {
  return mtl_find_place(l->routers, l->mapping.deployment.routers.count, site);
}

// Gives 0 if a port is unknown or repeated.
static uint8_t port_set(mtl_loader* l, const mtl_list* ports) {
  unsigned set = 0;
  FOR_EACH(mtl_Port, port, *ports) {
    if (!is_port(port) || (set & MTL_PORT(port))) return 0;
    set |= MTL_PORT(port);
  }
  return (uint8_t)set;
}

bool mtl_read_router(mtl_loader* l, const mtl_Router* message, mtl_router* router) {
  const mtl_Mesh* mesh = &l->mapping.deployment.mesh;
  *router = (mtl_router){message->position, message->packet_table.count,
                         port_set(l, &message->merge.inputs), (uint8_t)message->merge.output};
  NEED(message->program < l->programs, "program");
  NEED(message->position.x < mesh->width, "position.x");
  NEED(message->position.y < mesh->height, "position.y");
  NEED(!message->has_merge || (router->merge_inputs & MTL_PORT(mtl_PORT_LOCAL)), "merge.inputs");
  NEED(!message->has_merge || is_port(message->merge.output), "merge.output");
  return mtl_ok(l);
}

bool mtl_read_route(mtl_loader* l, const mtl_PacketRoute* row, mtl_route* route) {
  *route = (mtl_route){row->virtual_channel, (uint8_t)row->input, port_set(l, &row->outputs)};
  NEED(is_port(row->input), "packet_table[#].input");
  NEED(row->virtual_channel < MTL_MAX_VIRTUAL_CHANNELS, "packet_table[#].virtual_channel");
  NEED(route->outputs, "packet_table[#].outputs");
  return mtl_ok(l);
}

// Counts the rows at a site on a channel that have one of the `inputs` or of the `outputs`.
static uint32_t count_routes(mtl_loader* l, mtl_site site, uint32_t channel, unsigned inputs,
                             unsigned outputs, uint8_t* input) {
  const uint32_t index = router_at(l, site);
  uint32_t count = 0;
  mtl_Router router;
  if (index == MTL_NONE || !mtl_load_router(l, index, &router)) return 0;
  FOR_EACH(mtl_PacketRoute, row, router.packet_table) {
    if (row.virtual_channel != channel || !is_port(row.input)) continue;
    if (!(inputs & MTL_PORT(row.input)) && !(outputs & port_set(l, &row.outputs))) continue;
    if (input) *input = (uint8_t)row.input;
    ++count;
  }
  return count;
}

uint32_t mtl_find_sender(mtl_loader* l, mtl_site site, uint32_t channel) {
  // A router has at most five rows on a channel, so a longer way is a loop.
  uint8_t output = mtl_PORT_LOCAL, input = mtl_PORT_LOCAL;
  for (uint64_t hops = 5 * (uint64_t)l->mapping.deployment.routers.count; hops > 0; --hops) {
    if (count_routes(l, site, channel, 0, MTL_PORT(output), &input) != 1) break;
    if (input == mtl_PORT_LOCAL) return tile_at(l, site);
    site = neighbour(site, input);
    output = opposite(input);
  }
  return MTL_NONE;
}

static bool index_routers(mtl_loader* l) {
  FOR_EACH(mtl_Router, message, l->mapping.deployment.routers) {
    const uint32_t index = mtl_index(&message_cursor);
    const mtl_site site = {message.program, (uint16_t)message.position.x,
                           (uint16_t)message.position.y};
    mtl_router router;
    mtl_scope(l, MTL_ROUTER_SCOPE, index);
    TRY(mtl_read_router(l, &message, &router));
    NEED(mtl_find_place(l->routers, index, site) == MTL_NONE, "position");
    NEED(!message.has_merge || tile_at(l, site) != MTL_NONE, "merge");
    l->routers[index] = (mtl_place){message_cursor.item_begin,
                                    message_cursor.item_end,
                                    site,
                                    {.merge = {router.merge_inputs, router.merge_output}}};
    FOR_EACH(mtl_PacketRoute, row, message.packet_table) {
      mtl_route route;
      l->item_index = mtl_index(&row_cursor);
      TRY(mtl_read_route(l, &row, &route));
    }
  }
  return mtl_ok(l);
}

// `tile` is null if the site has none.
static bool check_route(mtl_loader* l, mtl_site site, const mtl_DeployedTile* tile,
                        const mtl_route* route) {
  const uint32_t channel = route->virtual_channel;
  NEED(count_routes(l, site, channel, MTL_PORT(route->input), route->outputs, NULL) == 1,
       "packet_table[#]");
  NEED(!(route->outputs & MTL_PORT(mtl_PORT_LOCAL)) || (tile && mtl_listens(l, tile, channel)),
       "packet_table[#].outputs");
  for (uint8_t port = mtl_PORT_WEST; port <= mtl_PORT_SOUTH; ++port) {
    NEED(!(route->outputs & MTL_PORT(port)) ||
             count_routes(l, neighbour(site, port), channel, MTL_PORT(opposite(port)), 0, NULL),
         "packet_table[#].outputs");
  }
  return mtl_ok(l);
}

static bool check_packet_table(mtl_loader* l, uint32_t index) {
  const mtl_site site = l->routers[index].site;
  const uint32_t beside = tile_at(l, site);
  mtl_DeployedTile tile;
  mtl_Router router;
  if (beside != MTL_NONE) TRY(mtl_load_tile(l, beside, &tile));
  mtl_scope(l, MTL_ROUTER_SCOPE, index);
  TRY(mtl_load_router(l, index, &router));
  FOR_EACH(mtl_PacketRoute, row, router.packet_table) {
    mtl_route route;
    l->item_index = mtl_index(&row_cursor);
    TRY(mtl_read_route(l, &row, &route));
    TRY(check_route(l, site, beside == MTL_NONE ? NULL : &tile, &route));
  }
  return mtl_ok(l);
}

static bool check_merge(mtl_loader* l, uint32_t index) {
  const mtl_place* at = &l->routers[index];
  const uint32_t tile = tile_at(l, at->site);
  mtl_scope(l, MTL_ROUTER_SCOPE, index);
  for (uint8_t port = mtl_PORT_WEST; port <= mtl_PORT_SOUTH; ++port) {
    if (!(at->as.merge.inputs & MTL_PORT(port))) continue;
    const uint32_t sender = router_at(l, neighbour(at->site, port));
    NEED(sender != MTL_NONE && l->routers[sender].as.merge.output == opposite(port),
         "merge.inputs");
  }
  for (uint32_t hops = 0; at->as.merge.output != mtl_PORT_LOCAL; ++hops) {
    const uint8_t port = at->as.merge.output;
    const uint32_t next = router_at(l, neighbour(at->site, port));
    NEED(next != MTL_NONE && hops < l->mapping.deployment.tiles.count, "merge.output");
    at = &l->routers[next];
    NEED(at->as.merge.inputs & MTL_PORT(opposite(port)), "merge.output");
  }
  l->tiles[tile].as.tile.root = tile_at(l, at->site);
  return true;
}

static bool check_output_channels(mtl_loader* l, uint32_t index) {
  mtl_DeployedTile tile;
  TRY(mtl_load_tile(l, index, &tile));
  FOR_EACH(uint32_t, channel, tile.output_channels) {
    uint32_t later;
    l->item_index = mtl_index(&channel_cursor);
    NEED(count_routes(l, l->tiles[index].site, channel, MTL_PORT(mtl_PORT_LOCAL), 0, NULL),
         "output_channels[#]");
    for (mtl_cursor rest = channel_cursor; MTL_NEXT(&rest, &later);) {
      NEED(later != channel, "output_channels[#]");
    }
  }
  return mtl_ok(l);
}

bool mtl_check_routers(mtl_loader* l) {
  const mtl_Deployment* d = &l->mapping.deployment;
  TRY(index_routers(l));
  for (uint32_t index = 0; index < d->routers.count; ++index) {
    if (l->routers[index].as.merge.inputs) TRY(check_merge(l, index));
    TRY(check_packet_table(l, index));
  }
  for (uint32_t index = 0; index < d->tiles.count; ++index) TRY(check_output_channels(l, index));
  return true;
}
