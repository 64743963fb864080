"""The flat records that the simulation's kernel works on. Times are in ticks.

A token is one pixel, or one pack of partial sums. A station takes tokens from all its queues, and
sends one token to the queues of the readers that want it. It may do so for a burst of several
tokens at once; see bursts.py.
An event is a number: first the stations (to wake one), then the queues (a token has arrived), then
the gates (a token has reached a wire that it may wait for). In the heap, it has its count of
tokens in the low bits.
"""

import numpy as np

# Roles of stations. Only a crossbar takes time.
BRIDGE, CROSSBAR, JOIN, POOL = range(4)
# The buffers of a tile.
WINDOW_BUFFER, POOL_BUFFER, MERGE_BUFFER, GATHER_BUFFER = range(4)
# Why the kernel returned.
REACHED, SENT, IDLE, STEP_LIMIT, HEAP_FULL = range(5)

UNLIMITED = 2**62
COUNT_BITS = 31


def _record(*names: str) -> np.dtype[np.void]:
    return np.dtype([(name, np.int64) for name in names], align=True)


STATION = _record(
    "role",
    # Its own queues are consecutive.
    "first_queue",
    "end_queue",
    # Its first row in `bursts`; -1 if its tokens go one by one, and all the same way.
    "plan",
    "first_fan_out",
    # Bursts out for one image, and tokens for one round.
    "bursts",
    "per_round",
    # The least time from one token to the next.
    "interval",
    # Where the times of its tokens start in `log`; -1 if they are not kept.
    "log",
    # The rest changes during a run. A bridge stops after `feed` rounds.
    "feed",
    "sent",
    "round",
    "image",
    # Its next burst: which of the image's it is, its tokens, and an index into `fan_outs`.
    "burst",
    "count",
    "fan_out",
    "readers_with_room",
    "ready_at",
    "has_alarm",
    # The burst has taken its room, and its last token has not started.
    "is_under_way",
    "is_stacked",
    "started",
    "ended",
)
# A token holds its place from when it is sent until it is freed.
QUEUE = _record(
    "producer",
    "consumer",
    # Tokens for one image.
    "takes",
    # The first row of its window in `tables`; -1 if each output reads just its own token.
    "table",
    "capacity",
    "sent",
    "arrived",
    # How many must have arrived before the consumer's next output.
    "need",
    "freed",
    "peak",
    "is_awaited",
)
# Ranges of `readers` and of `hops`.
FAN_OUT = _record("first_reader", "end_reader", "first_hop", "end_hop")
GATE = _record("wire", "duration", "first_hop", "end_hop")
HOP = _record("event", "delay", "each")
CLOCK = _record(
    "now",
    "heap_size",
    "instant_size",
    "timed_size",
    "steps",
    # Bridges spread each round evenly over this time; 0 lets them send as fast as they can.
    "period",
    # Bridges work on one round at a time.
    "open_round",
    "bridges_fed",
    "bridges_done",
    "rounds_done",
    "stop_at",
    "stop_round",
    "stop_sent",
    "stop_steps",
    # The most events that one step can add.
    "most_events",
)
