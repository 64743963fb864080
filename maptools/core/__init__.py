"""The types that every stage shares. The schemas in proto/maptools/v1 define them."""

from maptools.core.artifact import Artifact, load
from maptools.core.chip import load_chip, preset_names
from maptools.core.config_dicts import from_dict, to_dict
from maptools.core.enums import DLEMethod, DREMethod, NNModelArch
from maptools.core.geometry import ArbitaryEdge, ArbitraryEdge, LogicalTile, MeshEdge, PhysicalTile
from maptools.core.graphs import ACG, CTG, DeviceGraph, HostGraph, OperatorGraph, OriginGraph
from maptools.core.params import ModelParams
from maptools.v1.chip_pb2 import Chip
from maptools.v1.mapping_pb2 import Mapping
from maptools.v1.operator_pb2 import OperatorConfig
from maptools.v1.quant_pb2 import OperatorQuantConfig, TileQuantConfig
from maptools.v1.tile_pb2 import InputChannelConfig, OutputChannelConfig, TileConfig

__all__ = [
    "ACG",
    "CTG",
    "ArbitaryEdge",
    "ArbitraryEdge",
    "Artifact",
    "Chip",
    "DLEMethod",
    "DREMethod",
    "DeviceGraph",
    "HostGraph",
    "InputChannelConfig",
    "LogicalTile",
    "Mapping",
    "MeshEdge",
    "ModelParams",
    "NNModelArch",
    "OperatorConfig",
    "OperatorGraph",
    "OperatorQuantConfig",
    "OriginGraph",
    "OutputChannelConfig",
    "PhysicalTile",
    "TileConfig",
    "TileQuantConfig",
    "from_dict",
    "load",
    "load_chip",
    "preset_names",
    "to_dict",
]
