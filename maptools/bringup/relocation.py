"""Fitting a finished mapping to the faults of one die."""

from collections.abc import Mapping
from operator import attrgetter
from typing import Any

from maptools.core.artifact import Artifact, as_artifact
from maptools.core.chip import ChipSource, load_chip, load_chip_on, read_chip
from maptools.core.chip_changes import chip_changes
from maptools.core.errors import ChipError
from maptools.core.programs import has_faults
from maptools.core.stage_table import STAGES, require_stage, row_of
from maptools.deploy import deploy
from maptools.noc.placement.relocation import relocate_tiles
from maptools.noc.routing.repair import repair_routes
from maptools.pipeline import run_stages
from maptools.pipeline.resume import record_digests
from maptools.support.files import StrPath
from maptools.support.progress import Progress, silent
from maptools.support.units import plain
from maptools.v1 import mapping_pb2
from maptools.v1.chip_pb2 import Chip
from maptools.v1.options_pb2 import CompileSettings, Stage
from maptools.verify import check

_REPAIRED = Stage.STAGE_PLACE, Stage.STAGE_ROUTE
# A rate this near the earlier one has held.
_SAME_RATE = 0.995


def relocate(
    artifact: Artifact | StrPath,
    chip: ChipSource | None = None,
    *,
    set: Mapping[str, Any] | None = None,
    progress: Progress = silent,
) -> Artifact:
    """Return the artifact on a die, with as few tiles and routes moved as can be found.

    `chip` has all the die's faults, and any other keys in which it differs from the artifact's
    own chip. `set` changes single keys of that.
    """
    opened = as_artifact(artifact)
    for stage in (*_REPAIRED, Stage.STAGE_DEPLOY):
        require_stage(opened.mapping, stage, "to relocate it")
    check(opened, source=artifact)
    old, moved = opened.mapping, opened.copy()
    mapping = moved.mapping
    mapping.chip.CopyFrom(_die(old, chip, set or {}))
    mapping.layout.CopyFrom(relocate_tiles(old.ctg, old.layout, mapping.chip))
    routing = repair_routes(
        old.ctg, old.layout, old.routing, mapping.layout, mapping.chip, progress
    )
    mapping.routing.CopyFrom(routing)
    mapping.deployment.CopyFrom(deploy(mapping))
    # A tile's sums do not depend on where it is, so its ADC steps go with it.
    steps = row_of(Stage.STAGE_CALIBRATE).writes_on_tiles
    for tile, before in zip(mapping.deployment.tiles, old.deployment.tiles, strict=True):
        tile.MergeFrom(type(tile)(**{f.name: v for f, v in before.ListFields() if f.name in steps}))
    mapping.provenance.supplied_stages[:] = _REPAIRED
    record_digests(mapping)
    last = max(
        (row for row in STAGES if mapping.HasField(row.writes[0])), key=attrgetter("position")
    )
    mapping.ClearField("analysis")
    done = run_stages(moved, CompileSettings(stop_after=last.stage), progress=progress)
    before_rate, rate = old.analysis.frames_per_second, done.mapping.analysis.frames_per_second
    if rate < _SAME_RATE * before_rate:
        message = (
            f"the rate has fallen from {plain(before_rate)} to {plain(rate)} frames/s on this "
            "die. A fresh compile for it may do better, but moves most tiles"
        )
        done.mapping.warnings.add(stage=last.stage, code="slower_on_die", message=message)
    if dropped := len(_faults(old.chip) - _faults(mapping.chip)):
        message = (
            f"the die's faults replace the artifact's, so {dropped:,} of its dead tiles and links "
            "may be in use again; if it is the same die, list all its faults"
        )
        done.mapping.warnings.add(stage=last.stage, code="faults_replaced", message=message)
    return done


def _faults(chip: Chip) -> frozenset[frozenset[tuple[int, int]]]:
    ends = [[tile] for tile in chip.dead_tiles] + [[e.source, e.target] for e in chip.dead_links]
    return frozenset(frozenset((end.x, end.y) for end in fault) for fault in ends)


def _die(mapping: mapping_pb2.Mapping, source: ChipSource | None, keys: Mapping[str, Any]) -> Chip:
    stored, die = load_chip(mapping.chip), Chip(mesh=mapping.layout.mesh)
    die.MergeFrom(stored)
    if source is not None:
        given = source if isinstance(source, Chip) else read_chip(source)
        if has_faults(given):  # They are another die's.
            die.ClearField("dead_tiles")
            die.ClearField("dead_links")
        if given.HasField("activations"):
            die.ClearField("activations")
        if given.costs.adcs:
            die.costs.ClearField("adcs")
        if given.array.device.programming_error:
            die.array.device.ClearField("programming_error")
        die.MergeFrom(given)
    die = load_chip_on(die, None, chip_changes(keys), named=source)
    for name in ("weight_bits", "activation_bits"):
        # A width that the artifact has from --quantize is no other width.
        width = getattr(mapping.quantization, name)
        if not stored.precision.HasField(name) and getattr(die.precision, name) == width:
            die.precision.ClearField(name)
    fixed = (path for row in STAGES[:-1] for path in row.reads if path.startswith("chip."))
    for key in (path.removeprefix("chip.") for path in fixed):
        if attrgetter(key)(die) != attrgetter(key)(stored):
            raise ChipError(
                f"the die's {key} is not the artifact's, and relocating changes no tile; "
                "compile for that chip instead",
                key,
            )
    return die
