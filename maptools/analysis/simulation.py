"""The runs that size the buffers, and that measure latency and rate with them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from maptools.analysis.arrays import arrays_of
from maptools.analysis.buffers import capacities_of, size_at
from maptools.analysis.network import Network
from maptools.analysis.records import UNLIMITED
from maptools.analysis.run import MAX_ROUNDS, Run
from maptools.core.errors import FitError, LimitError
from maptools.support.errors import check_limit
from maptools.support.kernels import announce_builds
from maptools.support.progress import Progress
from maptools.v1.chip_pb2 import TileBuffers

MAX_EVENTS_PER_FRAME = 100_000_000
# Over all runs. An event takes two or three steps.
MAX_STEPS = 3_000_000_000
# Rates that differ by less than this share count as equal.
SAME_RATE = 1e-3

_STEPS_PER_EVENT = 2
# A small mapping runs for as many rounds as these events allow, within the two limits below.
_CHEAP_EVENTS = 20_000
_FEWEST_ROUNDS, _MOST_ROUNDS = 3, 32
# Shared links need not fall into a pattern that repeats every round.
_ROUNDS_TO_SETTLE = 6
_BUFFERS_NAMED = 3


class Timeline(NamedTuple):
    """One frame on an idle chip, in seconds: by device segment, and by tile."""

    latencies: list[float]
    starts: list[float]
    ends: list[float]
    # If asked for: when each tile sends each of its tokens.
    sends: list[NDArray[np.float64]]


class Simulation:
    """Periods are the ticks between rounds. A LimitError says that there is too much to do."""

    def __init__(self, network: Network, progress: Progress) -> None:
        events = network.events_per_round * network.rounds_per_frame
        check_limit("the number of events in a frame", events, MAX_EVENTS_PER_FRAME)
        check_limit("the number of images in a frame", network.rounds_per_frame, MAX_ROUNDS)
        self._network, self._progress = network, progress
        self._arrays = arrays_of(network)
        self._bridges = list(range(len(network.work.bridges)))
        self._steps = 0
        cheap = _CHEAP_EVENTS // network.events_per_round
        self._rounds = min(max(cheap, _FEWEST_ROUNDS), _MOST_ROUNDS)

    @contextmanager
    def _run(
        self, task: str, rounds: int, sizes: Sequence[TileBuffers] | None, period: int = 0
    ) -> Iterator[Run]:
        network, before = self._network, self._steps
        expected = rounds * network.events_per_round * _STEPS_PER_EVENT

        def spend(steps: int) -> None:
            self._steps += steps
            if self._steps > MAX_STEPS:
                raise LimitError(f"the simulation did not settle in {MAX_STEPS:,} steps")
            if self._steps - before < expected:
                self._progress(task, self._steps - before, expected)
            else:
                self._progress(task, expected - 1, expected)

        capacities = UNLIMITED if sizes is None else capacities_of(network, sizes)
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
                run.advance(time=rounds * period)
                backlog = rounds * run.stations["per_round"] - run.stations["sent"]
                repeats = before is not None and np.array_equal(backlog, before)
                overdue = run.clock["rounds_done"] >= self._rounds + _ROUNDS_TO_SETTLE
                if overdue or (repeats and rounds >= self._rounds - 1):
                    return np.array(run.queues["peak"])
                before = backlog
        raise LimitError(f"the simulation did not settle in {MAX_ROUNDS:,} frames")

    def one_frame(self, sizes: Sequence[TileBuffers], with_sends: bool = False) -> Timeline:
        """Send a frame through each device segment in turn. A FitError reports a deadlock.

        Stations act in a fixed order on queues of their own, so whether they get stuck does not
        depend on timing, and a chip that ends one frame ends any number.
        """
        network, work = self._network, self._network.work
        segments = np.array([tile.message.segment for tile in work.tiles])
        messages = [tile.message for tile in work.tiles]
        is_tapped = np.array([bool(m.bridge_taps) or m.HasField("sums_output") for m in messages])
        crossbars, outlets = np.array(network.crossbars), np.array(network.outlets)
        starts, ends = np.zeros(len(segments)), np.zeros(len(segments))
        latencies: list[float] = []
        sends = {}
        with self._run("timing a frame", network.rounds_per_frame, sizes) as run:
            ticks = run.keep_times(network.outlets, network.rounds_per_frame) if with_sends else []
            for segment in np.unique(segments):
                here, began = segments == segment, int(run.clock["now"])
                bridges = [n for n in self._bridges if work.bridges[n].segment == segment]
                run.feed(bridges, network.rounds_per_frame)
                run.advance()
                members = np.concatenate([bridges, crossbars[here], outlets[here]])
                stuck = members[run.stations["round"][members] < network.rounds_per_frame]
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

    def _deadlock(self, queues: list[int], sizes: Sequence[TileBuffers]) -> FitError:
        # Back-pressure spreads upstream, so the last of the full queues is nearest the cause.
        places = dict.fromkeys(self._network.queues[queue].place for queue in reversed(queues))
        full = [
            f"the {place.buffer} buffer of {self._network.work.tiles[place.tile]} is full "
            f"with room for {size_at(place, sizes[place.tile]):,} values"
            for place in places
        ]
        if len(full) > _BUFFERS_NAMED:
            full[_BUFFERS_NAMED:] = [f"{len(full) - _BUFFERS_NAMED:,} more before them"]
        return FitError(f"the chip deadlocks: {', and '.join(full)}", "chip.buffers")

    def period(self, sizes: Sequence[TileBuffers], pace: int = 0) -> float:
        """Return the steady period with these buffers, which must not deadlock.

        Only back-pressure holds the input back, unless `pace` gives it a period of its own.
        """
        bound = self._network.period
        with self._run("checking buffers", self._rounds, sizes, pace) as run:
            run.feed(self._bridges, MAX_ROUNDS)
            run.advance(rounds=1)
            # Back-pressure shows only after it has gone round all the rounds under way.
            rounds = max(self._rounds, 2 * int(run.clock["open_round"]) + 1)
            period = _late_period(run, rounds)
            if abs(period - bound) > SAME_RATE * bound:
                period = _late_period(run, 3 * rounds)
        return period


def _late_period(run: Run, rounds: int) -> float:
    """Run until `rounds` have ended, and return the mean period of their later half."""
    run.advance(rounds=rounds)
    ends = run.round_ends()[:rounds]
    ends = ends[len(ends) // 2 :]
    return float(ends[-1] - ends[0]) / (len(ends) - 1)
