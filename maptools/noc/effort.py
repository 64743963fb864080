"""How much work each effort level stands for. Work is counted in moves, never in seconds."""

from maptools.v1.options_pb2 import EFFORT_HIGH, EFFORT_LOW, EFFORT_NORMAL

WORK = {EFFORT_LOW: 1 / 16, EFFORT_NORMAL: 1.0, EFFORT_HIGH: 8.0}
