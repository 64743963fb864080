import csv
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from xml.etree import ElementTree

import psutil
import pytest

import maptools
from maptools.core.errors import ChipError, LimitError, OptionError
from maptools.sweep.plan import make_plan
from maptools.sweep.trade_offs import mark_best
from tests import command
from tests.networks import DIGITS, EDGE

MODEL = EDGE / "pool_after_add.onnx"
KEYS = {"models": [MODEL], "xbar": ["16x4", "64x8"], "mesh": ["2x2", "6x6"], "effort": "low"}
FILE = """models = ["a.onnx"]
xbar = ["16x4", "64x8"]
place = "reverse-s"
seed = [0, 1]
[set]
precision.adc_bits = [6, 8]
"""


def read(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    path = tmp_path_factory.mktemp("sweep") / "local.csv"
    maptools.sweep(path, jobs=2, **KEYS)
    return path


def test_each_point_is_a_row_and_a_failure_has_its_reason(local):
    rows = read(local)
    assert [(row["xbar"], row["mesh"], row["status"]) for row in rows] == [
        ("16x4", "2x2", "failed"),
        ("16x4", "6x6", "ok"),
        ("64x8", "2x2", "ok"),
        ("64x8", "6x6", "ok"),
    ]
    assert "tiles" in rows[0]["reason"]
    summary = maptools.compile(MODEL, xbar="16x4", mesh="6x6", effort="low").summary
    assert int(rows[1]["hop_load"]) == summary.hop_load
    assert float(rows[1]["energy_joules_per_frame"]) == summary.energy_joules_per_frame


def test_a_dask_cluster_gives_the_same_rows(local, tmp_path):
    from distributed import LocalCluster

    loopback = {"host": "127.0.0.1", "dashboard_address": None}
    # The scheduler serves HTTP even without a dashboard.
    loopback["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster:
        maptools.sweep(tmp_path / "dask.csv", scheduler=cluster.scheduler_address, **KEYS)
    assert (tmp_path / "dask.csv").read_bytes() == local.read_bytes()


@contextmanager
def dask_process(*words):
    with subprocess.Popen([sys.executable, "-m", "dask", *map(str, words)]) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("end", [signal.SIGKILL, signal.SIGTERM])
def test_a_scheduler_that_dies_stops_the_sweep_with_one_line(tmp_path, end):
    from distributed import Client

    contact, path = tmp_path / "scheduler.json", tmp_path / "out.csv"
    loopback = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
    with dask_process("scheduler", *loopback, "--port", 0, "--scheduler-file", contact) as dask:
        with Client(scheduler_file=contact, set_as_default=False) as client:
            address = client.scheduler.address
            words = ["sweep", MODEL, "--seed", "0,1", "--scheduler", address, "-o", path]
            sweep = subprocess.Popen(
                [command.BIN / "maptools", *words], stderr=subprocess.PIPE, text=True
            )
            # The cluster has no workers, so the points wait.
            while len(client.who_has()) < 2:
                assert sweep.poll() is None
                time.sleep(0.05)
        dask.send_signal(end)
        try:
            _, errors = sweep.communicate(timeout=90)
        finally:
            sweep.kill()
    assert sweep.returncode == 1
    *progress, last = errors.splitlines()
    assert last.startswith(f"error: lost the Dask scheduler at {address}")
    assert set(progress) <= {"sweep..."}, errors  # only a long wait is announced
    assert [row["status"] for row in read(path)] == ["pending", "pending"]


def test_an_interrupted_sweep_resumes_where_it_stopped(local, tmp_path):
    def interrupt(task, done, total):
        if done == 2:
            raise KeyboardInterrupt

    path, counts = tmp_path / "out.csv", []
    with pytest.raises(KeyboardInterrupt):
        maptools.sweep(path, jobs=1, progress=interrupt, **KEYS)
    assert [row["status"] for row in read(path)] == ["failed", "ok", "pending", "pending"]
    with path.with_suffix(".jsonl").open("a") as journal:
        journal.write('\n{"key": "cut sho')
    maptools.sweep(path, jobs=1, progress=lambda task, done, total: counts.append(done), **KEYS)
    assert counts == [2, 3, 4]
    assert path.read_bytes() == local.read_bytes()


def test_a_changed_model_is_compiled_again(tmp_path):
    tiles = []
    for source in ("conv_only.onnx", "pool_after_add.onnx"):
        model = shutil.copy(EDGE / source, tmp_path / "m.onnx")
        tiles.append(maptools.sweep(tmp_path / "out.csv", models=model)[0]["tiles"])
    assert tiles == [1, 3]


def test_a_worker_that_dies_fails_its_point_alone_and_for_one_run(tmp_path):
    earlier = set(psutil.Process().children())

    def kill_the_worker(task, done, total):
        if done == 1:
            (worker,) = set(psutil.Process().children()) - earlier
            os.kill(worker.pid, signal.SIGKILL)

    keys = {"models": DIGITS / "digits.onnx", "xbar": "64x16", "seed": range(4), "jobs": 1}
    rows = maptools.sweep(tmp_path / "out.csv", progress=kill_the_worker, **keys)
    (failed,) = (row for row in rows if row["status"] != "ok")
    assert "died" in failed["reason"]
    assert {row["status"] for row in maptools.sweep(tmp_path / "out.csv", **keys)} == {"ok"}


def test_the_command_joins_a_file_and_flags_and_keeps_names_as_text(tmp_path):
    name = "=1+$x$<b>.onnx"
    (tmp_path / "in").mkdir()
    shutil.copy(MODEL, tmp_path / "in" / name)
    (tmp_path / "in" / "s.toml").write_text(FILE.replace("a.onnx", name))
    words = ["in/s.toml", "--seed", "5", "--xbar", "32X8", "--set", "timing.link_bits=16,64"]
    assert "4 points, 0 failed" in command.maptools("sweep", *words, cwd=tmp_path).stdout
    rows = read(tmp_path / "sweep.csv")
    assert {(row["model"], row["xbar"], row["seed"]) for row in rows} == {(f"'{name}", "32x8", "5")}
    assert [row["precision.adc_bits"] for row in rows] == ["6", "6", "8", "8"]
    assert float(rows[0]["area_mm2"]) < float(rows[2]["area_mm2"])
    assert name in ElementTree.parse(tmp_path / "sweep.svg").getroot().itertext()


def test_accuracy_joins_the_figures(tmp_path):
    files = {"calibration": DIGITS / "calibration.npz", "data": DIGITS / "test.npz"}
    rows = maptools.sweep(
        tmp_path / "o.csv", models=DIGITS / "digits.onnx", quantize=[2, 8], **files
    )
    assert rows[0]["top1"] < 0.983 <= rows[1]["top1"]
    assert rows[0]["integer_snr_db"] < 6 < 20 < rows[1]["adc_snr_db"] < rows[1]["integer_snr_db"]
    assert [row["warnings"] for row in rows] == ["signal_lost near_chance", ""]
    assert [row["best"] for row in rows] == [True, True]


def test_the_best_are_those_that_nothing_beats():
    names = ("model", "area_mm2", "system_energy_joules_per_frame", "system_frames_per_second")
    points = [("a", 2, 2, 1), ("a", 1, 3, 1), ("a", 2, 3, 1), ("a", 3, 3, 2), ("a", 2, 2, 1)]
    rows = [
        dict(zip(names, point, strict=True), status="ok") for point in (*points, ("b", 9, 9, 0))
    ]
    mark_best(rows)
    assert [row["best"] for row in rows] == [True, True, False, True, True, True]


def test_the_best_are_judged_by_the_systems_energy():
    same = {"model": "m", "status": "ok", "area_mm2": 1, "system_frames_per_second": 1}
    rows = [
        same | {"energy_joules_per_frame": own, "system_energy_joules_per_frame": whole}
        for own, whole in ((1, 5), (2, 2))
    ]
    mark_best(rows)
    assert [row["best"] for row in rows] == [False, True]


def test_a_sweep_file_as_people_save_it(tmp_path):
    typed = (
        FILE.replace("models", "Model").replace("16x4", "16×4").replace("reverse-s", "REVERSE_S")
    )
    (tmp_path / "clean.toml").write_text(FILE)
    (tmp_path / "typed.toml").write_text(typed.replace("adc", "ADC"), "utf-8-sig", newline="\r\n")
    assert make_plan(tmp_path / "typed.toml", {}) == make_plan(tmp_path / "clean.toml", {})


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"xbra": "4x4"}, "did you mean 'xbar'"),
        ({"xbar": [1152, 256]}, "1152"),
        ({"route": ["xy", "yx"]}, "unknown value 'yx'"),
        ({"set": {"precision.adc_bit": [4]}}, "did you mean 'adc_bits'"),
        ({"seed": []}, "empty"),
        ({"fps": [100, 0]}, "above 0"),
        ({"fps": [100, None]}, "fps: expected a value"),
        ({"replicate": "yes"}, "true or false"),
        ({"replicate": [False, True], "fps": 100}, "give one of them"),
        ({"data": ""}, "name is empty"),
        ({"jobs": -1}, "1 or more"),
        ({"quantize": 8}, "go together"),
        ({"chip": "basik"}, "basic"),
        ({"seed": range(400), "set": {"virtual_channels": range(1, 400)}}, "over the limit"),
    ],
)
def test_a_slip_is_refused_before_any_work(tmp_path, keys, said):
    with pytest.raises((OptionError, ChipError, LimitError), match=said):
        maptools.sweep(tmp_path / "out.csv", models=MODEL, **keys)
    assert not list(tmp_path.iterdir())


def test_a_damaged_line_of_the_journal_runs_again(local, tmp_path):
    lines = local.with_suffix(".jsonl").read_text()
    (tmp_path / "out.jsonl").write_text(lines.replace('"area_mm2"', '"area"', 1))
    maptools.sweep(tmp_path / "out.csv", jobs=1, **KEYS)
    assert (tmp_path / "out.csv").read_bytes() == local.read_bytes()


def test_a_points_mesh_holds_the_faults_of_a_chip_without_one(tmp_path):
    (tmp_path / "chip.toml").write_text("dead_tiles = [[3, 3]]")
    keys = {"models": MODEL, "chip": tmp_path / "chip.toml", "place": "reverse-s", "route": "xy"}
    small, large = maptools.sweep(tmp_path / "out.csv", mesh=["3x3", "4x4"], jobs=1, **keys)
    assert "outside the 3x3 mesh" in small["reason"]
    assert large["status"] == "ok"


def test_replication_is_an_axis(local, tmp_path):
    shutil.copy(local.with_suffix(".jsonl"), tmp_path / "out.jsonl")
    keys, counts = KEYS | {"xbar": "64x8", "mesh": "6x6", "replicate": [False, True]}, []
    plain, fast = maptools.sweep(
        tmp_path / "out.csv", progress=lambda task, done, total: counts.append(done), **keys
    )
    assert counts == [1, 2]  # the plain point was in the journal
    summary = maptools.compile(MODEL, xbar="64x8", mesh="6x6", effort="low", replicate=True).summary
    assert fast["reads_per_frame"] == summary.reads_per_frame < plain["reads_per_frame"]
    assert fast["mac_utilization"] == summary.mac_utilization
    assert fast["frames_per_second"] > plain["frames_per_second"]


def test_a_rate_that_cannot_be_reached_fails_its_point_alone(local, tmp_path):
    rate = round(1.5 * float(read(local)[-1]["frames_per_second"]))
    (tmp_path / "s.toml").write_text("replicate = true\nxbar = '64x8'\neffort = 'low'")
    words = ["s.toml", MODEL, "--fps", f"{rate},1e12", "--jobs", "1"]
    assert "2 points, 1 failed" in command.maptools("sweep", *words, cwd=tmp_path).stdout
    reached, missed = read(tmp_path / "sweep.csv")
    assert reached["fps"] == str(rate)
    assert float(reached["frames_per_second"]) >= rate
    assert "cannot be reached; the most is" in missed["reason"]


def test_a_journal_of_another_release_is_kept_and_its_points_run_again(
    local, tmp_path, monkeypatch
):
    journal, earlier = tmp_path / "out.jsonl", local.with_suffix(".jsonl").read_text()
    journal.write_text(earlier)
    monkeypatch.setattr("maptools.sweep.runner.__version__", "9.0")
    maptools.sweep(tmp_path / "out.csv", **KEYS)
    assert read(tmp_path / "out.csv") == read(local)
    assert journal.read_text().startswith(earlier)
    assert journal.read_text().count("\n") == 2 * earlier.count("\n")


def test_a_float_point_has_no_signal_in_its_row(local):
    assert {row["integer_snr_db"] + row["adc_snr_db"] for row in read(local)} == {""}
