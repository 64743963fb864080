"""What placement and routing need of a CTG."""

from typing import NamedTuple, Self

from maptools.core.geometry import LogicalTile
from maptools.core.programs import program_ranges
from maptools.v1.ctg_pb2 import CONNECTION_KIND_MERGE, CTG


class Net(NamedTuple):
    """A cast or gather connection between numbered tiles or, once placed, between nodes."""

    connection: int
    source: int
    targets: list[int]
    load: int

    def renumber(self, new: list[int] | dict[int, int]) -> "Net":
        return self._replace(source=new[self.source], targets=[new[end] for end in self.targets])


class Netlist:
    """One program. Its tiles are in the order of the CTG."""

    def __init__(self, tiles: list[LogicalTile], nets: list[Net]) -> None:
        self.tiles, self.nets = tiles, nets
        clusters: dict[tuple[int, int], list[int]] = {}
        for number, tile in enumerate(self.tiles):
            clusters.setdefault((tile.layer, tile.cluster), []).append(number)
        # In layer order, each with its root first.
        self.clusters = list(clusters.values())

    @classmethod
    def of_programs(cls, ctg: CTG) -> list[Self]:
        """Return one for each program, whose tiles count from 0."""
        ranges = program_ranges(ctg.tiles)
        local = [number - own.start for own in ranges for number in own]
        nets: list[list[Net]] = [[] for _ in ranges]
        for each in ctg.connections:
            if each.kind != CONNECTION_KIND_MERGE:
                net = Net(each.id, each.sources[0], list(each.targets), each.load)
                nets[ctg.tiles[net.source].program].append(net.renumber(local))
        names = [LogicalTile.from_message(tile.id) for tile in ctg.tiles]
        return [cls(names[own.start : own.stop], nets[at]) for at, own in enumerate(ranges)]

    def components(self) -> list[list[int]]:
        """Return the sets of tiles that no connection joins to each other, largest first."""
        component_of = [[tile] for tile in range(len(self.tiles))]
        for first, *others in self.groups():
            for other in others:
                small, large = sorted((component_of[first], component_of[other]), key=len)
                if small is not large:
                    large += small
                    for tile in small:
                        component_of[tile] = large
        return sorted(
            {component[0]: component for component in component_of}.values(), key=len, reverse=True
        )

    def groups(self) -> list[list[int]]:
        """Return the tiles of each cluster, then those of each net."""
        return self.clusters + [[net.source, *net.targets] for net in self.nets]

    def select(self, tiles: list[int]) -> "Netlist":
        """Return the netlist of whole components, whose tiles are given in rising order."""
        number = {tile: index for index, tile in enumerate(tiles)}
        nets = [net.renumber(number) for net in self.nets if net.source in number]
        return Netlist([self.tiles[tile] for tile in tiles], nets)

    def name_cluster(self, cluster: list[int]) -> str:
        root = self.tiles[cluster[0]]
        return f"cluster {root.cluster} of layer {root.layer}"
