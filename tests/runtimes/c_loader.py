"""Building and running the C loader: on the host beside the C++ runtime, and on an emulator."""

import json
import os
import subprocess
from functools import cache

from tests.networks import ROOT
from tests.runtimes.builds import build_cpp, call, locked, require

SOURCE = ROOT / "runtimes" / "c"
BUILD = ROOT / "build" / "runtimes"
NANOPB = {"cmake": "cmake", "protoc-gen-nanopb": "nanopb"}
QUICK = {"place": "reverse-s", "route": "xy", "stop_after": "deploy"}


def _build(source, folder, *settings):
    with locked(folder):
        call("cmake", "-S", source, "-B", folder, *settings)
        call("cmake", "--build", folder, "--parallel", min(os.cpu_count() or 1, 8))
    return folder


@cache
def _compare():
    require(NANOPB)
    library = build_cpp("maptools_runtime") / "library"
    return _build(ROOT / "tests/runtimes/c", BUILD / "c", f"-DCPP_BUILD={library}") / "compare"


def compare(verb, *paths, **settings):
    """Return what c/compare.cc says of each file."""
    done = subprocess.run(
        [_compare(), verb, *paths],
        capture_output=True,
        text=True,
        env=os.environ | {name.upper(): str(value) for name, value in settings.items()},
        timeout=300,
        check=False,
    )
    lines = done.stdout.splitlines()
    culprit = [*paths, "at exit"][len(lines)]
    assert (done.returncode, done.stderr) == (0, ""), f"{culprit}\n{done.stderr[:4000]}"
    return [json.loads(line) for line in lines]


def load(path, **settings):
    return compare("load", path, **settings)[0]


def assert_same_writes(path, **settings):
    """Return the checksum of each program's writes."""
    found = load(path, **settings)
    assert (found["status"], found["cpp"], found["differs"]) == ("MTL_OK", None, ""), found
    return found["checksums"]


@cache
def firmware(cpu="cortex-m4"):
    """Return the path of the example's image."""
    require(NANOPB | {"arm-none-eabi-gcc": "gcc-arm-none-eabi and libnewlib-arm-none-eabi"})
    settings = f"-DCMAKE_TOOLCHAIN_FILE={SOURCE / 'cmake/cortex-m.cmake'}", f"-DMAPTOOLS_CPU={cpu}"
    return _build(SOURCE / "example", BUILD / cpu, *settings) / "firmware.elf"


def memory(binary):
    """Return the bytes of flash and of RAM that an image or a library takes."""
    totals = call("arm-none-eabi-size", "--totals", binary).stdout.splitlines()[-1]
    text, data, bss = map(int, totals.split()[:3])
    return text + data, data + bss


def emulate(folder, status=0, cpu="cortex-m4"):
    """Run the example on the folder's artifact.pb, and return the lines that it prints."""
    require({"qemu-system-arm": "qemu-system-arm"})
    words = ["-M", "mps2-an386", "-display", "none", "-nic", "none", "-semihosting"]
    done = call(
        "qemu-system-arm", *words, "-kernel", firmware(cpu), cwd=folder, status=status, timeout=300
    )
    return [line for line in done.stderr.splitlines() if not line.startswith("qemu-system-arm:")]


def reported(lines, name):
    return [int(line.split(": ")[1]) for line in lines if line.startswith(f"{name}: ")]
