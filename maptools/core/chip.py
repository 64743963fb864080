"""Chips: presets, chip files, defaults and the check that a chip is possible."""

import math
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from google.protobuf.message import Message

from maptools.core import limits
from maptools.core.array import check_array
from maptools.core.chip_changes import apply_changes, changed_parts, chip_changes
from maptools.core.enums import enum_words
from maptools.core.errors import ChipError, OptionError
from maptools.core.geometry import MeshEdge, PhysicalTile
from maptools.core.parsing import fill_message
from maptools.support.errors import suggest
from maptools.support.files import StrPath, path_kind
from maptools.support.settings_files import read_settings
from maptools.v1.array_pb2 import WEIGHT_SIGN_SIGNED
from maptools.v1.chip_pb2 import Chip, Mesh, Precision
from maptools.v1.operator_pb2 import ActivationMode
from maptools.v1.options_pb2 import ChipChange

ChipSource = Chip | StrPath | Mapping[str, Any]

# Any fault that a chip can have lies on this one.
LARGEST_MESH = Mesh(width=limits.MAX_MESH_SIDE, height=limits.MAX_MESH_SIDE)

# Format 1.0 lacks these. Only the analysis reads them, so a chip without them takes the default's.
SYSTEM_TABLES = "host", "chip_links", "writing"

_PRESETS = Path(__file__).parent / "presets"

# Least and greatest value of each field that has bounds.
_BOUNDS: dict[str, tuple[float, float]] = {
    "mesh.width": (1, limits.MAX_MESH_SIDE),
    "mesh.height": (1, limits.MAX_MESH_SIDE),
    "crossbar.rows": (1, limits.MAX_CROSSBAR_SIDE),
    "crossbar.cols": (1, limits.MAX_CROSSBAR_SIDE),
    "streams_per_tile": (1, limits.MAX_STREAMS_PER_TILE),
    "virtual_channels": (1, limits.MAX_VIRTUAL_CHANNELS),
    "precision.weight_bits": (2, 8),
    "precision.activation_bits": (2, 8),
    "precision.accumulator_bits": (8, 32),
    "precision.adc_bits": (2, 32),
    "precision.table_bits": (2, 12),
    "precision.cell_bits": (1, 8),
    "analog.programming_noise": (0, 1),
    "analog.read_noise": (0, 1),
    "analog.stuck_at_zero": (0, 1),
    "analog.stuck_at_max": (0, 1),
    "timing.array_read_seconds": (1e-15, 1),
    "timing.adc_samples_per_second": (1, 1e18),
    "timing.link_bits": (1, 2**32 - 1),
    "timing.link_hertz": (1, 1e18),
    "timing.columns_per_adc": (1, limits.MAX_CROSSBAR_SIDE),
    "timing.bridge_pixels_per_second": (1, 1e18),
    "costs.adcs.bits": (1, 32),
    "costs.tiles_per_router": (1, limits.MAX_TILES),
    "costs.tile_memory_bytes": (0, 2**40),
    **dict.fromkeys(("host.macs_per_second", "host.values_per_second"), (1, 1e24)),
    **dict.fromkeys(("host.bus_bytes_per_second", "chip_links.bytes_per_second"), (1, 1e24)),
    **dict.fromkeys(("host.bus_latency_seconds", "chip_links.latency_seconds"), (0, 1e3)),
    **dict.fromkeys(("chip_links.joules_per_bit", "writing.cell_joules"), (0, 1e3)),
    "writing.row_seconds": (0, 1e3),
    "writing.tiles_at_once": (1, 2**32 - 1),
    "array.cell_bits": (1, 8),
    "array.input_bits": (1, 8),
    "array.subarray.rows": (1, limits.MAX_CROSSBAR_SIDE),
    "array.subarray.cols": (1, 8 * limits.MAX_CROSSBAR_SIDE),
    "array.device.programming_scale": (0, 100),
    "array.device.drift_scale": (0, 100),
    "array.device.noise_scale": (0, 100),
    "array.wires.ohms_per_cell": (0, 1e9),
    "array.wires.on_ohms": (1, 1e15),
}
_ANY_AMOUNT = (0, math.inf)
# In joules or mm2, so that totals stay finite.
_MAX_COST = 1e6


def preset_names() -> list[str]:
    """Return the names of the built-in chips."""
    return sorted(path.stem for path in _PRESETS.glob("*.toml"))


def load_chip(source: ChipSource = "default", *, set: Mapping[str, Any] | None = None) -> Chip:
    """Return a whole, checked chip from a preset's name, a file, a dict or a partial message.

    `set` changes single keys of it, as in `{"precision.adc_bits": 5}`.
    """
    return load_chip_on(source, None, () if set is None else chip_changes(set))


def load_chip_on(
    source: ChipSource,
    mesh: Mesh | None,
    changes: Sequence[ChipChange] = (),
    named: ChipSource | None = None,
) -> Chip:
    """`load_chip`, with `mesh` in place of the chip's own before its faults are checked.

    Errors blame `named`, if `source` was made from that.
    """
    if not isinstance(source, Chip | Mapping | str | PathLike):
        kinds = "a preset's name, a file, a dict or a Chip"
        raise ChipError(f"chip: expected {kinds}, not {type(source).__name__}", "chip")
    given = source if isinstance(source, Chip) else read_chip(source)
    chip = read_chip("default")
    if not given.name:
        chip.ClearField("name")
    # These replace the default whole, where merging would mix the two.
    for part in ("activations", "crossbar"):
        if given.HasField(part):
            chip.ClearField(part)
    if given.costs.adcs:
        chip.costs.ClearField("adcs")
    chip.MergeFrom(given)
    if _lacks_only_adc_range(given, chip):
        chip.precision.ClearField("adc_range")
    if mesh is not None:
        chip.mesh.CopyFrom(mesh)
    apply_changes(chip, changes)
    if chip.HasField("array") and not chip.array.HasField("sign"):
        chip.array.sign = WEIGHT_SIGN_SIGNED
    try:
        check_chip(chip)
    except ChipError as error:
        if error.field.partition(".")[0] in changed_parts(changes):
            raise  # The file may be blameless.
        raise ChipError(f"{_label(named or source)}: {error.message}", error.field) from error
    return chip


def _lacks_only_adc_range(given: Chip, whole: Chip) -> bool:
    """Say if `given` is a whole chip of format 1.0, whose ADCs have one range a tile."""
    if given.precision.HasField("adc_range"):
        return False
    completed = Chip(precision=Precision(adc_range=whole.precision.adc_range))
    for table in SYSTEM_TABLES:
        getattr(completed, table).CopyFrom(getattr(whole, table))
    completed.MergeFrom(given)
    return completed == whole


def _label(source: ChipSource) -> str:
    return "chip" if isinstance(source, Chip | Mapping) else str(source)


def read_chip(source: StrPath | Mapping[str, Any]) -> Chip:
    """Return only the keys that the source gives, unchecked."""
    chip = Chip()
    try:
        table = source if isinstance(source, Mapping) else read_settings(_find(source))
    except OptionError as error:
        raise ChipError(str(error)) from error
    try:
        fill_message(chip, table)
    except OptionError as error:
        raise ChipError(f"{_label(source)}: {error.message}", error.field) from error
    return chip


def _find(source: StrPath) -> StrPath:
    if isinstance(source, str) and source.lower() in preset_names():
        return _PRESETS / f"{source.lower()}.toml"
    if not Path(source).suffix and not path_kind(source):
        hint = suggest(str(source), preset_names())
        raise ChipError(f"{source} is neither a chip file nor a preset; {hint}", "chip")
    return source


def check_chip(chip: Chip) -> None:
    """Refuse an impossible value by name."""
    _check_bounds(chip.crossbar, "crossbar.")
    if chip.array.HasField("subarray") and not all(
        (chip.array.subarray.rows, chip.array.subarray.cols)
    ):
        raise ChipError('array.subarray needs its rows and cols, as in "128x128"', "array.subarray")
    _check_bounds(chip, "")
    for mode in chip.activations.modes:
        if mode not in enum_words(ActivationMode.DESCRIPTOR):
            raise ChipError(f"activations: unknown activation number {mode}", "activations")
    check_array(chip)
    if chip.analog.stuck_at_zero + chip.analog.stuck_at_max > 1:
        raise ChipError("analog.stuck_at_zero and stuck_at_max add up to more than 1", "analog")
    widths = [adc.bits for adc in chip.costs.adcs]
    if len(set(widths)) < len(widths):
        raise ChipError("costs.adcs lists one width twice", "costs.adcs")
    for kind in ("window", "gather"):
        if getattr(chip.buffers, f"{kind}_parts"):
            raise ChipError(f"buffers.{kind}_parts is a result of analysis; give {kind}", "buffers")
    for tile in chip.dead_tiles:
        _check_on_mesh(chip, PhysicalTile.from_message(tile), "dead_tiles")
    for link in chip.dead_links:
        try:
            ends = MeshEdge.from_message(link)
        except OptionError as error:
            raise ChipError(f"dead_links: {error}", "dead_links") from error
        for end in ends:
            _check_on_mesh(chip, end, "dead_links")


def _check_on_mesh(chip: Chip, tile: PhysicalTile, field: str) -> None:
    if not chip.HasField("mesh"):
        raise ChipError(f'{field} needs a mesh; add mesh = "16x16" or give --mesh', field)
    if tile.x >= chip.mesh.width or tile.y >= chip.mesh.height:
        size = f"{chip.mesh.width}x{chip.mesh.height}"
        raise ChipError(f"{field}: {tile} is outside the {size} mesh (count from 0)", field)


def _check_bounds(message: Message, prefix: str) -> None:
    fields: Any = message.DESCRIPTOR.fields
    for field in fields:
        if field.has_presence and not message.HasField(field.name):
            continue
        path, value = prefix + field.name, getattr(message, field.name)
        if field.message_type:
            for part in value if field.is_repeated else [value]:
                _check_bounds(part, f"{path}.")
        elif field.enum_type and not field.is_repeated:
            if value not in enum_words(field.enum_type):
                raise ChipError(f"{path}: unknown value {value}", path)
        elif isinstance(value, int | float):
            least, most = _BOUNDS.get(path, _ANY_AMOUNT)
            if not (least <= value <= most and math.isfinite(value)):
                allowed = "0 or more" if most == math.inf else f"from {least:g} to {most:g}"
                raise ChipError(f"{path} must be {allowed}, not {value}", path)
            if path.startswith("costs.") and path not in _BOUNDS and value > _MAX_COST:
                raise ChipError(f"{path} must be at most {_MAX_COST:g}, not {value}", path)
