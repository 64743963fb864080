"""The place stage: choose the mesh, and a cell for each tile."""

import math

from maptools.core.enums import DLEMethod
from maptools.core.errors import FitError
from maptools.core.progress import Progress, silent
from maptools.noc.fabric import Fabric
from maptools.noc.netlist import Netlist
from maptools.v1.chip_pb2 import Chip
from maptools.v1.ctg_pb2 import CTG
from maptools.v1.noc_pb2 import Layout
from maptools.v1.options_pb2 import EFFORT_NORMAL, Effort


def place(
    ctg: CTG,
    chip: Chip,
    method: DLEMethod = DLEMethod.ANNEAL,
    effort: Effort.ValueType = EFFORT_NORMAL,
    seed: int = 0,
    progress: Progress = silent,
) -> Layout:
    """Put each tile on a live tile of the chip's mesh, or of the smallest square that will do."""
    netlist = Netlist(ctg)
    fabric = _choose_fabric(len(netlist.tiles), chip)
    cells = _reverse_s(netlist, fabric)
    layout = Layout()
    layout.mesh.width, layout.mesh.height = fabric.width, fabric.height
    for tile, cell in zip(ctg.tiles, cells, strict=True):
        layout.placements.add(logical=tile.id, physical=fabric.position(cell).to_message())
    return layout


def _square_side(tiles: int) -> int:
    return math.isqrt(max(tiles, 1) - 1) + 1


def _choose_fabric(tiles: int, chip: Chip) -> Fabric:
    if not chip.HasField("mesh"):
        return Fabric(_square_side(tiles), _square_side(tiles), chip)
    fabric = Fabric(chip.mesh.width, chip.mesh.height, chip)
    live = int(fabric.live.sum())
    if live < tiles:
        dead = fabric.cells - live
        side = _square_side(tiles + dead)
        has = f"{live} live ones ({dead} dead)" if dead else str(live)
        raise FitError(
            f"the model needs {tiles} tiles, but the {fabric} mesh has {has}; "
            f"a {side}x{side} mesh would do (--mesh {side}x{side}), or use a larger crossbar",
            "mesh",
        )
    return fabric


def _reverse_s(netlist: Netlist, fabric: Fabric) -> list[int]:
    snake = (
        fabric.cell(fabric.width - 1 - x if y % 2 else x, y)
        for y in range(fabric.height)
        for x in range(fabric.width)
    )
    cells = [cell for cell in snake if fabric.live[cell]][: len(netlist.tiles)]
    for cluster in netlist.clusters:
        if not fabric.is_connected([cells[tile] for tile in cluster]):
            raise FitError(
                f"reverse-s cannot work around the chip's faults: they split "
                f"{netlist.name_cluster(cluster)} near {fabric.position(cells[cluster[0]])}; "
                "use --place anneal",
                "place",
            )
    return cells
