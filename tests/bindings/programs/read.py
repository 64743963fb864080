import sys
from pathlib import Path

from maptools.v1 import mapping_pb2, service_pb2_grpc

assert Path(__file__).parent in Path(service_pb2_grpc.__file__).parents
mapping = mapping_pb2.Mapping.FromString(Path(sys.argv[1]).read_bytes())
tiles = mapping.deployment.tiles
sites = sum(tile.position.x + 100 * tile.position.y for tile in tiles)
print(mapping.format_version.minor, len(tiles), sites, len(mapping.params.inline_data))
