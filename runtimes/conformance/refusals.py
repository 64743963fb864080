"""Artifacts that a loader must refuse. Each docstring goes into the manifest."""

import hashlib
from collections.abc import Callable

from maptools.v1.mapping_pb2 import Mapping

# The files beside the artifact, by name.
Files = dict[str, bytes]


def later_major(mapping: Mapping) -> None:
    """The major version is one that no reader knows."""
    mapping.format_version.major = 999


def unknown_feature(mapping: Mapping) -> None:
    """A required feature is one that no reader knows."""
    mapping.required_features.append("never_defined")


def altered_weights(mapping: Mapping) -> None:
    """One bit of the weights differs from what their digest covers."""
    blob = mapping.params.inline_data
    mapping.params.inline_data = bytes([blob[0] ^ 1]) + blob[1:]


def cut_short(mapping: Mapping) -> None:
    """The file ends before its params, and so still parses."""
    mapping.ClearField("params")


def param_out_of_bounds(mapping: Mapping) -> None:
    """A param's offset is so large that adding its size wraps in 64 bits."""
    mapping.params.tensors[0].offset = 2**64 - 64


def foreign_weights_file(mapping: Mapping) -> None:
    """The weights file is not named by its digest."""
    mapping.params.file_name = "../weights.bin"


def no_version(mapping: Mapping) -> None:
    """The major version is 0."""
    mapping.format_version.major = 0


def longer_feature(mapping: Mapping) -> None:
    """An unknown feature starts like a known one, and stands between two known ones."""
    mapping.required_features.extend(["quantized_v2", "multi_stream"])


def altered_digest(mapping: Mapping) -> None:
    """Only the last digit of the digest is wrong."""
    digest = mapping.params.sha256
    mapping.params.sha256 = digest[:-1] + "01"[digest[-1] == "0"]


def wrong_inline_size(mapping: Mapping) -> None:
    """The weights match their digest, and are shorter than their declared size."""
    mapping.params.size += 64


def _seal(mapping: Mapping, blob: bytes) -> None:
    mapping.params.inline_data, mapping.params.size = blob, len(blob)
    mapping.params.sha256 = hashlib.sha256(blob).hexdigest()


def param_past_the_end(mapping: Mapping) -> None:
    """The last byte of the bias lies past the end of the weights."""
    bias, blob = mapping.params.tensors[0], mapping.params.inline_data
    bias.offset = 128
    _seal(mapping, blob.ljust(128, b"\0") + blob[: 4 * bias.shape[0] - 1])


def param_end_wraps(mapping: Mapping) -> None:
    """A param's offset and size add up to 2^64."""
    mapping.params.tensors[0].shape[:] = [16]
    mapping.params.tensors[0].offset = 2**64 - 64


def param_size_wraps(mapping: Mapping) -> None:
    """A param's sizes multiply to 2^64."""
    mapping.params.tensors[1].shape[:] = [2**16] * 4


def param_beyond_32_bits(mapping: Mapping) -> None:
    """A param's offset is right only in its lower 32 bits."""
    mapping.params.tensors[0].offset += 2**32


def _move_out(mapping: Mapping, name: str = "") -> tuple[str, bytes]:
    blob = mapping.params.inline_data
    mapping.params.file_name = name or f"{mapping.params.sha256}.weights"
    return mapping.params.file_name, blob


def missing_file(mapping: Mapping) -> None:
    """The weights file is not there."""
    _move_out(mapping)


def altered_file(mapping: Mapping) -> Files:
    """One bit of the weights file's last byte differs from what the digest covers."""
    name, blob = _move_out(mapping)
    return {name: blob[:-1] + bytes([blob[-1] ^ 1])}


def short_file(mapping: Mapping) -> Files:
    """The weights file lacks its last byte."""
    name, blob = _move_out(mapping)
    return {name: blob[:-1]}


def long_file(mapping: Mapping) -> Files:
    """The weights file has one more byte after the right ones."""
    name, blob = _move_out(mapping)
    return {name: blob + b"\0"}


def file_size_too_large(mapping: Mapping) -> Files:
    """The weights file matches its digest, and is shorter than its declared size."""
    mapping.params.size += 1
    return dict([_move_out(mapping)])


def file_size_too_small(mapping: Mapping) -> Files:
    """The weights file matches its digest, and is longer than its declared size."""
    _seal(mapping, mapping.params.inline_data + bytes(10))
    mapping.params.size -= 10
    return dict([_move_out(mapping)])


def misnamed_file(mapping: Mapping) -> Files:
    """The weights file is there and sound, but is not named by its digest."""
    return dict([_move_out(mapping, "model.weights")])


DAMAGES: list[Callable[[Mapping], Files | None]] = [
    later_major,
    unknown_feature,
    altered_weights,
    cut_short,
    param_out_of_bounds,
    foreign_weights_file,
    no_version,
    longer_feature,
    altered_digest,
    wrong_inline_size,
    param_past_the_end,
    param_end_wraps,
    param_size_wraps,
    param_beyond_32_bits,
    missing_file,
    altered_file,
    short_file,
    long_file,
    file_size_too_large,
    file_size_too_small,
    misnamed_file,
]
