"""Building the C++ and TypeScript runtimes under build/, only as far as they have changed."""

import fcntl
import os
import shutil
import subprocess
from contextlib import contextmanager

from tests.networks import ROOT

CPP = ROOT / "build" / "runtimes" / "cpp"
# As deep as its source, so that ../../proto is the same folder.
TYPESCRIPT = ROOT / "build" / "typescript"
DEBIAN_PACKAGES = {"c++": "g++", "make": "make", "cmake": "cmake", "protoc": "protobuf-compiler"}


def call(*words, status=0, **options):
    """Run a program, check its exit status, and return it."""
    done = subprocess.run(
        list(map(str, words)), capture_output=True, text=True, check=False, **options
    )
    assert done.returncode == status, f"{done.stdout[-6000:]}\n{done.stderr[-6000:]}"
    return done


def documented(language):
    """Return the first block of docs/runtimes.md in that language."""
    return (ROOT / "docs/runtimes.md").read_text().split(f"```{language}\n")[1].split("```")[0]


def require(packages):
    """`packages` maps a program to what provides it."""
    missing = [package for program, package in packages.items() if not shutil.which(program)]
    if missing:
        raise RuntimeError(f"the runtimes' tests need {', '.join(missing)}; please install that")


@contextmanager
def locked(folder):
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def build_cpp(*targets):
    """CMake's own error names a missing library."""
    require(DEBIAN_PACKAGES)
    jobs = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or min(os.cpu_count() or 1, 8)
    with locked(CPP):
        call("cmake", "-S", ROOT / "tests/runtimes/cpp", "-B", CPP, "-DCMAKE_BUILD_TYPE=Release")
        call("cmake", "--build", CPP, "--parallel", jobs, "--target", *(targets or ["all"]))
    return CPP


def build_typescript():
    require({"node": "Node.js 20 or later", "npm": "npm"})
    version = call("node", "--version").stdout.strip()
    if int(version[1:].split(".")[0]) < 20:
        raise RuntimeError(f"the runtimes' tests need Node.js 20 or later, not {version}")
    source = ROOT / "runtimes" / "typescript"
    with locked(TYPESCRIPT):
        made = shutil.ignore_patterns("node_modules", "gen", "dist")
        inputs = [ROOT / "proto", *(path for path in source.iterdir() if not made("", [path.name]))]
        if _is_current(TYPESCRIPT / "dist" / ".built", inputs):
            return TYPESCRIPT
        for folder in TYPESCRIPT.iterdir():
            if folder.is_dir() and folder.name != "node_modules":
                shutil.rmtree(folder)
        shutil.copytree(source, TYPESCRIPT, ignore=made, dirs_exist_ok=True)
        installed = TYPESCRIPT / "node_modules" / ".installed"
        if not _is_current(installed, [source / "package-lock.json"]):
            call("npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund", cwd=TYPESCRIPT)
            installed.touch()
        call("npm", "run", "build", cwd=TYPESCRIPT)
        (TYPESCRIPT / "dist" / ".built").touch()
    return TYPESCRIPT


def _is_current(stamp, inputs):
    paths = [path for top in inputs for path in [top, *top.rglob("*")]]
    return stamp.exists() and all(path.stat().st_ctime < stamp.stat().st_mtime for path in paths)
