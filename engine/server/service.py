"""From a request's body to a reply: read it, build its constraint, encode it, set it running."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING

from .. import Settings
from .builder import Builder
from .chat import ChatChoice
from .completions import CompletionChoice, Echo, prompts_of
from .conversation import encode_chat, has_native_tools
from .errors import ApiError
from .formats import answer_format, chat_recipe
from .generation import Generation, naming
from .recipes import Calls, Recipe
from .reply import Reply
from .requests import ChatRequest, CompletionRequest, Request, read_request
from .tool_calls import CallReader

if TYPE_CHECKING:
    from .. import Engine


class Service:
    def __init__(self, engine: Engine, builder: Builder, *, name: str, max_tokens: int) -> None:
        self._engine, self._builder = engine, builder
        self._name, self._max_tokens = name, max_tokens
        self._native_tools = has_native_tools(engine)
        self._end_tokens = frozenset(engine.vocabulary.eos_token_ids)

    def require_model(self, name: str) -> None:
        if name != self._name:
            message = f"this server has {self._name!r}, not {name!r}"
            raise ApiError(message, "model", status=404, code="model_not_found")

    async def chat(self, body: bytes) -> Reply:
        request = await asyncio.to_thread(read_request, ChatRequest, body)
        self._check(request)
        if request.top_logprobs is not None and not request.logprobs:
            raise ApiError("this needs `logprobs` to be true", "top_logprobs")
        params = {"prompt": "messages", "messages": "messages", "tools": "tools"}
        if request.max_completion_tokens is not None:
            if request.max_tokens not in (None, request.max_completion_tokens):
                raise ApiError("give this or `max_completion_tokens`, not both", "max_tokens")
            request.max_tokens = request.max_completion_tokens
            params["max_tokens"] = "max_completion_tokens"
        if request.max_tokens == 0:
            raise ApiError("must be at least 1", "max_tokens")
        recipe = chat_recipe(request, self._engine.vocabulary.special_tokens)
        with naming(params | {"": "messages"}):
            prompt = await asyncio.to_thread(
                encode_chat, self._engine, request, native_tools=self._native_tools
            )
        settings = self._settings(request)
        settings.logprobs = (request.top_logprobs or 0) if request.logprobs else None
        generation = await self._prepare(request, [prompt], settings, recipe, params)

        def choice(index: int) -> ChatChoice:
            reader = None
            if isinstance(recipe, Calls):
                reader = CallReader(free_text=not recipe.required and recipe.answer is None)
            return ChatChoice(reader, logprobs=request.logprobs, end_tokens=self._end_tokens)

        return Reply(request, generation, choice, live=request.stream)

    async def complete(self, body: bytes) -> Reply:
        request = await asyncio.to_thread(read_request, CompletionRequest, body)
        self._check(request)
        recipe = answer_format(request)
        given = await asyncio.to_thread(prompts_of, request)
        params = {"prompt": "prompt"}
        with naming(params | {"": "prompt"}):
            prompts = await asyncio.to_thread(lambda: [self._engine.encode(p) for p in given])
        settings = self._settings(request)
        settings.logprobs = request.logprobs
        settings.prompt_logprobs = request.logprobs if request.echo else None
        generation = await self._prepare(request, prompts, settings, recipe, params)

        def echo(number: int) -> Echo:
            text, ids = given[number], prompts[number]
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
        scores_prompt = settings.prompt_logprobs is not None
        live = request.stream and not scores_prompt and settings.max_tokens > 0
        return Reply(request, generation, choice, live=live)

    def _check(self, request: Request) -> None:
        self.require_model(request.model)
        if request.stream_options is not None and not request.stream:
            raise ApiError("this needs `stream` to be true", "stream_options")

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
        self,
        request: Request,
        prompts: list[list[int]],
        settings: Settings,
        recipe: Recipe | None,
        params: dict[str, str],
    ) -> Generation:
        longest, context = max(map(len, prompts)), self._engine.context_length
        if longest + (1 if request.max_tokens is None else request.max_tokens) > context:
            raise ApiError(
                f"the model's context is {context} tokens, and the prompt takes {longest}",
                params["prompt"] if longest >= context else params.get("max_tokens", "max_tokens"),
                code="context_length_exceeded",
            )
        with naming(params):
            settings = settings.checked()  # before a worker's time is spent
        if recipe is not None:
            settings.logits_processor = await self._builder.build(recipe)
            params = params | {"": recipe.param, "logits_processor": recipe.param}
        return Generation(self._engine, prompts, settings, params)
