"""Each language's generated code compiles, and reads what Python reads."""

from xml.etree import ElementTree

import pytest

import maptools
from maptools.bindings import LANGUAGES
from maptools.v1.mapping_pb2 import Mapping
from tests.bindings import toolchains
from tests.command import maptools as command
from tests.networks import DIGITS, ROOT
from tests.runtimes.builds import build_typescript, call
from tests.server_process import running_server

pytestmark = pytest.mark.codegen

STORED = [
    ROOT / f"tests/compatibility/{folder}/artifacts/quantized.pb" for folder in ("v1", "v1.1")
]
# The slow ones go first, so that two workers end together.
SLOW = ["cpp", "kotlin", "rust", "csharp"]


@pytest.fixture(autouse=True)
def tools(monkeypatch):
    assert (toolchains.TOOLS / "grpc/.ready").exists(), "run scripts/get_codegen_tools.sh first"
    for name, value in toolchains.ENVIRONMENT.items():
        monkeypatch.setenv(name, value)


@pytest.mark.parametrize("lang", dict.fromkeys([*SLOW, *LANGUAGES]))
def test_generated_code_reads_stored_artifacts(lang, tmp_path):
    if lang == "typescript":
        build_typescript()
    folder = tmp_path / "generated"
    # Only NuGet has the library that the C# client needs.
    command("codegen", "--lang", lang, "-o", folder, "--no-grpc" if lang == "csharp" else "--grpc")
    names = [str(path).lower() for path in folder.rglob("*")]
    assert len(set(names)) == len(names), "these would clash on Windows and macOS"
    program = getattr(toolchains, lang)(folder)
    for path in STORED:
        mapping = Mapping.FromString(path.read_bytes())
        tiles = mapping.deployment.tiles
        sites = sum(tile.position.x + 100 * tile.position.y for tile in tiles)
        wanted = [mapping.format_version.minor, len(tiles), sites, len(mapping.params.inline_data)]
        assert all(wanted[1:])
        assert call(*program, path).stdout.split() == list(map(str, wanted))


def test_a_go_client_compiles_a_model_on_a_server(tmp_path):
    maptools.codegen("go", tmp_path / "generated")
    program = toolchains.go(tmp_path / "generated", "client.go")
    model, artifact = DIGITS / "digits.onnx", tmp_path / "digits.pb"
    with running_server(tmp_path / "data") as server:
        printed = call(*program, server.address, model, artifact).stdout
    assert maptools.verify(artifact, against=model).passed
    assert int(printed) == maptools.inspect(artifact).tiles > 1


def test_csharp_gets_a_client(tmp_path):
    maptools.codegen("csharp", tmp_path)
    assert "class MaptoolsServiceClient" in (tmp_path / "ServiceGrpc.cs").read_text()
    project = ElementTree.parse(tmp_path / "Maptools.V1.csproj")
    assert project.find(".//PackageReference[@Include='Grpc.Net.Client']") is not None


@pytest.mark.parametrize("lang", LANGUAGES)
def test_without_grpc_nothing_asks_for_its_libraries(lang, tmp_path):
    if lang == "typescript":
        build_typescript()
    maptools.codegen(lang, tmp_path)
    files = maptools.codegen(lang, tmp_path, grpc=False)
    assert not [path for path in tmp_path.rglob("*") if "grpc" in path.name.lower()]
    builds = {name.partition("/")[2] for name in LANGUAGES[lang].build_files}
    for path in (path for path in files if path.name in builds):
        lines = [line for line in path.read_text().lower().splitlines() if line[:1] != "#"]
        assert not [line for line in lines if any(w in line for w in ("grpc", "tonic", "connect"))]
        if path.suffix in (".xml", ".csproj"):
            ElementTree.parse(path)


def test_plain_protoc_works_without_a_warning(tmp_path):
    outputs = [f"--{name}_out={tmp_path}" for name in ("go", "java", "kotlin", "csharp", "cpp")]
    schemas = sorted((ROOT / "proto").rglob("*.proto"))
    for protoc in ("protoc", toolchains.TOOLS / "grpc/bin/protoc"):
        assert not call(protoc, f"-I{ROOT / 'proto'}", *outputs, *schemas).stderr
