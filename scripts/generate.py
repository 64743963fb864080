"""Generate maptools/v1 from proto/. With --check, only report files that are out of date."""

import importlib.resources
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PACKAGE = Path("maptools/v1")
INIT = '"""Generated from proto/maptools/v1 by `make proto`. Do not edit."""\n'


def protoc(outputs: list[str], folder: Path, schemas: list[Path]) -> None:
    well_known = importlib.resources.files("grpc_tools") / "_proto"
    plugins = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    flags = [f"--{output}_out={'quiet:' * ('mypy' in output)}{folder}" for output in outputs]
    names = [str(PACKAGE / schema.name) for schema in schemas]
    subprocess.run(
        [sys.executable, "-m", "grpc_tools.protoc", "-Iproto", f"-I{well_known}", *flags, *names],
        check=True,
        cwd=ROOT,
        env={**os.environ, "PATH": plugins},
    )


def generate() -> dict[str, str]:
    """Return the text of each generated file, by name."""
    schemas = sorted((ROOT / "proto" / PACKAGE).glob("*.proto"))
    services = [path for path in schemas if "\nservice " in path.read_text("utf-8")]
    with tempfile.TemporaryDirectory() as scratch:
        protoc(["python", "mypy"], Path(scratch), schemas)
        if services:
            protoc(["grpc_python", "mypy_grpc"], Path(scratch), services)
        files = {path.name: path.read_text("utf-8") for path in Path(scratch, PACKAGE).iterdir()}
    return {"__init__.py": INIT, **files}


def main() -> int:
    wanted = generate()
    folder = ROOT / PACKAGE
    folder.mkdir(exist_ok=True)
    found = {path.name: path.read_text("utf-8") for path in folder.glob("*.py*") if path.is_file()}
    stale = sorted(name for name in {*wanted, *found} if wanted.get(name) != found.get(name))
    if "--check" in sys.argv:
        for name in stale:
            print(f"{PACKAGE / name} is out of date; run `make proto`")
        return 1 if stale else 0
    for name in stale:
        if name in wanted:
            (folder / name).write_text(wanted[name], "utf-8")
        else:
            (folder / name).unlink()
    return 0


if __name__ == "__main__":
    sys.exit(main())
