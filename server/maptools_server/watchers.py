"""A job that has not ended, and the calls that watch it."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import suppress

from maptools.v1.job_pb2 import JOB_STATE_QUEUED, Job, JobProgress
from maptools_server.refusals import shutting_down

_BACKLOG = 128
_SECONDS_BETWEEN_REMINDERS = 2


def has_ended(job: Job) -> bool:
    return job.WhichOneof("outcome") is not None


def copy_of(job: Job) -> Job:
    return Job.FromString(job.SerializeToString())


class LiveJob:
    """`job` is replaced, never changed, so that watchers can share it."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.attempt: asyncio.Task[Job] | None = None
        self.cancelled = False
        self._closed = False
        self._recent = deque([job], maxlen=_BACKLOG)
        self._count = 1
        self._changed = asyncio.Event()

    def publish(self, job: Job) -> None:
        self.job = job
        self._recent.append(job)
        self._count += 1
        self._wake()

    def report(self, progress: JobProgress) -> None:
        job = copy_of(self.job)
        job.progress.CopyFrom(progress)
        self.publish(job)

    def close(self) -> None:
        """Say that this server will do no more for the job."""
        self._closed = True
        self._wake()

    async def watch(self) -> AsyncIterator[Job]:
        seen = self._count - 1
        while True:
            if seen < self._count:
                unseen = min(self._count - seen, len(self._recent))
                seen = self._count - unseen + 1
                job = self._recent[-unseen]
                yield job
                if has_ended(job):
                    return
            elif self._closed:
                raise shutting_down()
            elif self.job.state != JOB_STATE_QUEUED:
                await self._changed.wait()
            else:
                changed = self._changed
                with suppress(TimeoutError):
                    async with asyncio.timeout(_SECONDS_BETWEEN_REMINDERS):
                        await changed.wait()
                if not changed.is_set():
                    yield self.job

    def _wake(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
