"""Sample inputs for calibration and evaluation: arrays, their files, or a folder of images."""

import hashlib
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from maptools.core.errors import DataError, OptionError
from maptools.core.feeds import Feeds, Frame, check_feeds
from maptools.core.files import StrPath, path_kind
from maptools.core.limits import MAX_TENSOR_ELEMENTS, check_limit
from maptools.core.npz import read_arrays
from maptools.core.tensors import Array, numpy_dtype
from maptools.v1.tensor_pb2 import TensorInfo

# A file or a folder of images, a lone array, or arrays by input name.
Samples = StrPath | Feeds

# Random calibration makes about this many values, in a number of frames between these bounds.
_RANDOM_VALUES = 2**19
_RANDOM_FRAMES = 2, 32


class ImageOptions(NamedTuple):
    """How images become inputs: (pixel - mean) / std, with pixels from 0 to 1.

    `size` is (height, width), by default the model's. `mean` and `std` have one value, or one
    for each channel.
    """

    size: tuple[int, int] | None = None
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None


_NO_OPTIONS = ImageOptions()


def read_samples(
    path: StrPath, inputs: Sequence[TensorInfo] | None = None, images: ImageOptions = _NO_OPTIONS
) -> dict[str, Array] | Array:
    """Read an .npz file, an .npy file, or a folder of images for a model with these inputs.

    A folder of folders gives the images as `x`, and as `y` the class of each: its folder's name if
    all of those are numbers, or else its folder's rank by name.
    Without `inputs`, images are float32 and channels-first, and grey only if all of them are.
    """
    if path_kind(path) == "folder":
        from maptools.core.images import read_images

        return read_images(Path(path), inputs, images.size, images.mean, images.std)
    arrays = read_arrays(path)
    if any(option is not None for option in images):
        raise OptionError(
            f"--image-size, --mean and --std are for a folder of images, and {path} holds arrays; "
            "leave them out, and store the arrays as the model takes them"
        )
    return arrays


def calibration_frames(inputs: Sequence[TensorInfo], samples: Samples | None) -> list[Frame]:
    """Return the samples as checked frames. None stands for seeded random data."""
    if samples is None:
        values = sum(math.prod(info.shape.sizes) for info in inputs)
        check_limit("the size of the model's inputs", values, MAX_TENSOR_ELEMENTS)
        count = int(np.clip(_RANDOM_VALUES // max(values, 1), *_RANDOM_FRAMES))
        generator = np.random.default_rng(0)
        return [{info.name: _noise(info, generator) for info in inputs} for _ in range(count)]
    if isinstance(samples, str | os.PathLike):
        label, arrays = f"calibration data {samples}", read_samples(samples, inputs)
        return _checked(inputs, arrays, label)
    return _checked(inputs, samples, "calibration data")


def frames_digest(frames: Sequence[Frame]) -> str:
    """Return the SHA-256 of the frames' values, whatever file or layout they came in."""
    digest = hashlib.sha256()
    for frame in frames:
        for name, array in sorted(frame.items()):
            digest.update(f"{name!r} {list(array.shape)} ".encode())
            is_text = array.dtype.kind in "OU"
            digest.update(repr(array.tolist()).encode() if is_text else array.tobytes())
    return digest.hexdigest()


def _checked(inputs: Sequence[TensorInfo], arrays: Feeds, label: str) -> list[Frame]:
    try:
        return check_feeds(inputs, arrays, samples=True)
    except DataError as error:
        raise DataError(f"{label}: {error}", "calibration") from error


def _noise(info: TensorInfo, generator: np.random.Generator) -> Array:
    dtype, shape = numpy_dtype(info.data_type), tuple(info.shape.sizes)
    if dtype.hasobject:
        raise DataError(
            f"input {info.name!r} takes text, so give --calibration X.npz", "calibration"
        )
    if dtype.kind == "f":
        return np.asarray(generator.standard_normal(shape, np.float32), dtype)
    # Bytes are usually pixels. Wider integers are often indices, for which 0 and 1 are safest.
    is_byte = dtype.kind in "iu" and dtype.itemsize == 1
    return np.asarray(generator.integers(256 if is_byte else 2, size=shape)).astype(dtype)
