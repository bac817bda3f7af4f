"""Compiles requests' constraints, and parses large bodies, in worker processes under a deadline.

The front ends are Python and hold the GIL, so in this process a slow schema would stall every
stream. A pickled constraint carries its IR, so the server does not run the front end again.

There are two pools, so that slow schemas can't take every worker either. A job gets half a second
in the quick pool, and then starts again in the slow one. A slow worker yields the CPU to the
engine, and exits after each job, which gives back the gigabytes that it may hold.
"""

from __future__ import annotations

import asyncio
import hashlib
import logging
import pickle
from collections import Counter
from collections.abc import Callable
from typing import Any, TypeVar

import cachetools
import pebble

import constrain

from .constraint_specs import CompileJob
from .errors import ApiError
from .pool import WorkerPool

QUICK_SECONDS = 0.5
QUICK_WORKERS = 2  # Three times as many where they are forks, which share their memory.
SLOW_WORKERS = 2
# On a core that the engine wants too, these leave a job a seventh and a tenth of the time.
QUICK_NICENESS, SLOW_NICENESS = 8, 10
MAX_CACHED_BYTES = 64 * 2**20  # counted as pickles
MAX_CACHED_CONSTRAINTS = 1024

_T = TypeVar("_T")
_log = logging.getLogger(__name__)


class ConstraintCompiler:
    """Use it from one event loop."""

    def __init__(self, deadline: float, *, forks: bool = False) -> None:
        """`forks` says that `worker.start_fork_server` has been called."""
        self.slow_jobs = 0
        self._deadline = deadline
        workers = QUICK_WORKERS * (3 if forks else 1)
        self._quick = WorkerPool(workers, reuse=True, forks=forks, niceness=QUICK_NICENESS)
        self._slow = WorkerPool(SLOW_WORKERS, reuse=False, forks=forks, niceness=SLOW_NICENESS)
        self._tasks: dict[bytes, asyncio.Task[constrain.Constraint | ApiError]] = {}
        self._waiting: Counter[bytes] = Counter()  # requests, for each task
        # Each entry counts for at least its share of the bytes, which bounds their number too.
        share = MAX_CACHED_BYTES // MAX_CACHED_CONSTRAINTS
        self._cache: cachetools.LRUCache[bytes, tuple[constrain.Constraint, int]] = (
            cachetools.LRUCache(MAX_CACHED_BYTES, lambda entry: max(entry[1], share))
        )

    async def __aenter__(self) -> ConstraintCompiler:
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.gather(self._quick.close(), self._slow.close())

    async def parse(self, call: Callable[[], _T]) -> _T:
        outcome: _T = (await self._run(pickle.dumps(call), "reading the body"))[0]
        return outcome

    async def compile(self, job: CompileJob) -> constrain.Constraint:
        """Equal jobs share one task, which stops when the last of their clients has left."""
        key = hashlib.sha256(job.call).digest()
        if key in self._cache:
            return self._cache[key][0]
        if key not in self._tasks:
            self._tasks[key] = asyncio.create_task(self._compile(key, job))
        self._waiting[key] += 1
        try:
            outcome = await asyncio.shield(self._tasks[key])
        finally:
            self._waiting[key] -= 1
            if not self._waiting[key]:
                del self._waiting[key]
                self._tasks.pop(key).cancel()
        if isinstance(outcome, ApiError):
            raise outcome
        return outcome

    async def _compile(self, key: bytes, job: CompileJob) -> constrain.Constraint | ApiError:
        constraint: constrain.Constraint
        try:
            constraint, size = await self._run(job.call, "compiling it", job.param)
        except ApiError as error:
            return error
        if size <= MAX_CACHED_BYTES:
            self._cache[key] = (constraint, size)
        return constraint

    async def _run(self, call: bytes, doing: str, param: str | None = None) -> tuple[Any, int]:
        """The call's value, and its size as a pickle."""
        try:
            reply = await self._dispatch(call)
            outcome = await asyncio.to_thread(pickle.loads, reply)
        except TimeoutError:
            outcome = f"passed the server's limit of {self._deadline:g} s; make it smaller"
        except pebble.ProcessExpired as error:
            _log.error("worker %s died in a job, with status %s", error.pid, error.exitcode)
            outcome = "failed, most likely for lack of memory; make it smaller"
        if isinstance(outcome, str):
            raise ApiError(f"{doing} {outcome}", param, code=param and "invalid_constraint")
        if isinstance(outcome, ApiError):
            raise outcome
        return outcome, len(reply)

    async def _dispatch(self, call: bytes) -> bytes:
        try:
            return await self._quick.run(call, min(QUICK_SECONDS, self._deadline))
        except TimeoutError:
            if self._deadline <= QUICK_SECONDS:
                raise
            self.slow_jobs += 1
            _log.warning("a job took over %g s, and starts again in the slow pool", QUICK_SECONDS)
        return await self._slow.run(call, self._deadline)
