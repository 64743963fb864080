"""Running protoc on the schemas that the package carries."""

import subprocess
import sys
import tempfile
from pathlib import Path

from maptools.bindings.languages import Language, Output
from maptools.bindings.tools import locate
from maptools.core.errors import FileError, ToolError

_PACKAGE = Path(__file__).parents[1]


def schema_root() -> Path:
    """Return the import root of the schemas: proto/ in a checkout, or the wheel's copy of it."""
    for root in (_PACKAGE / "proto", _PACKAGE.parent / "proto"):
        if (root / "maptools" / "v1").is_dir():
            return root
    raise FileError(f"{_PACKAGE / 'proto'} is missing; install Maptools again")


def run_protoc(language: Language, grpc: bool) -> dict[str, bytes]:
    """Return each generated file by its relative path."""
    client = language.client if grpc else ()
    found = locate(
        [language.protoc, *(output.plugin for output in language.messages if output.plugin)],
        [output.plugin for output in client if output.plugin],
    )
    root = schema_root()
    schemas = sorted(path.relative_to(root).as_posix() for path in root.glob("maptools/v1/*.proto"))
    services = [name for name in schemas if b"\nservice " in (root / name).read_bytes()]
    protoc = [found[language.protoc]]
    if module := language.protoc.module:
        protoc = [sys.executable, "-m", f"{module}.protoc", f"-I{protoc[0]}/_proto"]
    with tempfile.TemporaryDirectory(prefix="maptools-") as scratch:
        # Some gRPC generators write an empty file for each schema that has no service.
        for outputs, inputs in ((language.messages, schemas), (client, services)):
            words = [_flag(output, Path(scratch)) for output in outputs]
            words += [
                f"--plugin=protoc-gen-{output.name}={found[output.plugin]}"
                for output in outputs
                if output.plugin
            ]
            if words:
                _call([*protoc, f"-I{root}", *words, *language.extra, *inputs], scratch)
        files = sorted(path for path in Path(scratch).rglob("*") if path.is_file())
        return {path.relative_to(scratch).as_posix(): path.read_bytes() for path in files}


def _flag(output: Output, scratch: Path) -> str:
    if not Path(output.path).suffix:
        (scratch / output.path).mkdir(parents=True, exist_ok=True)
    return f"--{output.name}_out={output.options}{':' if output.options else ''}{output.path}"


def _call(words: list[str], folder: str) -> None:
    try:
        done = subprocess.run(
            words,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            check=False,
        )
    except OSError as error:
        raise ToolError(f"cannot run {words[0]}: {error.strerror}", "protoc") from error
    if done.returncode:
        said = done.stderr.strip()
        if "timestamp.proto: File not found" in said:
            said = "it lacks google/protobuf/timestamp.proto; apt-get install libprotobuf-dev"
        raise ToolError(f"protoc failed with status {done.returncode}: {said}", "protoc")
