"""Work on finished artifacts, for the day that the chip arrives."""

from maptools.bringup.difference import diff
from maptools.bringup.relocation import relocate
from maptools.bringup.stripping import strip

__all__ = ["diff", "relocate", "strip"]
