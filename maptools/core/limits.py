"""Limits far above real use, so that a small file cannot ask for something enormous."""

from maptools.core.errors import LimitError

MAX_MESH_SIDE = 512
MAX_CROSSBAR_SIDE = 65_536
MAX_TILES = 100_000
MAX_OPERATORS = 200_000
MAX_TENSOR_ELEMENTS = 2**30
# Over all layers. They may share a param, so a file's size does not bound the work of reading them.
MAX_QUANTIZED_VALUES = 2**32
MAX_TENSOR_RANK = 32
# Positions of a Conv window, and the side of any window, stride, dilation or pad.
MAX_WINDOW = 65_536
MAX_CHANNELS = 2**20
MAX_STREAMS_PER_TILE = 64
MAX_VIRTUAL_CHANNELS = 65_536
MAX_SETTINGS_BYTES = 16 * 2**20
MAX_SWEEP_POINTS = 100_000


def check_limit(what: str, value: int, limit: int, field: str = "") -> None:
    """Refuse `value` if it is over `limit`. `what` reads like "the number of tiles"."""
    if value > limit:
        raise LimitError(f"{what} is {value:,}, over the limit of {limit:,}", field)
