"""What the structured-output back ends of vLLM and SGLang share.

Both engines hand a back end the text of a constraint, and step all requests in one loop. An
exception in that loop would stop the engine, so a request's failure is kept and reported later.
"""

from __future__ import annotations

import functools
import json
import logging
import os
import weakref
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

import constrain

_log = logging.getLogger("constrain.adapters")
_precomputed: weakref.WeakSet[constrain.Grammar] = weakref.WeakSet()


def is_on(variable: str) -> bool:
    value = os.environ.get(variable, "")
    if value not in ("", "0", "1"):
        raise constrain.ConstraintError(f"is {value!r}", place=variable, hint="set it to 0 or 1")
    return value == "1"


class JsonStyle(NamedTuple):
    """The engine's options for the JSON in a schema or a structural tag."""

    whitespace: Literal["flexible", "spaced", "compact"]
    additional_properties: bool


@functools.lru_cache(maxsize=256)
def constraint_of(kind: str, text: str, style: JsonStyle) -> constrain.Constraint:
    """`kind` is json, regex, choice, grammar or structural_tag."""
    if kind == "json":
        return constrain.JsonSchema(text, **style._asdict())
    if kind == "structural_tag":
        return constrain.StructuralTag(text, **style._asdict())
    if kind == "regex":
        return constrain.Regex(text)
    if kind == "choice":
        return constrain.Choice(json.loads(text))
    if constrain.Gbnf.recognizes(text):
        return constrain.Gbnf(text)
    return constrain.Lark(text, dialect="auto")


def precomputed(grammar: constrain.Grammar) -> constrain.Grammar:
    """For an engine's compile threads, to take work off the one that steps all requests."""
    if grammar not in _precomputed:
        _precomputed.add(grammar)
        try:
            grammar.precompute()
        except constrain.ConstraintError as error:  # Only a text that gets there must fail.
            _log.warning("a mask can't be worked out ahead: %s", error)
    return grammar


class GuardedMatcher:
    """A matcher that never raises. Once past a limit on its work, it refuses every token."""

    def __init__(self, grammar: constrain.Grammar) -> None:
        self.grammar = grammar
        self.matcher = grammar.matcher()
        self.failure: constrain.ConstraintError | None = None
        self._past_end = 0  # An engine may send tokens that it sampled after the end token.

    def accept(self, tokens: Sequence[int]) -> bool:
        """Take all the tokens, or none."""
        taken = self._advance(tokens)
        if self.matcher.is_finished:
            self._past_end += len(tokens) - taken
        elif taken < len(tokens):
            self.matcher.rollback(taken)
            return False
        return True

    def count_allowed(self, tokens: Sequence[int]) -> int:
        """How many of the tokens may follow in turn. It changes nothing."""
        taken = self._advance(tokens)
        self.matcher.rollback(taken)
        return taken

    def rollback(self, count: int) -> None:
        past_end = min(count, self._past_end)
        self.matcher.rollback(count - past_end)
        self._past_end -= past_end

    def fill(self, masks: np.ndarray[Any, Any], row: int) -> None:
        if self.failure is None:
            try:
                return self.matcher.fill_mask(masks, row)
            except constrain.ConstraintError as error:
                self._fail(error)
        masks[row] = -1  # Whatever is sampled is then refused, which fails the request.

    def _advance(self, tokens: Sequence[int]) -> int:
        taken = 0
        try:
            while taken < len(tokens) and not self.failure and self.matcher.accept(tokens[taken]):
                taken += 1
        except constrain.ConstraintError as error:
            self._fail(error)
        return taken

    def _fail(self, error: constrain.ConstraintError) -> None:
        _log.error("a request fails: %s", error)
        self.failure = error
