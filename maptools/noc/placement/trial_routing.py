"""Choosing among layouts by routing them: the annealer's cost sees neither peaks nor channels."""

from maptools.noc.mesh import MeshGraph
from maptools.noc.netlist import Netlist
from maptools.noc.routing.pathfinder import PathFinder, Solution
from maptools.support.progress import Progress

# A layout with this much more traffic than the best is not worth routing.
_CLOSE = 1.1
# With more nets or tiles, trials take long, and one net's detour hardly shows in the total.
_MOST_NETS, _MOST_TILES = 200, 500
# They are still worth it where this many of the heaviest net would overload a link.
_NEAR_CAPACITY = 2
# A cast and a gather into one tile take this many, so another layout would hardly need fewer.
_FEW_CHANNELS = 2
_TASK = "comparing layouts"


def pick_by_routing(
    elites: list[tuple[float, list[int]]],
    netlist: Netlist,
    mesh: MeshGraph,
    work: float,
    seed: int,
    progress: Progress,
) -> list[int]:
    """Return the layout that routes best. They come with their excess traffic, least first."""
    bound = sum(net.load * len(net.targets) for net in netlist.nets)
    close = [entry for entry in elites if bound + entry[0] <= _CLOSE * (bound + elites[0][0])]
    heaviest = max((net.load for net in netlist.nets), default=0)
    is_small = 0 < len(netlist.nets) <= _MOST_NETS and len(netlist.tiles) <= _MOST_TILES
    matters = is_small or heaviest * _NEAR_CAPACITY > mesh.capacity
    if len(close) == 1 or not matters:
        return close[0][1]

    def report(task: str, done: int, total: int) -> None:
        # The trial's own steps are not news, but they are chances to cancel.
        if task == "routing":
            task, done, total = _TASK, len(trials), len(close)
        progress(task, done, total)

    trials: list[tuple[Solution, list[int]]] = []
    for excess_traffic, nodes in close:
        nets = [net.renumber(nodes) for net in netlist.nets]
        solution = PathFinder(nets, mesh, work, seed, report).run()
        trials.append((solution, nodes))
        if (
            solution.hop_load <= bound + excess_traffic
            and solution.peak_load <= heaviest
            and solution.channel_count <= min(_FEW_CHANNELS, mesh.channel_limit)
        ):
            break
    progress(_TASK, len(close), len(close))
    return min(trials, key=lambda trial: trial[0].rank(mesh))[1]
