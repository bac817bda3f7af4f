"""Builds requests' constraints in worker processes, each under a deadline.

The front ends are Python and hold the GIL, so in this process a slow schema would stall every
stream. A pickled constraint carries its flat form, and so comes back ready to compile.

There are two lanes, so that slow schemas can't take every worker either. A build starts in the
quick lane, and must leave it after a second: for the slow lane, or else to wait for a place there.
"""

from __future__ import annotations

import asyncio
import contextlib
import hashlib
import pickle
from collections import Counter, OrderedDict

import constrain

from .errors import ApiError
from .pool import Pool
from .recipes import Recipe

QUICK_SECONDS = 1
QUICK_BUILDS = 2
SLOW_BUILDS = 2
MAX_CACHED_BYTES = 64 * 2**20  # counted as pickles
MAX_CACHED_CONSTRAINTS = 1024


class Builder:
    """Use it from one event loop."""

    def __init__(self, deadline: float) -> None:
        self._deadline = deadline
        self._pool = Pool(deadline)
        self._quick = asyncio.Semaphore(QUICK_BUILDS)
        self._slow = asyncio.Semaphore(SLOW_BUILDS)
        self._builds: dict[bytes, asyncio.Task[constrain.Constraint | ApiError]] = {}
        self._waiting: Counter[bytes] = Counter()  # requests, for each build
        self._cache: OrderedDict[bytes, tuple[constrain.Constraint, int]] = OrderedDict()
        self._cached_bytes = 0

    async def __aenter__(self) -> Builder:
        await self._pool.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._pool.close()

    async def build(self, recipe: Recipe) -> constrain.Constraint:
        """Equal recipes share one build, which stops when the last of their clients has left."""
        try:
            order = pickle.dumps(recipe)
        except RecursionError:
            raise ApiError("nested too deeply; use $ref for inner parts", recipe.param) from None
        key = hashlib.sha256(order).digest()
        if key in self._cache:
            self._cache.move_to_end(key)
            return self._cache[key][0]
        if key not in self._builds:
            self._builds[key] = asyncio.create_task(self._build(key, order, recipe.param))
        self._waiting[key] += 1
        try:
            outcome = await asyncio.shield(self._builds[key])
        finally:
            self._waiting[key] -= 1
            if not self._waiting[key]:
                del self._waiting[key]
                self._builds.pop(key).cancel()
        if isinstance(outcome, ApiError):
            raise outcome
        return outcome

    async def _build(self, key: bytes, order: bytes, param: str) -> constrain.Constraint | ApiError:
        try:
            reply = await self._ask(order)
            outcome = await asyncio.to_thread(pickle.loads, reply)
        except TimeoutError:
            limit = f"the server's limit of {self._deadline:g} s"
            outcome = f"compiling it passed {limit}; make it smaller", param
        except (EOFError, ConnectionError):
            outcome = "compiling it failed, most likely for lack of memory; make it smaller", param
        except ApiError as error:
            return error
        if not isinstance(outcome, constrain.Constraint):
            return ApiError(*outcome, code="invalid_constraint")
        self._remember(key, outcome, len(reply))
        return outcome

    async def _ask(self, order: bytes) -> bytes:
        pool = self._pool
        with contextlib.ExitStack() as stack:
            async with self._quick:
                attempt = asyncio.create_task(pool.ask(await pool.take(), order))
                stack.callback(attempt.cancel)
                await asyncio.wait([attempt], timeout=QUICK_SECONDS)
            if attempt.done():
                return attempt.result()
            if must_wait := self._slow.locked():
                attempt.cancel()
            async with self._slow:
                return await (pool.ask(await pool.take(), order) if must_wait else attempt)

    def _remember(self, key: bytes, constraint: constrain.Constraint, size: int) -> None:
        self._cache[key] = (constraint, size)
        self._cached_bytes += size
        while self._cached_bytes > MAX_CACHED_BYTES or len(self._cache) > MAX_CACHED_CONSTRAINTS:
            self._cached_bytes -= self._cache.popitem(last=False)[1][1]
