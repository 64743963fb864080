"""Going on from a saved artifact: which of its stages still hold."""

import hashlib
from operator import attrgetter

from google.protobuf.message import Message

from maptools.core.errors import OptionError
from maptools.core.stages import STAGE_FIELDS, clear_from, has_stage, last_stage
from maptools.v1.chip_pb2 import Chip
from maptools.v1.mapping_pb2 import Mapping
from maptools.v1.options_pb2 import CompileOptions, Stage

_Readers = dict[Stage.ValueType, tuple[str, ...]]

# The first stage that reads each setting.
_CHIP_READERS = {
    Stage.STAGE_DISPATCH: ("activations", "input_dilation"),
    Stage.STAGE_TILE: ("crossbar", "streams_per_tile"),
    Stage.STAGE_PLACE: ("mesh", "dead_tiles", "dead_links"),
    Stage.STAGE_ROUTE: ("virtual_channels", "dead_links"),
}
_QUANTIZED_CHIP_READERS = {
    Stage.STAGE_QUANTIZE: tuple(
        f"precision.{part}_bits" for part in ("weight", "activation", "accumulator", "table")
    ),
    Stage.STAGE_DEPLOY: ("precision",),
}
_OPTION_READERS = {
    Stage.STAGE_IMPORT: ("input_shapes",),
    Stage.STAGE_DISPATCH: ("fc",),
    Stage.STAGE_QUANTIZE: ("quantize_bits", "calibration_method", "random_calibration"),
    Stage.STAGE_PLACE: ("effort", "seed"),
    Stage.STAGE_ROUTE: ("effort", "seed"),
}
_METHODS: _Readers = {Stage.STAGE_PLACE: ("place",), Stage.STAGE_ROUTE: ("route",)}
_DIGEST_FIELDS = {Stage.STAGE_PLACE: "layout_sha256", Stage.STAGE_ROUTE: "routing_sha256"}


def restart(mapping: Mapping, chip: Chip, options: CompileOptions, start_at: int) -> None:
    """Give `mapping` new settings, and clear the stages that they or another tool outdated."""
    provenance = mapping.provenance
    outdated = _changed(_CHIP_READERS, mapping.chip, chip)
    outdated |= _changed(_OPTION_READERS, provenance.options, options)
    if mapping.HasField("quantization"):
        outdated |= _changed(_QUANTIZED_CHIP_READERS, mapping.chip, chip)
    edited = [
        stage
        for stage, field in _DIGEST_FIELDS.items()
        if has_stage(mapping, stage) and _digest(mapping, stage) != getattr(provenance, field)
    ]
    supplied = [
        stage for stage in _DIGEST_FIELDS if stage in (*provenance.supplied_stages, *edited)
    ]
    # What another tool supplied is checked against the new settings, not replaced.
    outdated -= {stage for stage in _DIGEST_FIELDS if stage <= max(supplied, default=0)}
    outdated |= _changed(_METHODS, provenance.options, options)
    outdated |= {stage for stage in (start_at, edited and edited[-1] + 1) if stage}
    # The analysis always runs again: it is quick, and nothing shows an edit of the stored chip's
    # timing or costs. Stages that another tool cleared may have left their warnings behind.
    first = min(*outdated, Stage.STAGE_ANALYZE, last_stage(mapping) + 1)
    if first == Stage.STAGE_IMPORT:
        raise OptionError("importing again, as for another --input-shape, needs the ONNX file")
    if first <= Stage.STAGE_QUANTIZE and mapping.HasField("quantization"):
        raise OptionError(
            "these settings need the float weights, which a quantized artifact has dropped; "
            "compile from the ONNX file"
        )
    clear_from(mapping, Stage.ValueType(first))
    if supplied and first < Stage.STAGE_PLACE and first != start_at:
        message = (
            "the new settings make the tiles again, so the layout or routing that another tool "
            "supplied is replaced"
        )
        mapping.warnings.add(stage=Stage.STAGE_PLACE, code="supplied_replaced", message=message)
    provenance.supplied_stages[:] = [stage for stage in supplied if has_stage(mapping, stage)]
    provenance.options.CopyFrom(options)
    mapping.chip.CopyFrom(chip)


def record_digests(mapping: Mapping) -> None:
    """Note the layout and the routing as they are, so that `restart` can tell an edit."""
    for stage, field in _DIGEST_FIELDS.items():
        setattr(
            mapping.provenance, field, _digest(mapping, stage) if has_stage(mapping, stage) else ""
        )


def _digest(mapping: Mapping, stage: Stage.ValueType) -> str:
    message = getattr(mapping, STAGE_FIELDS[stage][0])
    return hashlib.sha256(message.SerializeToString(deterministic=True)).hexdigest()


def _changed(readers: _Readers, old: Message, new: Message) -> set[int]:
    return {
        stage
        for stage, paths in readers.items()
        if any(attrgetter(path)(old) != attrgetter(path)(new) for path in paths)
    }
