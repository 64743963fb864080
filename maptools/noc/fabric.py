"""The mesh as flat arrays. A cell is `y * width + x`, and a link is `4 * cell + direction`."""

import math
from collections.abc import Container
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from maptools.core.geometry import MeshEdge, PhysicalTile
from maptools.noc.netlist import Net
from maptools.v1.chip_pb2 import Chip

Ints = NDArray[np.int32]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

# `direction ^ 1` is the opposite one.
WEST, EAST, NORTH, SOUTH = range(4)
STEPS = ((-1, 0), (1, 0), (0, -1), (0, 1))


class Fabric:
    """The live tiles and links of a mesh."""

    def __init__(self, width: int, height: int, chip: Chip) -> None:
        self.width, self.height, self.cells = width, height, width * height
        self.channel_limit = chip.virtual_channels or math.inf
        cells = np.arange(self.cells, dtype=np.int32)
        self.x: Ints = cells % np.int32(width)
        self.y: Ints = cells // np.int32(width)
        self.live = np.ones(self.cells, np.bool_)
        self.live[[self.cell(tile.x, tile.y) for tile in chip.dead_tiles]] = False
        # The cell across each link, or -1 where the link is dead or the mesh ends.
        self.neighbours: Ints = np.empty((self.cells, 4), np.int32)
        for direction, (dx, dy) in enumerate(STEPS):
            x, y = self.x + dx, self.y + dy
            inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
            self.neighbours[:, direction] = np.where(inside, y * width + x, -1)
        self.has_dead_link = np.zeros(self.cells, np.bool_)
        for source, target in map(MeshEdge.from_message, chip.dead_links):
            direction = STEPS.index((target.x - source.x, target.y - source.y))
            self.neighbours[self.cell(*source), direction] = -1
            self.neighbours[self.cell(*target), direction ^ 1] = -1
            self.has_dead_link[[self.cell(*source), self.cell(*target)]] = True
        self.has_dead_links = bool(chip.dead_links)

    def __str__(self) -> str:
        return f"{self.width}x{self.height}"

    def cell(self, x: int, y: int) -> int:
        return y * self.width + x

    def position(self, cell: int) -> PhysicalTile:
        return PhysicalTile(cell % self.width, cell // self.width)

    @cached_property
    def heads(self) -> list[int]:
        """The cell that each link leads to, or -1."""
        return self.neighbours.ravel().tolist()

    def edge(self, link: int) -> MeshEdge:
        """Name a link, also a dead one."""
        source = self.position(link // 4)
        dx, dy = STEPS[link % 4]
        return MeshEdge(source, (source.x + dx, source.y + dy))

    def reverse(self, link: int) -> int:
        return 4 * self.heads[link] + (link % 4 ^ 1)

    def spread(self, start: int, within: Container[int] | None = None) -> dict[int, int]:
        """Search breadth first. Return the link that reached each cell; -1 for `start`."""
        reached, queue, heads = {start: -1}, [start], self.heads
        for cell in queue:
            for link in range(4 * cell, 4 * cell + 4):
                there = heads[link]
                if there >= 0 and there not in reached and (within is None or there in within):
                    reached[there] = link
                    queue.append(there)
        return reached

    def is_connected(self, cells: list[int]) -> bool:
        """Tell whether live links join these cells without passing any other."""
        return len(self.spread(cells[0], set(cells))) == len(cells)

    def regions(self, cells: list[int]) -> list[list[int]]:
        """Return the sets of these cells that live links join, largest first."""
        if not self.has_dead_links and len(cells) == self.cells:
            return [cells]
        left, regions = set(cells), []
        for cell in cells:
            if cell in left:
                regions.append(list(self.spread(cell, left)))
                left.difference_update(regions[-1])
        return sorted(regions, key=len, reverse=True)

    def pieces(self) -> list[list[int]]:
        """Return the sets of routers that can reach each other, largest first."""
        return self.regions(list(range(self.cells)))

    def first_cut(self, nets: list[Net]) -> str | None:
        """Describe the first placed net that dead links cut off from a reader, if there is one."""
        if not self.has_dead_links:
            return None
        piece_of = {cell: piece[0] for piece in self.pieces() for cell in piece}
        for net in nets:
            for target in net.targets:
                if piece_of[target] != piece_of[net.source]:
                    return (
                        f"no live links lead from {self.position(net.source)} to "
                        f"{self.position(target)}, as connection {net.connection} needs"
                    )
        return None
