"""Which fields of a Mapping each stage writes."""

from typing import Any

from maptools.core.enums import enum_word
from maptools.core.errors import ArtifactError
from maptools.v1.mapping_pb2 import Mapping
from maptools.v1.options_pb2 import Stage

STAGE_FIELDS: dict[Stage.ValueType, tuple[Any, ...]] = {
    Stage.STAGE_IMPORT: ("origin_graph",),
    Stage.STAGE_DISPATCH: ("host_graph", "device_graph"),
    Stage.STAGE_QUANTIZE: ("quantization",),
    Stage.STAGE_TILE: ("ctg",),
    Stage.STAGE_PLACE: ("layout",),
    Stage.STAGE_ROUTE: ("routing",),
    Stage.STAGE_DEPLOY: ("deployment",),
    Stage.STAGE_CALIBRATE: ("adc_calibration",),
    Stage.STAGE_ANALYZE: ("analysis",),
}


def stage_name(stage: int) -> str:
    return enum_word(Stage.DESCRIPTOR, stage)


def has_stage(mapping: Mapping, stage: Stage.ValueType) -> bool:
    return all(mapping.HasField(field) for field in STAGE_FIELDS[stage])


def last_stage(mapping: Mapping) -> int:
    return max((stage for stage in STAGE_FIELDS if has_stage(mapping, stage)), default=0)


def require_stage(mapping: Mapping, stage: Stage.ValueType, purpose: str) -> None:
    """Refuse a mapping that lacks `stage`. `purpose` reads like "to run it"."""
    if has_stage(mapping, stage):
        return
    remedy = "finish it with `maptools compile PARTIAL.pb -o OUT.pb`"
    if not has_stage(mapping, Stage.STAGE_IMPORT) or last_stage(mapping) > stage:
        remedy = "it was stripped of that, so use the whole artifact or compile the model again"
    raise ArtifactError(f"the artifact needs the {stage_name(stage)} stage {purpose}; {remedy}")


def clear_from(mapping: Mapping, first: Stage.ValueType) -> None:
    """Remove what `first` and all later stages wrote."""
    for stage, fields in STAGE_FIELDS.items():
        if stage >= first:
            for field in fields:
                mapping.ClearField(field)
    for tile in mapping.deployment.tiles:
        if first <= Stage.STAGE_CALIBRATE:
            tile.ClearField("adc_step")
        if first <= Stage.STAGE_ANALYZE:
            tile.ClearField("buffers")
    earlier = [warning for warning in mapping.warnings if warning.stage < first]
    del mapping.warnings[:]
    mapping.warnings.extend(earlier)
