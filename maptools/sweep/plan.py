"""What a sweep covers: its keys, from a file or a dict, and the points that they span."""

import itertools
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from maptools.core.age import age_seconds
from maptools.core.chip import LARGEST_MESH, load_chip_on, preset_names
from maptools.core.chip_changes import chip_changes, flatten
from maptools.core.enums import enum_word, squeeze
from maptools.core.errors import OptionError
from maptools.core.limits import MAX_SWEEP_POINTS
from maptools.core.parsing import parse_sizes, plain_value
from maptools.data.samples import ImageOptions
from maptools.pipeline.options import compile_settings, resolve_options
from maptools.support.errors import check_limit, suggest
from maptools.support.files import StrPath, path_kind
from maptools.support.settings_files import read_settings
from maptools.support.units import duration
from maptools.v1.options_pb2 import CompileSettings

_RATE_AXES = ("replicate", "fps")
# Keywords of `compile` that a sweep can vary, in the order of their columns.
AXES = (
    *("chip", "xbar", "mesh", "streams_per_tile", "fc", "quantize"),
    *(*_RATE_AXES, "chips", "reprogram", "batch", "place", "route", "effort"),
)
_FILES, _IMAGE_KEYS = ("calibration", "data", "classes"), ("image_size", "mean", "std")
_SWITCHES = "analog", "against"
KEYS = ("models", *AXES, "seed", "set", "age", "input_shapes", *_FILES, *_IMAGE_KEYS, *_SWITCHES)
_SYNONYMS = {"model": "models", "xbars": "xbar", "seeds": "seed"}
_SYNONYMS |= {"crossbar": "xbar", "crossbars": "xbar", "inputshape": "input_shapes", "ages": "age"}


@dataclass
class Plan:
    # The values of "model", of keywords of `compile`, of chip fields such as "mesh.width", and
    # of "age".
    axes: dict[str, list[Any]] = field(default_factory=dict)
    input_shapes: dict[str, Any] = field(default_factory=dict)
    calibration: str = ""
    data: str = ""
    classes: str = ""
    images: ImageOptions = field(default_factory=ImageOptions)
    analog: bool = False
    against: bool = False
    # Where each file that the plan names is. Rows show the names as they were given.
    paths: dict[str, Path] = field(default_factory=dict)

    def points(self) -> Iterator[dict[str, Any]]:
        for values in itertools.product(*self.axes.values()):
            yield dict(zip(self.axes, values, strict=True))

    def check_chip(self, name: str) -> None:
        # Where points have a mesh of their own, it is they that check the chip's faults.
        has_mesh = any(axis.partition(".")[0] == "mesh" for axis in self.axes)
        load_chip_on(self.paths.get(name, name), LARGEST_MESH if has_mesh else None)

    def keywords(self, point: Mapping[str, Any]) -> dict[str, Any]:
        """Return a point's keywords of `compile`, but for its chip."""
        keywords = {key: point.get(key) for key in (*AXES[1:], "seed")}
        others = *keywords, "model", "chip", "age"
        changes = {key: point[key] for key in point if key not in others}
        is_random = "quantize" in point and self.calibration.lower() == "random"
        return keywords | {
            "set": changes,
            # False is the point that a sweep without this key has in its journal.
            "replicate": point.get("replicate") or None,
            "reprogram": point.get("reprogram") or None,
            # A batch is a setting of the points that reprogram.
            "batch": point.get("batch") if point.get("reprogram") else None,
            "input_shapes": self.input_shapes,
            "random_calibration": is_random or None,
        }

    def settings(self, point: Mapping[str, Any]) -> CompileSettings:
        chip = point.get("chip", "default")
        return compile_settings(chip=self.paths.get(chip, chip), **self.keywords(point))


def make_plan(file: StrPath | None, given: Mapping[str, Any]) -> Plan:
    """Join a sweep file and keys that replace its own. A slip is refused now, by name."""
    plan = Plan()
    table: dict[str, Any] = {}
    chip_fields: dict[str, Any] = {}
    sources = [(read_settings(file), Path(file).parent, f"{file}: ")] if file else []
    for keys, folder, label in (*sources, (given, Path(), "")):
        try:
            part = _checked(keys, folder, plan)
        except OptionError as error:
            raise OptionError(f"{label}{error.message}", error.field) from error
        chip_fields |= part.pop("set", {})
        if part.keys() & _RATE_AXES:
            # They are two ways to ask for a rate, so either one replaces both.
            table = {key: value for key, value in table.items() if key not in _RATE_AXES}
        table |= part
    if "models" not in table:
        raise OptionError("a sweep needs at least one model", "models")
    plan.axes = {"model": table["models"], **{key: table[key] for key in AXES if key in table}}
    plan.axes |= {**chip_fields, "seed": table.get("seed", [0])}
    if "age" in table:
        plan.axes["age"] = table["age"]
    for chip in table.get("chip", []):
        plan.check_chip(chip)
    plan.input_shapes, plan.against = table.get("input_shapes", {}), table.get("against", False)
    plan.analog = table.get("analog", False) or "age" in table
    plan.calibration, plan.data = table.get("calibration", ""), table.get("data", "")
    plan.classes, plan.images = table.get("classes", ""), ImageOptions(*map(table.get, _IMAGE_KEYS))
    folders = [name for name, path in plan.paths.items() if path_kind(path) == "folder"]
    if plan.classes and plan.data not in folders:
        raise OptionError("classes needs a folder of images as data", "classes")
    if any(plan.images) and not {plan.calibration, plan.data}.intersection(folders):
        raise OptionError("image_size, mean and std need a folder of images as calibration or data")
    if ("quantize" in table) != bool(plan.calibration):
        raise OptionError("quantize and calibration (a file, or `random`) go together")
    if plan.analog and not (plan.data and plan.calibration):
        key = "age" if "age" in table else "analog"
        raise OptionError(f"{key} needs quantize, calibration and data", key)
    if plan.against and not plan.data:
        raise OptionError("against needs data", "against")
    if "batch" in table and True not in table.get("reprogram", []):
        raise OptionError("batch has no use without reprogram", "batch")
    for key in ("chips", "batch"):
        for value in table.get(key, []):
            resolve_options(compile_settings(**{key: value, "reprogram": key == "batch"}))
    points = math.prod(map(len, plan.axes.values()))
    check_limit("the number of points in the sweep", points, MAX_SWEEP_POINTS)
    for replicate, fps in itertools.product(*(table.get(key, [None]) for key in _RATE_AXES)):
        resolve_options(compile_settings(replicate=replicate, fps=fps))
    # Keys that contradict each other do so at every point.
    compile_settings(**plan.keywords(next(plan.points())))
    return plan


def _checked(keys: Mapping[str, Any], folder: Path, plan: Plan) -> dict[str, Any]:
    names = {squeeze(key): key for key in KEYS} | _SYNONYMS
    table: dict[str, Any] = {}
    for spelt, value in keys.items():
        key = names.get(squeeze(spelt))
        if key == "chips" and value is not None and not all(map(_is_count, _values(key, value))):
            key = "chip"  # as in release 1.0, where it was only the plural
        if key is None:
            raise OptionError(f"unknown key {spelt!r}; {suggest(spelt, KEYS)}", spelt)
        if key in table:
            raise OptionError(f"the key {key!r} appears twice", key)
        if value is None:
            continue
        if key in ("set", "input_shapes"):
            table[key] = _checked_table(key, value)
        elif key == "age":
            # As text, so that a number without a unit is refused.
            table[key] = [duration(age_seconds(str(item))) for item in _values(key, value)]
        elif key in _SWITCHES:
            table[key] = _of_type(key, value, bool, "true or false")
        elif key in _IMAGE_KEYS:
            table[key] = _image_option(key, plain_value(value))
        elif key in _FILES:
            table[key] = _file(key, value, folder, plan)
        elif key in ("models", "chip"):
            table[key] = [_file(key, item, folder, plan) for item in _values(key, value)]
        else:
            table[key] = [_checked_value(key, item) for item in _values(key, value)]
    return table


def _is_count(value: object) -> bool:
    text = str(plain_value(value)).strip().lower()
    return text == "auto" or (not isinstance(value, str | os.PathLike) or text.isdecimal())


def _of_type(key: str, value: Any, kind: Any, expected: str) -> Any:
    if not isinstance(value, kind):
        raise OptionError(f"{key}: expected {expected}, not {value!r}", key)
    return value


def _values(key: str, value: object) -> list[Any]:
    values = list(value) if isinstance(value, list | tuple | range) else [value]
    if not values:
        raise OptionError(f"{key}: the list is empty", key)
    return values


def _image_option(key: str, value: Any) -> Sequence[float]:
    if key != "image_size":
        return [_of_type(key, item, int | float, "numbers") for item in _values(key, value)]
    sizes = parse_sizes("x".join(map(str, _values(key, value))), key)
    if len(sizes) > 2:
        raise OptionError(f"{key}: expected HxW, or one side, not {value!r}", key)
    return sizes[0], sizes[-1]


def _file(key: str, value: object, folder: Path, plan: Plan) -> str:
    name: str = os.fspath(_of_type(key, value, str | os.PathLike, "a file's name in quotes"))
    if not name:
        raise OptionError(f"{key}: the file's name is empty", key)
    if name.lower() not in {"chip": preset_names(), "calibration": ["random"]}.get(key, []):
        plan.paths[name] = (folder / name).absolute()
    return name


def _checked_value(key: str, value: Any) -> Any:
    """Return the value as its column shows it, so that two spellings give one point."""
    if value is None:
        raise OptionError(f"{key}: expected a value, not None", key)
    settings = compile_settings(**{key: value})
    if key in ("xbar", "mesh"):
        size: Any = settings.crossbar if key == "xbar" else settings.mesh
        return "x".join(str(getattr(size, side.name)) for side in size.DESCRIPTOR.fields)
    if settings.options.auto_chips:
        return "auto"
    ((descriptor, parsed),) = settings.options.ListFields() or settings.ListFields()
    if isinstance(parsed, float) and parsed.is_integer() and parsed < 2**53:
        return int(parsed)
    return enum_word(descriptor.enum_type, parsed) if descriptor.enum_type else parsed


def _checked_table(key: str, value: Any) -> dict[str, Any]:
    _of_type(key, value, Mapping, "a table")
    if key == "input_shapes":
        compile_settings(input_shapes=value)
        return dict(value)
    fields = {}
    for spelt, values in flatten(value):
        path = spelt.lower().replace("-", "_")
        if squeeze(path) in map(squeeze, (*AXES, "crossbar")):
            raise OptionError(f"set: {spelt} has a key and a flag of its own", "set")
        fields[path] = _values(path, values)
        for item in fields[path]:
            chip_changes({path: item})
    return fields
