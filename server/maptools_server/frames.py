"""What the server and a worker say to each other over a pair of pipes.

The server sends TASK, then REQUEST. The worker answers with any number of PROGRESS, and then
with RESULT or ERROR.
"""

import struct
from enum import IntEnum
from typing import NamedTuple

HEADER = struct.Struct("<BI")
# A job's new blobs are left in this part of its folder, each named by its digest.
OUTPUTS = "outputs"


class Kind(IntEnum):
    TASK = 1  # a Task, as a JSON list
    REQUEST = 2  # a JobSpec, or the request of the method
    PROGRESS = 3  # a JobProgress
    RESULT = 4  # a Job with only its outcome, or the response of the method
    ERROR = 5  # a JobError


class Task(NamedTuple):
    method: str
    blobs: str
    folder: str
    max_tiles: int


def frame(kind: Kind, data: bytes) -> bytes:
    return HEADER.pack(kind, len(data)) + data
