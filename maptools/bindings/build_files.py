"""The small build files, which ask for libraries that are as new as the generators."""

import re
import subprocess
from collections.abc import Mapping
from pathlib import Path

import jinja2

from maptools.bindings.languages import LANGUAGES
from maptools.bindings.tools import PROTOC, locate
from maptools.core.errors import ToolError
from maptools.version import __version__


def build_files(lang: str, grpc: bool, generated: Mapping[str, bytes]) -> dict[str, bytes]:
    def stamped(pattern: str, default: str) -> str:
        """The version that a generator wrote into its code, if it wrote one."""
        matches = (re.search(pattern.encode(), code) for code in generated.values())
        return next((match[1].decode() for match in matches if match), default)

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals |= {"lang": lang, "grpc": grpc, "version": __version__}
    environment.globals |= {"files": list(generated), "stamped": stamped, "release": _release}
    return {
        name.partition("/")[2]: environment.get_template(f"{name}.j2").render().encode()
        for name in LANGUAGES[lang].build_files
    }


def _release() -> tuple[int, int]:
    """Protobuf's release, which each language prefixes with a major version of its own."""
    protoc = locate([PROTOC], [])[PROTOC]
    said = subprocess.run([protoc, "--version"], capture_output=True, text=True, check=False).stdout
    # Up to release 21, protoc called itself 3.21.12. It now says 22.0.
    if not (match := re.search(r" (?:3\.)?(\d+)\.(\d+)", said)):
        raise ToolError(f"cannot tell the version of {protoc} from {said!r}", "protoc")
    return int(match[1]), int(match[2])
