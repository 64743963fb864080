// The checks of mtl_open, in their order. Each relies on those before it.
#pragma once

#include "params.h"

#define MTL_TILE_SCOPE "deployment.tiles[#]"
#define MTL_ROUTER_SCOPE "deployment.routers[#]"
#define MTL_BRIDGE_SCOPE "deployment.bridges[#]"

// The version and the required features.
bool mtl_check_format(mtl_loader* l);
// The mesh, the crossbar, the precision, the array and the list of programs.
bool mtl_check_chip(mtl_loader* l);
bool mtl_check_schedule(mtl_loader* l);
bool mtl_check_bridges(mtl_loader* l);
// That each tensor is made before it is read, and that the sides of each cut agree.
bool mtl_check_tensors(mtl_loader* l);
// Each tile on its own.
bool mtl_check_tiles(mtl_loader* l);
// That each segment has one program, and that the schedule keeps their order.
bool mtl_check_programs(mtl_loader* l);
// That every route leads somewhere. It finds the root of each tile.
bool mtl_check_routers(mtl_loader* l);
// That each input brings what its tile reads.
bool mtl_check_inputs(mtl_loader* l);
// That the roots fill each bridge to the host, and pass on each partial sum.
bool mtl_check_outputs(mtl_loader* l);
bool mtl_check_digests(mtl_loader* l);

// What they share.

// Only the list guards a chip against a feature, so the list must have each that is in use.
bool mtl_use_feature(mtl_loader* l, uint32_t feature);
bool mtl_check_operator(mtl_loader* l, const mtl_OperatorConfig* op, bool* adds);
bool mtl_check_arithmetic(mtl_loader* l, const mtl_TileConfig* config);
// What a tile keeps for its columns, and the params that it names.
bool mtl_check_memories(mtl_loader* l, const mtl_DeployedTile* tile, mtl_tile_params* params);
bool mtl_check_run(mtl_loader* l, const mtl_DeployedTile* tile, const mtl_pack* pack,
                   const mtl_InputRun* run);
bool mtl_check_tensor_infos(mtl_loader* l, const mtl_list* infos, const char* field);
bool mtl_only_convolves(const mtl_DeployedTile* tile);

// These check again what they load, so a file that changes cannot lead arithmetic astray.
bool mtl_load_tile(mtl_loader* l, uint32_t index, mtl_DeployedTile* tile);
bool mtl_read_router(mtl_loader* l, const mtl_Router* message, mtl_router* router);
bool mtl_read_route(mtl_loader* l, const mtl_PacketRoute* row, mtl_route* route);

// The bridge that `field` of a tile names.
bool mtl_bridge_of(mtl_loader* l, const mtl_DeployedTile* tile, uint32_t id,
                   mtl_BridgeDirection direction, bool has_sums, const char* field,
                   mtl_Bridge* bridge);
mtl_Extent mtl_bridge_picture(const mtl_Bridge* bridge);

// Finds the tile that sends what arrives at a site on that channel, or gives MTL_NONE.
uint32_t mtl_find_sender(mtl_loader* l, mtl_site site, uint32_t channel);
// Whether an input of the tile waits on that channel.
bool mtl_listens(mtl_loader* l, const mtl_DeployedTile* tile, uint32_t channel);
