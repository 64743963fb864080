"""Compiling and simulating on a maptools-server."""

from maptools.client.client import Client
from maptools.client.errors import ServiceError

__all__ = ["Client", "ServiceError"]
