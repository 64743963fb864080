"""Files for bringing up a chip: memory images, a C header, golden streams and a packet trace."""

from maptools.export.runner import export

__all__ = ["export"]
