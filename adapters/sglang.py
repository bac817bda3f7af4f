"""SGLang: the grammar backend that `--grammar-backend constrain` names.

SGLang finds `register` through an entry point, in each of its processes. A grammar object is a
matcher under SGLang's names. Masks are allocated, edited and applied by SGLang's own functions.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Callable
from typing import Any

import constrain

from ._backends import GuardedMatcher, JsonStyle, constraint_of, is_on, precomputed
from ._engines import derive, load
from ._vocabularies import continuing

__all__ = ["register"]

_NAME = "constrain"
_REQUIREMENT = "sglang>=1.0"
_ANY_JSON = "$$ANY$$"


def register() -> None:
    """Make the backend known in this process."""
    _interface().register_grammar_backend(_NAME, _create)
    arguments = load("sglang.srt.server_args", _REQUIREMENT, "add_grammar_backend_choices")
    if _NAME not in arguments.GRAMMAR_BACKEND_CHOICES:
        arguments.add_grammar_backend_choices([_NAME])


def _interface() -> Any:
    name = "sglang.srt.constrained.base_grammar_backend"
    return load(name, _REQUIREMENT, "register_grammar_backend", "InvalidGrammarObject")


@functools.cache
def _stock() -> Any:
    """SGLang's default backend, whose static methods know its kernels for each device."""
    name = "sglang.srt.constrained.xgrammar_backend"
    return load(name, _REQUIREMENT, "XGrammarGrammarBackend").XGrammarGrammarBackend


@functools.cache
def _derived(methods: type, base: str) -> Any:
    return derive(methods, getattr(_interface(), base))


def _create(server_args: Any, tokenizer: Any, vocab_size: int, eos_token_ids: Any) -> Any:
    serving = load("sglang.srt.runtime_context", _REQUIREMENT, "get_serving").get_serving()
    for option in ("constrained_json_whitespace_pattern", "constrained_json_max_whitespace_cnt"):
        if getattr(serving, option, None) is not None:
            raise constrain.ConstraintError(
                f"this grammar backend has no {option}",
                hint="its whitespace is already bounded, and "
                "constrained_json_disable_any_whitespace fixes it",
            )
    style = JsonStyle(
        "spaced" if serving.constrained_json_disable_any_whitespace else "flexible",
        is_on("CONSTRAIN_ADDITIONAL_PROPERTIES"),  # XGrammar, the default, closes objects.
    )
    vocabulary = continuing(tokenizer, eos_token_ids, tokenizer.eos_token_id, size=vocab_size)
    constrain.Choice([""]).compile(vocabulary)  # Or a first request may time out on the build.
    backend = _derived(_Backend, "BaseGrammarBackend")(vocabulary, style)
    if not serving.reasoning_parser:
        return backend
    # SGLang lets a model think before its grammar starts, but only wraps its own backends so.
    parsers = load("sglang.srt.parser.reasoning_parser", _REQUIREMENT)
    parser = parsers.ReasoningParser(
        model_type=serving.reasoning_parser, stream_reasoning=False, tokenizer=tokenizer
    )
    reasoner = load("sglang.srt.constrained.reasoner_grammar_backend", _REQUIREMENT)
    return reasoner.ReasonerGrammarBackend(
        backend, parser, tokenizer, enable_strict_thinking=serving.enable_strict_thinking
    )


class _Masks:
    """What SGLang asks of a grammar, or under strict thinking of the backend."""

    @staticmethod
    def allocate_vocab_mask(vocab_size: int, batch_size: int, device: Any) -> Any:
        return _stock().allocate_vocab_mask(vocab_size, batch_size, device)

    @staticmethod
    def reset_vocab_mask(vocab_mask: Any) -> None:
        vocab_mask.fill_(-1)

    @staticmethod
    def move_vocab_mask(vocab_mask: Any, device: Any) -> Any:
        return _stock().move_vocab_mask(vocab_mask, device)

    @staticmethod
    def apply_vocab_mask(logits: Any, vocab_mask: Any) -> None:
        _stock().apply_vocab_mask(logits, vocab_mask)


class _Backend(_Masks):
    """Compiles on SGLang's own threads. A refusal fails its request, with our message."""

    is_support_token_filter = True

    def __init__(self, vocabulary: constrain.Vocabulary, style: JsonStyle) -> None:
        super().__init__()
        self._vocabulary = vocabulary
        self._style = style
        self.set_token_filter = _stock().set_token_filter

    def dispatch_json(self, key_string: str) -> Any:
        return self._compile("json", "true" if key_string == _ANY_JSON else key_string)

    def dispatch_regex(self, key_string: str) -> Any:
        return self._compile("regex", key_string)

    def dispatch_ebnf(self, key_string: str) -> Any:
        return self._compile("grammar", key_string)

    def dispatch_structural_tag(self, key_string: str) -> Any:
        try:
            tag = json.loads(key_string)
            if tag.get("structures") is not None:  # SGLang writes null for a tool with no schema.
                _stock()._sanitize_structural_tag_structures(tag)
            _stock()._sanitize_structural_format(tag.get("format"))
        except (AttributeError, TypeError, ValueError, RecursionError):
            return self._compile("structural_tag", key_string)  # It is refused with its place.
        return self._compile("structural_tag", json.dumps(tag))

    def compile_framed_grammar(self, grammar: _Grammar, frame: Callable[[Any], Any]) -> Any:
        """For models whose answer stands in a frame of special tokens."""
        kind, text = grammar.source
        content = {
            "json": lambda: {"type": "json_schema", "json_schema": json.loads(text)},
            "regex": lambda: {"type": "regex", "pattern": text},
            "grammar": lambda: {"type": "grammar", "grammar": text},
            "structural_tag": lambda: json.loads(text).get("format"),
        }[kind]()
        return self._compile("structural_tag", json.dumps(frame(content)))

    def _compile(self, kind: str, text: str) -> Any:
        try:
            grammar = constraint_of(kind, text, self._style).compile(self._vocabulary)
            return _derived(_Grammar, "BaseGrammarObject")(precomputed(grammar), (kind, text))
        except constrain.ConstraintError as error:
            return _interface().InvalidGrammarObject(str(error))


class _Grammar(_Masks):
    """One request's text."""

    def __init__(self, grammar: constrain.Grammar, source: tuple[str, str]) -> None:
        super().__init__()
        self.source = source
        self._text = GuardedMatcher(grammar)

    def accept_token(self, token: int) -> None:
        if not self.try_accept_tokens([token]):
            reason = self._text.failure or f"the constraint does not allow token {token} here"
            raise ValueError(str(reason))

    def try_accept_tokens(self, tokens: list[int]) -> bool:
        accepted = self._text.accept(tokens)
        if accepted and tokens:
            self.current_token = tokens[-1]
        return accepted

    def rollback(self, k: int) -> None:
        self._text.rollback(k)

    def is_terminated(self) -> bool:
        return self._text.matcher.is_finished

    def copy(self) -> Any:
        """A new text: SGLang copies a cached grammar for each request."""
        return type(self)(self._text.grammar, self.source)

    def fill_vocab_mask(self, vocab_mask: Any, idx: int) -> None:
        self._text.fill(vocab_mask.numpy(), idx)
