"""The records of a config. The images, the C header and the Verilog header all follow these."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from maptools.core.errors import LimitError
from maptools.core.regions import Rect
from maptools.core.tensors import Array
from maptools.sim.wiring import Position

# A later version may add fields at the end of a record, so it changes the records' lengths.
VERSION = 1
# In a field that does not apply.
NONE = 2**32 - 1

Fields = Mapping[str, int]


def _sides(*names: str) -> str:
    return " ".join(f"{name}_height {name}_width" for name in names)


def _rects(*names: str) -> str:
    return " ".join(f"{name}_top {name}_left {_sides(name)}" for name in names)


class Record(NamedTuple):
    """Its fields are words of 32 bits. `file` is the name of the image that lists such records."""

    name: str
    file: str
    words: str

    @property
    def fields(self) -> list[str]:
        return self.words.split()

    def image(self, records: Iterable[Fields]) -> Array:
        """Return [records, words]."""
        fields, lines = self.fields, []
        for record in records:
            assert record.keys() == set(fields), record.keys() ^ set(fields)
            for field, value in record.items():
                if not -(2**31) <= value <= NONE:
                    raise LimitError(f"a {self.name}'s {field} is {value:,}, over 32 bits")
            lines.append([record[field] for field in fields])
        return np.array(lines, np.int64).reshape(-1, len(fields))


CHIP = Record(
    "chip",
    "chip",
    "version mesh_width mesh_height programs batch places bridges crossbar_rows crossbar_columns "
    "weight_bits activation_bits accumulator_bits adc_bits sign arrays converted_arrays cell_bits "
    "slices input_bits conversions subarray_rows subarray_columns leak_high leak_low",
)
PROGRAM = Record("program", "programs", "chip phase")
PLACE = Record("place", "places", "program x y has_tile")
BRIDGE = Record(
    "bridge", "bridges", "to_host segment cut images height width channels first_channel min max"
)
ROUTER = Record("router", "router", "routes merge_inputs merge_output")
ROUTE = Record("route", "routes", "input virtual_channel outputs")
TILE = Record(
    "tile",
    "tile",
    "layer cluster block index segment is_root images rows columns channels first_channel "
    "runs casts adds sources sends taps averages tables code_min code_max step_shift "
    f"{_sides('input', 'conv', 'kernel', 'stride', 'dilation', 'input_dilation', 'pack')} "
    f"pad_top pad_left {_rects('read', 'summed', 'region', 'sent')} "
    "gather_offset sum_min sum_max output_min output_max "
    f"pool_mode {_sides('pool_kernel', 'pool_stride')} pool_pad_top pool_pad_left "
    f"counted_top counted_left counted_bottom counted_right {_sides('resize')} "
    "sums_input sums_output window_buffer pool_buffer merge_buffer gather_buffer",
)
RUN = Record("run", "runs", "rows input offset down across")
INPUT = Record("input", "inputs", "channels is_unsigned")
SOURCE = Record("source", "sources", f"input is_bridge number {_rects('pixels')} buffer")
SEND = Record("send", "sends", f"virtual_channel {_rects('pixels')}")
TAP = Record("tap", "taps", "bridge first_channel channels offset")
STEP = Record("step", "steps", "size")
CHANNEL = Record("channel", "channels", "bias multiplier shift gather_multiplier")
ENTRY = Record("entry", "table", "value")
AVERAGE = Record("average", "averages", "divisor multiplier shift")
GOLDEN = Record("golden", "golden", "frames arithmetic code_bits")

OF_CHIP = CHIP, PROGRAM, PLACE, BRIDGE
OF_ROUTER = ROUTER, ROUTE
OF_TILE = TILE, RUN, INPUT, SOURCE, SEND, TAP, STEP, CHANNEL, ENTRY, AVERAGE
RECORDS = *OF_CHIP, *OF_ROUTER, *OF_TILE, GOLDEN

Images = dict[Record, Array]


class Place(Position):
    """Its text names its folders, and holds nothing from the model."""

    def __str__(self) -> str:
        return f"p{self.program}_x{self.x}_y{self.y}"


def sides_of(name: str, size: tuple[int, int]) -> Fields:
    return {f"{name}_height": size[0], f"{name}_width": size[1]}


def rect_of(name: str, rect: Rect) -> Fields:
    corner = {f"{name}_top": rect.rows.start, f"{name}_left": rect.columns.start}
    return {**corner, **sides_of(name, rect.size)}


def constants() -> Iterator[list[tuple[str, int]]]:
    """Yield for each record the index of each field, and then its length."""
    yield [("MT_LAYOUT_VERSION", VERSION)]
    for record in RECORDS:
        names = (f"MT_{record.name}_{field}".upper() for field in (*record.fields, "words"))
        yield [(name, index) for index, name in enumerate(names)]
