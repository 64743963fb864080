"""The route stage: a tree and a virtual channel for each connection."""

from maptools.core.enums import DREMethod
from maptools.core.errors import FitError
from maptools.core.geometry import LogicalTile
from maptools.core.progress import Progress, silent
from maptools.noc.channels import assign_channels
from maptools.noc.fabric import Fabric
from maptools.noc.fixed_routes import route_dyxy, route_rpm, route_xy
from maptools.noc.netlist import Netlist
from maptools.v1.chip_pb2 import Chip
from maptools.v1.ctg_pb2 import CONNECTION_KIND_MERGE, CTG
from maptools.v1.noc_pb2 import Layout, Routing
from maptools.v1.options_pb2 import EFFORT_NORMAL, Effort


def route(
    ctg: CTG,
    layout: Layout,
    chip: Chip,
    method: DREMethod = DREMethod.NEGOTIATED,
    effort: Effort.ValueType = EFFORT_NORMAL,
    seed: int = 0,
    progress: Progress = silent,
) -> Routing:
    """Route every connection of a CTG over the live links of a legal layout."""
    netlist = Netlist(ctg)
    fabric = Fabric(layout.mesh.width, layout.mesh.height, chip)
    cell_of = {
        LogicalTile.from_message(entry.logical): fabric.cell(entry.physical.x, entry.physical.y)
        for entry in layout.placements
    }
    cells = [cell_of[tile] for tile in netlist.tiles]
    nets = netlist.placed_nets(cells)
    if method is DREMethod.XY:
        trees = route_xy(nets, fabric)
    elif method is DREMethod.RPM:
        trees = route_rpm(nets, fabric)
    else:
        trees = route_dyxy(nets, fabric, seed)
    channels = assign_channels(nets, trees)
    needed = max(channels, default=0) + 1
    if chip.HasField("virtual_channels") and needed > chip.virtual_channels:
        raise FitError(f"routing needs {needed} virtual channels", "virtual_channels")

    planned = zip(trees, channels, strict=True)
    routing = Routing()
    for connection in ctg.connections:
        if connection.kind == CONNECTION_KIND_MERGE:
            members = {cells[tile] for tile in connection.sources}
            tree, channel = _merge_tree(cells[connection.targets[0]], members, fabric), 0
        else:
            tree, channel = next(planned)
        edges = [fabric.edge(link).to_message() for link in tree]
        routing.routes.add(connection=connection.id, edges=edges, virtual_channel=channel)
    return routing


def _merge_tree(root: int, members: set[int], fabric: Fabric) -> list[int]:
    """Return the shallowest tree that leads from the members to the root, inside the cluster."""
    return [fabric.reverse(link) for link in fabric.spread(root, members).values() if link >= 0]
