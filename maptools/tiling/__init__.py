"""The tile stage: cutting each layer into crossbar tiles, and connecting them."""

from maptools.tiling.tiler import tile

__all__ = ["tile"]
