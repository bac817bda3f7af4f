"""One request's work in the engine, as pieces that arrive on the event loop.

A streamed choice comes in many pieces and any other in one, so both are shaped by the same code.
"""

from __future__ import annotations

import asyncio
import contextlib
import functools
import re
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import constrain

from .. import Candidate, Delta, GenerationError, Result, Settings, TokenLogprob
from .errors import ApiError

if TYPE_CHECKING:
    from .. import Engine


@dataclass(frozen=True)
class Piece:
    index: int
    """Of its choice: the prompt's number times `n`, plus the candidate's."""
    text: str
    logprobs: list[TokenLogprob]
    finish_reason: str | None
    """As OpenAI has it. A text that the budget shortened is valid, but not the whole answer."""


@contextlib.contextmanager
def naming(params: dict[str, str]) -> Iterator[None]:
    """Gives the engine's refusals, which open with a field's name, the request's name for it."""
    try:
        yield
    except constrain.ConstraintError as error:
        message = str(error).replace("set budget=False, or ", "")  # A client can't.
        field = re.split(": |=", message)[0]
        if field in params or field in Settings.__slots__:
            why = message.removeprefix(f"{field}: ")
            raise ApiError(why, params.get(field, field)) from None
        raise ApiError(message, params.get("")) from None
    except GenerationError as error:
        raise ApiError(str(error), status=422, code="generation_failed") from None


class Generation:
    """Call `start`, read `pieces`, and always `cancel`."""

    def __init__(
        self, engine: Engine, prompts: list[list[int]], settings: Settings, params: dict[str, str]
    ) -> None:
        self.prompts = prompts
        self.results: dict[int, Result] = {}
        self._engine, self._settings, self._params = engine, settings, params
        self._futures: list[Future[Result]] = []
        self._events: asyncio.Queue[Piece | int] = asyncio.Queue()  # An int: that prompt is done.
        self._loop = asyncio.get_running_loop()
        self._live = False

    async def start(self, *, live: bool) -> None:
        self._live = live
        for number, prompt in enumerate(self.prompts):
            on_delta = functools.partial(self._on_delta, number) if live else None
            with naming(self._params):
                future = self._engine.submit(prompt, self._settings, on_delta=on_delta)
            self._futures.append(future)
            future.add_done_callback(functools.partial(self._on_done, number))
            await asyncio.sleep(0)

    async def pieces(self) -> AsyncIterator[Piece]:
        while len(self.results) < len(self.prompts):
            event = await self._events.get()
            if isinstance(event, Piece):
                yield event
                continue
            if self._futures[event].cancelled():
                raise ApiError("the server is shutting down", status=503)
            with naming(self._params):
                result = self.results[event] = self._futures[event].result()
            if not self._live:
                for candidate in result.candidates:
                    yield self._piece(event, candidate)

    def cancel(self) -> None:
        for future in self._futures:
            future.cancel()

    def usage(self) -> dict[str, Any]:
        results = self.results.values()
        read = sum(map(len, self.prompts))
        written = sum(len(each.token_ids) for result in results for each in result.candidates)
        return {
            "prompt_tokens": read,
            "completion_tokens": written,
            "total_tokens": read + written,
            "prompt_tokens_details": {"cached_tokens": sum(r.cached_tokens for r in results)},
        }

    def _piece(self, number: int, part: Candidate | Delta) -> Piece:
        reason = "length" if part.finish_reason == "budget" else part.finish_reason
        return Piece(number * self._settings.n + part.index, part.text, part.logprobs or [], reason)

    def _on_delta(self, number: int, delta: Delta) -> None:
        self._post(self._piece(number, delta))

    def _on_done(self, number: int, future: Future[Result]) -> None:
        self._post(number)

    def _post(self, event: Piece | int) -> None:
        """Runs on the engine's thread, which may outlive the loop."""
        with contextlib.suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._events.put_nowait, event)
