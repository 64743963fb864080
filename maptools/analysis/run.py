"""One run of the token simulation, from an empty chip."""

import hashlib
from bisect import bisect_right
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from maptools.analysis import records
from maptools.analysis.arrays import Arrays
from maptools.analysis.kernel import advance
from maptools.analysis.records import UNLIMITED

MAX_ROUNDS = 2**16
_STEPS_BETWEEN_REPORTS = 2**22
# The shares of the first bridge's round at which a run looks whether it repeats itself.
_MARKS = (1 / 16, 1 / 8, 1 / 4, 1 / 2)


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
        # Once the run is known to go on alike for ever: the ticks of each round.
        self.repeats_after: int | None = None
        self._states: dict[tuple[int, bytes], int] = {}
        per_round = int(self.stations["per_round"][0])
        self._marks = sorted({max(int(share * per_round), 1) for share in _MARKS})
        self._marks.append(per_round + self._marks[0])
        self._wires_free_at = np.zeros(arrays.gates["wire"].max(initial=0) + 1, np.int64)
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

    def advance(
        self, *, time: int = UNLIMITED, rounds: int = UNLIMITED, sent: int = UNLIMITED
    ) -> int:
        """Run until idle or until a stop, and return why it ended.

        The stops are `time`, the end of `rounds` in all stations, and `sent` by the first bridge.
        """
        clock = self.clock
        clock["stop_at"], clock["stop_round"], clock["stop_sent"] = time, rounds, sent
        clock["stop_steps"] = _STEPS_BETWEEN_REPORTS
        while True:
            clock["steps"] = 0
            why = advance(
                *self._arrays,
                self._wires_free_at,
                self._rounds,
                self._stacks,
                self._heap,
                self._log,
                self._clocks,
            )
            self._spend(int(clock["steps"]))
            if why == records.HEAP_FULL:
                self._heap = np.concatenate([self._heap, np.zeros_like(self._heap)])
            elif why != records.STEP_LIMIT:
                return why

    def settle(self, *, time: int = UNLIMITED, rounds: int = UNLIMITED) -> None:
        """Like `advance`, but it also ends once it repeats itself."""
        bridge = self.stations[0]
        while self.repeats_after is None:
            part = int(bridge["sent"] % bridge["per_round"])
            mark = int(bridge["sent"]) - part + self._marks[bisect_right(self._marks, part)]
            if self.advance(time=time, rounds=rounds, sent=mark) != records.SENT:
                return
            done, state, now = int(bridge["round"]), self._state(), int(self.clock["now"])
            self._states[done, state] = now
            if (done - 1, state) in self._states:
                self.repeats_after = now - self._states[done - 1, state]

    def _state(self) -> bytes:
        """Return a digest of all that decides what follows, counted from now and this round."""
        stations, queues, clock = self.stations, self.queues, self.clock
        now, done = clock["now"], stations["round"][0]
        events = self._heap[: clock["heap_size"]] - (now, 0)
        parts = [
            stations["sent"] - done * stations["per_round"],
            (stations["ready_at"] - now).clip(0),
            stations["readers_with_room"],
            stations["is_under_way"],
            queues["is_awaited"],
            (self._wires_free_at - now).clip(0),
            # Paced input keeps to the clock.
            np.array([clock["period"] and now - done * clock["period"]]),
            events[np.lexsort(events.T)],
        ]
        digest = hashlib.sha256()
        for part in parts:
            digest.update(part.tobytes())
        return digest.digest()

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
