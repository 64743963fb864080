"""The C loader's flash, RAM and reads on an emulated Cortex-M4: python -m benchmarks.firmware"""

import tempfile
from pathlib import Path

import maptools
from tests.networks import network
from tests.onnx_models import reference
from tests.runtimes.c_loader import assert_same_writes, emulate, firmware, memory, reported
from tests.runtimes.vectors import FOLDER, VECTORS


def main():
    print("| CPU | Library's flash | Example's flash | Example's RAM | Most stack |")
    print("| --- | --- | --- | --- | --- |")
    for cpu in ["cortex-m0plus", "cortex-m4"]:
        library, _ = memory(firmware(cpu).parent / "loader/libmaptools_loader.a")
        runs = [emulate((FOLDER / vector["artifact"]).parent, cpu=cpu) for vector in VECTORS]
        stack = max(reported(lines, "stack used")[0] for lines in runs)
        figures = library, *memory(firmware(cpu)), stack
        print(f"| `{cpu}` |", *(f"{figure:,} |" for figure in figures))

    path = network("resnet18")
    inputs, _ = reference(path)
    print("\n| Crossbar | Tiles | Least workspace | Stack | Reads | MiB read | MiB in the file |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    for options in [{}, {"xbar": "256x256"}]:
        artifact = maptools.strip(maptools.compile(path, quantize=8, calibration=inputs, **options))
        with tempfile.TemporaryDirectory() as folder:
            artifact.save(saved := Path(folder) / "artifact.pb")
            lines = emulate(folder)
            assert reported(lines, "checksum") == assert_same_writes(saved)
            size = saved.stat().st_size / 2**20
        deployment = artifact.mapping.deployment
        names = "workspace needed", "stack used", "reads"
        print(
            f"| {deployment.crossbar.rows}×{deployment.crossbar.cols} | {len(deployment.tiles)} |",
            *(f"{reported(lines, name)[0]:,} |" for name in names),
            f"{reported(lines, 'KiB read')[0] / 1024:.0f} | {size:.0f} |",
        )


if __name__ == "__main__":
    main()
