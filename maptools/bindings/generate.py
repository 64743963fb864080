"""The function behind `maptools codegen`."""

from pathlib import Path

from maptools.bindings.folder import write_folder
from maptools.bindings.languages import LANGUAGES
from maptools.bindings.protoc import run_protoc
from maptools.support.errors import OptionError, suggest
from maptools.support.files import StrPath


def codegen(lang: str, output: StrPath, *, grpc: bool = True, force: bool = False) -> list[Path]:
    """Write the messages, the service's client and a build file into a folder; return the files.

    `grpc=False` leaves out the client. Only `force` replaces a file that is your own work.
    """
    # Only this command pays for importing jinja2.
    from maptools.bindings.build_files import build_files

    if lang not in LANGUAGES:
        raise OptionError(f"unknown language {lang!r}; {suggest(str(lang), LANGUAGES)}", "lang")
    files = run_protoc(LANGUAGES[lang], grpc)
    files |= build_files(lang, grpc, files)
    write_folder(Path(output), files, force)
    return [Path(output, name) for name in sorted(files)]
