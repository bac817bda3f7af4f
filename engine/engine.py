"""The engine as its users see it. Every call checks its arguments, and posts a request."""

from __future__ import annotations

import asyncio
import functools
import os
import queue
import weakref
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, Literal, Self, TypeVar, overload

import constrain

from .assembly import assemble
from .extraction.examples import MAX_EXAMPLES
from .extraction.extractor import Extractor, checked_texts
from .extraction.results import Extraction
from .inputs.prompts import Prompt
from .models.light_tokenizer import LightTokenizer
from .requests.futures import Start, await_all, finished, gather, take, wait_for_all
from .requests.generation import Generation
from .requests.request import Request
from .requests.scoring import shares
from .requests.validation import for_each, listed
from .results import Delta, Result, Stats
from .settings import DEFAULT_RETRIES, Settings

_T = TypeVar("_T")


class Engine:
    """A causal language model, with a thread that batches the requests of all callers.

    `model` and `draft_model` are each a Hugging Face name, a folder, a transformers model or a GGUF
    file. `gpu_layers` of a GGUF model run on the GPU; by default, all.
    `kv_cache_bytes` is by default 4 GB of main memory, taken as needed, or most of a GPU's free
    memory. One pass holds at most `max_sequences` sequences and `max_batch_tokens` tokens, drafts
    included. `revision` and the three options after it go to transformers' `from_pretrained`.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | Any,
        *,
        tokenizer: Any = None,
        device: Any = None,
        dtype: Any = None,
        draft_model: str | os.PathLike[str] | Any = None,
        kv_cache_bytes: int | None = None,
        max_sequences: int = 64,
        max_batch_tokens: int = 512,
        gpu_layers: int | None = None,
        revision: str | None = None,
        trust_remote_code: bool = False,
        quantization_config: Any = None,
        device_map: Any = None,
    ) -> None:
        self._validator, self._loop = assemble(
            model,
            tokenizer=tokenizer,
            device=device,
            dtype=dtype,
            draft_model=draft_model,
            kv_cache_bytes=kv_cache_bytes,
            max_sequences=max_sequences,
            max_batch_tokens=max_batch_tokens,
            gpu_layers=gpu_layers,
            revision=revision,
            trust_remote_code=trust_remote_code,
            quantization_config=quantization_config,
            device_map=device_map,
        )
        self._input_processor = self._validator.input_processor
        self._close = weakref.finalize(self, self._loop.close)

    @property
    def tokenizer(self) -> Any:
        own = self._input_processor.tokenizer
        return own.real() if isinstance(own, LightTokenizer) else own

    @property
    def vocabulary(self) -> constrain.Vocabulary:
        return self._input_processor.vocabulary

    @property
    def context_length(self) -> int:
        """The most tokens of a prompt and its text together."""
        return self._validator.context_length

    @property
    def sampling_defaults(self) -> dict[str, Any]:
        """The fields of `Settings` that the model's makers recommend. The server uses them."""
        return dict(self._validator.sampling_defaults)

    @property
    def has_chat_template(self) -> bool:
        return self._input_processor.has_chat_template

    @property
    def template_takes_tools(self) -> bool:
        return self._input_processor.template_takes_tools

    def encode(
        self, prompt: Prompt, *, tools: Any = None, template_kwargs: Mapping[str, Any] | None = None
    ) -> list[int]:
        """The prompt's token ids, for a raw text, token ids or chat messages.

        `template_kwargs` are as in `apply_chat_template`, such as `{"enable_thinking": False}`.
        """
        return self._input_processor.encode(prompt, tools, template_kwargs=template_kwargs)

    def describe_token(self, token: int) -> tuple[str, bytes]:
        """Its text and bytes, as logprobs give them."""
        return self._input_processor.describe(token)

    def stats(self) -> Stats:
        return self._loop.stats()

    def check_health(self) -> None:
        """Raises RuntimeError if the engine is closed, has crashed, or can't run its model."""
        self._loop.check_health()

    def submit(
        self,
        prompt: Prompt,
        settings: Settings | None = None,
        *,
        on_delta: Callable[[Delta], object] | None = None,
    ) -> Future[Result]:
        """Start a request. Its future can be cancelled at any time.

        `on_delta` runs on the engine's thread, and so holds up every request while it does.
        """
        return self._post(self._validator.generation(prompt, settings, on_delta))

    def generate(self, prompt: Prompt, settings: Settings | None = None) -> Result:
        """A text that its type's validators still reject is not raised, but is the `error`."""
        return self._wait([self._generation(prompt, settings)])[0].result()

    def generate_batch(
        self,
        prompts: Iterable[Prompt],
        settings: Settings | Sequence[Settings] | None = None,
        *,
        progress: bool | None = None,
    ) -> list[Result]:
        """A request that fails as it runs has its `error` in its result, and the others go on.

        A bar on stderr shows the `progress`: by default, if that is a terminal.
        """
        return _results(self._wait(self._batch(prompts, settings), progress, " prompts"))

    def stream(self, prompt: Prompt, settings: Settings | None = None) -> Iterator[Delta]:
        """The text in pieces, as it is decoded. Closing or dropping the iterator cancels it."""
        deltas: queue.SimpleQueue[Delta | None] = queue.SimpleQueue()
        return self._stream(self._validator.generation(prompt, settings, deltas.put), deltas)

    @overload
    def extract(self, text: str, schema: Any, **options: Any) -> Extraction: ...
    @overload
    def extract(self, text: Iterable[str], schema: Any, **options: Any) -> list[Extraction]: ...
    def extract(  # type: ignore[misc]
        self,
        text: str | Iterable[str],
        schema: Any,
        *,
        examples: Iterable[tuple[str, Any]] | None = None,
        instructions: str | None = None,
        max_examples: int = MAX_EXAMPLES,
        max_tokens: int | None = None,
        max_retries: int = DEFAULT_RETRIES,
        window: int | None = None,
        boundaries: Literal["word", "character"] | None = None,
        progress: bool | None = None,
    ) -> Extraction | list[Extraction]:
        """The value of a type or schema that a text tells, with each field's span and confidence.

        `examples` are pairs of a text and its value. Of more than `max_examples`, those most like
        the text are shown. A list of texts gives a list. docs/extraction.md has the other options.
        """
        texts = checked_texts(text)
        extractor = self._extractor(
            schema,
            examples=examples,
            instructions=instructions,
            max_examples=max_examples,
            max_tokens=max_tokens,
            max_retries=max_retries,
            window=window,
            boundaries=boundaries,
        )
        is_one = isinstance(texts, str)
        found = _results(
            self._wait(extractor.prepare_all(texts), not is_one and progress, " texts")
        )
        return found[0] if is_one else found

    def score(self, context: Prompt, continuations: Iterable[str | Sequence[int]]) -> list[float]:
        """Each one's log-likelihood, from the first token that the context alone doesn't have."""
        return self._wait([self._scoring(context, continuations)])[0].result()

    def choose(self, prompt: Prompt, options: Iterable[str]) -> dict[str, float]:
        """The probability of each option, given that the model writes one; likeliest first."""
        return self._wait([self._choice(prompt, options)])[0].result()

    def choose_batch(
        self, prompts: Iterable[Prompt], options: Iterable[str], *, progress: bool | None = None
    ) -> list[dict[str, float]]:
        """`choose` for each prompt, in one batch."""
        return _results(self._wait(self._choices(prompts, options), progress, " prompts"))

    # The same calls for asyncio. Cancelling the task cancels its requests.

    async def agenerate(self, prompt: Prompt, settings: Settings | None = None) -> Result:
        return (await await_all(lambda: [self._generation(prompt, settings)]))[0].result()

    async def agenerate_batch(
        self, prompts: Iterable[Prompt], settings: Settings | Sequence[Settings] | None = None
    ) -> list[Result]:
        return _results(await await_all(lambda: self._batch(prompts, settings)))

    async def astream(
        self, prompt: Prompt, settings: Settings | None = None
    ) -> AsyncIterator[Delta]:
        deltas: asyncio.Queue[Delta | None] = asyncio.Queue()
        loop = asyncio.get_running_loop()

        def put(delta: Delta | None) -> None:
            if not loop.is_closed():
                loop.call_soon_threadsafe(deltas.put_nowait, delta)

        request = await asyncio.to_thread(self._validator.generation, prompt, settings, put)
        try:
            self._post(request).add_done_callback(lambda _: put(None))
            while (delta := await deltas.get()) is not None:
                yield delta
            _raise_any_error(request.future)
        finally:
            request.future.cancel()

    async def aextract(self, text: str | Iterable[str], schema: Any, **options: Any) -> Any:
        texts = checked_texts(text)
        options.pop("progress", None)  # A coroutine shows no bar.
        futures = await await_all(lambda: self._extractor(schema, **options).prepare_all(texts))
        return futures[0].result() if isinstance(texts, str) else _results(futures)

    async def ascore(
        self, context: Prompt, continuations: Iterable[str | Sequence[int]]
    ) -> list[float]:
        return (await await_all(lambda: [self._scoring(context, continuations)]))[0].result()

    async def achoose(self, prompt: Prompt, options: Iterable[str]) -> dict[str, float]:
        return (await await_all(lambda: [self._choice(prompt, options)]))[0].result()

    async def achoose_batch(
        self, prompts: Iterable[Prompt], options: Iterable[str]
    ) -> list[dict[str, float]]:
        return _results(await await_all(lambda: self._choices(prompts, options)))

    def close(self) -> None:
        """Cancel what is running, and end the threads. Dropping the engine does so too."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _post(self, request: Request) -> Future[Any]:
        # The request keeps this engine from being dropped, and so closed, while it runs.
        keeper = [self]
        request.future.add_done_callback(lambda _: keeper.clear())
        self._loop.submit(request)
        return request.future

    def _start(self, request: Request, finish: Callable[[Future[Any]], _T]) -> Start[_T]:
        return lambda: gather([self._post(request)], lambda futures: finish(futures[0]))

    def _generation(self, prompt: Prompt, settings: Settings | None) -> Start[Result]:
        return functools.partial(self._post, self._validator.generation(prompt, settings))

    def _batch(self, prompts: Iterable[Prompt], settings: Any) -> list[Start[Result]]:
        return [
            self._start(request, functools.partial(_result_or_error, request))
            for request in self._validator.batch(prompts, settings)
        ]

    def _extractor(self, schema: Any, **options: Any) -> Extractor:
        return Extractor(self._validator, self._post, schema, **options)

    def _scoring(self, context: Prompt, continuations: Any) -> Start[list[float]]:
        request = self._validator.scoring(context, continuations, ("context", "continuations"))
        if request is None:
            return lambda: finished([])
        return self._start(request, lambda future: [float(sum(each)) for each in future.result()])

    def _choice(self, prompt: Prompt, options: Any) -> Start[dict[str, float]]:
        texts = self._validator.options(options)
        request = self._validator.scoring(prompt, texts, ("prompt", "options"), comparable=True)
        assert request is not None

        def ranked(future: Future[Any]) -> dict[str, float]:
            probabilities = shares(request.scored_tokens(), future.result())
            return dict(sorted(zip(texts, probabilities, strict=True), key=lambda pair: -pair[1]))

        return self._start(request, ranked)

    def _choices(self, prompts: Any, options: Any) -> list[Start[dict[str, float]]]:
        texts = self._validator.options(options)
        return for_each(listed("prompts", prompts), lambda _, prompt: self._choice(prompt, texts))

    def _wait(
        self, starts: Iterable[Start[_T]], progress: bool | None = False, unit: str = ""
    ) -> list[Future[_T]]:
        self._require_another_thread()
        return wait_for_all(starts, progress, unit)

    def _stream(self, request: Request, deltas: queue.SimpleQueue[Delta | None]) -> Iterator[Delta]:
        self._require_another_thread()
        try:
            self._post(request).add_done_callback(lambda _: deltas.put(None))
            while (delta := take(deltas)) is not None:
                yield delta
            _raise_any_error(request.future)
        finally:
            request.future.cancel()

    def _require_another_thread(self) -> None:
        if self._loop.is_this_thread:
            raise RuntimeError("a processor or callback can't wait for its own engine; use submit")


def _results(futures: list[Future[_T]]) -> list[_T]:
    return [future.result() for future in futures]


def _result_or_error(request: Generation, future: Future[Result]) -> Result:
    error = future.exception()
    return future.result() if error is None else Result([], request.prompt, error=error)


def _raise_any_error(future: Future[Result]) -> None:
    """A stream has no result, in which to say that a validator rejects its text."""
    if (error := future.result().error) is not None:
        raise error
