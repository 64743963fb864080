"""The quantize stage: from a float DeviceGraph and sample inputs to integer arithmetic."""

from maptools.quant.stage import Quantized, quantize

__all__ = ["Quantized", "quantize"]
