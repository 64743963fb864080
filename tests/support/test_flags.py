"""An error names arguments in Python, and flags on the command line."""

import ast
import pickle
from pathlib import Path

import pytest

import maptools
from maptools.core.errors import OptionError
from maptools.support.flags import flags_as_arguments
from maptools_server.main import command as server_command
from tests import command
from tests.networks import EDGE

PACKAGE = Path(maptools.__file__).parent


@pytest.mark.parametrize(
    ("flags", "arguments"),
    [
        ("use --route negotiated", 'use route="negotiated"'),
        ("would do (--mesh 4x3), or", 'would do (mesh="4x3"), or'),
        ("--quantize takes 2 to 8 bits", "`quantize` takes 2 to 8 bits"),
        ("fewer --streams-per-tile", "fewer `streams_per_tile`"),
        ("or --calibration random if", "or random_calibration=True if"),
        ("--image-size 8x9 is small", "`ImageOptions.size` 8x9 is small"),
        ("--input-shape x=1x3 --input-shape=-y=2", "input_shapes={'x': (1, 3), '-y': (2,)}"),
        ("""--input-shape 'it'"'"'s=1x3'""", """input_shapes={"it's": (1, 3)}"""),
    ],
)
def test_flags_are_respelt(flags, arguments):
    assert flags_as_arguments(flags) == arguments


@pytest.mark.parametrize(
    "text", ["no input '--mesh'", "cannot read a/--set", "--settings", "a higher --max-upload"]
)
def test_names_paths_and_a_servers_flags_stay(text):
    assert flags_as_arguments(text) == text


def test_python_gets_arguments_and_the_command_flags(tmp_path):
    model = EDGE / "conv_only.onnx"
    with pytest.raises(OptionError) as refusal:
        maptools.compile(model, random_calibration=True)
    for error in (refusal.value, pickle.loads(pickle.dumps(refusal.value))):
        assert str(error) == "calibration has no use without quantize=BITS"
        assert error.message == "calibration has no use without --quantize BITS"
    words = ["compile", model, "-o", tmp_path / "a.pb", "--calibration", "random"]
    assert command.maptools(*words, status=1).stderr == f"error: {refusal.value.message}\n"


def texts(path):
    """Yield the string constants of a source file, without its docstrings."""
    nodes = list(ast.walk(ast.parse(path.read_text())))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    for node in nodes:
        if isinstance(node, ast.Constant) and node not in docstrings:
            yield str(node.value)


def test_every_flag_that_the_library_mentions_has_its_argument():
    paths = [
        path
        for path in PACKAGE.rglob("*.py")
        if path.parent.name not in ("cli", "v1") and path.name != "flags.py"
        # These hold the flags of other programs.
        if path.parent.name != "bindings" or path.stem not in ("languages", "protoc", "tools")
    ]
    words = {word.strip("`(),;:.") for p in paths for text in texts(p) for word in text.split()}
    flags = {word for word in words if word.startswith("--") and word[2:3].isalpha()}
    flags -= {flag for option in server_command.params for flag in option.opts}
    flags.remove("--signal")  # it stands in a whole command, and in no error
    assert "--quantize" in flags
    assert not {flag for flag in flags if flags_as_arguments(flag) == flag}, "add these to flags.py"
