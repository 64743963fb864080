"""Resuming from a saved artifact: which of its stages still hold."""

import hashlib
from collections.abc import Iterator
from operator import attrgetter
from types import SimpleNamespace

from maptools.core.artifact import Artifact
from maptools.core.errors import OptionError
from maptools.core.programs import batch_of
from maptools.core.stage_table import (
    STAGES,
    StageRow,
    clear_from,
    has_stage,
    require_stage,
    row_of,
    stages_done,
)
from maptools.pipeline.options import resolve_chip, resolve_options
from maptools.v1.chip_pb2 import AdcRange, Chip
from maptools.v1.mapping_pb2 import Mapping, Warning
from maptools.v1.options_pb2 import CompileOptions, CompileSettings, Stage

_SUPPLIABLE = [row for row in STAGES if row.supplied_digest]


def resume(stored: Artifact, settings: CompileSettings, has_samples: bool) -> Artifact:
    """Return a copy with the new settings, and without the stages that no longer hold."""
    artifact = stored.copy()
    mapping, provenance = artifact.mapping, artifact.mapping.provenance
    require_stage(mapping, Stage.STAGE_IMPORT, "to resume from it")
    chip = resolve_chip(settings, mapping.chip)
    options = resolve_options(settings, provenance.options)
    if not has_samples and not options.random_calibration:
        _keep_adc_ranges(mapping, chip, settings)
    _adopt_for_analysis(mapping, chip, options)
    _adopt_equal_widths(mapping, chip, options)
    edited = [
        row
        for row in _SUPPLIABLE
        if _digest(mapping, row) not in ("", getattr(provenance, row.supplied_digest))
    ]
    supplied = [r for r in _SUPPLIABLE if r in edited or r.stage in provenance.supplied_stages]
    # The last stage, the analysis, always runs again: it is quick, and nothing shows an edit of
    # the stored chip's timing or costs. A stage that another tool cleared may have left warnings.
    outdated = [STAGES[-1].position, stages_done(mapping)]
    outdated += (row.position for row in _changed(mapping, chip, options, supplied))
    outdated += (row.position + 1 for row in edited[-1:])
    asked = row_of(settings.start_at).position if settings.start_at else len(STAGES)
    first = min(*outdated, asked)
    _undo(mapping, first)
    if supplied and first < _SUPPLIABLE[0].position and first != asked:
        message = (
            "the new settings make the tiles again, so the layout or routing that another tool "
            "supplied is replaced"
        )
        mapping.warnings.add(stage=Stage.STAGE_PLACE, code="supplied_replaced", message=message)
    if settings.stop_after:
        _undo(mapping, row_of(settings.stop_after).position + 1)
    provenance.supplied_stages[:] = [row.stage for row in supplied if has_stage(mapping, row.stage)]
    provenance.options.CopyFrom(options)
    mapping.chip.CopyFrom(chip)
    if not has_stage(mapping, Stage.STAGE_DISPATCH):
        names = [constant.name for constant in mapping.origin_graph.constants]
        artifact.params = artifact.params.keeping(names)
    return artifact


def _keep_adc_ranges(mapping: Mapping, chip: Chip, settings: CompileSettings) -> None:
    """Let an artifact of format 1.0 move to another chip without samples, as it always could."""
    if (
        mapping.chip.precision.HasField("adc_range")
        or not settings.HasField("chip")
        or not has_stage(mapping, Stage.STAGE_CALIBRATE)
    ):
        return
    message = (
        "the ADCs keep their stored range for each tile, since a range for each column has to be "
        "measured; give the calibration data to get them"
    )
    warning = Warning(stage=Stage.STAGE_CALIBRATE, code="adc_ranges_kept", message=message)
    if chip.precision.adc_range == AdcRange.ADC_RANGE_COLUMN and warning not in mapping.warnings:
        mapping.warnings.append(warning)
    chip.precision.ClearField("adc_range")


def _adopt_for_analysis(mapping: Mapping, chip: Chip, options: CompileOptions) -> None:
    """The Deployment has two settings that change only figures. They need no calibration data."""
    if mapping.deployment.programs:
        mapping.deployment.batch = batch_of(mapping.deployment.programs, options)
    mapping.chip.precision.cell_bits = chip.precision.cell_bits
    if mapping.deployment.HasField("precision"):
        mapping.deployment.precision.cell_bits = chip.precision.cell_bits


def _adopt_equal_widths(mapping: Mapping, chip: Chip, options: CompileOptions) -> None:
    """It is no change if a width stays, and only passes between the chip and the options."""
    stored, wanted = mapping.chip.precision, chip.precision
    for name in ("weight_bits", "activation_bits") if mapping.HasField("quantization") else ():
        if (getattr(wanted, name) or options.quantize_bits) == getattr(mapping.quantization, name):
            stored.ClearField(name)
            if wanted.HasField(name):
                setattr(stored, name, getattr(wanted, name))


def record_digests(mapping: Mapping) -> None:
    """Note what another tool may edit as it is now, so that `resume` can tell an edit."""
    for row in _SUPPLIABLE:
        setattr(mapping.provenance, row.supplied_digest, _digest(mapping, row))


def _digest(mapping: Mapping, row: StageRow) -> str:
    if not has_stage(mapping, row.stage):
        return ""
    parts = (getattr(mapping, field).SerializeToString(deterministic=True) for field in row.writes)
    return hashlib.sha256(b"".join(parts)).hexdigest()


def _changed(
    mapping: Mapping, chip: Chip, options: CompileOptions, supplied: list[StageRow]
) -> Iterator[StageRow]:
    old = SimpleNamespace(chip=mapping.chip, options=mapping.provenance.options)
    new = SimpleNamespace(chip=chip, options=options)
    for row in STAGES:
        is_kept = any(row.position <= given.position for given in supplied)
        paths = row.reads if is_kept else row.reads + row.searches_with
        if (row.applies(old.options) or row.applies(options)) and any(
            attrgetter(path)(old) != attrgetter(path)(new) for path in paths
        ):
            yield row


def _undo(mapping: Mapping, position: int) -> None:
    for row in STAGES[position:]:
        if row.runs_once and has_stage(mapping, row.stage):
            raise OptionError(row.runs_once)
    clear_from(mapping, position)
