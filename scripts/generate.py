"""Generate maptools/v1 and docs/schema.md from proto/. With --check, only report stale files."""

import importlib.resources
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from google.protobuf.descriptor_pb2 import FileDescriptorSet

from scripts.schema_reference import schema_reference

ROOT = Path(__file__).resolve().parents[1]
PACKAGE = Path("maptools/v1")
INIT = '"""Generated from proto/maptools/v1 by `make proto`. Do not edit."""\n'


def protoc(flags: list[str], schemas: list[Path]) -> None:
    well_known = importlib.resources.files("grpc_tools") / "_proto"
    plugins = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    names = [str(PACKAGE / schema.name) for schema in schemas]
    subprocess.run(
        [sys.executable, "-m", "grpc_tools.protoc", "-Iproto", f"-I{well_known}", *flags, *names],
        check=True,
        cwd=ROOT,
        env={**os.environ, "PATH": plugins},
    )


def generate() -> dict[Path, str]:
    """Return the text of each generated file, by its path in the project."""
    schemas = sorted((ROOT / "proto" / PACKAGE).glob("*.proto"))
    services = [path for path in schemas if "\nservice " in path.read_text("utf-8")]
    with tempfile.TemporaryDirectory() as out:
        described = Path(out, "descriptors")
        protoc([f"--python_out={out}", f"--mypy_out=quiet:{out}"], schemas)
        protoc([f"--grpc_python_out={out}", f"--mypy_grpc_out=quiet:{out}"], services)
        protoc([f"--descriptor_set_out={described}", "--include_source_info"], schemas)
        files = {
            PACKAGE / path.name: path.read_text("utf-8") for path in Path(out, PACKAGE).iterdir()
        }
        reference = schema_reference(FileDescriptorSet.FromString(described.read_bytes()))
    return {PACKAGE / "__init__.py": INIT, Path("docs/schema.md"): reference, **files}


def main() -> int:
    wanted = generate()
    paths = {*wanted, *(path.relative_to(ROOT) for path in (ROOT / PACKAGE).glob("*.py*"))}
    found = {path: (ROOT / path).read_text("utf-8") for path in paths if (ROOT / path).is_file()}
    stale = sorted(path for path in paths if wanted.get(path) != found.get(path))
    if "--check" in sys.argv:
        for path in stale:
            print(f"{path} is out of date; run `make proto`")
        return 1 if stale else 0
    for path in stale:
        if path in wanted:
            (ROOT / path).write_text(wanted[path], "utf-8")
        else:
            (ROOT / path).unlink()
    return 0


if __name__ == "__main__":
    sys.exit(main())
