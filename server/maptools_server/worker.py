"""A worker process: it does one task after another, until its server ends it or dies."""

import ctypes
import gc
import json
import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from maptools.v1.job_pb2 import JobProgress
from maptools_server.frames import HEADER, Kind, Task, frame
from maptools_server.refusals import shortened
from maptools_server.staging import Workspace
from maptools_server.tasks import perform

_PR_SET_PDEATHSIG = 1
_NICENESS = 5
_SECONDS_BETWEEN_REPORTS = 0.1


class _Replies:
    def __init__(self, pipe: BinaryIO) -> None:
        self._pipe = pipe
        self._task, self._due = "", 0.0

    def send(self, kind: Kind, data: bytes) -> None:
        self._pipe.write(frame(kind, data))
        self._pipe.flush()

    def progress(self, task: str, done: int, total: int) -> None:
        now = time.monotonic()
        if task != self._task or done in (0, total) or now >= self._due:
            self._task, self._due = task, now + _SECONDS_BETWEEN_REPORTS
            report = JobProgress(task=shortened(task, 200), done=done, total=total)
            self.send(Kind.PROGRESS, report.SerializeToString())


def _serve_under(server: int) -> None:
    """Die with the server, and yield to it for the processor and for memory."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != server:
        sys.exit()
    # A service manager signals the whole group, and the server wants to drain.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    os.nice(_NICENESS)
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


def _receive(pipe: BinaryIO) -> bytes:
    header = pipe.read(HEADER.size)
    if len(header) < HEADER.size:
        sys.exit()
    return pipe.read(HEADER.unpack(header)[1])


def main() -> None:
    _serve_under(int(sys.argv[1]))
    # What a library prints must not get between the frames.
    replies = _Replies(os.fdopen(os.dup(1), "wb"))
    os.dup2(2, 1)
    while True:
        task = Task(*json.loads(_receive(sys.stdin.buffer)))
        request = _receive(sys.stdin.buffer)
        workspace = Workspace(task, replies.progress)
        try:
            kind, answer = Kind.RESULT, perform(task.method, request, workspace)
        except Exception as error:
            kind, answer = Kind.ERROR, workspace.explain(error).SerializeToString()
        # The next task is not to pay for this one's weights. What is left is mostly modules.
        gc.collect()
        gc.freeze()
        replies.send(kind, answer)


if __name__ == "__main__":
    main()
