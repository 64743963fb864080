"""How long a chip's parts take. The planner, the router and the analysis all ask here."""

from maptools.core.array import ArrayLayout
from maptools.support.units import divide_up
from maptools.v1.chip_pb2 import Chip, Precision
from maptools.v1.quant_pb2 import Quantization

# A float mapping is timed and priced at the chip's widths, or else at this one.
_FLOAT_BITS = 8


class ChipTiming:
    """`bits` has the widths of a quantized mapping, which replace those of the chip."""

    def __init__(self, chip: Chip, bits: Precision | Quantization | None = None) -> None:
        given = Precision() if bits is None else bits
        self._timing = timing = chip.timing
        self.weight_bits = given.weight_bits or chip.precision.weight_bits or _FLOAT_BITS
        self.activation_bits = (
            given.activation_bits or chip.precision.activation_bits or _FLOAT_BITS
        )
        self.accumulator_bits = chip.precision.accumulator_bits
        self.array = ArrayLayout(chip.array, chip.crossbar, self.weight_bits, self.activation_bits)
        self.cycle_seconds = 0.0 if timing.ideal_links else 1 / timing.link_hertz
        paced = timing.HasField("bridge_pixels_per_second")
        self.bridge_pixel_seconds = 1 / timing.bridge_pixels_per_second if paced else 0.0

    def read_seconds(self, columns: int) -> float:
        """Return the time of one window on a crossbar that uses this many columns."""
        array, timing = self.array, self._timing
        reading = array.reads // array.conversions * timing.array_read_seconds
        converting = array.turns(columns, timing.columns_per_adc) / timing.adc_samples_per_second
        # The ADCs convert one sum while the array makes the next.
        return array.conversions * max(reading, converting)

    def cycles(self, bits: int) -> int:
        """Return the cycles for which a link or a local port carries one packet."""
        return divide_up(bits, self._timing.link_bits)

    def packet_seconds(self, bits: int) -> float:
        return self.cycles(bits) * self.cycle_seconds
