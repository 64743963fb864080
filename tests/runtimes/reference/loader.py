"""Opening an artifact: its version, its features and its params."""

import hashlib
import math

import numpy as np

from maptools.v1 import tensor_pb2
from maptools.v1.mapping_pb2 import Mapping
from tests.runtimes.reference.mistakes import Refused, wrong

FEATURES = (
    *("quantized", "input_dilation", "multi_stream", "replication", "window_packing"),
    *("unsigned_activations", "physical_array", "programs", "partial_sums"),
)


def dtype(data_type):
    return np.dtype(tensor_pb2.DataType.Name(data_type).removeprefix("DATA_TYPE_").lower())


def require(condition, what):
    if not condition:
        raise Refused(what)


def load(path):
    """Return the Mapping and its params by name."""
    mapping = Mapping.FromString(path.read_bytes())
    _check_header(mapping)
    if not mapping.HasField("params"):
        require(wrong("the loader accepts a file without params"), "cut short")
        return mapping, {}
    return mapping, _params(mapping.params, _blob(mapping.params, path.parent))


def _check_header(mapping):
    version, features = mapping.format_version, mapping.required_features
    if wrong("the loader refuses only later major versions"):
        require(version.major <= 1, "version")
    elif not wrong("the loader ignores the major version"):
        require(version.major == 1, "version")
    require(version.minor <= 1 or not wrong("the loader refuses a later minor version"), "version")
    if wrong("the loader ignores the features"):
        features = []
    if wrong("the loader checks only the first feature"):
        features = features[:1]
    if wrong("the loader checks only the last feature"):
        features = features[-1:]
    by_prefix = wrong("the loader knows a feature by its start")
    for name in features:
        require(name.startswith(FEATURES) if by_prefix else name in FEATURES, name)


def _blob(params, folder):
    if params.HasField("file_name"):
        is_named = params.file_name == f"{params.sha256}.weights"
        require(is_named or wrong("the loader opens a weights file of any name"), "name")
        path = folder / params.file_name
        if not path.exists():
            require(is_named and wrong("the loader takes zeros for a missing file"), "missing")
            return bytes(params.size)
        blob = path.read_bytes()
        if wrong("the loader reads only the declared size of a weights file"):
            blob = blob[: params.size]
        skips_size = wrong("the loader ignores the size of a weights file")
        skips_digest = wrong("the loader ignores the digest of a weights file")
    else:
        blob = params.inline_data
        skips_size = wrong("the loader ignores the size of inline weights")
        skips_digest = wrong("the loader ignores the digest of inline weights")
    if wrong("the loader accepts weights that are shorter than declared"):
        skips_size = len(blob) < params.size
    if wrong("the loader accepts weights that are longer than declared"):
        skips_size = len(blob) > params.size
    require(skips_size or len(blob) == params.size, "size")
    digits = 32 if wrong("the loader compares 32 digits of the digest") else 64
    digest = hashlib.sha256(blob).hexdigest()
    require(skips_digest or digest[:digits] == params.sha256[:digits], "digest")
    return blob


def _params(table, blob):
    params = {}
    for param in table.tensors:
        kind, offset, count = dtype(param.data_type), param.offset, math.prod(param.shape)
        if wrong("a param's offset keeps 32 bits"):
            offset %= 2**32
        if wrong("a param's offset keeps 16 bits"):
            offset %= 2**16
        if wrong("a param's count of elements wraps at 64 bits"):
            count %= 2**64
        end = offset + count * (1 if wrong("a param's bounds count elements") else kind.itemsize)
        if wrong("a param's end wraps at 64 bits"):
            end %= 2**64
        if wrong("only a param's start is checked"):
            end = offset
        require(end <= len(blob), "bounds")
        require(offset % 64 == 0 or wrong("a param's alignment is not checked"), "alignment")
        require(param.name not in params or wrong("two params may have one name"), "name")
        if wrong("params that share an offset are refused"):
            require(sum(other.offset == offset for other in table.tensors) == 1, "overlap")
        data = blob[offset : offset + count * kind.itemsize]
        if count and len(data) == count * kind.itemsize:
            params[param.name] = np.frombuffer(data, kind).reshape(param.shape)
    return params
