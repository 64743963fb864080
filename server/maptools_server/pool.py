"""Worker processes as the server sees them: started on demand, reused, watched and killed."""

import asyncio
import json
import mmap
import os
import signal
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from google.rpc import code_pb2

from maptools.v1.job_pb2 import JobError, JobProgress
from maptools_server.frames import HEADER, Kind, Task, frame
from maptools_server.refusals import Refusal

_MEMORY_CHECK_SECONDS = 0.05
# A worker that holds more than this after a task, or half its limit, makes way for a fresh one.
_IDLE_BYTES = 512 * 2**20


class Worker:
    """One process at a time. Memory is measured, not capped: a cap on address space breaks
    onnxruntime, BLAS and numba, which reserve far more than they touch."""

    def __init__(self, role: str, memory_bytes: int, seconds: float) -> None:
        self._role, self._memory_bytes, self._seconds = role, memory_bytes, seconds
        self._process: asyncio.subprocess.Process | None = None

    async def perform(
        self, task: Task, request: bytes, report: Callable[[JobProgress], None] = lambda _: None
    ) -> bytes:
        """Return the task's result. When this ends in any way, so has the work."""
        process = await self._started()
        talk = asyncio.create_task(_talk(process, task, request, report))
        reusable = False
        try:
            async with asyncio.timeout(self._seconds):
                while not (await asyncio.wait([talk], timeout=_MEMORY_CHECK_SECONDS))[0]:
                    if _resident_bytes(process.pid) > self._memory_bytes:
                        raise Refusal(
                            "MEMORY_LIMIT",
                            f"the work needs more than the server's limit of "
                            f"{self._memory_bytes // 2**20:,} MiB of memory; "
                            "ask for a higher --worker-memory, or work locally",
                        )
                kind, answer = talk.result()
            error = JobError.FromString(answer) if kind == Kind.ERROR else None
            is_small = _resident_bytes(process.pid) <= min(_IDLE_BYTES, self._memory_bytes // 2)
            reusable = is_small and not (error and error.code == code_pb2.INTERNAL)
        except TimeoutError:
            raise Refusal(
                "TIME_LIMIT",
                f"the work takes longer than the server's limit of {self._seconds:g} seconds; "
                "ask for a higher limit, or work locally",
            ) from None
        finally:
            talk.cancel()
            if not reusable:
                await self.stop()
        if error:
            raise Refusal.of(error)
        return answer

    async def stop(self) -> None:
        process, self._process = self._process, None
        if process is not None and process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            # wait() alone would hang on an answer that nobody reads.
            await process.communicate()

    async def _started(self) -> asyncio.subprocess.Process:
        if self._process is None or self._process.returncode is not None:
            self._process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", "maptools_server.worker", str(os.getpid())),
                self._role,  # for whoever reads the list of processes
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                # Ctrl-C at the server's terminal is for the server alone.
                process_group=0,
            )
        return self._process


async def _talk(
    process: asyncio.subprocess.Process,
    task: Task,
    request: bytes,
    report: Callable[[JobProgress], None],
) -> tuple[int, bytes]:
    assert process.stdin
    assert process.stdout
    try:
        process.stdin.write(frame(Kind.TASK, json.dumps(task).encode()))
        process.stdin.write(frame(Kind.REQUEST, request))
        while True:
            kind, size = HEADER.unpack(await process.stdout.readexactly(HEADER.size))
            data = await process.stdout.readexactly(size)
            if kind != Kind.PROGRESS:
                return kind, data
            report(JobProgress.FromString(data))
    except (asyncio.IncompleteReadError, ConnectionError):
        status = await process.wait()
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        raise Refusal(
            "WORKER_CRASHED", f"the server's worker died ({cause}); see the server's log"
        ) from None


def _resident_bytes(pid: int) -> int:
    """Leave out the pages of files, such as mapped weights, which the system can drop."""
    try:
        _, resident, of_files, *_ = Path(f"/proc/{pid}/statm").read_text().split()
    except (OSError, ValueError):
        return 0
    return (int(resident) - int(of_files)) * mmap.PAGESIZE


class Pool:
    """Lends workers in the order of asking, and the one that worked last first."""

    def __init__(self, role: str, size: int, memory_bytes: int, seconds: float) -> None:
        self._workers = [Worker(role, memory_bytes, seconds) for _ in range(size)]
        self._idle = list(self._workers)
        self._free = asyncio.Semaphore(size)

    @asynccontextmanager
    async def lend(self) -> AsyncIterator[Worker]:
        async with self._free:
            worker = self._idle.pop()
            try:
                yield worker
            finally:
                self._idle.append(worker)

    async def stop(self) -> None:
        for worker in self._workers:
            await worker.stop()
