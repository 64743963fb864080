"""Finding a tile in a mapping by its name."""

from maptools.core.errors import OptionError
from maptools.core.geometry import LogicalTile
from maptools.core.stage_table import require_stage
from maptools.v1.ctg_pb2 import CTGTile
from maptools.v1.deployment_pb2 import DeployedTile, Router
from maptools.v1.mapping_pb2 import Mapping
from maptools.v1.options_pb2 import Stage


def find_tile(mapping: Mapping, name: LogicalTile) -> tuple[DeployedTile | CTGTile, Router | None]:
    """Return a deployed tile and its router, if that has work; before deploy, the CTG's tile."""
    wanted = name.to_message()
    for deployed in mapping.deployment.tiles:
        if deployed.id == wanted:
            routers = (r for r in mapping.deployment.routers if r.program == deployed.program)
            return deployed, next((r for r in routers if r.position == deployed.position), None)
    if not mapping.HasField("deployment"):
        require_stage(mapping, Stage.STAGE_TILE, "to have tiles")
    for tile in mapping.ctg.tiles:
        if tile.id == wanted:
            return tile, None
    raise OptionError(
        f"there is no tile {name}; a tile is layer,cluster,block,index, each counted from 0", "tile"
    )
