"""The names that generators make from the schemas never clash, and are those of release 1.0."""

import importlib
import json
from collections import Counter
from pathlib import Path

import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet

from tests.command import BIN
from tests.networks import ROOT
from tests.runtimes.builds import call

# Windows refuses a file of these names, whatever its suffix.
DEVICES = {
    "con",
    "prn",
    "aux",
    "nul",
    *(f"{port}{n}" for port in ("com", "lpt") for n in range(10)),
}


def schemas():
    for path in sorted((ROOT / "proto/maptools/v1").glob("*.proto")):
        module = importlib.import_module(f"maptools.v1.{path.stem}_pb2")
        yield FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)


def pascal(file):
    return Path(file.name).stem.title().replace("_", "")


def clashes(files):
    """Return the names that two things would share, in a folder that ignores case."""
    names = []
    for file in files:
        outer = file.options.java_outer_classname or pascal(file)
        messages = [message.name for message in file.message_type]
        types = [*messages, *(enum.name for enum in file.enum_type)]
        services = [service.name for service in file.service]
        java = [outer, *types, *(f"{name}OrBuilder" for name in messages)]
        java += [f"{name}Kt" for name in (outer, *messages)] + [f"{s}Grpc" for s in services]
        names += [f"jvm {name}" for name in java]
        names += [f"csharp {name}" for name in (f"{pascal(file)}Reflection", *types, *services)]
        names += [f"csharp {pascal(file)}{end}.cs" for end in ["", *["Grpc"] * bool(services)]]
        clients = [f"{name}{end}" for name in services for end in ("Client", "Server")]
        names += [f"go {name}" for name in (*types, *clients)]
    counts = Counter(name.lower() for name in names)
    reserved = [name for name in counts if name.split()[1].removesuffix(".cs") in DEVICES]
    return [name for name, count in counts.items() if count > 1] + reserved


def test_no_names_clash():
    assert not clashes(schemas())


def test_the_clashes_of_release_1_0_are_found():
    stored = FileDescriptorSet.FromString(
        (ROOT / "tests/compatibility/v1/schema.binpb").read_bytes()
    )
    assert {"jvm ctg", "jvm operatorkt"} <= set(clashes(stored.file))


@pytest.mark.parametrize(
    "name", ["Ctg", "TileProto", "MappingKt", "JobOrBuilder", "ChipReflection", "Aux"]
)
def test_a_new_message_that_clashes_is_found(name):
    files = list(schemas())
    files[0].message_type.add(name=name)
    assert clashes(files)


@pytest.mark.parametrize("file", list(schemas()), ids=lambda file: Path(file.name).stem)
def test_each_schema_has_the_usual_options(file):
    assert {field.name: value for field, value in file.options.ListFields()} == {
        "go_package": "maptools/v1;maptoolsv1",
        "java_multiple_files": True,
        "java_outer_classname": f"{pascal(file)}Proto",
        "java_package": "com.maptools.v1",
    }


@pytest.mark.codegen
def test_the_recipe_of_release_1_0_gives_the_names_that_it_gave(tmp_path):
    def generated(source, folder):
        prefix = {"file_option": "go_package_prefix", "value": "example.com/yours/gen"}
        plugins = [{"protoc_builtin": name} for name in ("java", "kotlin", "csharp")]
        recipe = {
            "version": "v2",
            "managed": {"enabled": True, "override": [prefix]},
            "plugins": [{**each, "out": "."} for each in (*plugins, {"local": "protoc-gen-go"})],
        }
        call(BIN / "buf", "generate", source, "--template", json.dumps(recipe), "-o", folder)
        return package_lines(folder)

    def package_lines(folder):
        return {
            (path.relative_to(folder), line)
            for path in folder.rglob("*.*")
            if path.is_file()
            for line in path.read_text().splitlines()
            if line.startswith(("package ", "namespace "))
        }

    then = generated(ROOT / "tests/compatibility/v1/schema.binpb", tmp_path / "then")
    assert len(then) > 400
    assert then <= generated(ROOT / "proto", tmp_path / "now")

    # Plain protoc agrees, except that Go's folder lacks the user's prefix.
    (plain := tmp_path / "plain").mkdir()
    outputs = [f"--{name}_out={plain}" for name in ("java", "kotlin", "csharp")]
    (go := plain / "example.com/yours/gen").mkdir(parents=True)
    sources = (ROOT / "proto").rglob("*.proto")
    call("protoc", f"-I{ROOT / 'proto'}", *outputs, f"--go_out={go}", *sources)
    assert then <= package_lines(plain)
