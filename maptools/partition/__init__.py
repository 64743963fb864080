"""The partition stage, which cuts the device's work into programs that each fit a chip."""

from maptools.partition.stage import partition

__all__ = ["partition"]
