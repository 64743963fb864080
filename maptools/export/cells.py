"""The levels of a tile's cells, by array and subarray."""

from collections.abc import Iterator

from maptools.core.tensors import Array
from maptools.sim.analog.encoding import Encoding
from maptools.sim.crossbar import Crossbar


def subarray_levels(crossbar: Crossbar, encoding: Encoding) -> Iterator[tuple[str, Array]]:
    """Yield each subarray's name and its used [rows, physical columns], for physical rows."""
    levels, width = encoding.levels(crossbar.cells()), encoding.layout.subarray_columns
    arrays, _, _, rows = levels.shape
    # The slices of a column lie side by side.
    for array, cells in enumerate(levels.transpose(0, 3, 2, 1).reshape(arrays, rows, -1)):
        for down, group in enumerate(encoding.row_groups(rows)):
            for across, first in enumerate(range(0, cells.shape[1], width)):
                yield f"a{array}_r{down}_c{across}", cells[group, first : first + width]
