"""The route stage: a tree and a virtual channel for each connection."""

import math

from maptools.core import graphs
from maptools.core.chip import ChipSource
from maptools.core.enums import DREMethod
from maptools.core.errors import FitError, OptionError
from maptools.core.geometry import LogicalTile
from maptools.core.stage_arguments import (
    as_capacity,
    as_chip,
    as_choice,
    as_message,
    as_seed,
)
from maptools.noc.effort import WORK
from maptools.noc.mesh import MeshGraph
from maptools.noc.netlist import Net, Netlist
from maptools.noc.routing.fixed_routes import route_dyxy, route_rpm, route_xy
from maptools.noc.routing.virtual_channels import assign_channels, explain_shortage
from maptools.support.progress import Progress, silent
from maptools.v1 import noc_pb2
from maptools.v1.ctg_pb2 import CONNECTION_KIND_MERGE, CTG
from maptools.v1.noc_pb2 import Layout, Routing
from maptools.v1.options_pb2 import EFFORT_NORMAL, Effort


def route(
    ctg: CTG | graphs.CTG,
    layout: Layout,
    chip: ChipSource,
    method: DREMethod | str = DREMethod.NEGOTIATED,
    effort: Effort.ValueType | str = EFFORT_NORMAL,
    seed: int = 0,
    progress: Progress = silent,
    capacity: float = math.inf,
) -> Routing:
    """Route every connection of a CTG over the live links of a legal layout.

    Negotiated routing takes any detour that brings a link's load down toward `capacity`.
    """
    ctg, layout = as_message(ctg, CTG, "ctg"), as_message(layout, Layout, "layout")
    chip = as_chip(chip, layout.mesh)
    method = DREMethod(
        as_choice(method, noc_pb2.DREMethod.DESCRIPTOR, noc_pb2.DRE_METHOD_NEGOTIATED, "method")
    )
    work = WORK[as_choice(effort, Effort.DESCRIPTOR, EFFORT_NORMAL, "effort")]
    seed = as_seed(seed)
    mesh = MeshGraph(layout.mesh.width, layout.mesh.height, chip, as_capacity(capacity))
    node_of = {
        LogicalTile.from_message(entry.logical): mesh.node(entry.physical.x, entry.physical.y)
        for entry in layout.placements
    }
    nodes: list[int] = []
    routed: dict[int, tuple[list[int], int]] = {}
    for netlist in Netlist.of_programs(ctg):
        if unplaced := [tile for tile in netlist.tiles if tile not in node_of]:
            raise OptionError(f"layout: it has no place for the CTG's tile {unplaced[0]}", "layout")
        nodes += (own := [node_of[tile] for tile in netlist.tiles])
        nets = [net.renumber(own) for net in netlist.nets]
        trees, channels = _route_program(nets, mesh, method, work, seed, progress)
        if max(channels, default=0) >= mesh.channel_limit:
            has_copies = any(connection.HasField("pixels") for connection in ctg.connections)
            raise FitError(
                explain_shortage(
                    nets, trees, channels, mesh, chip.virtual_channels, method, has_copies
                ),
                "virtual_channels",
            )
        for net, tree, channel in zip(nets, trees, channels, strict=True):
            routed[net.connection] = tree, channel

    routing = Routing()
    for connection in ctg.connections:
        if connection.kind == CONNECTION_KIND_MERGE:
            members = {nodes[tile] for tile in connection.sources}
            tree, channel = merge_tree(nodes[connection.targets[0]], members, mesh), 0
        else:
            tree, channel = routed[connection.id]
        edges = [mesh.edge(link).to_message() for link in tree]
        routing.routes.add(connection=connection.id, edges=edges, virtual_channel=channel)
    return routing


def _route_program(
    nets: list[Net], mesh: MeshGraph, method: DREMethod, work: float, seed: int, progress: Progress
) -> tuple[list[list[int]], list[int]]:
    """Return each net's tree and virtual channel."""
    if cut := mesh.first_unreachable(nets):
        raise FitError(f"the layout cannot be routed: {cut}; place again", "layout")
    if nets and method is DREMethod.NEGOTIATED:
        from maptools.noc.routing.pathfinder import PathFinder

        solution = PathFinder(nets, mesh, work, seed, progress).run()
        return [tree.tolist() for tree in solution.trees], solution.channels
    trees = _route_once(nets, mesh, method, seed, progress) if nets else []
    return trees, assign_channels(nets, trees)


def _route_once(
    nets: list[Net], mesh: MeshGraph, method: DREMethod, seed: int, progress: Progress
) -> list[list[int]]:
    if method is DREMethod.XY:
        return route_xy(nets, mesh)
    if method is DREMethod.RPM:
        return route_rpm(nets, mesh)
    if method is DREMethod.DyXY:
        return route_dyxy(nets, mesh, seed)
    from maptools.noc.routing.pathfinder import route_ocr

    return route_ocr(nets, mesh, progress)


def merge_tree(root: int, members: set[int], mesh: MeshGraph) -> list[int]:
    """Return the shallowest tree that leads from the members to the root, inside the cluster."""
    return [mesh.reverse(link) for link in mesh.breadth_first(root, members).values() if link >= 0]
