#include <pb_decode.h>
#include <stdio.h>

#include "maptools/v1/mapping.pb.h"

static unsigned tiles, sites, weights;

static bool on_tile(pb_istream_t *stream, const pb_field_t *field, void **arg) {
  maptools_v1_DeployedTile tile = maptools_v1_DeployedTile_init_zero;
  if (!pb_decode(stream, maptools_v1_DeployedTile_fields, &tile)) return false;
  tiles++;
  sites += tile.position.x + 100 * tile.position.y;
  return true;
}

static bool on_weights(pb_istream_t *stream, const pb_field_t *field, void **arg) {
  weights = stream->bytes_left;
  return pb_read(stream, NULL, stream->bytes_left);
}

int main(int argc, char **argv) {
  static pb_byte_t bytes[1 << 20];
  FILE *file = fopen(argv[1], "rb");
  if (!file) return 1;
  pb_istream_t stream = pb_istream_from_buffer(bytes, fread(bytes, 1, sizeof bytes, file));
  maptools_v1_Mapping mapping = maptools_v1_Mapping_init_zero;
  mapping.deployment.tiles.funcs.decode = on_tile;
  mapping.params.storage.inline_data.funcs.decode = on_weights;
  if (!pb_decode(&stream, maptools_v1_Mapping_fields, &mapping)) return 1;
  printf("%u %u %u %u\n", (unsigned)mapping.format_version.minor, tiles, sites, weights);
  return 0;
}
