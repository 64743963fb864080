"""Building each language's generated code, with a program from programs/ that uses it.

Each function gets the generated folder, and returns the words that run the program. Libraries come
from scripts/get_codegen_tools.sh, so no build asks a registry.
"""

import os
import shutil
import sys
from pathlib import Path

from tests.networks import ROOT
from tests.runtimes.builds import build_typescript, call

TOOLS = ROOT / "build" / "codegen-tools"
PROGRAMS = Path(__file__).parent / "programs"
# conda-forge's protoc is in the last folder, and must not hide the one that Debian's libraries fit.
PATH = os.pathsep.join(
    [
        str(TOOLS / "conda/libexec/kotlin/bin"),
        str(TOOLS / "conda/lib/dotnet"),
        os.environ["PATH"],
        str(ROOT / "build/typescript/node_modules/.bin"),
        str(TOOLS / "grpc/bin"),
    ]
)
ENVIRONMENT = {
    "PATH": PATH,
    # Otherwise dotnet would call home, and would need the ICU library.
    "DOTNET_CLI_TELEMETRY_OPTOUT": "1",
    "DOTNET_CLI_WORKLOAD_UPDATE_NOTIFY_DISABLE": "1",
    "DOTNET_GENERATE_ASPNET_CERTIFICATE": "false",
    "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1",
    "NuGetAudit": "false",
    "npm_config_update_notifier": "false",
}
_JARS = ["protobuf", "grpc-api", "grpc-stub", "grpc-protobuf", "guava"]
_CLASSES = ":".join(f"/usr/share/java/{name}.jar" for name in _JARS)


def python(folder):
    shutil.copy(PROGRAMS / "read.py", folder)
    call(sys.executable, "-m", "compileall", "-q", folder)
    return [sys.executable, folder / "read.py"]


def _cmake(folder, language, source, library):
    (folder.parent / "CMakeLists.txt").write_text(
        f"cmake_minimum_required(VERSION 3.16)\nproject(read {language})\n"
        f'add_subdirectory({folder.name})\nadd_executable(read "{PROGRAMS / source}")\n'
        f"target_link_libraries(read {library})\n"
    )
    build = folder.parent / "build"
    # CMake looks for libraries beside each folder of PATH, and conda-forge's do not fit Debian's.
    flags = "-DCMAKE_C_FLAGS=-std=c99 -Wall -Werror", f"-DCMAKE_IGNORE_PREFIX_PATH={TOOLS}/grpc"
    call("cmake", "-S", folder.parent, "-B", build, *flags)
    call("cmake", "--build", build, "--parallel", 2)
    return [build / "read"]


def cpp(folder):
    return _cmake(folder, "CXX", "read.cc", "maptools_client")


def c(folder):
    return _cmake(folder, "C", "read.c", "maptools_schemas")


def typescript(folder):
    (folder / "node_modules").symlink_to(build_typescript() / "node_modules")
    shutil.copy(PROGRAMS / "read.ts", folder / "src")
    call("npm", "run", "build", "--", "--types", "node", cwd=folder)
    return ["node", folder / "dist/read.js"]


def go(folder, program="read.go"):
    # Debian's libraries are a GOPATH, where a folder's name does the work of go.mod.
    assert call("go", "list", "-m", cwd=folder).stdout == "maptools\n"
    top = folder.parent
    shutil.copytree(folder, top / "src/maptools")
    env = {**os.environ, "GO111MODULE": "off", "GOPATH": f"{top}:/usr/share/gocode"}
    call("go", "build", "-o", top / "program", PROGRAMS / program, env=env | {"CGO_ENABLED": "0"})
    return [top / "program"]


def rust(folder):
    (folder / "examples").mkdir()
    shutil.copy(PROGRAMS / "read.rs", folder / "examples")
    settings = [
        'source.crates-io.replace-with="debian"',
        f'source.debian.directory="{TOOLS}/crates/usr/share/cargo/registry"',
        "profile.dev.debug=false",
    ]
    flags = [f"--config={setting}" for setting in settings]
    # With a home of its own, cargo ignores a mirror in the user's settings.
    env = {**os.environ, "CARGO_HOME": str(folder.parent / "cargo")}
    call("cargo", "build", "--offline", "--example", "read", *flags, cwd=folder, env=env)
    return [folder / "target/debug/examples/read"]


def java(folder):
    shutil.copy(PROGRAMS / "Read.java", folder / "src/main/java")
    repository = shutil.copytree(
        "/usr/share/maven-repo", folder.parent / "maven", copy_function=os.symlink
    )
    call(
        "mvn",
        "--offline",
        "--batch-mode",
        f"-Dmaven.repo.local={repository}",
        "compile",
        cwd=folder,
    )
    return ["java", "-cp", f"{folder}/target/classes:{_CLASSES}", "Read"]


def kotlin(folder):
    # Debian has no Kotlin plugin for Maven that is new enough, so pom.xml is not used.
    classes = folder.parent / "classes"
    path = f"{classes}:{_CLASSES}:/usr/share/java/geronimo-annotation-1.3-spec.jar"
    call("javac", "-nowarn", "-cp", path, "-d", classes, *folder.rglob("*.java"))
    sources = [TOOLS / "protobuf/java/kotlin/src/main", folder / "src/main/kotlin"]
    flags = ["-J-Xmx2g", "-J-XX:TieredStopAtLevel=1", "-nowarn"]
    call("kotlinc", *flags, "-cp", path, "-d", classes, *sources, PROGRAMS / "Read.kt")
    return ["kotlin", "-cp", path, "ReadKt"]


def csharp(folder):
    top = folder.parent
    env = {**os.environ, "DOTNET_CLI_HOME": str(top), "NUGET_PACKAGES": str(top / "nuget")}
    library = shutil.copytree(TOOLS / "protobuf/csharp/src/Google.Protobuf", top / "library")
    shutil.copy(PROGRAMS / "Google.Protobuf.csproj", library)
    # .NET 8 wants to be told that this reference is not kept.
    source, argument = library / "ParseContext.cs", "ref ParserInternalState state"
    source.write_text(source.read_text().replace(argument, f"scoped {argument}"))
    (top / "feed").mkdir()
    flags = ["--source", top / "feed", "--disable-build-servers"]
    call("dotnet", "pack", library, "--output", top / "feed", *flags, env=env)
    shutil.copy(PROGRAMS / "Read.cs", folder)
    call("dotnet", "build", folder, "-p:OutputType=Exe", "--output", top / "built", *flags, env=env)
    return ["dotnet", top / "built/Maptools.V1.dll"]
