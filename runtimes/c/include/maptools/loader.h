// Checks an artifact and programs a chip from it, without a heap. See docs/firmware.md.
//
// Every callback returns 0 on success. Pointers that it gets are valid only during the call.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Otherwise pb.h needs C11.
#if !defined(__cplusplus) && !defined(PB_C99_STATIC_ASSERT)
#define PB_C99_STATIC_ASSERT 1
#endif

#include "maptools/v1/mapping.mtl.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
  MTL_OK = 0,
  MTL_ERROR_ARGUMENT,   // the call is wrong, and not the artifact
  MTL_ERROR_READ,       // a read callback or open_weights failed
  MTL_ERROR_HASH,       // a SHA-256 callback failed
  MTL_ERROR_DRIVER,     // a driver's callback failed
  MTL_ERROR_WORKSPACE,  // see mtl_loader.workspace_needed
  MTL_ERROR_LIMIT,      // a file is too large
  MTL_ERROR_MALFORMED,  // cut short, or no message of this schema
  MTL_ERROR_VERSION,    // an unknown major version
  MTL_ERROR_FEATURE,    // a required feature that mtl_options.features lacks
  MTL_ERROR_MISSING,    // no params, no weights, no deployment, or not quantized
  MTL_ERROR_WEIGHTS,    // the weights have another size or digest
  MTL_ERROR_DIGEST,     // the artifact differs from mtl_options.artifact_sha256
  MTL_ERROR_INVALID     // a value is out of range, or disagrees with another
} mtl_status;

typedef struct {
  mtl_status status;
  uint32_t offset;  // in the artifact, for MTL_ERROR_MALFORMED
  char field[96];   // such as "deployment.tiles[3].position.x"
} mtl_error;

// The names in Mapping.required_features.
enum {
  MTL_FEATURE_QUANTIZED = 1 << 0,
  MTL_FEATURE_INPUT_DILATION = 1 << 1,
  MTL_FEATURE_MULTI_STREAM = 1 << 2,
  MTL_FEATURE_REPLICATION = 1 << 3,
  MTL_FEATURE_WINDOW_PACKING = 1 << 4,
  MTL_FEATURE_UNSIGNED_ACTIVATIONS = 1 << 5,
  MTL_FEATURE_PHYSICAL_ARRAY = 1 << 6,
  MTL_FEATURE_PROGRAMS = 1 << 7,
  MTL_FEATURE_PARTIAL_SUMS = 1 << 8,
  // Those of format 1.0.
  MTL_BASE_FEATURES = MTL_FEATURE_QUANTIZED | MTL_FEATURE_INPUT_DILATION | MTL_FEATURE_MULTI_STREAM,
  // This grows with each release, so the firmware of a real chip should list its own.
  MTL_KNOWN_FEATURES = (1 << 9) - 1
};

// It must not change while a loader uses it. No read is empty, or reaches past `size`.
typedef struct {
  int (*read)(void* context, uint32_t offset, void* bytes, uint32_t count);
  void* context;
  uint64_t size;
} mtl_file;

// Every update but the last has a multiple of 64 bytes, at an address that is a multiple of 4.
typedef struct {
  int (*begin)(void* context);
  int (*update)(void* context, const void* bytes, uint32_t count);
  int (*finish)(void* context, uint8_t digest[32]);
  void* context;
} mtl_sha256;

typedef struct {
  mtl_file artifact;
  // Called only if the weights are not inline. `name` is 64 hex digits and ".weights".
  int (*open_weights)(void* context, const char* name, mtl_file* weights);
  void* context;  // for open_weights
  mtl_sha256 sha256;
  // Null, or the 32 bytes that the whole artifact must hash to. Its own digest covers only weights.
  const uint8_t* artifact_sha256;
  uint32_t features;  // what the chip and its firmware handle; 0 means MTL_BASE_FEATURES
  void* workspace;    // the loader's own for as long as it is in use
  size_t workspace_size;
} mtl_options;

// In a set of ports, each is the bit MTL_PORT(mtl_PORT_...).
#define MTL_PORT(port) (1u << (port))

typedef struct {
  mtl_PhysicalTile position;
  uint32_t routes;       // the rows of its packet table
  uint8_t merge_inputs;  // a set of ports, which is empty without a merge route
  uint8_t merge_output;  // an mtl_Port
} mtl_router;

typedef struct {
  uint32_t virtual_channel;
  uint8_t input;    // an mtl_Port
  uint8_t outputs;  // a set of ports
} mtl_route;

// The chip. A program is reset, write_array, each tile with its memories, each router with its
// routes, and then each tile's cells. Pieces come in rising order: `count` items from item `first`.
// A memory that a tile lacks gets no call. Only write_array and write_adc_steps may be null.
typedef struct {
  void* context;
  // Makes all tiles and routers idle. It should fail if the chip lacks what the arguments ask for.
  int (*reset)(void* context, const mtl_Mesh* mesh, const mtl_Crossbar* crossbar,
               const mtl_Precision* precision);
  // Only under "physical_array".
  int (*write_array)(void* context, const mtl_PhysicalArray* array);
  // `program` is 0 in every tile. The callback may read the tile's lists.
  int (*write_tile)(void* context, const mtl_DeployedTile* tile);
  // [xbar_num_ochan]; a pack repeats none of these three.
  int (*write_bias)(void* context, const mtl_DeployedTile* tile, uint32_t first,
                    const int32_t* bias, uint32_t count);
  int (*write_rescales)(void* context, const mtl_DeployedTile* tile, uint32_t first,
                        const mtl_Rescale* rescales, uint32_t count);
  int (*write_gather_multipliers)(void* context, const mtl_DeployedTile* tile, uint32_t first,
                                  const uint32_t* multipliers, uint32_t count);
  // [tables][sum_max - sum_min + 1], with one table for all columns or one for each. The bytes are
  // unsigned if tqc.output_max exceeds the signed range.
  int (*write_table)(void* context, const mtl_DeployedTile* tile, uint32_t tables, uint32_t first,
                     const int8_t* entries, uint32_t count);
  // DeployedTile.adc_column_steps. Leave it null if the columns of a tile share their step.
  int (*write_adc_steps)(void* context, const mtl_DeployedTile* tile, uint32_t first,
                         const uint32_t* steps, uint32_t count);
  int (*write_router)(void* context, const mtl_router* router);
  int (*write_routes)(void* context, const mtl_router* router, uint32_t first,
                      const mtl_route* routes, uint32_t count);
  // [rows][columns], from column 0. With a pack they hold the shifted copies of the kernel.
  int (*write_cells)(void* context, const mtl_DeployedTile* tile, uint32_t first_row,
                     const int8_t* cells, uint32_t rows, uint32_t columns);
} mtl_driver;

// An entry of Deployment.schedule.
typedef struct {
  uint32_t segment;
  uint32_t program;  // that a device segment needs
  bool on_device;
} mtl_step;

#define MTL_CACHE_LINES 4
#define MTL_LINE_BYTES 256

// Use it from one thread at a time.
typedef struct {
  mtl_error error;          // of the last mtl_open or mtl_write_program, or of a read since then
  size_t workspace_needed;  // the least that works; also set with MTL_ERROR_WORKSPACE
  // The next five are valid once mtl_open has succeeded.
  mtl_Mapping mapping;
  uint32_t features;         // that the artifact requires
  uint32_t chips, programs;  // program p belongs on chip p % chips, in phase p / chips
  const mtl_step* schedule;  // [mapping.deployment.schedule.count]

  // The rest is private.
  bool is_open;
  mtl_options options;
  mtl_file weights;
  uint32_t weights_begin;
  struct mtl_place *tiles, *routers;
  struct mtl_named* params;
  struct mtl_bridge_entry* bridges;
  mtl_step* steps;
  void* piece;
  uint32_t piece_size;
  const char* scope;
  uint32_t scope_index, item_index;
  uint32_t line_offsets[MTL_CACHE_LINES];
  uint8_t line_order[MTL_CACHE_LINES];  // the latest first
  uint32_t lines[MTL_CACHE_LINES][MTL_LINE_BYTES / 4];
} mtl_loader;

// Checks the whole artifact, with all its programs and its weights.
mtl_status mtl_open(mtl_loader* loader, const mtl_options* options);

// Writes one program, which is 0 unless there are several. After a failure the chip holds part of
// it, and the call may be repeated.
mtl_status mtl_write_program(mtl_loader* loader, uint32_t program, const mtl_driver* driver);

// Such as "MTL_ERROR_READ".
const char* mtl_status_name(mtl_status status);

// The functions below return false on an error, which they leave in loader->error. They then keep
// failing until the next mtl_open or mtl_write_program.

bool mtl_get_bridge(mtl_loader* loader, uint32_t id, mtl_Bridge* bridge);

// Copies a string and a final 0. It is an error if they do not fit.
bool mtl_string(mtl_loader* loader, const mtl_list* string, char* text, size_t size);

// A place in a list. Its fields are private.
typedef struct {
  mtl_loader* loader;
  const mtl_list* list;
  uint32_t left, at, packed_end, level, ends[MTL_MAX_DEPTH + 1];
  uint32_t item_begin, item_end;
} mtl_cursor;

// The list must outlive the cursor.
mtl_cursor mtl_items(mtl_loader* loader, const mtl_list* list);

// Also returns false after the last item. `item` has the type that the schema gives the list, and
// is an mtl_list for a string.
bool mtl_next(mtl_cursor* cursor, void* item, size_t size);
#define MTL_NEXT(cursor, item) mtl_next((cursor), (item), sizeof *(item))

#ifdef __cplusplus
}
#endif
