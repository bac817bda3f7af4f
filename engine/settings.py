"""What one request asks of the engine, and the checks that run before any work is done."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Collection, Mapping, Sequence
from numbers import Integral, Real
from typing import Any, NoReturn

from constrain import Constraint, ConstraintError

DRAFT_SOURCES = ("grammar", "ngram", "model")
MAX_CANDIDATES = 4096
MAX_ALTERNATIVES = 1024
MAX_STOPS = 256
MAX_STOP_LENGTH = 4096
_MAX_FACTOR = 1e6


def refuse(field: str, why: str) -> NoReturn:
    """Every refusal of a request opens with the name of the field at fault."""
    raise ConstraintError(f"{field}: {why}")


@dataclasses.dataclass(kw_only=True, slots=True)
class Settings:
    """How to generate. Mutable: the engine checks and copies it when a request is submitted."""

    max_tokens: int = 512
    """Counts the end token. Lowered to the room that the model's context leaves."""
    logits_processor: Any = None
    """A constraint, a `LogitsProcessor`, any `f(input_ids, logits)`, or a list of them."""
    budget: bool = True
    """Steer a constrained text so that it ends, valid, within `max_tokens`."""

    temperature: float = 1.0
    top_k: int | None = None
    top_p: float = 1.0
    min_p: float = 0.0
    seed: int | None = None
    repetition_penalty: float = 1.0
    """Acts on tokens of the prompt and the text; the next two count the text alone."""
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    logit_bias: Mapping[int, float] | None = None

    stop: str | Sequence[str] = ()
    stop_token_ids: Collection[int] = ()
    ignore_eos: bool = False

    n: int = 1
    beams: int | None = None
    """The width of a beam search, which takes the place of sampling."""
    length_penalty: float = 0.0
    """Beams are ranked by `logprob / len(token_ids) ** length_penalty`."""

    logprobs: int | None = None
    """Report each token's logprob, with this many alternatives."""
    prompt_logprobs: int | None = None
    raw_logprobs: bool = False
    """Report the model's own logprobs, not those after processors and mask."""
    explain: bool = False
    """Record, for each token, the probability that the mask removed and what the model wanted."""

    speculate: bool | Collection[str] = True
    """Whether to verify drafts, or which of "grammar", "ngram" and "model" to take them from."""
    rejection_sampling: bool = False
    """Judge a draft model's samples by rejection: the same distribution, but other texts."""
    fast_forward: bool = False
    """Write what the grammar forces in its usual tokens, without asking the model."""

    def checked(self) -> Settings:
        """A copy that shares no container with this one. Raises ConstraintError for a bad field."""
        copy = dataclasses.replace(self)
        copy._check_numbers()
        copy._check_collections()
        copy._check_combinations()
        return copy

    def _check_numbers(self) -> None:
        for field in ("logprobs", "prompt_logprobs"):
            if isinstance(wanted := getattr(self, field), bool):
                setattr(self, field, 0 if wanted else None)
        for field, low, high, optional in (
            ("max_tokens", 0, math.inf, False),
            ("n", 1, MAX_CANDIDATES, False),
            ("beams", 1, MAX_CANDIDATES, True),
            ("top_k", 0, math.inf, True),
            ("seed", -math.inf, math.inf, True),
            ("logprobs", 0, MAX_ALTERNATIVES, True),
            ("prompt_logprobs", 0, MAX_ALTERNATIVES, True),
        ):
            if not (optional and getattr(self, field) is None):
                setattr(self, field, whole_number(field, getattr(self, field), low, high))
        self.top_k = self.top_k or None
        for field, least, most in (
            ("temperature", 0, _MAX_FACTOR),
            ("top_p", 0, 1),
            ("min_p", 0, 1),
            ("repetition_penalty", 1 / _MAX_FACTOR, _MAX_FACTOR),
            ("presence_penalty", -_MAX_FACTOR, _MAX_FACTOR),
            ("frequency_penalty", -_MAX_FACTOR, _MAX_FACTOR),
            ("length_penalty", -10, 10),
        ):
            setattr(self, field, _number(field, getattr(self, field), least, most))
        if self.top_p == 0:
            refuse("top_p", "must be above 0; for the likeliest token alone, set temperature=0")
        for flag in dataclasses.fields(self):
            if flag.type == "bool" and not isinstance(value := getattr(self, flag.name), bool):
                refuse(flag.name, f"must be True or False, not {value!r:.60}")

    def _check_collections(self) -> None:
        self.stop = _items("stop", (self.stop,) if isinstance(self.stop, str) else self.stop)
        if len(self.stop) > MAX_STOPS:
            refuse("stop", f"takes at most {MAX_STOPS} strings")
        for stop in self.stop:
            if not isinstance(stop, str) or not 0 < len(stop) <= MAX_STOP_LENGTH:
                refuse("stop", f"takes strings of 1 to {MAX_STOP_LENGTH} characters: {stop!r:.60}")
        self.stop_token_ids = frozenset(
            whole_number("stop_token_ids", token, 0)
            for token in _items("stop_token_ids", self.stop_token_ids)
        )

        if not isinstance(self.logit_bias, Mapping | None):
            refuse("logit_bias", "must map token ids to numbers")
        self.logit_bias = {
            whole_number("logit_bias", token, 0): _number("logit_bias", bias, -math.inf, 1e30)
            for token, bias in (self.logit_bias or {}).items()
        }

        if not isinstance(self.speculate, bool):
            self.speculate = _items("speculate", self.speculate)
            if any(source not in DRAFT_SOURCES for source in self.speculate):
                refuse("speculate", f"must be True, False or a list from {DRAFT_SOURCES}")

        given = self.logits_processor
        if not isinstance(given, list | tuple):
            given = () if given is None else (given,)
        self.logits_processor = tuple(given)
        for entry in self.logits_processor:
            if isinstance(entry, type) or not (isinstance(entry, Constraint) or callable(entry)):
                refuse(
                    "logits_processor",
                    f"takes constraints and callables, not {entry!r:.60}; "
                    "wrap a schema or a type in constrain.JsonSchema",
                )

    def _check_combinations(self) -> None:
        if self.rejection_sampling and "model" not in draft_sources(self):
            refuse("rejection_sampling", "judges a draft model's drafts, but `speculate` has none")
        if self.beams is None:
            if self.length_penalty:
                refuse("length_penalty", "ranks beams; set `beams` too")
            return
        if self.n > self.beams:
            refuse("n", f"{self.beams} beams can't give {self.n} candidates; raise `beams`")
        for field, is_set in (
            ("temperature", self.temperature not in (0, 1)),
            ("top_k", self.top_k is not None),
            ("top_p", self.top_p < 1),
            ("min_p", self.min_p > 0),
            ("rejection_sampling", self.rejection_sampling),
            ("fast_forward", self.fast_forward),
        ):
            if is_set:
                refuse(field, "has no meaning in a beam search; leave it or `beams` out")


def draft_sources(settings: Settings) -> Collection[str]:
    if isinstance(settings.speculate, bool):
        return DRAFT_SOURCES if settings.speculate else ()
    return settings.speculate


def whole_number(field: str, value: Any, low: float, high: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        refuse(field, f"must be a whole number, not {value!r:.60}")
    if not low <= int(value) <= high:
        bounds = f"at least {low}" if high == math.inf else f"from {low} to {high}"
        refuse(field, f"must be {bounds}, not {value!r:.60}")
    return int(value)


def _number(field: str, value: Any, low: float, high: float) -> float:
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not (is_number and low <= value <= high):
        refuse(field, f"must be a number from {low:g} to {high:g}, not {value!r:.60}")
    return float(value)


def _items(field: str, value: Any) -> tuple[Any, ...]:
    if value is None:
        return ()
    if isinstance(value, str | bytes) or not isinstance(value, Collection):
        refuse(field, f"must be a list, not {value!r:.60}")
    return tuple(value)
