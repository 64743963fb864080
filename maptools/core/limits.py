"""Limits far above real use, so that a small file cannot ask for something enormous."""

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
MAX_PACK_PIXELS = 256
MAX_CHANNELS = 2**20
MAX_STREAMS_PER_TILE = 64
MAX_VIRTUAL_CHANNELS = 65_536
MAX_SWEEP_POINTS = 100_000
MAX_BATCH = 2**20
MAX_SEEDS = 10_000
