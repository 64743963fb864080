"""The partial sums of a cluster that is cut pass from each piece to the next, and none is lost."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from maptools.v1.graph_pb2 import Bridge
from maptools.verify.device import PARTIAL_SUMS, is_inbound
from maptools.verify.problems import Problems, in_turn, presence, problem, quoted
from maptools.verify.tiles import Tile, columns_of, is_root, tile_label


def check_pieces(tiles: Sequence[Tile], bridges: Sequence[Bridge], owner: str) -> Problems:
    return in_turn(
        _check_ends(tiles, bridges, f"{owner}.tiles"),
        _check_chains(tiles, bridges, f"{owner}.tiles"),
        _check_each_used(tiles, bridges, f"{owner}.bridges"),
    )


def _check_ends(tiles: Sequence[Tile], bridges: Sequence[Bridge], field: str) -> Problems:
    for index, tile in enumerate(tiles):
        for name in filter(tile.HasField, ("sums_input", "sums_output")):  # type: ignore[arg-type]
            number, label = getattr(tile, name), tile_label(tile)
            wanted = PARTIAL_SUMS, name == "sums_input", tile.segment
            bridge = bridges[number] if number < len(bridges) else Bridge()
            if not is_root(tile):
                yield from presence(tile, name, False, f"{field}[{index}]", f"{label}, no root,")
            elif (bridge.cut, is_inbound(bridge), bridge.segment) != wanted:
                way = "into" if name == "sums_input" else "out of"
                message = (
                    f"the {name} of {label} is bridge {number}, "
                    f"which carries no partial sums {way} its segment"
                )
                yield problem("wrong_bridge", f"{field}[{index}].{name}", message)
            for part in ("region", "pack"):
                path = f"{field}[{index}].config"
                yield from presence(tile.config, part, False, path, f"{label}, of a cut cluster,")


def _check_chains(tiles: Sequence[Tile], bridges: Sequence[Bridge], field: str) -> Problems:
    roots = [index for index, tile in enumerate(tiles) if is_root(tile)]
    for before, after in pairwise([None, *roots, None]):
        given = taken = None
        if before is not None and tiles[before].HasField("sums_output"):
            given = bridges[tiles[before].sums_output].view.tensor.name
        if after is not None and tiles[after].HasField("sums_input"):
            taken = bridges[tiles[after].sums_input].view.tensor.name
        if given is not None and before is not None:
            if after is None or given != taken or not _continues(tiles[before], tiles[after]):
                message = (
                    f"the partial sums of {tile_label(tiles[before])} are lost: the next cluster "
                    f"must add {quoted(given)}, for the same channels and in a later program"
                )
                yield problem("wrong_merge", f"{field}[{before}].sums_output", message)
        elif taken is not None and after is not None:
            message = (
                f"{tile_label(tiles[after])} adds the partial sums {quoted(taken)}, "
                "and the cluster before it hands on none"
            )
            yield problem("wrong_merge", f"{field}[{after}].sums_input", message)


def _continues(one: Tile, other: Tile) -> bool:
    is_same = (one.id.layer, columns_of(one)) == (other.id.layer, columns_of(other))
    return is_same and one.program < other.program


def _check_each_used(tiles: Sequence[Tile], bridges: Sequence[Bridge], field: str) -> Problems:
    users = Counter(tile.sums_input for tile in tiles if tile.HasField("sums_input"))
    users.update(tile.sums_output for tile in tiles if tile.HasField("sums_output"))
    for bridge in bridges:
        if bridge.cut == PARTIAL_SUMS and users[bridge.id] != 1:
            message = f"{users[bridge.id]} roots use the partial sums of bridge {bridge.id}, not 1"
            yield problem("wrong_merge", f"{field}[{bridge.id}]", message)
