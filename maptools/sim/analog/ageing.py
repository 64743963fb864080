"""The age at which a chip is simulated."""

from collections.abc import Iterator

from maptools.core.enums import enum_word
from maptools.sim.analog.devices import technology
from maptools.support.units import duration
from maptools.v1.array_pb2 import DEVICE_MODEL_IDEAL, DeviceModel
from maptools.v1.mapping_pb2 import Mapping, Warning


def age_warnings(mapping: Mapping, age: float) -> Iterator[Warning]:
    """Say so if the cells are younger than asked for, because their model goes no further."""
    device = mapping.chip.array.device
    if age and mapping.deployment.batch:
        message = "the chips are written again for each batch, so their cells never get that old"
        yield Warning(code="age_not_reached", message=message)
    if age > (oldest := technology(device).oldest_seconds):
        name = enum_word(DeviceModel.DESCRIPTOR, device.model or DEVICE_MODEL_IDEAL)
        message = (
            f"the chip's {name} devices were measured only up to an age of {duration(oldest)}, "
            "so the result is for that age"
            if oldest
            else f"the age has no effect, since ageing is not modelled for the chip's {name} "
            "devices; choose an array.device.model that ages, as the preset hermes has"
        )
        yield Warning(code="age_not_modelled", message=message)
