"""Choosing the ADCs' steps from the column sums that data produces."""

import math
from collections.abc import MutableSequence, Sequence

import numpy as np

from maptools.calibrate.column_steps import ColumnHistograms
from maptools.calibrate.tile_steps import TileHistogram
from maptools.core.artifact import Artifact, as_artifact
from maptools.core.tensors import Array
from maptools.data.calibration import as_frames
from maptools.data.feeds import Frame
from maptools.data.samples import Samples
from maptools.sim.analog.crossbar import check_adcs, holds_plain_weights
from maptools.sim.analog.encoding import Encoding
from maptools.sim.crossbar import Crossbar
from maptools.sim.engine import Engine
from maptools.sim.matrix import Matrix
from maptools.sim.observer import Observer
from maptools.sim.wiring import Position
from maptools.support.files import StrPath
from maptools.support.progress import Progress, silent
from maptools.v1.chip_pb2 import AdcRange
from maptools.v1.deployment_pb2 import DeployedTile, Deployment
from maptools.v1.quant_pb2 import AdcCalibration, AdcStepRanges

# Simulating frames, and sampling each tile's pixels in them, may each cost this many
# multiply-adds, within the bounds below.
_WORK = 10**10
_FRAMES = 4, 64
_PIXELS = 64, 256
# The sums of several input bits grow with the picture's contrast, and those of one bit hardly do.
# So they take this many times the least frames, and the pixels. That gains ResNet-18 9 dB.
_MULTI_BIT_FACTOR = 4
# im2col of a row costs as much as multiplying it by this many columns.
_IM2COL_COLUMNS = 32
_LARGEST_STEP = 2**32 - 1
_MOST_SUM_BITS = 30


def calibrate(
    artifact: Artifact | StrPath, frames: Sequence[Frame] | Samples, progress: Progress = silent
) -> tuple[Deployment, AdcCalibration]:
    """Return the deployment with its ADC steps set, and the record of the stage.

    Each slice of a tile, and each column that has a range of its own, gets the step with the least
    squared error, from rounding and saturation together.
    """
    engine = Engine(as_artifact(artifact))
    check_adcs(engine.deployment, "calibrating ADCs")
    frames = as_frames(engine.deployment.inputs, frames)
    crossbars = engine.device.crossbars()
    costs = [tile.windows.rows * (tile.reads.channels + _IM2COL_COLUMNS) for tile in crossbars]
    frame_cost = sum(
        cost * math.prod(tile.reads[:3]) for cost, tile in zip(costs, crossbars, strict=True)
    )
    factor = 1 if Encoding(engine.deployment, False).is_binary else _MULTI_BIT_FACTOR
    count = min(_affordable(frame_cost, (factor * _FRAMES[0], _FRAMES[1])), len(frames))
    chosen = [frames[len(frames) * index // count] for index in range(count)]
    pixels = _affordable(sum(costs) * engine.deployment.precision.activation_bits, _PIXELS)
    sampler = _Sampler(engine, -(-factor * pixels // count))
    for _ in engine.run(chosen, sampler, progress, "calibrate"):
        pass
    deployment = Deployment()
    deployment.CopyFrom(engine.deployment)
    sampled = {Position.of(crossbar.tile): sums for crossbar, sums in sampler.sampled.items()}
    record = AdcCalibration(samples=count, adc_bits=deployment.precision.adc_bits)
    for tile in deployment.tiles:
        sampled[Position.of(tile)].set_steps(tile, record.tiles.add())
    return deployment, record


def _affordable(cost: int, bounds: tuple[int, int]) -> int:
    return min(max(_WORK // max(cost, 1), bounds[0]), bounds[1])


class _TileSums:
    """What is sampled of the sums that one tile's ADCs see, with ideal cells."""

    def __init__(self, crossbar: Crossbar, deployment: Deployment, gains: Array) -> None:
        self.encoding = encoding = Encoding(deployment, crossbar.is_unsigned)
        self._groups = encoding.row_groups(crossbar.windows.rows)
        if holds_plain_weights(crossbar, encoding):
            self._matrices = [crossbar.matrix]
        else:
            cells = encoding.converted(encoding.levels(crossbar.cells()))
            self._matrices = [Matrix(cells[:, rows]) for rows in self._groups]
        # The subarrays above each other, and the arrays of a pair, share a physical column's step.
        self._columns = columns = encoding.layout.slices * len(gains)
        leaked = math.ceil(
            encoding.leak * min(crossbar.windows.rows, encoding.layout.subarray_rows)
        )
        reaches = np.reshape([one.reaches for one in self._matrices], (-1, columns)).max(axis=0)
        reaches = (reaches.astype(np.int64) + leaked) * encoding.reach_factor
        # Sums with a leak lie between the levels, so steps get a finer unit than the ADCs resolve.
        finest = min(deployment.precision.adc_bits + 4, _MOST_SUM_BITS)
        self._shift = max(finest - int(reaches.max()).bit_length(), 0) if leaked else 0
        reaches <<= self._shift
        self.can_saturate = reaches.max() > encoding.codes[1]
        self._slices = [
            TileHistogram(int(reach), encoding.codes, gains)
            for reach in reaches.reshape(-1, len(gains)).max(axis=1)
        ]
        self._by_column = None
        if deployment.precision.adc_range == AdcRange.ADC_RANGE_COLUMN:
            divisors = np.reshape([one.divisors() for one in self._matrices], (-1, columns))
            common = np.ones(columns, np.int64) if leaked else np.gcd.reduce(divisors)
            if not encoding.layout.is_signed:
                common = _finest_factors(common, -(-reaches // encoding.codes[1]))
            self._by_column = ColumnHistograms(reaches, common, encoding.codes[1])

    def add(self, rows: Array, parts: Array) -> None:
        """Count the sums of the bytes [pixels, rows]."""
        drives, places = self.encoding.drives(rows, parts), self.encoding.part_places[parts]
        found = [
            self.encoding.leaked(matrix.multiply(drives[:, group]), drives[:, group])
            for group, matrix in zip(self._groups, self._matrices, strict=True)
        ]
        sums = np.concatenate([one.reshape(len(parts), -1, self._columns) for one in found], 1)
        sums *= 2**self._shift
        for histogram, own in zip(self._slices, np.split(sums, len(self._slices), 2), strict=True):
            histogram.add(own, places)
        if self._by_column:
            self._by_column.add(sums, places)

    def set_steps(self, tile: DeployedTile, ranges: AdcStepRanges) -> None:
        by_slice = np.hstack([histogram.best_step() for histogram in self._slices])
        by_slice = np.minimum(by_slice, _LARGEST_STEP)
        tile.adc_step, ranges.least, ranges.most = by_slice[:, by_slice[0].argmax()].tolist()
        tile.adc_step_shift = self._shift
        tile.ClearField("adc_slice_steps")
        tile.ClearField("adc_column_steps")
        if len(self._slices) > 1:
            _extend((tile.adc_slice_steps, ranges.slice_least, ranges.slice_most), by_slice)
        if self._by_column:
            by_column = np.minimum(self._by_column.best_steps(), _LARGEST_STEP)
            _extend((tile.adc_column_steps, ranges.column_least, ranges.column_most), by_column)


def _finest_factors(divisors: Array, least: Array) -> Array:
    """Return each divisor's smallest factor that is `least` or more, or else the divisor itself.

    Such a step is as exact on ideal cells, and does not round a drifted cell back to its level.
    """
    factors = np.arange(1, divisors.max() + 1)[:, None]
    fits = (divisors % factors == 0) & (factors >= np.minimum(least, divisors))
    finest: Array = fits.argmax(axis=0) + 1
    return finest


def _extend(lists: Sequence[MutableSequence[int]], rows: Array) -> None:
    for stored, steps in zip(lists, rows.tolist(), strict=True):
        stored.extend(steps)


class _Sampler(Observer):
    def __init__(self, engine: Engine, pixels_a_frame: int) -> None:
        self.sampled = {}
        gains = np.zeros(0)
        # Backwards, since the pieces of a cut cluster have the rescales of the last.
        for cluster in reversed(engine.device.clusters()):
            if rescales := cluster.root.config.tqc.rescales:
                gains = np.array([rescale.multiplier / 2**rescale.shift for rescale in rescales])
            for crossbar, _ in cluster.tiles:
                columns = np.tile(gains, crossbar.footprint.pack_pixels)
                self.sampled[crossbar] = _TileSums(crossbar, engine.deployment, columns)
        self._pixels_a_frame = pixels_a_frame
        self._generator = np.random.default_rng(0)

    def on_sums(self, crossbar: Crossbar, casts: Sequence[Array], sums: Array) -> None:
        sampled = self.sampled[crossbar]
        if not sampled.can_saturate:
            return
        parts = sampled.encoding.live_parts(casts)
        if not len(parts):
            return
        reads = len(sums), *crossbar.footprint.packs
        pixels = math.prod(reads)
        wanted = min(self._pixels_a_frame * len(sums) // crossbar.shape.images, pixels)
        places = np.unravel_index(self._generator.choice(pixels, wanted, False), reads)
        sampled.add(crossbar.windows.im2col(crossbar.windows.slide(casts, np.int8), places), parts)
