"""What a compilation is asked to do: from Python keywords to CompileSettings, with defaults."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict, Unpack

from maptools.core.chip import ChipSource, load_chip, load_chip_on
from maptools.core.chip_changes import changed_parts, chip_changes
from maptools.core.enums import DLEMethod, DREMethod, NNModelArch, enum_words
from maptools.core.errors import OptionError
from maptools.core.limits import MAX_BATCH, MAX_TILES
from maptools.core.parsing import fill_message, parse_shapes, plain_value
from maptools.support.errors import suggest
from maptools.v1 import noc_pb2, options_pb2, quant_pb2
from maptools.v1.chip_pb2 import Chip, Mesh
from maptools.v1.options_pb2 import CompileOptions, CompileSettings

Sizes = str | Sequence[int]


class CompileKeywords(TypedDict, total=False):
    """The flags of `maptools compile`. None is the same as leaving one out."""

    chip: ChipSource | None
    xbar: Sizes | None
    mesh: Sizes | None
    streams_per_tile: int | None
    set: Mapping[str, Any] | None
    input_shapes: Mapping[str, Sizes] | None
    random_weights: bool | None
    fc: str | None
    host: str | Sequence[str] | None
    quantize: int | None
    calibration_method: str | None
    random_calibration: bool | None
    replicate: bool | None
    fps: float | None
    chips: int | str | None
    reprogram: bool | None
    batch: int | None
    place: DLEMethod | str | None
    route: DREMethod | str | None
    effort: str | None
    seed: int | None
    arch: NNModelArch | str | None
    start_at: str | None
    stop_after: str | None


_FIELD_OF_KEYWORD = {
    "xbar": "crossbar",
    "quantize": "quantize_bits",
    "host": "host_patterns",
    "fps": "target_frames_per_second",
}
_DEFAULTS = CompileOptions(
    fc=options_pb2.FC_TARGET_HOST,
    place=noc_pb2.DLE_METHOD_ANNEAL,
    route=noc_pb2.DRE_METHOD_NEGOTIATED,
    effort=options_pb2.EFFORT_NORMAL,
    seed=0,
)
DEFAULT_CALIBRATION_METHOD = quant_pb2.CALIBRATION_METHOD_MSE


def compile_settings(**keywords: Unpack[CompileKeywords]) -> CompileSettings:
    """Check the keywords, and return them as a message."""
    settings = CompileSettings()
    given: dict[str, Any] = {key: value for key, value in keywords.items() if value is not None}
    chip, shapes = given.pop("chip", None), given.pop("input_shapes", {})
    settings.chip_changes.extend(chip_changes(given.pop("set", {})))
    if isinstance(given.get("host"), str):
        given["host"] = [given["host"]]
    if isinstance(chips := given.get("chips"), str) and chips.strip().lower() == "auto":
        settings.options.auto_chips = bool(given.pop("chips"))
    elif isinstance(chips, str) and not chips.isdecimal():
        raise OptionError(f"--chips takes a number or auto, not {chips!r}", "chips")
    for name, shape in sorted(parse_shapes(shapes).items()):
        entry = {"name": name, "sizes": shape}
        fill_message(settings.options.input_shapes.add(), entry, "input_shapes")
    for keyword, value in given.items():
        if keyword not in CompileKeywords.__annotations__:
            hint = suggest(keyword, CompileKeywords.__annotations__)
            raise OptionError(f"unknown option {keyword!r}; {hint}", keyword)
        field = _FIELD_OF_KEYWORD.get(keyword, keyword)
        is_option = field in CompileOptions.DESCRIPTOR.fields_by_name
        fill_message(settings.options if is_option else settings, {field: plain_value(value)})
    _refuse_two_values(settings)
    if chip is not None:
        # The changes go in now, because the chip may be possible only with them.
        settings.chip.CopyFrom(load_chip_on(chip, _mesh(settings), settings.chip_changes))
        settings.ClearField("chip_changes")
    return settings


def _refuse_two_values(settings: CompileSettings) -> None:
    changed = changed_parts(settings.chip_changes)
    for field, _ in settings.ListFields():
        if field.name in changed:
            keyword = "xbar" if field.name == "crossbar" else field.name
            flag = keyword.replace("_", "-")
            raise OptionError(
                f"--set and --{flag} both change the chip's {field.name}; give one of them", "set"
            )


def _mesh(settings: CompileSettings) -> Mesh | None:
    return settings.mesh if settings.HasField("mesh") else None


def resolve_chip(settings: CompileSettings, stored: Chip | None = None) -> Chip:
    """Return the whole chip that `settings` ask for."""
    source = settings.chip if settings.HasField("chip") else stored or "default"
    _refuse_two_values(settings)
    chip = load_chip_on(source, _mesh(settings), settings.chip_changes)
    if settings.HasField("crossbar"):
        chip.crossbar.CopyFrom(settings.crossbar)
    if settings.HasField("streams_per_tile"):
        chip.streams_per_tile = settings.streams_per_tile
    return load_chip(chip)


def resolve_options(
    settings: CompileSettings, stored: CompileOptions | None = None
) -> CompileOptions:
    """Return the options that `settings` ask for, with every default filled in."""
    options = CompileOptions()
    for layer in (_DEFAULTS, stored or CompileOptions(), settings.options):
        if layer.input_shapes:
            options.ClearField("input_shapes")
        if layer.host_patterns:
            options.ClearField("host_patterns")
        if layer.HasField("replicate") or layer.HasField("target_frames_per_second"):
            options.ClearField("replicate")
            options.ClearField("target_frames_per_second")
        if layer.HasField("chips") or layer.HasField("auto_chips"):
            options.ClearField("chips")
            options.ClearField("auto_chips")
        if layer.HasField("reprogram") and not layer.reprogram:
            options.ClearField("batch")
        options.MergeFrom(layer)
    options.input_shapes.sort(key=lambda shape: shape.name)
    for switch in ("random_calibration", "random_weights", "replicate", "auto_chips", "reprogram"):
        if not getattr(options, switch):
            options.ClearField(switch)
    _check_replication(options)
    _check_programs(options)
    if options.chips == 1:
        options.ClearField("chips")
    for message in (settings, options):
        for field, value in message.ListFields():
            if field.enum_type and value not in enum_words(field.enum_type):
                raise OptionError(f"{field.name}: unknown value {value}", field.name)
    if options.HasField("quantize_bits"):
        if not 2 <= options.quantize_bits <= 8:
            raise OptionError(
                f"--quantize takes 2 to 8 bits, not {options.quantize_bits}", "quantize_bits"
            )
        options.calibration_method = options.calibration_method or DEFAULT_CALIBRATION_METHOD
    elif options.calibration_method or options.random_calibration:
        raise OptionError("calibration has no use without --quantize BITS", "quantize_bits")
    return options


def _check_replication(options: CompileOptions) -> None:
    field = "target_frames_per_second"
    if options.HasField("target_frames_per_second"):
        if not 0 < (rate := options.target_frames_per_second) < math.inf:
            raise OptionError(f"--fps takes a number above 0, not {rate:g}", field)
        if options.replicate:
            raise OptionError(
                "--replicate asks for the highest rate and --fps for a given one; give one of them",
                field,
            )


def _check_programs(options: CompileOptions) -> None:
    if options.HasField("chips") and (options.auto_chips or not 1 <= options.chips <= MAX_TILES):
        raise OptionError(f"--chips takes either auto or from 1 to {MAX_TILES:,}", "chips")
    if options.auto_chips and options.reprogram:
        raise OptionError(
            "--chips auto takes chips until nothing is left for --reprogram; give the number of "
            "chips that there are, or leave reprogramming off",
            "chips",
        )
    if options.HasField("batch") and not options.reprogram:
        raise OptionError("--batch has no use without --reprogram", "batch")
    if options.HasField("batch") and not 1 <= options.batch <= MAX_BATCH:
        raise OptionError(f"--batch takes from 1 to {MAX_BATCH:,} frames", "batch")
