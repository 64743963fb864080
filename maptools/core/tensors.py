"""Tensor types of the schema in numpy's terms."""

from typing import Any

import numpy as np
import numpy.typing as npt

from maptools.core.enums import enum_words
from maptools.core.errors import ArtifactError
from maptools.v1.tensor_pb2 import DataType, TensorInfo, TensorShape

Array = npt.NDArray[Any]

_DTYPES: dict[int, np.dtype[Any]] = {
    number: np.dtype(object if word == "string" else word).newbyteorder("<")
    for number, word in enum_words(DataType.DESCRIPTOR).items()
}
_DATA_TYPES = {dtype: DataType.ValueType(number) for number, dtype in _DTYPES.items()}


def numpy_dtype(data_type: int) -> np.dtype[Any]:
    if data_type not in _DTYPES:
        raise ArtifactError(f"unknown data type number {data_type}")
    return _DTYPES[data_type]


def data_type_of(dtype: np.dtype[Any]) -> DataType.ValueType:
    data_type = _DATA_TYPES.get(dtype.newbyteorder("<"))
    if data_type is None:
        raise ArtifactError(f"an artifact cannot hold values of type {dtype}")
    return data_type


def tensor_info(name: str, array: Array) -> TensorInfo:
    shape = TensorShape(sizes=array.shape)
    return TensorInfo(name=name, data_type=data_type_of(array.dtype), shape=shape)


def static_shape(info: TensorInfo) -> tuple[int, ...] | None:
    """Return the tensor's shape, or None if part of it is known only when running."""
    sizes = tuple(info.shape.sizes)
    return sizes if info.HasField("shape") and all(size >= 0 for size in sizes) else None
