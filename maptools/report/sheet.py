"""The floor plan's grid, on which the meshes of all programs lie side by side."""

from collections.abc import Sequence

from maptools.core.geometry import MeshEdge, PhysicalTile
from maptools.core.programs import chips_and_phases
from maptools.support.units import divide_up
from maptools.v1.chip_pb2 import Mesh
from maptools.v1.partition_pb2 import Program

# The width of the page's viewport over its height.
_ASPECT = 4 / 3


class Sheet:
    """A spot is a cell of the grid. Unlike a position, it belongs to one program."""

    def __init__(self, mesh: Mesh, programs: Sequence[Program]) -> None:
        self.mesh, count = mesh, len(programs)
        # Several meshes each have a row above them for a title, and a column between them.
        gap = int(count > 1)
        across, down = mesh.width + gap, mesh.height + gap
        chips, phases = chips_and_phases(programs)

        def extent(columns: int) -> float:
            return max((columns * across - gap) / _ASPECT, divide_up(count, columns) * down)

        # With phases, a column shows one chip.
        step = chips if phases > 1 else 1
        columns = min(range(step, count + step, step), key=extent)
        self.origins = [
            PhysicalTile(n % columns * across, n // columns * down + gap) for n in range(count)
        ]
        self.width = max(origin.x for origin in self.origins) + mesh.width
        self.height = self.origins[-1].y + mesh.height

    def spot(self, program: int, at: PhysicalTile) -> PhysicalTile:
        origin = self.origins[program]
        return PhysicalTile(origin.x + at.x, origin.y + at.y)

    def edge(self, program: int, edge: MeshEdge) -> MeshEdge:
        return MeshEdge(self.spot(program, edge.source), self.spot(program, edge.target))

    def axis(self, axis: int) -> list[tuple[int, int]]:
        """Return the columns (0) or rows (1) of the meshes, and the number that each shows."""
        side = (self.mesh.width, self.mesh.height)[axis]
        starts = sorted({origin[axis] for origin in self.origins})
        return [(start + number, number) for start in starts for number in range(side)]
