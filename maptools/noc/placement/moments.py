"""Global placement's kernel: swaps of tiles, each priced in constant time.

The tree through a group is estimated from the mean and the variance of its tiles' positions. That
sees far, but not whether tiles touch. So a group also pays for its Euler number, which is its
pieces less its holes, and whose change shows in the eight sites around a move.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from maptools.noc.mesh import Ints, Mask
from maptools.noc.placement.state import Groups, MeshArrays
from maptools.noc.rng import Rng, random_below, random_bits, uniform
from maptools.support.kernels import helper, lean_kernel

Record = Any
# A coordinate before and after a move.
Step = tuple[Any, Any]
# Of a cluster's tiles, or of a net's readers.
MOMENTS = np.dtype(
    [(name, np.float64) for name in ("x", "y", "xx", "yy", "source_x", "source_y", "length")]
    # The rest is given.
    + [(name, np.float64) for name in ("share", "span_factor", "links", "area_factor")]
    # Powers differ between processors in their last bit, which would change the layout.
    + [(name, np.float32) for name in ("stiffness", "weight", "piece_weight")],
    align=True,
)
# Out of 256 goals; the others are within the range limit.
_TOWARD_PEER = 136
# A swap that costs this many temperatures is never taken.
_HOPELESS = 12.0


class Sites(NamedTuple):
    """By site, on a mesh with a border of empty ones."""

    tile: Ints
    cluster: Ints
    # A bit for each net on the tile. Nets that share a bit are seldom neighbours.
    nets: NDArray[np.int64]
    is_open: Mask


@helper
def _length(group: Record, is_net: bool) -> float:
    x, y = group.x * group.share, group.y * group.share
    across = math.sqrt(max(group.xx * group.share - x * x, 0.0) * group.span_factor)
    down = math.sqrt(max(group.yy * group.share - y * y, 0.0) * group.span_factor)
    # A full line and a full rectangle both have no excess.
    spacing = math.sqrt((across + 1) * (down + 1) * group.share)
    excess = max(across + down - group.links, group.area_factor * (spacing - 1))
    if is_net:
        gap = max(abs(group.source_x - x) - across / 2, 0.0)
        return float(excess + max(gap + max(abs(group.source_y - y) - down / 2, 0.0), 1.0))
    return float(excess + group.stiffness * max(excess, 0.0) ** 2)


@helper
def _shift(moments: Any, groups: Groups, is_source: Mask, tile: int, x: Step, y: Step) -> None:
    """Move a tile from (x[0], y[0]) to (x[1], y[1])."""
    dx, dy = x[1] - x[0], y[1] - y[0]
    for entry in range(groups.membership_start[tile], groups.membership_start[tile + 1]):
        group = moments[groups.memberships[entry]]
        if is_source[entry]:
            group.source_x, group.source_y = x[1], y[1]
        else:
            group.x += dx
            group.y += dy
            group.xx += dx * (x[1] + x[0])
            group.yy += dy * (y[1] + y[0])


@helper
def _arcs(n: int, ne: int, e: int, se: int, s: int, sw: int, w: int, nw: int) -> Any:
    """Bit by bit: whether a run of neighbours ends at each side. A tile there joins those runs."""
    return n & ~(ne & e), e & ~(se & s), s & ~(sw & w), w & ~(nw & n)


@helper
def _net_arcs(nets: Any, site: int, row: int) -> Any:
    up, down = site - row, site + row
    return _arcs(
        *(nets[up], nets[up + 1], nets[site + 1], nets[down + 1]),
        *(nets[down], nets[down - 1], nets[site - 1], nets[up - 1]),
    )


@helper
def _count(arcs: Any, bit: int) -> int:
    return int(
        (arcs[0] >> bit & 1) + (arcs[1] >> bit & 1) + (arcs[2] >> bit & 1) + (arcs[3] >> bit & 1)
    )


@helper
def _cluster_arcs(at: Ints, site: int, row: int, own: int) -> int:
    up, down = site - row, site + row
    arcs = _arcs(
        *(at[up] == own, at[up + 1] == own, at[site + 1] == own, at[down + 1] == own),
        *(at[down] == own, at[down - 1] == own, at[site - 1] == own, at[up - 1] == own),
    )
    # A hole would lower the Euler number, and a heavy cluster would gladly hold strays for that.
    is_hole = (_count(arcs, 0) == 0) & (at[up] == own)
    return int(_count(arcs, 0) + 2 * is_hole)


@helper
def _pieces_cost(
    moments: Any, groups: Groups, clusters: int, sites: Sites, here: int, there: int, row: int
) -> float:
    """Price the change in Euler numbers if the tiles on two sites trade places."""
    at, nets = sites.cluster, sites.nets
    before = at[here], at[there], nets[here], nets[there]
    at[here], at[there], nets[here], nets[there] = -1, -1, 0, 0
    around_here, around_there = _net_arcs(nets, here, row), _net_arcs(nets, there, row)
    cost, changed = 0.0, before[2] ^ before[3]
    for tile, sign in ((sites.tile[here], 1), (sites.tile[there], -1)):
        for entry in range(groups.membership_start[tile], groups.membership_start[tile + 1]):
            number, more = groups.memberships[entry], 0
            if number >= clusters:
                bit = number & 63
                more = (changed >> bit & 1) * (_count(around_here, bit) - _count(around_there, bit))
            elif before[0] != before[1]:
                more = _cluster_arcs(at, here, row, number) - _cluster_arcs(at, there, row, number)
            cost += sign * more * moments[number].piece_weight
    at[here], at[there], nets[here], nets[there] = before
    return cost


@helper
def _load(
    moments: Any,
    groups: Groups,
    is_source: Mask,
    clusters: int,
    sites: Sites,
    xs: Ints,
    ys: Ints,
    row: int,
) -> None:
    for tile in range(len(xs) - 1):
        site = ys[tile] * row + xs[tile]
        sites.tile[site] = tile
        _shift(moments, groups, is_source, tile, (0, np.int64(xs[tile])), (0, np.int64(ys[tile])))
        for entry in range(groups.membership_start[tile], groups.membership_start[tile + 1]):
            number = groups.memberships[entry]
            if number < clusters:
                sites.cluster[site] = number
            else:
                sites.nets[site] |= np.int64(1) << (number & 63)
    for number in range(len(moments)):
        group = moments[number]
        group.length = _length(group, number >= clusters)


@lean_kernel
def flood(mesh: MeshArrays, cluster_at: Ints, roots: Ints) -> None:
    """Set `cluster_at` to -1 wherever a cluster's own tiles lead from its root."""
    reached = np.empty(len(cluster_at), np.int32)
    for cluster in range(len(roots)):
        reached[0], cluster_at[roots[cluster]], done, count = roots[cluster], -1, 0, 1
        while done < count:
            for there in mesh.neighbours[reached[done]]:
                if there >= 0 and cluster_at[there] == cluster:
                    reached[count], cluster_at[there] = there, -1
                    count += 1
            done += 1


@lean_kernel
def swap_round(
    moments: Any,
    groups: Groups,
    is_source: Mask,
    clusters: int,
    is_open: Mask,
    xs: Ints,
    ys: Ints,
    picks: Ints,
    moves: int,
    limit: int,
    rng: Rng,
) -> tuple[int, int]:
    """Anneal the tiles on the open sites. Return the swaps within `limit` taken, and tried.

    The sums in `moments` are 0 at first, and its weights are in units of the temperature.
    """
    rows, row = is_open.shape
    size, start = is_open.size, groups.membership_start
    sites = Sites(
        np.full(size, len(xs) - 1, np.int32),
        np.full(size, -1, np.int32),
        np.zeros(size, np.int64),
        is_open.ravel(),
    )
    _load(moments, groups, is_source, clusters, sites, xs, ys, row)
    lengths, seen = np.empty(len(moments)), np.full(len(moments), -1)
    taken = tried = 0
    for move in range(moves):
        tile, bits = picks[random_below(rng, len(picks))], random_bits(rng)
        anchor, reach = tile, limit
        if bits & 255 < _TOWARD_PEER and start[tile] < start[tile + 1]:
            group = groups.memberships[
                start[tile] + random_below(rng, start[tile + 1] - start[tile])
            ]
            first = groups.member_start[group]
            anchor = groups.members[
                first + random_below(rng, groups.member_start[group + 1] - first)
            ]
            reach = 1
        x = np.int64(xs[tile]), xs[anchor] + ((bits >> 8 & 4095) * (2 * reach + 1) >> 12) - reach
        y = np.int64(ys[tile]), ys[anchor] + ((bits >> 20) * (2 * reach + 1) >> 12) - reach
        here, there = y[0] * row + x[0], y[1] * row + x[1]
        if not (0 <= x[1] < row and 0 <= y[1] < rows and sites.is_open[there]) or here == there:
            continue
        other, back_x, back_y = sites.tile[there], (x[1], x[0]), (y[1], y[0])
        _shift(moments, groups, is_source, tile, x, y)
        _shift(moments, groups, is_source, other, back_x, back_y)
        cost = 0.0
        for moved in (tile, other):
            for entry in range(start[moved], start[moved + 1]):
                number = groups.memberships[entry]
                lengths[number] = _length(moments[number], number >= clusters)
                more = lengths[number] - moments[number].length
                cost += more * moments[number].weight * (seen[number] != move)
                seen[number] = move
        if cost < _HOPELESS:
            cost += _pieces_cost(moments, groups, clusters, sites, here, there, row)
        is_local = bits & 255 >= _TOWARD_PEER
        tried += is_local
        if cost > 0 and (cost >= _HOPELESS or uniform(rng) > math.exp(-cost)):
            _shift(moments, groups, is_source, tile, back_x, back_y)
            _shift(moments, groups, is_source, other, x, y)
            continue
        taken += is_local
        for moved in (tile, other):
            for entry in range(start[moved], start[moved + 1]):
                changed = moments[groups.memberships[entry]]
                changed.length = lengths[groups.memberships[entry]]
        xs[tile], ys[tile], xs[other], ys[other] = x[1], y[1], x[0], y[0]
        sites.tile[here], sites.tile[there] = other, tile
        sites.cluster[here], sites.cluster[there] = sites.cluster[there], sites.cluster[here]
        sites.nets[here], sites.nets[there] = sites.nets[there], sites.nets[here]
    return taken, tried
