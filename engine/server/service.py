"""From a request's body to a reply: read it, encode it, build its constraint, set it running."""

from __future__ import annotations

import asyncio
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from .. import Settings
from .builder import Builder
from .chat import ChatChoice
from .completions import CompletionChoice, Echo
from .conversation import has_native_tools
from .encoding import encode, too_long
from .generation import Generation, naming
from .reading import Reader, Reading
from .reply import Reply
from .requests import Request
from .tool_calls import CALL_END, CALL_START, CallReader

if TYPE_CHECKING:
    from .. import Engine

SMALL_BODY_BYTES = 2**15  # Reading this much holds the GIL for a few milliseconds.

_T = TypeVar("_T")


class Service:
    def __init__(self, engine: Engine, builder: Builder, *, name: str, max_tokens: int) -> None:
        self._engine, self._builder, self._max_tokens = engine, builder, max_tokens
        self._end_tokens = frozenset(engine.vocabulary.eos_token_ids)
        markers = (m for m in (CALL_START, CALL_END) if m in engine.vocabulary.special_tokens)
        self.reader = Reader(name, has_native_tools(engine), tuple(markers))

    async def chat(self, body: bytes) -> Reply:
        reading = await self._read(self.reader.chat, body)
        request = reading.request
        params = {"prompt": "messages", "messages": "messages", "tools": "tools"}
        if request.max_completion_tokens is not None:
            params["max_tokens"] = "max_completion_tokens"
        settings = self._settings(request)
        settings.logprobs = (request.top_logprobs or 0) if request.logprobs else None
        generation = await self._prepare(reading, settings, params)

        def choice(index: int) -> ChatChoice:
            calls = CallReader(free_text=reading.may_talk) if reading.may_call else None
            return ChatChoice(calls, logprobs=request.logprobs, end_tokens=self._end_tokens)

        return Reply(request, generation, choice, live=request.stream)

    async def complete(self, body: bytes) -> Reply:
        reading = await self._read(self.reader.completion, body)
        request = reading.request
        settings = self._settings(request)
        settings.logprobs = request.logprobs
        settings.prompt_logprobs = request.logprobs if request.echo else None
        scores_prompt = settings.prompt_logprobs is not None
        generation = await self._prepare(reading, settings, {"prompt": "prompt"})

        def echo(number: int) -> Echo:
            text, ids = reading.prompts[number], generation.prompts[number]
            if not isinstance(text, str):
                text = self._engine.vocabulary.decode(ids).decode(errors="replace")
            scored = generation.results[number].prompt_logprobs if scores_prompt else None
            return Echo(
                text, self._engine.describe_token(ids[0])[1], [t for t in scored or () if t]
            )

        def choice(index: int) -> CompletionChoice:
            return CompletionChoice(
                echo(index // request.n) if request.echo else None,
                logprobs=request.logprobs is not None,
                end_tokens=self._end_tokens,
            )

        # A prompt's logprobs come with the result, and must be sent before anything else.
        live = request.stream and not scores_prompt and settings.max_tokens > 0
        return Reply(request, generation, choice, live=live)

    async def _read(self, read: Callable[[bytes], _T], body: bytes) -> _T:
        if len(body) <= SMALL_BODY_BYTES:
            return read(body)
        return await self._builder.read(functools.partial(read, body))

    def _settings(self, request: Request) -> Settings:
        return Settings(
            max_tokens=self._max_tokens if request.max_tokens is None else request.max_tokens,
            n=request.n,
            seed=request.seed,
            temperature=request.temperature if request.top_p else 0,  # Both leave one token.
            top_p=request.top_p or 1,
            top_k=max(request.top_k, 0),
            min_p=request.min_p,
            repetition_penalty=request.repetition_penalty,
            presence_penalty=request.presence_penalty,
            frequency_penalty=request.frequency_penalty,
            logit_bias={int(token): bias for token, bias in request.logit_bias.items()},
            stop=request.stop,
            stop_token_ids=request.stop_token_ids,
            ignore_eos=request.ignore_eos,
        )

    async def _prepare(
        self, reading: Reading[Any], settings: Settings, params: dict[str, str]
    ) -> Generation:
        """`params` has the request's names for the engine's fields."""
        engine, asked = self._engine, reading.request.max_tokens
        with naming(params | {"": params["prompt"]}):
            settings = settings.checked()
            prompts = await asyncio.to_thread(lambda: [encode(engine, p) for p in reading.prompts])
        longest = max(map(len, prompts))
        if longest + (1 if asked is None else asked) > engine.context_length:
            field = "prompt" if longest >= engine.context_length else "max_tokens"
            raise too_long(engine, str(longest), params.get(field, field))
        if (order := reading.order) is not None:
            settings.logits_processor = await self._builder.build(order)
            params = params | {"": order.param, "logits_processor": order.param}
        return Generation(engine, prompts, settings, params)
