"""Respelling the flags in a message as the arguments that a Python caller gives."""

import re
import shlex

# A server's own flags are not here: its operator sets them, whoever reads the message.
_KEYWORDS = (
    *("calibration", "effort", "fc", "mesh", "place", "quantize", "route", "scheduler", "set"),
    *("against", "classes", "fps", "host", "random-weights", "replicate", "streams-per-tile"),
    *("calibration-method", "start-at", "xbar", "chips", "reprogram", "batch"),
    *("arithmetic", "chip", "replace"),
)
_ARGUMENTS = {flag: flag.replace("-", "_") for flag in _KEYWORDS} | {
    "input": "inputs",
    "input-shape": "input_shapes",
    "image-size": "ImageOptions.size",
    "mean": "ImageOptions.mean",
    "std": "ImageOptions.std",
    "force": "force=True",
    "no-grpc": "grpc=False",
}

# A flag begins a word, so that one inside a quoted name or a path stays.
_START = r"(?<![^\s(`])--"
_VALUE = (
    r"BITS|DATA|MODEL\.onnx|NAMES\.txt|X\.npz|\d+x\d+|\d+"
    r"|analog|anneal|auto|device|high|mse|negotiated|random|replicate"
)
_FLAG = re.compile(rf"{_START}({'|'.join(_ARGUMENTS)})(?![\w-])(?: ({_VALUE})\b)?")
_SHAPE = re.compile(r"""--input-shape[ =]((?:'[^']*'|"'")*'[^']*=[\dx]*'|[\w@%+=:,./-]*=[\dx]*)""")
_SHAPES = re.compile(rf"{_SHAPE.pattern}(?: {_SHAPE.pattern})*")


def flags_as_arguments(message: str) -> str:
    """Turn `use --effort high` into `use effort="high"`, and so on."""
    return _FLAG.sub(_argument, _SHAPES.sub(_input_shapes, message))


def _argument(found: re.Match[str]) -> str:
    name, value = _ARGUMENTS[found[1]], found[2]
    if value is None:
        return f"`{name}`"
    if found[1] not in _KEYWORDS:
        return f"`{name}` {value}"
    if (name, value) == ("calibration", "random"):
        return "random_calibration=True"
    return f"{name}={value}" if value.isupper() or value.isdigit() else f'{name}="{value}"'


def _input_shapes(found: re.Match[str]) -> str:
    pairs = (shlex.split(word)[0].rpartition("=") for word in _SHAPE.findall(found[0]))
    shapes = {name: tuple(map(int, re.findall(r"\d+", sizes))) for name, _, sizes in pairs}
    return f"input_shapes={shapes}"
