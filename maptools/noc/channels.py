"""Virtual channels: colouring the connections that share a link or a local port."""

import heapq

from maptools.noc.netlist import Net

# What two connections cannot use on one channel: ("link", link), ("out", cell) or ("in", cell).
Resource = tuple[str, int]


def find_users(nets: list[Net], trees: list[list[int]]) -> dict[Resource, list[int]]:
    """Return the nets, by index, that use each link and local port."""
    users: dict[Resource, list[int]] = {}
    for index, (net, tree) in enumerate(zip(nets, trees, strict=True)):
        users.setdefault(("out", net.source), []).append(index)
        for cell in net.targets:
            users.setdefault(("in", cell), []).append(index)
        for link in tree:
            users.setdefault(("link", link), []).append(index)
    return users


def assign_channels(nets: list[Net], trees: list[list[int]]) -> list[int]:
    """Colour by DSATUR: next is the net whose rivals already have the most channels."""
    rivals: list[set[int]] = [set() for _ in nets]
    for group in {tuple(group) for group in find_users(nets, trees).values() if len(group) > 1}:
        for index in group:
            rivals[index].update(group)
    channels = [-1] * len(nets)
    barred: list[set[int]] = [set() for _ in nets]
    queue = sorted((0, -len(group), index) for index, group in enumerate(rivals))
    while queue:
        index = heapq.heappop(queue)[2]
        if channels[index] >= 0:
            continue
        channel = next(free for free in range(len(nets)) if free not in barred[index])
        channels[index] = channel
        for rival in rivals[index]:
            if channels[rival] < 0 and channel not in barred[rival]:
                barred[rival].add(channel)
                heapq.heappush(queue, (-len(barred[rival]), -len(rivals[rival]), rival))
    return channels
