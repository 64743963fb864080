"""Reading an ONNX file and the external data beside it."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING

import onnx
from google.protobuf.message import DecodeError

from maptools.core.errors import FileError, ModelError
from maptools.core.files import StrPath, read_bytes
from maptools.core.limits import check_limit
from maptools.core.onnx_export import MAX_ONNX_BYTES
from maptools.frontend.operators import text

if TYPE_CHECKING:
    from hashlib import _Hash as Hash

# Tensors may overlap in a data file, but not so as to multiply it in memory.
_MAX_REREADS = 4


def read_model(path: StrPath) -> tuple[onnx.ModelProto, "Hash"]:
    """Return the model without its external data, and the digest of the file alone."""
    data = read_bytes(path, MAX_ONNX_BYTES)
    remedy = "export or copy the model again"
    if not data:
        raise ModelError(f"the file is empty; {remedy}")
    if data.startswith(b"version https://git-lfs"):
        raise ModelError("the file is a Git LFS pointer, not the model; run `git lfs pull`")
    if data.startswith((b"PK\x03\x04", b"\x89HDF", b"\x80\x02")) or data[4:8] == b"TFL3":
        raise ModelError("the file is an archive or a framework's own model; export it to ONNX")
    try:
        model = onnx.ModelProto.FromString(data)
    except DecodeError as error:
        raise ModelError(f"the file is not an ONNX model, or is cut short; {remedy}") from error
    if not model.HasField("graph") or not model.opset_import:
        raise ModelError(f"the file is not an ONNX model, or is cut short; {remedy}")
    return model, hashlib.sha256(data)


def external_data_files(path: StrPath) -> list[str]:
    """Return the data files that a model names, sorted, as paths from the model's folder."""
    return list(_open(path)[0].files)


def model_digest(path: StrPath) -> str:
    """Return the `model_sha256` that importing the model gives."""
    external, file_digest = _open(path)
    return external.digest(file_digest)


def _open(path: StrPath) -> tuple["ExternalData", "Hash"]:
    try:
        model, file_digest = read_model(path)
        return ExternalData(path, model), file_digest
    except ModelError as error:
        raise ModelError(f"{path}: {error}", error.field) from error


class ExternalData:
    """The data files of one model. All are regular files inside the model's folder."""

    def __init__(self, path: StrPath, model: onnx.ModelProto) -> None:
        folder = Path(os.path.realpath(Path(path).parent))
        locations = {
            _entries(tensor).get("location", "")
            for tensor in _tensors(model)
            if tensor.data_location == onnx.TensorProto.EXTERNAL
        }
        self.files = {location: _resolve(folder, location) for location in sorted(locations)}
        self._sizes = {file: file.stat().st_size for file in self.files.values()}
        self._limit = _MAX_REREADS * sum(self._sizes.values())
        self._pieces: dict[tuple[Path, int, int], bytes] = {}
        self._bytes_read = 0

    def read(self, tensor: onnx.TensorProto, size: int) -> bytes:
        """Return the `size` bytes of an external tensor."""
        entries = _entries(tensor)
        location = entries["location"]
        file = self.files[location]
        label = f"tensor {text(tensor.name)!r} in the external data file {location!r}"
        numbers = entries.get("offset", "0"), entries.get("length", "0")
        if not all(word.isascii() and word.isdigit() and len(word) < 20 for word in numbers):
            raise ModelError(f"{label} has a bad offset or length; export the model again")
        offset, length = map(int, numbers)
        if length not in (0, size):
            raise ModelError(
                f"{label} has {length:,} bytes, but its shape needs {size:,}; "
                "export the model again"
            )
        if offset + size > self._sizes[file]:
            raise ModelError(f"{label} runs past the end of that file; copy the whole file again")
        if (file, offset, size) not in self._pieces:
            self._bytes_read += size
            check_limit("the overlapping external data in bytes", self._bytes_read, self._limit)
            try:
                with file.open("rb") as stream:
                    stream.seek(offset)
                    self._pieces[file, offset, size] = stream.read(size)
            except OSError as error:
                raise FileError(f"cannot read {file}: {error.strerror}") from error
        return self._pieces[file, offset, size]

    def digest(self, file_digest: "Hash") -> str:
        """Return the digest of the ONNX file followed by each data file, in order of name."""
        for file in self._sizes:
            try:
                with file.open("rb") as stream:
                    while piece := stream.read(1 << 20):
                        file_digest.update(piece)
            except OSError as error:
                raise FileError(f"cannot read {file}: {error.strerror}") from error
        return file_digest.hexdigest()


def _resolve(folder: Path, location: str) -> Path:
    # Windows' reading of a path is the stricter: it splits at both slashes, and knows drives.
    spelled = PureWindowsPath(location)
    is_plain = not (spelled.anchor or ".." in spelled.parts or "\0" in location)
    file = Path(os.path.realpath(folder / location)) if is_plain else None
    if file is None or not file.is_relative_to(folder):
        raise ModelError(
            f"the external data file {location!r} is outside the model's folder; "
            "keep the data itself beside the model, under a relative name without '..'"
        )
    if not os.path.isfile(file):  # noqa: PTH113 (Path.is_file raises for an overlong name)
        raise ModelError(
            f"the external data file {location!r} is missing; copy it into the model's folder"
        )
    return file


def _entries(tensor: onnx.TensorProto) -> dict[str, str]:
    return {text(entry.key): text(entry.value) for entry in tensor.external_data}


def _tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    yield from _graph_tensors(model.graph)
    for function in model.functions:
        yield from _attribute_tensors(function.attribute_proto)
        for node in function.node:
            yield from _attribute_tensors(node.attribute)


def _graph_tensors(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    for sparse in graph.sparse_initializer:
        yield from (sparse.values, sparse.indices)
    for node in graph.node:
        yield from _attribute_tensors(node.attribute)


def _attribute_tensors(attributes: Iterable[onnx.AttributeProto]) -> Iterator[onnx.TensorProto]:
    for attribute in attributes:
        if attribute.type == attribute.TENSOR:
            yield attribute.t
        elif attribute.type == attribute.SPARSE_TENSOR:
            yield from (attribute.sparse_tensor.values, attribute.sparse_tensor.indices)
        elif attribute.type == attribute.GRAPH:
            yield from _graph_tensors(attribute.g)
