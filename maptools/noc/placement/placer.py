"""The place stage: choose the mesh, and a node for each tile."""

import math
from collections import Counter

import numpy as np

from maptools.core import graphs
from maptools.core.chip import ChipSource
from maptools.core.enums import DLEMethod
from maptools.core.errors import FitError
from maptools.core.geometry import square_side
from maptools.core.stage_arguments import (
    as_capacity,
    as_chip,
    as_choice,
    as_message,
    as_seed,
)
from maptools.noc.effort import WORK
from maptools.noc.mesh import Mask, MeshGraph
from maptools.noc.netlist import Netlist
from maptools.noc.placement.sites import allocate_sites
from maptools.support.progress import Progress, silent
from maptools.v1 import noc_pb2
from maptools.v1.chip_pb2 import Chip, Mesh
from maptools.v1.ctg_pb2 import CTG
from maptools.v1.noc_pb2 import Layout
from maptools.v1.options_pb2 import EFFORT_NORMAL, Effort


def place(
    ctg: CTG | graphs.CTG,
    chip: ChipSource,
    method: DLEMethod | str = DLEMethod.ANNEAL,
    effort: Effort.ValueType | str = EFFORT_NORMAL,
    seed: int = 0,
    progress: Progress = silent,
    capacity: float = math.inf,
) -> Layout:
    """Put each tile on a live tile of the chip's mesh, or of the smallest square that will do.

    A layout that keeps each link's load within `capacity` comes before one with less traffic.
    """
    ctg = as_message(ctg, CTG, "ctg")
    side = square_side(len(ctg.tiles))
    chip = as_chip(chip, Mesh(width=side, height=side))
    method = DLEMethod(
        as_choice(method, noc_pb2.DLEMethod.DESCRIPTOR, noc_pb2.DLE_METHOD_ANNEAL, "method")
    )
    work = WORK[as_choice(effort, Effort.DESCRIPTOR, EFFORT_NORMAL, "effort")]
    seed = as_seed(seed)
    netlists = Netlist.of_programs(ctg)
    fullest = max(netlists, key=lambda netlist: len(netlist.tiles))
    mesh = _choose_mesh(fullest, chip, as_capacity(capacity))
    layout = Layout()
    layout.mesh.width, layout.mesh.height = mesh.width, mesh.height
    for netlist in netlists:
        nodes = _place_program(netlist, mesh, method, work, seed, progress)
        for tile, node in zip(netlist.tiles, nodes, strict=True):
            physical = mesh.position(node).to_message()
            layout.placements.add(logical=tile.to_message(), physical=physical)
    return layout


def _place_program(
    netlist: Netlist, mesh: MeshGraph, method: DLEMethod, work: float, seed: int, progress: Progress
) -> list[int]:
    if method is DLEMethod.REVERSE_S:
        nodes = _reverse_s(netlist, mesh, mesh.live)
        if fault := _find_fault(netlist, mesh, nodes):
            raise FitError(
                f"reverse-s cannot work around the chip's faults: {fault}; use --place anneal",
                "place",
            )
        return nodes
    nodes = [0] * len(netlist.tiles)
    for tiles, sites in allocate_sites(netlist, mesh):
        placed = _anneal(netlist.select(tiles), mesh, sites, work, seed, progress)
        for number, node in zip(tiles, placed, strict=True):
            nodes[number] = node
    return nodes


def _choose_mesh(netlist: Netlist, chip: Chip, capacity: float) -> MeshGraph:
    tiles = len(netlist.tiles)
    if not chip.HasField("mesh"):
        return MeshGraph(square_side(tiles), square_side(tiles), chip, capacity)
    mesh = MeshGraph(chip.mesh.width, chip.mesh.height, chip, capacity)
    live = int(mesh.live.sum())
    if live < tiles:
        dead = mesh.node_count - live
        width = height = square_side(tiles)
        if dead or chip.dead_links:
            # The faults must stay on the mesh, so it can only grow.
            width, height = mesh.width, mesh.height
            while width * height < tiles + dead:
                width, height = (width + 1, height) if width <= height else (width, height + 1)
        has = f"{live} live ones ({dead} dead)" if dead else str(live)
        [(layer, most)] = Counter(tile.layer for tile in netlist.tiles).most_common(1)
        if most > live:
            has += f", which is too few even for layer {layer} alone, of {most} tiles"
        raise FitError(
            f"the model needs {tiles} tiles, but the {mesh} mesh has {has}; "
            f"a {width}x{height} mesh would do (--mesh {width}x{height}), or a larger crossbar",
            "mesh",
        )
    return mesh


def _reverse_s(netlist: Netlist, mesh: MeshGraph, sites: Mask) -> list[int]:
    rows = np.arange(mesh.node_count).reshape(mesh.height, mesh.width)
    rows[1::2] = rows[1::2, ::-1]
    snake = rows.ravel()
    return [int(node) for node in snake[sites[snake]][: len(netlist.tiles)]]


def _find_fault(netlist: Netlist, mesh: MeshGraph, nodes: list[int]) -> str | None:
    for cluster in netlist.clusters:
        if not mesh.is_connected([nodes[tile] for tile in cluster]):
            where = mesh.position(nodes[cluster[0]])
            return f"they split {netlist.name_cluster(cluster)} near {where}"
    return mesh.first_unreachable([net.renumber(nodes) for net in netlist.nets])


def _anneal(
    netlist: Netlist, mesh: MeshGraph, sites: Mask, work: float, seed: int, progress: Progress
) -> list[int]:
    snake = _reverse_s(netlist, mesh, sites)
    if all(mesh.is_connected([snake[tile] for tile in group]) for group in netlist.groups()):
        return snake  # It is at the bound, and the kernels need not be built.

    from maptools.noc.placement.annealer import Annealer
    from maptools.noc.placement.trial_routing import pick_by_routing

    annealer = Annealer(netlist, mesh, sites, work, seed, progress)
    elites = annealer.run(baseline=snake)
    if not elites:
        raise FitError(
            f"found no way to keep every cluster connected between the faults of the {mesh} "
            f"mesh ({len(netlist.tiles)} tiles on {sites.sum()} live ones, in clusters of up to "
            f"{max(map(len, netlist.clusters))}); use a larger mesh or crossbar, or --effort high",
            "mesh",
        )
    return pick_by_routing(elites, netlist, mesh, work, seed, progress)
