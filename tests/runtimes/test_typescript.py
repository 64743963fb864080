"""The TypeScript package, on the vectors and against a real server."""

import json
import os
import shutil

import numpy as np
import pytest
import trustme

import maptools
from maptools.v1.mapping_pb2 import Mapping
from maptools.v1.options_pb2 import STAGE_PLACE
from tests.compatibility.test_version_1 import V1_1
from tests.mutation import byte_mutants, field_mutants
from tests.networks import DIGITS
from tests.runtimes.builds import call, documented
from tests.runtimes.vectors import FOLDER, REFUSED, VECTORS, artifact_path
from tests.server_process import running_server

pytestmark = pytest.mark.runtimes
MODEL = DIGITS / "digits.onnx"


def rewrite(typescript, paths, folder):
    """Return what TypeScript says of each file. It writes each again, as `folder`/NUMBER.pb."""
    folder.mkdir(exist_ok=True)
    lines = call("node", typescript / "dist/test/rewrite.js", folder, *paths).stdout.split("\n")
    assert len(lines) == len(paths) + 1
    return [json.loads(line) for line in lines[:-1]]


def test_it_reads_the_vectors_and_writes_the_same_bytes(typescript, tmp_path):
    paths = [FOLDER / vector["artifact"] for vector in VECTORS]
    for number, report in enumerate(rewrite(typescript, paths, tmp_path)):
        written = tmp_path / f"{number}.pb"
        assert written.read_bytes() == paths[number].read_bytes()
        params = maptools.load(written).params
        assert [entry["name"] for entry in report["params"]] == list(params)
        for entry in report["params"]:
            assert np.array_equal(
                np.reshape(entry["values"], entry["shape"]), params[entry["name"]]
            )


def test_it_refuses_the_refused_vectors(typescript, tmp_path):
    reports = rewrite(typescript, [FOLDER / entry["artifact"] for entry in REFUSED], tmp_path)
    assert {entry["name"]: r["field"] for entry, r in zip(REFUSED, reports, strict=True)} == {
        "later_major": "format_version",
        "unknown_feature": "required_features",
        "altered_weights": "params.sha256",
        "cut_short": "params",
        "param_out_of_bounds": "params.tensors",
        "foreign_weights_file": "params.file_name",
        "longer_feature": "required_features",
        "misnamed_file": "params.file_name",
        **dict.fromkeys(["no_version", "missing_file"], ""),
        **dict.fromkeys(["altered_digest", "altered_file"], "params.sha256"),
        **dict.fromkeys(["param_past_the_end", "param_end_wraps"], "params.tensors"),
        **dict.fromkeys(["param_size_wraps", "param_beyond_32_bits"], "params.tensors"),
        **dict.fromkeys(["wrong_inline_size", "short_file", "long_file"], "params.size"),
        **dict.fromkeys(["file_size_too_large", "file_size_too_small"], "params.size"),
    }


def test_a_weights_file_must_be_there_and_whole(typescript, tmp_path):
    causes = {"do not match": lambda data: data[::-1], "bytes, not": lambda data: data[1:]}
    paths = []
    for spoil in [*causes.values(), None]:
        folder = shutil.copytree(FOLDER / "weights_file", tmp_path / f"copy{len(paths)}")
        (weights,) = folder.glob("*.weights")
        weights.write_bytes(spoil(weights.read_bytes())) if spoil else weights.unlink()
        paths.append(folder / "artifact.pb")
    reports = rewrite(typescript, paths, tmp_path)
    for cause, report in zip([*causes, "no such file"], reports, strict=True):
        assert cause in report["error"]


def test_damage_gives_an_error_or_a_result(typescript, tmp_path):
    data = artifact_path("stripped").read_bytes()
    fields = field_mutants(Mapping.FromString(data), 150, parts=["params"])
    damaged = [mutant for _, mutant in byte_mutants(data, 250)]
    damaged += [mutant.SerializeToString() for _, mutant in fields]
    paths = [tmp_path / f"{number}.pb" for number in range(len(damaged))]
    for path, mutant in zip(paths, damaged, strict=True):
        path.write_bytes(mutant)
    reports = rewrite(typescript, paths, tmp_path / "written")
    assert 10 < sum("params" in report for report in reports) < 200


def test_the_example_places_and_the_server_routes(typescript, tmp_path):
    example, placed = typescript / "dist/examples/place.js", tmp_path / "placed.pb"
    with running_server(tmp_path / "data") as server:
        done = call("node", example, server.address, MODEL, placed, "64x8")
        failed = call("node", example, server.address, example, tmp_path / "no.pb", status=1)
    assert failed.stderr.splitlines()[-1].startswith("error: ")

    artifact = maptools.load(placed)
    assert f"{artifact.summary.tiles} tiles, hop load {artifact.summary.hop_load}" in done.stdout
    assert list(artifact.mapping.provenance.supplied_stages) == [STAGE_PLACE]
    # Unlike the compiler's snake, the example's starts down the first column.
    first_layer = artifact.mapping.layout.placements[:2]
    assert [(entry.physical.x, entry.physical.y) for entry in first_layer] == [(0, 0), (0, 1)]
    rewrite(typescript, [placed], tmp_path / "written")
    maptools.verify(maptools.load(tmp_path / "written/0.pb"), against=MODEL)


def test_the_client(typescript, tmp_path):
    authority, pem, token = trustme.CA(), tmp_path / "server.pem", "a-token-for-this-test-alone"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    (tmp_path / "token").write_text(token)
    flags = ["--tls-cert", pem, "--tls-key", pem, "--token-file", tmp_path / "token"]
    with running_server(tmp_path / "data", *flags, "--max-upload", "8M") as server:
        settings = {
            "SERVER": server.address,
            "TOKEN": token,
            "CA": authority.cert_pem.bytes().decode(),
            "MODEL": str(MODEL),
            "VECTORS": str(FOLDER),
        }
        tests = typescript / "dist/test/client.test.js"
        done = call(
            "node", "--test-reporter=tap", tests, env={**os.environ, **settings}, timeout=300
        )
    assert "# pass 9\n" in done.stdout


@pytest.mark.parametrize(
    "program",
    [documented("ts"), (V1_1 / "programs/client.mts").read_text()],
    ids=["documented", "released"],
)
def test_a_project_outside_uses_the_packed_package(typescript, tmp_path, program):
    packed = call("npm", "pack", "--ignore-scripts", "--pack-destination", tmp_path, cwd=typescript)
    modules = tmp_path / "node_modules"
    shutil.unpack_archive(tmp_path / packed.stdout.split()[-1], modules, filter="data")
    (modules / "package").rename(modules / "maptools-cim")
    for scope in ("@bufbuild", "@connectrpc", "@types"):
        (modules / scope).symlink_to(typescript / "node_modules" / scope)
    (tmp_path / "main.mts").write_text(program)
    compiler = typescript / "node_modules/.bin/tsc"
    call(compiler, "--strict", "--skipLibCheck", "--module", "nodenext", "main.mts", cwd=tmp_path)
    with running_server(tmp_path / "data") as server:
        shown = call("node", "main.mjs", server.address, MODEL, cwd=tmp_path).stdout
    assert shown.startswith("layer 0: CONV BIAS ACT")
    maptools.verify(tmp_path / "model.pb")
