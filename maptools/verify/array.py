"""The cells, DACs and ADCs of a PhysicalArray, counted from the schema's rules."""

from maptools.v1.array_pb2 import PhysicalArray, SignalDomain, WeightSign
from maptools.v1.chip_pb2 import Crossbar
from maptools.v1.deployment_pb2 import Deployment


def divide_up(amount: int, by: int) -> int:
    return -(-amount // by)


class ArrayShape:
    """`height` and `width` are a subarray's, in cells."""

    def __init__(
        self, array: PhysicalArray, crossbar: Crossbar, weight_bits: int, activation_bits: int
    ) -> None:
        bits = weight_bits - (array.sign != WeightSign.WEIGHT_SIGN_OFFSET)
        self.slices = divide_up(bits, array.cell_bits or 8)
        self.top_level = 2 ** min(array.cell_bits or 8, bits) - 1
        self.cells_a_slice = 1 + (array.sign == WeightSign.WEIGHT_SIGN_DIFFERENTIAL)
        self.sums_a_column = 1 + (array.subtract == SignalDomain.SIGNAL_DOMAIN_DIGITAL)
        self.reads = divide_up(activation_bits, array.input_bits or 1)
        is_analog = array.accumulate == SignalDomain.SIGNAL_DOMAIN_ANALOG
        self.rounds, self.reads_a_round = (1, self.reads) if is_analog else (self.reads, 1)
        self.bits_a_round = min(self.reads_a_round * (array.input_bits or 1), activation_bits)
        self.height, self.width = crossbar.rows, crossbar.cols * self.slices
        if array.HasField("subarray"):
            self.height = min(self.height, array.subarray.rows)
            self.width = min(self.width, array.subarray.cols)

    def down(self, rows: int) -> int:
        return divide_up(rows, self.height)

    def across(self, columns: int) -> int:
        return divide_up(columns * self.slices, self.width)


def shape_of(deployment: Deployment) -> ArrayShape:
    """A float deployment has no array, and then the widths do not matter."""
    widths = deployment.precision.weight_bits or 8, deployment.precision.activation_bits or 8
    return ArrayShape(deployment.array, deployment.crossbar, *widths)
