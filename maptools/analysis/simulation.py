"""The runs that size the buffers, and that measure latency and rate with them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from maptools.analysis.arrays import arrays_of, spans_of
from maptools.analysis.buffers import KINDS, room_of
from maptools.analysis.bursts import burst_sizes, events_of, plans_of
from maptools.analysis.network import Network
from maptools.analysis.records import UNLIMITED
from maptools.analysis.run import MAX_ROUNDS, Run
from maptools.core.errors import FitError, LimitError
from maptools.support.errors import check_limit
from maptools.support.kernels import announce_builds
from maptools.support.progress import Progress
from maptools.v1.chip_pb2 import TileBuffers

# What may be simulated pixel by pixel: of a round, and of a whole frame.
MAX_EVENTS_PER_FRAME = 100_000_000
# Over all runs. An event takes two or three steps.
MAX_STEPS = 3_000_000_000
# Rates that differ by less than this share count as equal.
SAME_RATE = 1e-3

# What is too large is cut down to this part of the limit.
_CUT = 4
# Bursts cost the most buffer space where tiles are many, so this many earn the whole limit.
_TILES_PER_LIMIT = 50_000
_STEPS_PER_EVENT = 2
# A small mapping runs for as many rounds as these events allow, within the two limits below.
_CHEAP_EVENTS = 20_000
_FEWEST_ROUNDS, _MOST_ROUNDS = 3, 32
# Shared links need not fall into a pattern that repeats every round.
_ROUNDS_TO_SETTLE = 6
_BUFFERS_NAMED = 3

_Result = TypeVar("_Result")


class BurstsStuck(LimitError):
    """Bursts deadlock in some buffers, which may still do for single pixels."""


class Timeline(NamedTuple):
    """One frame on an idle chip, in seconds: by device segment, and by tile."""

    latencies: list[float]
    starts: list[float]
    ends: list[float]
    # If asked for: when each tile sends each of its tokens.
    sends: list[NDArray[np.float64]]
    is_extrapolated: bool = False


class Simulation:
    """Periods are the ticks between rounds. A LimitError says that there is too much to do.

    With `events`, pixels move in bursts if a round would otherwise take more.
    """

    def __init__(self, network: Network, progress: Progress, events: int | None = None) -> None:
        sizes = burst_sizes(network, UNLIMITED if events is None else events)
        plans = plans_of(network, sizes)
        self._events = events_of(network, *plans)
        # Bursts end with their rows, which can double their number.
        most = MAX_EVENTS_PER_FRAME if events is None else 2 * max(events, MAX_EVENTS_PER_FRAME)
        check_limit("the number of events in an image", self._events, most)
        self.network, self._progress = network, progress
        self._arrays = arrays_of(network, *plans)
        self.burst_pixels = int(self._arrays.bursts[:, 0].max()) if sizes.max() > 1 else 0
        # By queue: the most tokens that come at once.
        self.bursts = sizes[self._arrays.queues["producer"]]
        self._bridges = list(range(len(network.work.bridges)))
        self._steps = 0
        self._rounds = min(max(_CHEAP_EVENTS // self._events, _FEWEST_ROUNDS), _MOST_ROUNDS)

    def spans(self) -> NDArray[np.int64]:
        """Return the tokens that each queue with a window must hold at once."""
        return spans_of(self._arrays)

    @contextmanager
    def _run(
        self, task: str, rounds: int, sizes: Sequence[TileBuffers] | None, period: int = 0
    ) -> Iterator[Run]:
        before, expected = self._steps, rounds * self._events * _STEPS_PER_EVENT

        def spend(steps: int) -> None:
            self._steps += steps
            if self._steps > MAX_STEPS:
                raise LimitError(f"the simulation did not settle in {MAX_STEPS:,} steps")
            if self._steps - before < expected:
                self._progress(task, self._steps - before, expected)
            else:
                self._progress(task, expected - 1, expected)

        capacities = UNLIMITED if sizes is None else room_of(self.network, sizes)[1]
        with announce_builds(self._progress):
            yield Run(self._arrays, capacities, period, spend)
        self._progress(task, expected, expected)

    def occupancy(
        self, period: int, limits: Sequence[TileBuffers] | None = None
    ) -> NDArray[np.int64]:
        """Return the most that each queue holds when input arrives evenly, a round a period."""
        with self._run("sizing buffers", self._rounds - 1, limits, period) as run:
            run.feed(self._bridges, MAX_ROUNDS)
            before = None
            for rounds in range(1, MAX_ROUNDS):
                run.settle(time=rounds * period)
                backlog = rounds * run.stations["per_round"] - run.stations["sent"]
                repeats = before is not None and np.array_equal(backlog, before)
                overdue = run.clock["rounds_done"] >= self._rounds + _ROUNDS_TO_SETTLE
                if run.repeats_after or overdue or (repeats and rounds >= self._rounds - 1):
                    return np.array(run.queues["peak"])
                before = backlog
        raise LimitError(f"the simulation did not settle in {MAX_ROUNDS:,} frames")

    def one_frame(self, sizes: Sequence[TileBuffers], with_sends: bool = False) -> Timeline:
        """Send a frame through each device segment in turn. A FitError reports a deadlock.

        Stations act in a fixed order on queues of their own, so whether they get stuck does not
        depend on timing, and a chip that ends one frame ends any number.
        """
        rounds = self.network.rounds_per_frame
        if with_sends:
            check_limit("the number of images in a frame", rounds, MAX_ROUNDS)
            events = rounds * self._events
            check_limit("the number of events in a frame", events, MAX_EVENTS_PER_FRAME)
        few = min(max(MAX_EVENTS_PER_FRAME // _CUT // self._events // 3, 2), MAX_ROUNDS // 3)
        if rounds <= min(max(MAX_EVENTS_PER_FRAME // self._events, 3 * few), MAX_ROUNDS):
            return self._timeline(sizes, rounds, with_sends)
        return self._extrapolated(self._timeline(sizes, few), self._timeline(sizes, 2 * few), few)

    def _extrapolated(self, early: Timeline, late: Timeline, few: int) -> Timeline:
        """Go on from `few` rounds and twice as many to a frame, each segment at its own pace."""
        network = self.network
        segments = network.stations.segment[network.outlets]
        starts, ends = np.array(late.starts), np.array(late.ends)
        latencies: list[float] = []
        for number, segment in enumerate(np.unique(segments)):
            here, began = segments == segment, sum(late.latencies[:number])
            grown = ends[here] - began - np.array(early.ends)[here] + sum(early.latencies[:number])
            least = (
                network.period_of(network.stations.segment == segment) / network.ticks_per_second
            )
            more = max(float(grown.max()) / few, least) * (network.rounds_per_frame - 2 * few)
            starts[here] += sum(latencies) - began
            ends[here] += sum(latencies) - began + more
            latencies.append(late.latencies[number] and late.latencies[number] + more)
        return Timeline(latencies, starts.tolist(), ends.tolist(), [], is_extrapolated=True)

    def _timeline(
        self, sizes: Sequence[TileBuffers], rounds: int, with_sends: bool = False
    ) -> Timeline:
        network, work = self.network, self.network.work
        segments = network.stations.segment[network.outlets]
        messages = [tile.message for tile in work.tiles]
        is_tapped = np.array([bool(m.bridge_taps) or m.HasField("sums_output") for m in messages])
        crossbars, outlets = np.array(network.crossbars), np.array(network.outlets)
        starts, ends = np.zeros(len(segments)), np.zeros(len(segments))
        latencies: list[float] = []
        sends = {}
        with self._run("timing a frame", rounds, sizes) as run:
            ticks = run.keep_times(network.outlets, rounds) if with_sends else []
            for segment in np.unique(segments):
                here, began = segments == segment, int(run.clock["now"])
                bridges = [n for n in self._bridges if work.bridges[n].segment == segment]
                run.feed(bridges, rounds)
                run.advance()
                members = np.concatenate([bridges, crossbars[here], outlets[here]])
                stuck = members[run.stations["round"][members] < rounds]
                if len(stuck):
                    raise self._deadlock(run.deadlock(stuck), sizes)
                first = (run.stations["started"][crossbars] - began) / network.ticks_per_second
                last = (run.stations["ended"][outlets] - began) / network.ticks_per_second
                starts[here], ends[here] = sum(latencies) + first[here], sum(latencies) + last[here]
                for number in here.nonzero()[0] if with_sends else ():
                    seconds = (ticks[number] - began) / network.ticks_per_second
                    sends[number] = sum(latencies) + seconds
                latencies.append(float(last[here & is_tapped].max(initial=0)))
        by_tile = [sends[number] for number in sorted(sends)]
        return Timeline(latencies, starts.tolist(), ends.tolist(), by_tile)

    def _deadlock(self, queues: list[int], sizes: Sequence[TileBuffers]) -> Exception:
        network = self.network
        tiles, buffers = network.queues.tile, network.queues.buffer
        values = room_of(network, sizes)[0]
        # Back-pressure spreads upstream, so the last of the full queues is nearest the cause.
        places = {(tiles[n], buffers[n], network.queues.share[n]): n for n in reversed(queues)}
        full = [
            f"the {list(KINDS)[buffers[n]]} buffer of {network.work.tiles[tiles[n]]} is full "
            f"with room for {values[n]:,} values"
            for n in places.values()
        ]
        if len(full) > _BUFFERS_NAMED:
            full[_BUFFERS_NAMED:] = [f"{len(full) - _BUFFERS_NAMED:,} more before them"]
        named = ", and ".join(full)
        if self.burst_pixels:
            return BurstsStuck(
                f"an image has so many pixels that up to {self.burst_pixels:,} are simulated as "
                f"one, and these get stuck, so the chip may deadlock: {named}"
            )
        return FitError(f"the chip deadlocks: {named}", "chip.buffers")

    def period(self, sizes: Sequence[TileBuffers], pace: int = 0) -> float:
        """Return the steady period with these buffers, which must not deadlock.

        Only back-pressure holds the input back, unless `pace` gives it a period of its own.
        """
        bound = self.network.period
        with self._run("checking buffers", self._rounds, sizes, pace) as run:
            run.feed(self._bridges, MAX_ROUNDS)
            run.settle(rounds=1)
            # Back-pressure shows only after it has gone round all the rounds under way.
            rounds = max(self._rounds, 2 * int(run.clock["open_round"]) + 1)
            period = _late_period(run, rounds)
            if abs(period - bound) > SAME_RATE * bound:
                period = _late_period(run, 3 * rounds)
        return period


def simulate(
    network: Network, progress: Progress, task: Callable[[Simulation], _Result]
) -> _Result:
    """Do a task pixel by pixel if that is not too much, and else in bursts."""
    earned = MAX_EVENTS_PER_FRAME * len(network.work.tiles) // _TILES_PER_LIMIT
    least, most = MAX_EVENTS_PER_FRAME // _CUT, max(MAX_EVENTS_PER_FRAME, earned)
    events = network.events_per_round if network.events_per_round <= most else max(least, earned)
    try:
        return task(Simulation(network, progress, events))
    except BurstsStuck:
        if events >= most:
            raise
        events = most  # Shorter bursts need less room.
    except LimitError:
        if events <= least:
            raise
        events = least
    return task(Simulation(network, progress, events))


def _late_period(run: Run, rounds: int) -> float:
    """Run until `rounds` have ended, and return the mean period of their later half."""
    run.settle(rounds=rounds)
    if run.repeats_after:
        return float(run.repeats_after)
    ends = run.round_ends()[:rounds]
    ends = ends[len(ends) // 2 :]
    return float(ends[-1] - ends[0]) / (len(ends) - 1)
