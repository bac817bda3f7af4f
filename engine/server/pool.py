"""The builder's worker processes. One more than is in use is always starting or ready."""

from __future__ import annotations

import asyncio
import contextlib
import os
import sys
import time
from asyncio.subprocess import PIPE, Process
from collections.abc import Coroutine
from typing import Any

from . import worker
from .errors import ApiError

_MAX_SPARES = 3
_RETIRE_SECONDS = 3  # A worker that was busy for this long may be holding on to gigabytes.


class Pool:
    """`take` a worker, then `ask` it once. Use it from one event loop."""

    def __init__(self, deadline: float) -> None:
        self._deadline = deadline
        self._idle: asyncio.Queue[Process | None] = asyncio.Queue()  # None: it failed to start
        self._spares = 0  # workers that are starting or idle, less the callers waiting for one
        self._processes: set[Process] = set()
        self._chores: set[asyncio.Task[None]] = set()

    async def start(self) -> None:
        """Returns once a worker is ready."""
        self._keep_a_spare()
        await asyncio.gather(*self._chores)

    async def close(self) -> None:
        for chore in self._chores:
            chore.cancel()
        await asyncio.gather(*self._chores, return_exceptions=True)
        await asyncio.gather(*map(self._end, list(self._processes)))

    async def take(self) -> Process:
        while True:
            self._spares -= 1
            self._keep_a_spare()
            try:
                process = await self._idle.get()
            except asyncio.CancelledError:
                self._spares += 1
                raise
            if process is None:
                raise ApiError("no worker process could be started; see the log", status=503)
            if process.returncode is None:
                return process
            self._later(self._end(process))

    async def ask(self, process: Process, order: bytes) -> bytes:
        """Raises TimeoutError past the deadline, and EOFError or ConnectionError if it dies."""
        assert process.stdin is not None
        started, reusable = time.monotonic(), False
        try:
            async with asyncio.timeout(self._deadline):
                process.stdin.write(worker.frame(order))
                await process.stdin.drain()
                reply = await _read_frame(process)
            reusable = time.monotonic() - started < _RETIRE_SECONDS
            return reply
        finally:
            if reusable and self._spares < _MAX_SPARES:
                self._spares += 1
                self._idle.put_nowait(process)
            else:
                self._later(self._end(process))

    def _keep_a_spare(self) -> None:
        while self._spares < 1:
            self._spares += 1
            self._later(self._start_worker())

    def _later(self, work: Coroutine[Any, Any, None]) -> None:
        chore = asyncio.create_task(work)
        self._chores.add(chore)
        chore.add_done_callback(self._chores.discard)

    async def _start_worker(self) -> None:
        command = (sys.executable, "-P", "-Wignore", "-m", worker.__name__)
        environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
        process = None
        try:
            # In a session of its own, a signal to our process group leaves it for the drain.
            process = await asyncio.create_subprocess_exec(
                *command, stdin=PIPE, stdout=PIPE, env=environment, start_new_session=True
            )
            self._processes.add(process)
            await _read_frame(process)
        except (OSError, EOFError):
            if process is not None:
                await self._end(process)
            process = None
        self._idle.put_nowait(process)

    async def _end(self, process: Process) -> None:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await process.communicate()
        self._processes.discard(process)


async def _read_frame(process: Process) -> bytes:
    assert process.stdout is not None
    size = int.from_bytes(await process.stdout.readexactly(worker.HEADER_BYTES))
    return await process.stdout.readexactly(size)
