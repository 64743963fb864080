"""One run of the token simulation, from an empty chip."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from maptools.analysis import records
from maptools.analysis.arrays import Arrays
from maptools.analysis.kernel import advance
from maptools.analysis.records import UNLIMITED

MAX_ROUNDS = 2**16
_STEPS_BETWEEN_REPORTS = 2**22


class Run:
    """`spend` hears of the steps taken, every fraction of a second, and may raise to stop them."""

    def __init__(
        self,
        arrays: Arrays,
        capacities: NDArray[np.int64] | int,
        period: int,
        spend: Callable[[int], None],
    ) -> None:
        self.stations, self.queues = arrays.stations.copy(), arrays.queues.copy()
        self.queues["capacity"] = capacities
        self._arrays = arrays._replace(stations=self.stations, queues=self.queues)
        self._spend = spend
        self._wires_free_at = np.zeros(len(arrays.gates), np.int64)
        self._rounds = np.zeros((MAX_ROUNDS, 2), np.int64)
        self._stacks = np.zeros((2, len(self.stations)), np.int64)
        self._log = np.zeros(0, np.int64)
        self._clocks = np.zeros(1, records.CLOCK)
        self.clock = self._clocks[0]
        self.clock["period"] = period
        self.clock["most_events"] = 1 + max(
            (owners["end_hop"] - owners["first_hop"]).max(initial=0)
            for owners in (arrays.fan_outs, arrays.gates)
        )
        self._heap = np.zeros((2 * len(self.stations) + self.clock["most_events"], 2), np.int64)

    def keep_times(self, stations: Sequence[int], rounds: int) -> list[NDArray[np.int64]]:
        """Return arrays that will hold when these stations send. Feed no more than `rounds`."""
        counts = self.stations["per_round"][stations] * rounds
        ends = counts.cumsum()
        self.stations["log"][stations] = ends - counts
        self._log = np.zeros(ends[-1], np.int64)
        return np.split(self._log, ends[:-1])

    def feed(self, bridges: Sequence[int], rounds: int) -> None:
        """Let these bridges send. The chip must be idle, and they must not have sent before."""
        self.stations["feed"][bridges] = rounds
        self.stations["is_stacked"][bridges] = 1
        self._stacks[0, : len(bridges)] = bridges
        self.clock["instant_size"] = self.clock["bridges_fed"] = len(bridges)
        self.clock["open_round"] = 0

    def advance(self, *, time: int = UNLIMITED, rounds: int = UNLIMITED) -> bool:
        """Run up to `time`, or until all stations have ended `rounds`; False if idle before."""
        self.clock["stop_at"], self.clock["stop_round"] = time, rounds
        self.clock["stop_steps"] = _STEPS_BETWEEN_REPORTS
        while True:
            self.clock["steps"] = 0
            why = advance(
                *self._arrays,
                self._wires_free_at,
                self._rounds,
                self._stacks,
                self._heap,
                self._log,
                self._clocks,
            )
            self._spend(int(self.clock["steps"]))
            if why == records.HEAP_FULL:
                self._heap = np.concatenate([self._heap, np.zeros_like(self._heap)])
            elif why != records.STEP_LIMIT:
                return why == records.REACHED

    def round_ends(self) -> NDArray[np.int64]:
        """Return when each round was ended by the last station."""
        return self._rounds[: self.clock["rounds_done"], 1]

    def deadlock(self, unfinished: NDArray[np.int64]) -> list[int]:
        """Return the full queues on a cycle of stations that wait for each other.

        The run must be idle, though the stations `unfinished` have work left.
        """
        # Starting in the oldest round, the walk meets no bridge that waits for the others.
        number = int(unfinished[self.stations["round"][unfinished].argmin()])
        waits: dict[int, int | None] = {}
        while number not in waits:
            station = self.stations[number]
            own = self.queues[station["first_queue"] : station["end_queue"]]
            starved = own[own["arrived"] < own["need"]]
            if len(starved):
                waits[number], number = None, int(starved["producer"][0])
            else:
                first = self._arrays.fan_outs["first_reader"][station["fan_out"]]
                full = self._arrays.readers[first + station["readers_with_room"]]
                waits[number], number = int(full), int(self.queues["consumer"][full])
        cycle = list(waits.values())[list(waits).index(number) :]
        return sorted(queue for queue in cycle if queue is not None)
