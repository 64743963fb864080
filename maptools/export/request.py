"""What an export is asked for, checked against what the artifact can give."""

from collections.abc import Iterable, Sequence

from maptools.core.array import has_random_errors, without_errors
from maptools.core.chip import ChipSource, load_chip
from maptools.core.errors import ArtifactError, ChipError, OptionError
from maptools.core.geometry import LogicalTile
from maptools.core.tile_lookup import find_tile
from maptools.export.layout import Place
from maptools.support.errors import suggest
from maptools.v1.chip_pb2 import Chip
from maptools.v1.deployment_pb2 import DeployedTile, Deployment
from maptools.v1.mapping_pb2 import Mapping

PARTS = "routers", "tiles", "cells", "golden", "codes", "packets"
# In the order of the golden record's `arithmetic`.
ARITHMETICS = "exact", "adc", "analog"

_FLOAT = "the artifact is not quantized; compile with `--quantize BITS --calibration DATA`"
_NO_STEPS = "the ADCs have no steps yet; finish the artifact with `maptools compile`"
_NO_CHIP = "the artifact was stripped of its chip, so name one with --chip"


class Request:
    """Without `parts`, it takes all that are possible, and `notes` say why others are not."""

    def __init__(
        self,
        mapping: Mapping,
        parts: str | Iterable[str] | None,
        has_inputs: bool,
        arithmetic: str,
        tiles: Iterable[Sequence[int]] | None,
        chip: ChipSource | None,
    ) -> None:
        self.arithmetic = _word(arithmetic, ARITHMETICS, "arithmetic")
        self.chip = _chip(mapping, chip)
        self.places = _places(mapping, tiles)
        self.is_named = parts is not None
        self.notes: list[str] = []
        named = set(PARTS if parts is None else _parts(parts))
        if not self.is_named and not has_inputs:
            named -= {"golden", "codes"}
        if not self.is_named and arithmetic == "exact":
            named -= {"codes"}
        if "codes" in named:
            named.add("golden")
        if has_inputs != ("golden" in named):
            raise OptionError("the parts golden and codes need --input, and no other reads it")
        if arithmetic == "analog" and not has_inputs:
            raise OptionError("analog arithmetic has no use without --input", "arithmetic")
        if tiles is not None and named <= {"routers", "packets"}:
            raise OptionError("a choice of tiles has no use for routers and packets", "tiles")
        if arithmetic == "exact" and "codes" in named:
            raise OptionError("exact arithmetic has no ADCs, so it has no codes", "arithmetic")
        self.parts = [part for part in PARTS if part in named]
        for part, reason in self._obstacles(mapping.deployment).items():
            if part in named and (self.is_named or part == "golden"):
                raise ArtifactError(f"cannot export the part {part}: {reason}")
            if part in named:
                self.leave_out(part, reason)
        if has_inputs and arithmetic == "adc" and self.chip and _has_errors(self.chip):
            self.notes.append(
                "the golden streams are those of cells without errors; use --arithmetic analog "
                "for those of the chip's own cells"
            )

    def leave_out(self, part: str, reason: str) -> None:
        self.parts.remove(part)
        self.notes.append(f"the part {part} is left out: {reason}")

    def _obstacles(self, deployment: Deployment) -> dict[str, str]:
        obstacles = {} if self.chip else {"packets": f"it needs timings, and {_NO_CHIP}"}
        if not deployment.HasField("precision"):
            return dict.fromkeys(("golden", "tiles", "cells"), _FLOAT) | obstacles
        if self.arithmetic == "analog" and not self.chip:
            obstacles["golden"] = f"analog arithmetic needs the cells' errors, and {_NO_CHIP}"
        if not all(tile.HasField("adc_step") for tile in deployment.tiles):
            needs = ["tiles"] if self.arithmetic == "exact" else ["tiles", "golden"]
            obstacles |= dict.fromkeys(needs, _NO_STEPS)
        return obstacles


def _has_errors(chip: Chip) -> bool:
    return has_random_errors(chip) or bool(chip.array.wires.ohms_per_cell)


def _word(given: object, known: Sequence[str], field: str) -> str:
    if not isinstance(given, str) or given not in known:
        raise OptionError(f"{field}: {given!r} is unknown; {suggest(str(given), known)}", field)
    return given


def _parts(given: str | Iterable[str]) -> list[str]:
    words = [word.strip() for word in given.split(",")] if isinstance(given, str) else given
    if not isinstance(words, Iterable) or not (parts := [_word(w, PARTS, "parts") for w in words]):
        raise OptionError(f"parts: choose from {', '.join(PARTS)}", "parts")
    return parts


def _places(mapping: Mapping, tiles: Iterable[Sequence[int]] | None) -> set[Place]:
    if tiles is None:
        return set(map(Place.of, mapping.deployment.tiles))
    try:
        found = [find_tile(mapping, LogicalTile(*name))[0] for name in tiles]
    except (TypeError, ValueError) as error:
        message = f"tiles: expected a list such as [(1, 0, 0, 0)], not {tiles!r}"
        raise OptionError(message, "tiles") from error
    return {Place.of(tile) for tile in found if isinstance(tile, DeployedTile)}


def _chip(mapping: Mapping, source: ChipSource | None) -> Chip | None:
    """What the deployment says of the hardware holds, whatever a chip that is named says."""
    deployment = mapping.deployment
    if source is None:
        return load_chip(mapping.chip) if mapping.HasField("chip") else None
    if mapping.HasField("chip"):
        raise OptionError(
            "the artifact has its own chip, and --chip is for one that was stripped of it; "
            "change a chip with `maptools compile`",
            "chip",
        )
    chip = load_chip(source)
    chip.crossbar.CopyFrom(deployment.crossbar)
    if deployment.HasField("precision"):
        if without_errors(chip.array) != deployment.array:
            message = "the chip has another `array` than the one that the artifact was compiled for"
            raise ChipError(message, "chip.array")
        chip.precision.CopyFrom(deployment.precision)
    return chip
