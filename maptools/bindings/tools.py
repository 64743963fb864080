"""The generators that Maptools calls, where they are, and how to install them."""

import importlib.util
import os
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from maptools.core.errors import ToolError


class Tool(NamedTuple):
    name: str
    install: str
    # The tool is this Python module, and not a program on PATH.
    module: str = ""


def _apt(package: str, otherwise: str) -> str:
    return f"apt-get install {package}, or {otherwise}"


PROTOC = Tool("protoc", _apt("protobuf-compiler libprotobuf-dev", "brew install protobuf"))
PYTHON_PROTOC = Tool("grpcio-tools", "pip install grpcio-tools", module="grpc_tools")
CPP_GRPC = Tool("grpc_cpp_plugin", _apt("protobuf-compiler-grpc", "brew install grpc"))
CSHARP_GRPC = Tool(
    "grpc_csharp_plugin", "conda install -c conda-forge libgrpc, or brew install grpc"
)
NANOPB = Tool("protoc-gen-nanopb", _apt("nanopb", "pip install nanopb"))
ES = Tool("protoc-gen-es", "npm install --global @bufbuild/protoc-gen-es@2")
GO = Tool(
    "protoc-gen-go",
    _apt("protoc-gen-go", "go install google.golang.org/protobuf/cmd/protoc-gen-go@latest"),
)
GO_GRPC = Tool(
    "protoc-gen-go-grpc",
    _apt("protoc-gen-go-grpc", "go install google.golang.org/grpc/cmd/protoc-gen-go-grpc@latest"),
)
JAVA_GRPC = Tool(
    "protoc-gen-grpc-java",
    _apt("protobuf-compiler-grpc-java-plugin", "put Maven's io.grpc:protoc-gen-grpc-java on PATH"),
)

# Debian renames some programs.
_OTHER_NAMES = {JAVA_GRPC: "grpc_java_plugin"}


def locate(needed: Iterable[Tool], for_client: Iterable[Tool]) -> dict[Tool, str]:
    """Return the path of each tool, or name all that are missing in one error."""
    optional = list(for_client)
    found = {tool: _path(tool) for tool in (*needed, *optional)}
    if missing := [tool for tool, path in found.items() if not path]:
        lines = [f"{tool.name} is missing; to get it, {tool.install}" for tool in missing]
        if set(missing) <= set(optional):
            lines.append("or generate the messages without the client, with --no-grpc")
        raise ToolError("\n".join(lines), missing[0].name)
    return found


def _path(tool: Tool) -> str:
    if tool.module:
        spec = importlib.util.find_spec(tool.module)
        return str(Path(spec.origin).parent) if spec and spec.origin else ""
    # pip puts plugins beside Python, which is not on PATH unless the environment is activated.
    folders = os.pathsep.join([*os.get_exec_path(), str(Path(sys.executable).parent)])
    for name in (tool.name, _OTHER_NAMES.get(tool)):
        if name and (path := shutil.which(name, path=folders)):
            return str(Path(path).absolute())
    return ""
