"""Walking the routers' tables, with no help from the CTG or the routing."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from maptools.core.enums import enum_word, enum_words
from maptools.core.geometry import OPPOSITE_PORT, PORT_STEP
from maptools.v1.deployment_pb2 import DeployedTile, Deployment, TileInput
from maptools.v1.geometry_pb2 import Port, Rectangle
from maptools.v1.verification_pb2 import Problem
from maptools.verify.mesh import Grid, Link, Place, place_of
from maptools.verify.pixels import Area, output_picture
from maptools.verify.problems import Problems, in_turn, problem
from maptools.verify.programs import in_program, tiles_by_program
from maptools.verify.readings import check_marks
from maptools.verify.sources import parts_of
from maptools.verify.tiles import cluster_label, clusters_of, is_root, tile_label

_PORTS = frozenset(enum_words(Port.DESCRIPTOR))
_LOCAL = Port.PORT_LOCAL

_Ports = tuple[Port.ValueType, ...]


class Sender(NamedTuple):
    """A root, as an index of the deployed tiles, and one of its output channels."""

    tile: int
    channel: int


def _port_name(port: int) -> str:
    return f"{enum_word(Port.DESCRIPTOR, port)} port"


def _beyond(place: Place, port: Port.ValueType) -> Place:
    return place[0] + PORT_STEP[port][0], place[1] + PORT_STEP[port][1]


def tile_inputs(tile: DeployedTile) -> Iterator[tuple[str, TileInput]]:
    for index, stream in enumerate(tile.cast_inputs):
        yield f"cast_inputs[{index}]", stream
    if tile.HasField("gather_input"):
        yield "gather_input", tile.gather_input


def routers_by_program(deployment: Deployment) -> list[list[int]]:
    """Return the indices of each program's routers."""
    lists: list[list[int]] = [[] for _ in range(len(deployment.programs) or 1)]
    for index, router in enumerate(deployment.routers):
        lists[router.program].append(index)
    return lists


class Tables:
    """What the routers do. The attributes are complete once `check` has found nothing."""

    def __init__(self, deployment: Deployment, grid: Grid) -> None:
        self.deployment, self.tiles, self.grid = deployment, deployment.tiles, grid
        self.packet_links: dict[Sender, list[Link]] = {}
        # Lacks the channels that get whole pictures.
        self.pixels: dict[Sender, Rectangle] = {}
        # By the index of the cluster's root.
        self.merge_links: dict[int, list[Link]] = {}
        # By program: who is heard at a local port, by place and virtual channel.
        self._deliveries: list[dict[tuple[Place, int], Sender]] = []

    def check(self) -> Problems:
        return in_turn(
            self._check_order(),
            self._check_programs(),
            check_marks(self.deployment, lambda tile, channel: self.heard(tile, channel).tile),
        )

    def heard(self, tile: DeployedTile, channel: int) -> Sender:
        """Return whose stream a tile gets on a virtual channel that it reads."""
        return self._deliveries[tile.program][place_of(tile.position), channel]

    def _check_order(self) -> Problems:
        previous, count = 0, len(self.deployment.programs) or 1
        for index, router in enumerate(self.deployment.routers):
            if not previous <= router.program < count:
                message = (
                    f"the router at {place_of(router.position)} is in program {router.program}, "
                    "and there is none such, or routers are not listed by program"
                )
                yield problem("wrong_order", f"deployment.routers[{index}].program", message)
                return
            previous = router.program

    def _check_programs(self) -> Problems:
        members = tiles_by_program(self.tiles), routers_by_program(self.deployment)
        for number, own in enumerate(zip(*members, strict=True)):
            program = _Program(self, *own)
            self._deliveries.append(program.deliveries)
            yield from in_program(program.check(), number, len(members[0]))


class _Program:
    """The routers of one mesh. What they do is noted in `tables`."""

    def __init__(self, tables: Tables, tiles: range, routers: list[int]) -> None:
        self.tiles, self.routers, self.grid = tables.tiles, tables.deployment.routers, tables.grid
        self._tables, self._own_routers = tables, routers
        self._own_tiles = {index: self.tiles[index] for index in tiles}
        # Who is heard at a local port, by place and virtual channel.
        self.deliveries: dict[tuple[Place, int], Sender] = {}
        self._router_at = {place_of(self.routers[at].position): at for at in routers}
        # By input port and virtual channel, and then by place, since there may be millions:
        # the outputs of each row, or else the stream that has gone through it.
        self._rows: dict[tuple[int, int], dict[Place, _Ports | Sender]] = defaultdict(dict)
        # By output port and place, those found live.
        self._links: dict[int, dict[Place, Link]] = defaultdict(dict)

    def check(self) -> Problems:
        return in_turn(
            self._read_routers(),
            self._read_pixels(),
            self._walk_packets(),
            self._check_deliveries(),
            self._walk_merges(),
        )

    def _read_routers(self) -> Problems:
        previous, channels = (-1, -1), self.grid.channels
        # Few lists of ports differ.
        judged = cache(lambda ports: (ports, _are_ports(ports)))
        for index in self._own_routers:
            router = self.routers[index]
            field, place = f"deployment.routers[{index}]", place_of(router.position)
            label = f"the router at {place}"
            if place not in self.grid:
                yield problem("off_mesh", f"{field}.position", f"{label} is outside {self.grid}")
            if place[::-1] <= previous:
                message = f"{label} is listed twice, or routers are not listed row by row"
                yield problem("wrong_order", f"{field}.position", message)
            previous = place[::-1]
            if not router.packet_table and not router.HasField("merge"):
                yield problem("wrong_table", field, f"{label} is listed, but has no table")
            for at, row in enumerate(router.packet_table):
                rows = self._rows[(entry := row.input), (channel := row.virtual_channel)]
                outputs, are_sound = judged(tuple(row.outputs[:]))
                if place in rows or not (are_sound and entry in _PORTS and channel < channels):
                    path = f"{field}.packet_table[{at}]"
                    yield from self.grid.check_channel(channel, path, label)
                    yield from _check_ports([entry], f"{path}.input", label)
                    yield from _check_ports(outputs, f"{path}.outputs", label)
                    if place in rows:
                        message = f"{label} has two rows for {_row_name(entry, channel)}"
                        yield problem("wrong_table", path, message)
                rows[place] = outputs
            if router.HasField("merge"):
                yield from _check_ports(router.merge.inputs[:], f"{field}.merge.inputs", label)
                yield from _check_ports([router.merge.output], f"{field}.merge.output", label)

    def _outputs_field(self, place: Place, entry: int, channel: int) -> str:
        table = self.routers[index := self._router_at[place]].packet_table
        at = [(int(row.input), row.virtual_channel) for row in table].index((entry, channel))
        return f"deployment.routers[{index}].packet_table[{at}].outputs"

    def _read_pixels(self) -> Problems:
        for index, tile in self._own_tiles.items():
            field, pixels = f"deployment.tiles[{index}].output_pixels", tile.output_pixels
            if not pixels:
                continue
            picture = output_picture(tile.config.op)
            if len(pixels) != len(tile.output_channels):
                counts = f"{len(pixels)} output_pixels for {len(tile.output_channels)} channels"
                yield problem("wrong_table", field, f"{tile_label(tile)} has {counts}")
            elif set(map(Area.of, pixels)) == {picture}:
                message = f"{tile_label(tile)} lists output_pixels, but sends only whole pictures"
                yield problem("unexpected", field, message)
            else:
                for channel, sent in zip(tile.output_channels, pixels, strict=True):
                    if Area.of(sent) != picture:
                        self._tables.pixels[Sender(index, channel)] = sent

    def _walk_packets(self) -> Problems:
        for index, tile in self._own_tiles.items():
            field, channels = f"deployment.tiles[{index}].output_channels", tile.output_channels
            if len(set(channels)) < len(channels) or (channels and not is_root(tile)):
                message = f"{tile_label(tile)} sends twice on one virtual channel, or is no root"
                yield problem("wrong_table", field, message)
                continue
            for channel in channels:
                yield from self._walk(Sender(index, channel), field)

    def _stream_label(self, sender: Sender) -> str:
        return f"the stream of {tile_label(self.tiles[sender.tile])}"

    def _walk(self, sender: Sender, field: str) -> Problems:
        links = self._tables.packet_links[sender] = []
        stream, channel = self._stream_label(sender), sender.channel
        # With each port goes the row that sends to it.
        frontier: list[tuple[Place, int, tuple[Place, int] | None]] = [
            (place_of(self.tiles[sender.tile].position), _LOCAL, None)
        ]
        while frontier:
            place, entry, before = frontier.pop()
            rows = self._rows[entry, channel]
            if (row := rows.get(place)) is None:
                fault = f"the router at {place} has no table row for {_row_name(entry, channel)}"
                path = field if before is None else self._outputs_field(*before, channel)
                yield problem("wrong_table", path, f"{stream} is lost: {fault}")
                continue
            if isinstance(row, Sender):
                where = f"{_port_name(entry)} of the router at {place}"
                yield self._collision(row, sender, where)
                continue
            rows[place] = sender
            for port in row:
                if port == _LOCAL:
                    if (other := self.deliveries.get((place, channel))) is not None:
                        yield self._collision(other, sender, f"local port of the router at {place}")
                    self.deliveries[place, channel] = sender
                    continue
                if (link := self._links[port].get(place)) is None:
                    if flaw := self.grid.link_fault(link := (place, _beyond(place, port))):
                        way = f"out of its {_port_name(port)}, which {flaw}"
                        message = f"the router at {place} sends {stream} {way}"
                        path = self._outputs_field(place, entry, channel)
                        yield problem("wrong_link", path, message)
                        continue
                    self._links[port][place] = link
                links.append(link)
                frontier.append((link[1], OPPOSITE_PORT[port], (place, entry)))

    def _collision(self, first: Sender, second: Sender, where: str) -> Problem:
        stream, where = self._stream_label(first), f"virtual channel {first.channel} at the {where}"
        if first == second:
            message = f"{stream} loops in the router tables: it arrives twice on {where}"
            return problem("wrong_table", "deployment.routers", message)
        message = f"{stream} and {self._stream_label(second)} share {where}"
        return problem("shared_channel", "deployment.routers", message)

    def _check_deliveries(self) -> Problems:
        unread = dict(self.deliveries)
        for index, tile in self._own_tiles.items():
            place = place_of(tile.position)
            parts = (
                (path + inner, part)
                for path, stream in tile_inputs(tile)
                for inner, part in parts_of(stream)
            )
            for path, part in parts:
                key = place, part.virtual_channel
                if part.HasField("virtual_channel") and unread.pop(key, None) is None:
                    fault = "twice" if key in self.deliveries else "which no router table delivers"
                    message = (
                        f"{tile_label(tile)} reads virtual channel {key[1]} "
                        f"of its local port, {fault}"
                    )
                    yield problem("wrong_table", f"deployment.tiles[{index}].{path}", message)
        for (place, channel), sender in unread.items():
            message = (
                f"the router at {place} delivers {self._stream_label(sender)} to its local port "
                f"on virtual channel {channel}, where nobody reads it"
            )
            field = f"deployment.routers[{self._router_at[place]}].packet_table"
            yield problem("wrong_table", field, message)
        yield from self._check_rows_used()

    def _check_rows_used(self) -> Problems:
        unused = {
            (place, *key)
            for key, rows in self._rows.items()
            for place, row in rows.items()
            if not isinstance(row, Sender)
        }
        for place, index in self._router_at.items() if unused else ():
            for at, row in enumerate(self.routers[index].packet_table):
                if (place, row.input, row.virtual_channel) in unused:
                    name = _row_name(row.input, row.virtual_channel)
                    message = f"no stream reaches the row for {name} in the router at {place}"
                    field = f"deployment.routers[{index}].packet_table[{at}]"
                    yield problem("wrong_table", field, message)

    def _walk_merges(self) -> Problems:
        unused = {
            place for place, at in self._router_at.items() if self.routers[at].HasField("merge")
        }
        first = min(self._own_tiles, default=0)
        for own in clusters_of(list(self._own_tiles.values())):
            if len(cluster := range(first + own.start, first + own.stop)) > 1:
                places = [place_of(self.tiles[index].position) for index in cluster]
                unused.difference_update(places)
                if flaw := self._merge_fault(cluster, places):
                    place, fault = flaw
                    label = cluster_label(self.tiles[cluster[0]])
                    message = f"the merge router at {place}, in {label}, {fault}"
                    yield problem("wrong_merge", self._merge_field(place), message)
        for place in sorted(unused):
            message = f"the router at {place} has a merge table, but no cluster of several tiles"
            yield problem("wrong_merge", self._merge_field(place), message)

    def _merge_field(self, place: Place) -> str:
        index = self._router_at.get(place)
        return "deployment.routers" if index is None else f"deployment.routers[{index}].merge"

    def _merge_fault(self, cluster: range, places: list[Place]) -> tuple[Place, str] | None:
        """Follow input ports outward from the root, which must meet each tile once."""
        links = self._tables.merge_links[cluster[0]] = []
        waiting, frontier = set(places[1:]), [(places[0], _LOCAL)]
        while frontier:
            place, output = frontier.pop()
            index = self._router_at.get(place)
            if index is None or not self.routers[index].HasField("merge"):
                return place, "has no table"
            merge = self.routers[index].merge
            if merge.output != output:
                return place, f"sends to its {_port_name(merge.output)}, not {_port_name(output)}"
            if _LOCAL not in (inputs := merge.inputs[:]):
                return place, "leaves out its local port"
            for port in inputs:
                if port == _LOCAL:
                    continue
                child = _beyond(place, port)
                if child not in waiting or self.grid.link_fault((child, place)):
                    fault = "is dead or leads to no further tile of the cluster"
                    return place, f"adds its {_port_name(port)}, which {fault}"
                waiting.remove(child)
                links.append((child, place))
                frontier.append((child, OPPOSITE_PORT[port]))
        return (min(waiting), "is not connected to the root by any input port") if waiting else None


def _row_name(port: int, channel: int) -> str:
    return f"virtual channel {channel} of its {_port_name(port)}"


def _are_ports(ports: Sequence[int]) -> bool:
    return 0 < len(ports) == len(_PORTS.intersection(ports))


def _check_ports(ports: Sequence[int], field: str, label: str) -> Problems:
    if not _are_ports(ports):
        message = f"a table of {label} has a port that is missing, unknown or repeated"
        yield problem("wrong_table", field, message)
