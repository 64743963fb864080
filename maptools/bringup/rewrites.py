"""The sites of a chip whose cells, tile or routers differ between two deployments."""

import hashlib
from collections.abc import Iterator

from maptools.core.artifact import Artifact
from maptools.core.params import ModelParams
from maptools.core.tensors import Array
from maptools.sim.crossbar import Crossbar
from maptools.sim.device import Device
from maptools.sim.wiring import Position
from maptools.v1.deployment_pb2 import DeployedTile, Deployment
from maptools.v1.diff_pb2 import Rewrite, Site
from maptools.v1.geometry_pb2 import PhysicalTile
from maptools.v1.partition_pb2 import Program


def site_of(tile: DeployedTile) -> Site:
    return Site(program=tile.program, position=tile.position)


def rewrites(first: Artifact, second: Artifact) -> Iterator[Rewrite]:
    (old_cells, old_tiles), (cells, tiles) = map(_contents, (first, second))
    old_routers, routers = (
        dict[Position, object]((Position.of(r), r) for r in one.mapping.deployment.routers)
        for one in (first, second)
    )
    before, after = (one.mapping.deployment.programs or [Program()] for one in (first, second))
    # What a program wrote on another chip, or in another phase, is not there.
    kept = {number for number, (a, b) in enumerate(zip(before, after, strict=False)) if a == b}
    for old in (old_cells, old_tiles, old_routers):
        old.update({at: object() for at in old if at.program not in kept})
    for at in sorted({*old_tiles, *tiles, *old_routers, *routers}):
        needs = {
            "cells": at in cells and cells[at] != old_cells.get(at),
            "config": tiles.get(at) != old_tiles.get(at),
            "router": routers.get(at) != old_routers.get(at),
        }
        if any(needs.values()):
            site = Site(program=at.program, position=PhysicalTile(x=at.x, y=at.y))
            yield Rewrite(site=site, **needs)


def _contents(artifact: Artifact) -> tuple[dict[Position, object], dict[Position, object]]:
    """Return what stands for the cells of each site, and for the rest of its tile."""
    deployment = Deployment()
    deployment.CopyFrom(artifact.mapping.deployment)
    deployment.array.SetInParent()  # keeps the rows in their physical order
    precision, array = deployment.precision, deployment.array
    levels = precision.weight_bits, array.sign, array.cell_bits
    widths = precision.activation_bits, precision.accumulator_bits, precision.adc_bits, array
    cells: dict[Position, object] = {}
    tiles: dict[Position, object] = {}
    for crossbar in Device(deployment, artifact.params, Crossbar).crossbars():
        at = Position.of(crossbar.tile)
        cells[at] = _digest(crossbar.cells()), levels
        tiles[at] = _settings(crossbar.tile, crossbar.columns, artifact.params), widths
    return cells, tiles


def _settings(tile: DeployedTile, columns: slice, params: ModelParams) -> DeployedTile:
    """Return the tile without its labels, and with its own values in place of params' names."""
    bare = DeployedTile()
    bare.CopyFrom(tile)
    bare.ClearField("id")
    op, table = bare.config.op, bare.config.tqc.table
    op.conv.weights = ""
    if op.HasField("bias"):
        op.bias = _digest(params[op.bias][columns])
    if table.param:
        entries = params[table.param]
        table.param = _digest(entries[columns] if len(entries) > 1 else entries)
    return bare


def _digest(values: Array) -> str:
    return f"{values.dtype}{values.shape}{hashlib.sha256(values.tobytes()).hexdigest()}"
