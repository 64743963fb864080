// The sizes, rectangles and packs that follow from a checked TileConfig.
#pragma once

#include "maptools/loader.h"

// The compiler's own limits (maptools/core/limits.py); a test holds the two equal.
#define MTL_MAX_MESH_SIDE 512
#define MTL_MAX_CROSSBAR_SIDE 65536
#define MTL_MAX_TILES 100000
#define MTL_MAX_TENSOR_ELEMENTS 1073741824
#define MTL_MAX_TENSOR_RANK 32
#define MTL_MAX_WINDOW 65536
#define MTL_MAX_PACK_PIXELS 256
#define MTL_MAX_CHANNELS 1048576
#define MTL_MAX_STREAMS_PER_TILE 64
#define MTL_MAX_VIRTUAL_CHANNELS 65536

static inline uint64_t mtl_min(uint64_t a, uint64_t b) { return a < b ? a : b; }
static inline uint64_t mtl_max(uint64_t a, uint64_t b) { return a > b ? a : b; }
bool mtl_within(uint64_t value, uint32_t least, uint32_t most);
// A result that is too large sticks at the top.
uint64_t mtl_times(uint64_t a, uint64_t b);

// That the range is not empty, and ends by `most`.
bool mtl_is_range(mtl_ChannelRange range, uint32_t most);
static inline uint32_t mtl_width(mtl_ChannelRange range) { return range.end - range.first; }
static inline uint64_t mtl_area(mtl_Extent size) { return (uint64_t)size.height * size.width; }
bool mtl_same_extent(mtl_Extent a, mtl_Extent b);

// Widths are from 1 to 32 bits.
bool mtl_is_unsigned(int32_t most, uint32_t bits);
bool mtl_fits(int32_t least, int32_t most, uint32_t bits, bool is_unsigned);
uint64_t mtl_table_entries(const mtl_TileQuantConfig* tqc);

mtl_Rectangle mtl_whole(mtl_Extent size);
bool mtl_same_rectangle(mtl_Rectangle a, mtl_Rectangle b);
// False for an empty rectangle.
bool mtl_inside(mtl_Rectangle inner, mtl_Rectangle outer);
bool mtl_overlap(mtl_Rectangle a, mtl_Rectangle b);
uint64_t mtl_pixels(mtl_Rectangle rectangle);

// Some channels of some pixels.
typedef struct {
  mtl_ChannelRange channels;
  mtl_Rectangle pixels;
} mtl_block;

// The picture after Pool, and after Rsz.
mtl_Extent mtl_pooled_size(const mtl_OperatorConfig* op);
mtl_Extent mtl_output_size(const mtl_OperatorConfig* op);

// The rectangles of TileConfig. They take a root's config, as other tiles lack Pool and Rsz.
mtl_Rectangle mtl_sent(const mtl_TileConfig* root);
mtl_Rectangle mtl_summed(const mtl_TileConfig* root);
mtl_Rectangle mtl_read(const mtl_Convolution* conv, const mtl_TileConfig* root);

// The packed window along one axis: the different values of pixel * stride + k * dilation.
typedef struct {
  uint32_t pixels, kernel, stride, dilation;
  uint32_t positions;
} mtl_pack_axis;

typedef struct {
  mtl_pack_axis down, across;
} mtl_pack;

mtl_Extent mtl_pack_size(const mtl_TileConfig* config);
mtl_pack mtl_pack_of(const mtl_TileConfig* config);
uint64_t mtl_pack_offset(const mtl_pack_axis* axis, uint32_t position);
// Whether a pixel of the pack reads that offset, and with which k.
bool mtl_kernel_index(const mtl_pack_axis* axis, uint32_t pixel, uint64_t offset, uint32_t* k);
// Those of the crossbar that the tile uses.
uint32_t mtl_columns(const mtl_TileConfig* config);
