"""vLLM's structured-output back end. vLLM keeps no registry of them, so `install` wraps the
functions that choose one. Reasoning, drafts and applying the masks stay vLLM's own.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

import constrain

from ._backends import GuardedMatcher, JsonStyle, constraint_of, is_on, precomputed
from ._engines import derive, load
from ._vocabularies import continuing, listed

SWITCH = "CONSTRAIN_VLLM"
_NAME = "constrain"
_RELEASE = "0.35"  # The wrapped methods are private, so any other release is refused.
_REQUIREMENT = f"vllm>={_RELEASE},<0.36"
_STOP_SETS = 4  # Each set of stop tokens needs a vocabulary of its own.


def install() -> None:
    version = load("vllm", _REQUIREMENT).__version__
    if not version.startswith(f"{_RELEASE}."):
        raise ImportError(
            f"{SWITCH}=1 needs vLLM {_RELEASE}, and this is {version}; run "
            f"`pip install '{_REQUIREMENT}'`, or unset {SWITCH} and use the logits processor"
        )
    is_on("CONSTRAIN_ADDITIONAL_PROPERTIES")  # A bad value stops the start, not each request.
    manager = load("vllm.v1.structured_output", _REQUIREMENT).StructuredOutputManager
    if manager._get_backend is _get_backend:
        return
    manager._get_backend = _get_backend
    params = load("vllm.sampling_params", _REQUIREMENT).SamplingParams
    params._validate_structured_outputs = functools.partialmethod(
        _validate, params._validate_structured_outputs
    )
    # The HTTP layer asks XGrammar about tags first, and would refuse schemas that we take.
    stock: Any = load("vllm.v1.structured_output.backend_xgrammar", _REQUIREMENT)
    stock.validate_xgrammar_grammar = lambda sampling_params: None
    beams = load("vllm.entrypoints.generate.beam_search.offline", _REQUIREMENT)
    beams.BeamSearchOfflineMixin._init_beam_search_structured_output = _beam_search_backend


def model_vocabulary(
    model_config: Any, tokenizer: Any, stops: Iterable[int] = ()
) -> constrain.Vocabulary:
    return continuing(
        getattr(tokenizer, "transformers_tokenizer", tokenizer),  # Mistral's is wrapped.
        tokenizer.eos_token_id,
        model_config.try_get_generation_config().get("eos_token_id"),
        stops,
        size=model_config.get_vocab_size(),
    )


@functools.cache
def _derived(methods: type, base: str) -> Any:
    interfaces = load("vllm.v1.structured_output.backend_types", _REQUIREMENT)
    return derive(methods, getattr(interfaces, base))


def _new_backend(model_config: Any, options: Any, tokenizer: Any) -> Any:
    return _derived(_Backend, "StructuredOutputBackend")(model_config, options, tokenizer)


def _get_backend(manager: Any, backend_name: str) -> Any:
    """Whatever the name: a front end that is not Python's has put its own there."""
    if _NAME not in manager.backends:
        config = manager.vllm_config
        manager.backends[_NAME] = _new_backend(
            config.model_config, config.structured_outputs_config, manager.tokenizer
        )
    return manager.backends[_NAME]


def _validator(model_config: Any, options: Any, tokenizer: Any) -> Any:
    """The front end's own back end. It lives on the tokenizer, as the configs are unhashable."""
    backend = vars(tokenizer).get("_constrain_backend")
    if backend is None or backend.options is not options:
        backend = _new_backend(model_config, options, tokenizer)
        vars(tokenizer)["_constrain_backend"] = backend
    return backend


def _key(structured_outputs: Any) -> tuple[Any, str]:
    requests = load("vllm.v1.structured_output.request", _REQUIREMENT)
    key: tuple[Any, str] = requests.get_structured_output_key(structured_outputs)
    return key


def _validate(params: Any, original: Any, model_config: Any, options: Any, tokenizer: Any) -> None:
    """Compile the request's constraint, so that a refusal is its client's 400."""
    wanted = params.structured_outputs
    if wanted is None or options is None or tokenizer is None or model_config.is_diffusion:
        return original(params, model_config, options, tokenizer)
    refusal = load("vllm.exceptions", _REQUIREMENT).VLLMValidationError
    if wanted.json_object is False:
        raise refusal("structured_outputs.json_object: give true, or leave it out")
    try:
        backend = _validator(model_config, options, tokenizer)
        backend.compile(*_key(wanted), params.all_stop_token_ids)
    except (TypeError, ValueError, RecursionError) as error:
        raise refusal(f"structured_outputs: {error}") from None
    wanted._backend = _NAME


def _beam_search_backend(llm: Any, structured_outputs: Any, tokenizer: Any) -> tuple[Any, ...]:
    options = llm.llm_engine.vllm_config.structured_outputs_config
    masks = load("vllm.v1.structured_output.utils", _REQUIREMENT).allocate_token_bitmask
    return (
        _validator(llm.model_config, options, tokenizer),
        _key(structured_outputs),
        masks(1, llm.model_config.get_vocab_size()),
    )


class _Backend:
    """Compiles on vLLM's own threads."""

    def __init__(self, model_config: Any, options: Any, tokenizer: Any) -> None:
        self.options = options
        # XGrammar, vLLM's default, closes objects. One who chose guidance expects them open.
        is_open = options.backend == "guidance" or is_on("CONSTRAIN_ADDITIONAL_PROPERTIES")
        self._style = JsonStyle(
            "compact" if options.disable_any_whitespace else "flexible",
            is_open and not options.disable_additional_properties,
        )
        self._vocabulary = model_vocabulary(model_config, tokenizer)
        self._with_stops = functools.lru_cache(_STOP_SETS)(
            functools.partial(model_vocabulary, model_config, tokenizer)
        )
        self.tensor: Any = None
        self.array: Any = None

    def compile_grammar(
        self, request_type: Any, grammar_spec: str, stop_token_ids: Iterable[int] | None = None
    ) -> Any:
        grammar = self.compile(request_type, grammar_spec, stop_token_ids)
        return _derived(_Grammar, "StructuredOutputGrammar")(self, precomputed(grammar))

    def compile(
        self, request_type: Any, grammar_spec: str, stop_token_ids: Iterable[int] | None
    ) -> constrain.Grammar:
        kind, vocabulary = request_type.name.lower(), self._vocabulary
        if kind == "json_object":
            kind, grammar_spec = "json", '{"type": "object"}'
        # A request's own stop tokens must not end its text early, so they are end tokens too.
        if stops := frozenset(listed(stop_token_ids) or ()) - set(vocabulary.eos_token_ids):
            vocabulary = self._with_stops(stops)
        return constraint_of(kind, grammar_spec, self._style).compile(vocabulary)

    def destroy(self) -> None:
        self._with_stops.cache_clear()


class _Grammar(GuardedMatcher):
    """One request's text. vLLM calls these for every row of every step, so they are kept flat."""

    def __init__(self, backend: _Backend, grammar: constrain.Grammar) -> None:
        super().__init__(grammar)
        self._backend = backend

    def accept_tokens(self, request_id: str, tokens: list[int]) -> bool:
        return self.accept(tokens)

    def validate_tokens(self, tokens: list[int]) -> list[int]:
        return tokens[: self.count_allowed(tokens)]

    def fill_bitmask(self, bitmask: Any, batch_index: int) -> None:
        backend = self._backend
        if bitmask is not backend.tensor:  # Viewing it as an array takes longer than filling a row.
            backend.array, backend.tensor = bitmask.numpy(), bitmask
        self.fill(backend.array, batch_index)

    def is_terminated(self) -> bool:
        return self.matcher.is_finished

    def reset(self) -> None:
        GuardedMatcher.__init__(self, self.grammar)
