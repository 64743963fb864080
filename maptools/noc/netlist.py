"""What placement and routing need of a CTG."""

from typing import NamedTuple

from maptools.core.geometry import LogicalTile
from maptools.v1.ctg_pb2 import CONNECTION_KIND_MERGE, CTG


class Net(NamedTuple):
    """A cast or gather connection between numbered tiles or, once placed, between cells."""

    connection: int
    source: int
    targets: list[int]
    load: int


class Netlist:
    """Tiles are numbered as in the CTG."""

    def __init__(self, ctg: CTG) -> None:
        self.tiles = [LogicalTile.from_message(tile.id) for tile in ctg.tiles]
        clusters: dict[tuple[int, int], list[int]] = {}
        for number, tile in enumerate(self.tiles):
            clusters.setdefault((tile.layer, tile.cluster), []).append(number)
        # In layer order, each with its root first.
        self.clusters = list(clusters.values())
        self.nets = [
            Net(connection.id, connection.sources[0], list(connection.targets), connection.load)
            for connection in ctg.connections
            if connection.kind != CONNECTION_KIND_MERGE
        ]

    def placed_nets(self, cells: list[int]) -> list[Net]:
        """Return the nets between cells, given the cell of each tile."""
        return [
            net._replace(source=cells[net.source], targets=[cells[tile] for tile in net.targets])
            for net in self.nets
        ]

    def name_cluster(self, cluster: list[int]) -> str:
        root = self.tiles[cluster[0]]
        return f"cluster {root.cluster} of layer {root.layer}"
