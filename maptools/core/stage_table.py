"""The table of stages. Everything that depends on their order, or on what they read, asks it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from maptools.core.array import ERROR_FIELDS
from maptools.core.enums import enum_word
from maptools.core.errors import ArtifactError
from maptools.core.programs import is_partitioned
from maptools.v1.array_pb2 import PhysicalArray
from maptools.v1.mapping_pb2 import Mapping
from maptools.v1.options_pb2 import CompileOptions, Stage


def _always(options: CompileOptions) -> bool:
    return True


def _quantized(options: CompileOptions) -> bool:
    return options.HasField("quantize_bits")


def _replicated(options: CompileOptions) -> bool:
    return options.replicate or options.HasField("target_frames_per_second")


@dataclass(frozen=True)
class StageRow:
    """One stage. A setting is a path that starts with `chip.` or `options.`."""

    stage: Stage.ValueType
    # Its fields of the Mapping, and of each DeployedTile.
    writes: tuple[Any, ...]
    writes_on_tiles: tuple[Any, ...] = ()
    # The stages whose results it reads, where they apply.
    needs: tuple[Stage.ValueType, ...] = ()
    needs_samples: bool = False
    # Settings whose change runs it again.
    reads: tuple[str, ...] = ()
    # The same, unless another tool supplied this stage or a later one. That result is then
    # checked against the new settings, and not replaced.
    searches_with: tuple[str, ...] = ()
    applies: Callable[[CompileOptions], bool] = _always
    # If another tool may supply it: the field of Provenance whose digest shows an edit.
    supplied_digest: str = ""
    # If it cannot run again from an artifact: why not.
    runs_once: str = ""

    @property
    def name(self) -> str:
        return stage_name(self.stage)

    @property
    def position(self) -> int:
        return STAGES.index(self)


_INTEGER_WIDTHS = tuple(
    f"chip.precision.{part}_bits" for part in ("weight", "activation", "accumulator", "table")
)
_ARRAY = tuple(
    f"chip.array.{field.name}"
    for field in PhysicalArray.DESCRIPTOR.fields
    if field.name not in ERROR_FIELDS
)
_CUTS = "chip.crossbar", "chip.streams_per_tile"
_SITES = "chip.mesh", "chip.dead_tiles", "chip.dead_links"
_PROGRAMS = "options.chips", "options.auto_chips", "options.reprogram"
_SEARCH = "options.effort", "options.seed"

# In the order in which they run. The numbers of the enum say nothing about that.
STAGES = (
    StageRow(
        Stage.STAGE_IMPORT,
        writes=("origin_graph",),
        reads=("options.input_shapes", "options.random_weights"),
        runs_once="importing again, as for another --input-shape, needs the ONNX file",
    ),
    StageRow(
        Stage.STAGE_DISPATCH,
        writes=("host_graph", "device_graph"),
        needs=(Stage.STAGE_IMPORT,),
        reads=("chip.activations", "chip.input_dilation", "options.fc", "options.host_patterns"),
    ),
    StageRow(
        Stage.STAGE_QUANTIZE,
        writes=("quantization",),
        needs=(Stage.STAGE_IMPORT, Stage.STAGE_DISPATCH),
        needs_samples=True,
        reads=(
            *_INTEGER_WIDTHS,
            "chip.precision.unsigned_activations",
            "options.quantize_bits",
            "options.calibration_method",
            "options.random_calibration",
        ),
        applies=_quantized,
        runs_once="these settings need the float weights, which a quantized artifact has dropped; "
        "compile from the ONNX file",
    ),
    StageRow(
        Stage.STAGE_REPLICATE,
        writes=("replication",),
        needs=(Stage.STAGE_DISPATCH,),
        reads=("options.replicate", "options.target_frames_per_second", *_CUTS, *_PROGRAMS),
        # It tries its plans with the later stages.
        searches_with=(
            *_SITES,
            *_SEARCH,
            "options.place",
            "options.route",
            "chip.virtual_channels",
            "chip.precision",
            *_ARRAY,
            "chip.timing",
            "chip.buffers",
        ),
        applies=_replicated,
    ),
    StageRow(
        Stage.STAGE_PARTITION,
        writes=("partition",),
        needs=(Stage.STAGE_IMPORT, Stage.STAGE_DISPATCH, Stage.STAGE_REPLICATE),
        reads=(*_PROGRAMS, *_CUTS),
        searches_with=_SITES,
        applies=is_partitioned,
    ),
    StageRow(
        Stage.STAGE_TILE,
        writes=("ctg",),
        needs=(Stage.STAGE_DISPATCH, Stage.STAGE_REPLICATE, Stage.STAGE_PARTITION),
        reads=_CUTS,
    ),
    StageRow(
        Stage.STAGE_PLACE,
        writes=("layout",),
        needs=(Stage.STAGE_TILE,),
        reads=("options.place",),
        searches_with=(*_SITES, *_SEARCH),
        supplied_digest="layout_sha256",
    ),
    StageRow(
        Stage.STAGE_ROUTE,
        writes=("routing",),
        needs=(Stage.STAGE_TILE, Stage.STAGE_PLACE),
        reads=("options.route",),
        searches_with=("chip.virtual_channels", "chip.dead_links", *_SEARCH),
        supplied_digest="routing_sha256",
    ),
    StageRow(
        Stage.STAGE_DEPLOY,
        writes=("deployment",),
        needs=(
            Stage.STAGE_IMPORT,
            Stage.STAGE_DISPATCH,
            Stage.STAGE_TILE,
            Stage.STAGE_PLACE,
            Stage.STAGE_ROUTE,
        ),
        reads=("chip.precision", *_ARRAY),
    ),
    StageRow(
        Stage.STAGE_CALIBRATE,
        writes=("adc_calibration",),
        writes_on_tiles=("adc_step", "adc_column_steps", "adc_slice_steps", "adc_step_shift"),
        needs=(Stage.STAGE_DEPLOY,),
        needs_samples=True,
        applies=_quantized,
    ),
    StageRow(
        Stage.STAGE_ANALYZE,
        writes=("analysis",),
        writes_on_tiles=("buffers",),
        needs=(Stage.STAGE_TILE, Stage.STAGE_ROUTE, Stage.STAGE_DEPLOY),
        reads=(
            *("chip.timing", "chip.costs", "chip.buffers"),
            *("chip.host", "chip.chip_links", "chip.writing", "options.batch"),
        ),
    ),
)
# Settings that no stage reads: two labels, and errors that only a simulation draws.
UNREAD_SETTINGS = (
    *("chip.name", "options.arch", "chip.analog"),
    *(f"chip.array.{name}" for name in ERROR_FIELDS),
)

_ROWS = {row.stage: row for row in STAGES}


def row_of(stage: Stage.ValueType) -> StageRow:
    return _ROWS[stage]


def stage_name(stage: int) -> str:
    return enum_word(Stage.DESCRIPTOR, stage)


def has_stage(mapping: Mapping, stage: Stage.ValueType) -> bool:
    return all(mapping.HasField(field) for field in row_of(stage).writes)


def stages_done(mapping: Mapping) -> int:
    """Return the position after the last stage that the mapping has."""
    return max((row.position + 1 for row in STAGES if has_stage(mapping, row.stage)), default=0)


def require_stage(mapping: Mapping, stage: Stage.ValueType, purpose: str) -> None:
    """Refuse a mapping that lacks `stage`. `purpose` reads like "to run it"."""
    if has_stage(mapping, stage):
        return
    remedy = "finish it with `maptools compile PARTIAL.pb -o OUT.pb`"
    if not has_stage(mapping, Stage.STAGE_IMPORT) or stages_done(mapping) > row_of(stage).position:
        remedy = "it was stripped of that, so use the whole artifact or compile the model again"
    raise ArtifactError(f"the artifact needs the {stage_name(stage)} stage {purpose}; {remedy}")


def require_inputs(mapping: Mapping, stage: Stage.ValueType, purpose: str) -> None:
    """Refuse a mapping that lacks what `stage` needs."""
    for needed in row_of(stage).needs:
        if row_of(needed).applies(mapping.provenance.options):
            require_stage(mapping, needed, purpose)


def clear_from(mapping: Mapping, position: int) -> None:
    """Remove what the stage at `position`, and all later ones, wrote."""
    for row in STAGES[position:]:
        for field in row.writes:
            mapping.ClearField(field)
        for field in row.writes_on_tiles:
            for tile in mapping.deployment.tiles:
                tile.ClearField(field)
    earlier = {row.stage for row in STAGES[:position]}
    kept = [warning for warning in mapping.warnings if warning.stage in earlier]
    del mapping.warnings[:]
    mapping.warnings.extend(kept)
