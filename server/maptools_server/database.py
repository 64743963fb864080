"""Jobs in SQLite. Reads never wait; writes go through one thread, in order, and reach the disk."""

import asyncio
import sqlite3
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from maptools.core.errors import FileError
from maptools.v1.job_pb2 import JOB_STATE_QUEUED, JOB_STATE_RUNNING, Job

_APPLICATION_ID = int.from_bytes(b"MapT")
# Step N takes a data folder from version N to N + 1. Never change a step: add one.
_STEPS = (
    f"""
    PRAGMA application_id = {_APPLICATION_ID};
    CREATE TABLE jobs (
        number INTEGER PRIMARY KEY AUTOINCREMENT,
        id TEXT NOT NULL UNIQUE,
        spec_sha256 TEXT NOT NULL,
        state INTEGER NOT NULL,
        job BLOB NOT NULL  -- a maptools.v1.Job
    );
    CREATE INDEX jobs_by_spec ON jobs (spec_sha256);
    CREATE INDEX jobs_by_state ON jobs (state);
    CREATE TABLE specs (
        id TEXT PRIMARY KEY REFERENCES jobs (id) ON DELETE CASCADE,
        spec BLOB NOT NULL  -- a maptools.v1.JobSpec
    );
    CREATE TABLE job_blobs (
        id TEXT NOT NULL REFERENCES jobs (id) ON DELETE CASCADE,
        sha256 TEXT NOT NULL,
        PRIMARY KEY (id, sha256)
    );
    """,
)


class Database:
    def __init__(self, path: Path) -> None:
        try:
            self._writer = sqlite3.connect(path, check_same_thread=False)
            _upgrade(self._writer, path)
            self._reader = sqlite3.connect(path)
        except sqlite3.Error as error:
            raise FileError(f"cannot open {path}: {error}", "data") from error
        self._thread = ThreadPoolExecutor(1)

    def close(self) -> None:
        self._thread.shutdown()
        self._reader.close()
        self._writer.close()

    def job(self, job_id: str) -> Job | None:
        return next(iter(self._jobs("id = ?", job_id)), None)

    def latest_with_spec(self, spec_sha256: str) -> Job | None:
        found = self._jobs("spec_sha256 = ? ORDER BY number DESC LIMIT 1", spec_sha256)
        return next(iter(found), None)

    def unfinished(self) -> list[Job]:
        return self._jobs("state IN (?, ?) ORDER BY number", JOB_STATE_QUEUED, JOB_STATE_RUNNING)

    def page(self, before: int, state: int, count: int) -> list[tuple[int, Job]]:
        """Return jobs with their numbers, newest first. State 0 stands for all."""
        rows = self._reader.execute(
            f"SELECT number, job FROM jobs WHERE number < ? AND {'state = ?' if state else '? = 0'}"
            " ORDER BY number DESC LIMIT ?",
            (before, state, count),
        )
        return [(number, Job.FromString(data)) for number, data in rows]

    def spec(self, job_id: str) -> bytes:
        rows = self._reader.execute("SELECT spec FROM specs WHERE id = ?", (job_id,)).fetchall()
        return bytes(rows[0][0])

    def _jobs(self, condition: str, *values: object) -> list[Job]:
        rows = self._reader.execute(f"SELECT job FROM jobs WHERE {condition}", values)
        return [Job.FromString(data) for (data,) in rows]

    async def insert(self, job: Job, spec: bytes, spec_sha256: str, blobs: Iterable[str]) -> None:
        row = (job.id, spec_sha256, job.state, job.SerializeToString())
        await self._write(
            ("INSERT INTO jobs (id, spec_sha256, state, job) VALUES (?, ?, ?, ?)", row),
            ("INSERT INTO specs VALUES (?, ?)", (job.id, spec)),
            *_naming(job, blobs),
        )

    async def update(self, job: Job, blobs: Iterable[str] = ()) -> None:
        row = (job.state, job.SerializeToString(), job.id)
        await self._write(
            ("UPDATE jobs SET state = ?, job = ? WHERE id = ?", row), *_naming(job, blobs)
        )

    async def delete(self, job_id: str) -> None:
        await self._write(("DELETE FROM jobs WHERE id = ?", (job_id,)))

    async def used_blobs(self) -> set[str]:
        query = "SELECT DISTINCT sha256 FROM job_blobs"
        return set(await self._in_order(lambda: [row[0] for row in self._writer.execute(query)]))

    async def _write(self, *statements: tuple[str, tuple[object, ...]]) -> None:
        def commit() -> None:
            with self._writer:
                for statement in statements:
                    self._writer.execute(*statement)

        await self._in_order(commit)

    async def _in_order(self, work: Callable[[], Any]) -> Any:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work)


def _naming(job: Job, blobs: Iterable[str]) -> list[tuple[str, tuple[object, ...]]]:
    return [("INSERT OR IGNORE INTO job_blobs VALUES (?, ?)", (job.id, blob)) for blob in blobs]


def _upgrade(connection: sqlite3.Connection, path: Path) -> None:
    [(version,)] = connection.execute("PRAGMA user_version")
    [(application,)] = connection.execute("PRAGMA application_id")
    [(tables,)] = connection.execute("SELECT count(*) FROM sqlite_master")
    if tables and application != _APPLICATION_ID:
        raise FileError(f"{path} is not a Maptools database; give --data another folder", "data")
    if version > len(_STEPS):
        raise FileError(
            f"{path.parent} has data of version {version}, and this release reads up to version "
            f"{len(_STEPS)}; upgrade Maptools",
            "data",
        )
    connection.executescript(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON;"
    )
    for number, step in enumerate(_STEPS[version:], version + 1):
        connection.executescript(f"BEGIN; {step} PRAGMA user_version = {number}; COMMIT;")
