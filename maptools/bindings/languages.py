"""The table of languages. Each row says what protoc writes, and which build files go with it."""

from typing import NamedTuple

from maptools.bindings import tools
from maptools.bindings.tools import Tool


class Output(NamedTuple):
    """One `--NAME_out=OPTIONS:PATH` of protoc. Without a `plugin`, protoc has the generator."""

    name: str
    plugin: Tool | None = None
    options: str = ""
    path: str = "."


class Language(NamedTuple):
    messages: tuple[Output, ...]
    # What the service's client needs besides.
    client: tuple[Output, ...]
    # Each is made from templates/NAME.j2, and is written without the first folder of its name.
    build_files: tuple[str, ...]
    # The command that builds the code, in its folder.
    build: str
    protoc: Tool = tools.PROTOC
    # More words for protoc.
    extra: tuple[str, ...] = ()


_JAVA = Output("java", path="src/main/java")
_JAVA_CLIENT = Output("grpc-java", tools.JAVA_GRPC, path="src/main/java")
_CMAKE = "cmake -B build && cmake --build build"

LANGUAGES = {
    "python": Language(
        (Output("python"), Output("pyi")),
        (Output("grpc_python"),),
        ("python/pyproject.toml", "python/maptools/__init__.py", "python/maptools/py.typed"),
        "pip install .",
        protoc=tools.PYTHON_PROTOC,
    ),
    "cpp": Language(
        (Output("cpp"),), (Output("grpc", tools.CPP_GRPC),), ("cpp/CMakeLists.txt",), _CMAKE
    ),
    "c": Language(
        (Output("nanopb", tools.NANOPB),),
        (),
        ("c/CMakeLists.txt",),
        _CMAKE,
        # A message in a oneof needs that option to get callbacks, and nanopb has no Timestamp.
        extra=("--nanopb_opt=-ssubmsg_callback:true", "google/protobuf/timestamp.proto"),
    ),
    # The same generator describes the service, and Connect makes a client from that.
    "typescript": Language(
        (Output("es", tools.ES, "target=ts,import_extension=js", "src"),),
        (),
        ("typescript/package.json", "typescript/tsconfig.json"),
        "npm install && npm run build",
    ),
    "go": Language(
        (Output("go", tools.GO, "module=maptools"),),
        (Output("go-grpc", tools.GO_GRPC, "module=maptools"),),
        ("go/go.mod",),
        "go mod tidy && go build ./...",
    ),
    # prost and tonic are libraries that cargo runs. They get the parsed schemas, with comments.
    "rust": Language(
        (Output("descriptor_set", path="schemas.binpb"),),
        (),
        ("rust/Cargo.toml", "rust/build.rs", "rust/lib.rs"),
        "cargo build",
        extra=("--include_imports", "--include_source_info"),
    ),
    "java": Language((_JAVA,), (_JAVA_CLIENT,), ("jvm/pom.xml",), "mvn install"),
    "kotlin": Language(
        (_JAVA, Output("kotlin", path="src/main/kotlin")),
        (_JAVA_CLIENT,),
        ("jvm/pom.xml",),
        "mvn install",
    ),
    "csharp": Language(
        (Output("csharp"),),
        (Output("grpc", tools.CSHARP_GRPC, "no_server"),),
        ("csharp/Maptools.V1.csproj",),
        "dotnet build",
    ),
}
