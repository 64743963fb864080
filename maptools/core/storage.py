"""Artifact files: binary, JSON and text, with the weights inside or in a file beside them."""

import glob
import json
import mmap
import os
import re
from contextlib import suppress
from pathlib import Path

import numpy as np
from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from maptools.core.errors import ArtifactError, MaptoolsError
from maptools.core.format import check_format
from maptools.core.params import ModelParams
from maptools.core.tensors import Array
from maptools.support import proto_json
from maptools.support.files import StrPath, atomic_write, path_kind, read_bytes
from maptools.v1 import tensor_pb2
from maptools.v1.mapping_pb2 import Mapping

INLINE_LIMIT = 64 * 2**20
MAX_MESSAGE_BYTES = 2**31 - 1
TEXT_SUFFIXES = (".json", ".txtpb")
# Field 1 is a number in an ONNX model, and a message in a Mapping.
_ONNX_START = b"\x08"


def is_artifact_file(path: StrPath) -> bool:
    """Tell an artifact from an ONNX model, which may also be named .pb, by how it starts."""
    if Path(path).suffix.lower() in TEXT_SUFFIXES:
        return True
    first = b""
    # A pipe would lose what is read here.
    if path_kind(path) == "file":
        with suppress(OSError), Path(path).open("rb") as file:
            first = file.read(1)
    by_content = {b"\x0a": Path(path).suffix.lower() != ".onnx", _ONNX_START: False}
    return by_content.get(first, Path(path).suffix.lower() == ".pb")


def weights_file_name(params: tensor_pb2.ModelParams) -> str:
    """Return the only name that the weights' file may have, which cannot lead out of a folder."""
    if not re.fullmatch("[0-9a-f]{64}", params.sha256):
        raise ArtifactError("params.sha256 is not a SHA-256 digest", "params.sha256")
    name = f"{params.sha256}.weights"
    if params.HasField("file_name") and params.file_name != name:
        raise ArtifactError(
            f"its weights file must be named {name}, not {params.file_name!r}", "params.file_name"
        )
    return name


def weights_files_beside(path: StrPath) -> list[str]:
    """Return every weights file that the artifact at `path` could name."""
    folder = glob.escape(str(Path(os.path.realpath(path)).parent))
    return glob.glob(f"{folder}/{'[0-9a-f]' * 64}.weights")  # noqa: PTH207 - it never raises


def decode(data: bytes, suffix: str = ".pb") -> Mapping:
    """Parse an artifact's bytes and check that this release can read it."""
    if not data:
        raise ArtifactError("it is empty")
    if data.startswith(_ONNX_START):
        raise ArtifactError(
            "it looks like an ONNX model, not a Maptools artifact; compile it first"
        )
    mapping = Mapping()
    try:
        if suffix == ".json":
            proto_json.parse_json(data.decode(json.detect_encoding(data)), mapping)
        elif suffix == ".txtpb":
            text_format.Parse(data.decode(json.detect_encoding(data)), mapping)
        else:
            mapping.ParseFromString(data)
    except DecodeError as error:
        raise ArtifactError("it is truncated, damaged or not a Maptools artifact") from error
    except (json_format.ParseError, text_format.ParseError, ValueError, RecursionError) as error:
        raise ArtifactError(f"it is not a Maptools artifact: {str(error)[:300]}") from error
    check_format(mapping)
    if not mapping.HasField("params"):
        raise ArtifactError("it is truncated: its params are missing")
    return mapping


def encode(mapping: Mapping, suffix: str = ".pb") -> bytes:
    if suffix not in TEXT_SUFFIXES:
        return mapping.SerializeToString(deterministic=True)
    known = Mapping()
    known.CopyFrom(mapping)
    known.DiscardUnknownFields()
    if known.ByteSize() != mapping.ByteSize():
        raise ArtifactError(
            f"the artifact has fields from a later release, which {suffix} would lose; "
            "keep it as .pb or upgrade Maptools"
        )
    if suffix == ".json":
        text = proto_json.to_json(mapping) + "\n"
    else:
        text = text_format.MessageToString(mapping, as_utf8=True)
    return text.encode()


def read_params(
    message: tensor_pb2.ModelParams, folder: Path | None, check_digest: bool = True
) -> ModelParams:
    """Read the weights from the message, or map them from their file in `folder`."""
    if not message.HasField("file_name"):
        return ModelParams.from_message(message)
    name = weights_file_name(message)
    if folder is None:
        raise ArtifactError(f"its weights are in the file {name}; say which folder holds it")
    try:
        return ModelParams.from_message(message, _map_file(folder / name), check_digest)
    except ArtifactError as error:
        raise ArtifactError(f"weights file {name}: {error}", "params") from error


def _map_file(path: Path) -> Array:
    if not path.is_file():
        raise ArtifactError("it is missing; keep it in the same folder as the artifact")
    try:
        with path.open("rb") as file:
            mapped = path.stat().st_size and mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except OSError as error:
        raise ArtifactError(f"it cannot be read: {error.strerror}") from error
    return np.frombuffer(mapped or b"", np.uint8)


def read_artifact(path: StrPath, check_digest: bool = True) -> tuple[Mapping, ModelParams]:
    data = read_bytes(path, MAX_MESSAGE_BYTES)
    try:
        mapping = decode(data, Path(path).suffix.lower())
        return mapping, read_params(mapping.params, Path(path).resolve().parent, check_digest)
    except MaptoolsError as error:
        raise type(error)(f"cannot open {path}: {error}", error.field) from error


def _pieces(
    mapping: Mapping, table: tensor_pb2.ModelParams, blob: list[Array] | None, suffix: str
) -> list[bytes | memoryview]:
    """Return the encoding of a mapping with these params, and with `blob` inside them."""
    inline = [chunk.data for chunk in blob or ()]
    has_later_fields = any(len(UnknownFieldSet(message)) for message in (mapping, table))
    if suffix in TEXT_SUFFIXES or has_later_fields or mapping.HasField("params"):
        whole = Mapping()
        whole.CopyFrom(mapping)
        whole.params.CopyFrom(table)
        if blob is not None:
            whole.params.inline_data = b"".join(inline)
        return [encode(whole, suffix)]
    # The params and their blob are last fields, so they can follow without a copy of anything.
    start = table.SerializeToString(deterministic=True)
    if blob is not None:
        start += _field_start(table.INLINE_DATA_FIELD_NUMBER, table.size)
    size = len(start) + sum(map(len, inline))
    return [encode(mapping), _field_start(mapping.PARAMS_FIELD_NUMBER, size), start, *inline]


def _field_start(number: int, size: int) -> bytes:
    """Return the tag and the length of a field of bytes, as two varints."""
    encoded = bytearray()
    for value in (number << 3 | 2, size):
        shifts = range(0, value.bit_length() or 1, 7)
        encoded += bytes(value >> shift & 0x7F | 0x80 for shift in shifts)
        encoded[-1] &= 0x7F
    return bytes(encoded)


def write_artifact(path: StrPath, mapping: Mapping, params: ModelParams, inline_limit: int) -> None:
    table, suffix = params.table(), Path(path).suffix.lower()
    beside = table.size > inline_limit
    if beside:
        table.file_name = weights_file_name(table)
    pieces = _pieces(mapping, table, None if beside else params.chunks(), suffix)
    # The weights are in place before the artifact that names them. A name stands for one
    # content, so replacing that file harms no earlier artifact.
    with atomic_write(path) as file:
        file.writelines(pieces)
        if beside:
            with atomic_write(Path(path).resolve().parent / table.file_name) as weights:
                for chunk in params.chunks():
                    weights.write(chunk.data)
