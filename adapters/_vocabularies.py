"""Makes a vocabulary agree with an engine: its end tokens, and its way of decoding."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

from constrain import Vocabulary


def listed(*ends: int | Iterable[int] | None) -> list[int] | None:
    """The end tokens from each place where an engine keeps them, in whatever shape it has."""
    groups = [[own] if isinstance(own, int) else sorted(own) for own in ends if own is not None]
    return [token for group in groups for token in group] or None


def continuing(tokenizer: Any, *ends: int | Iterable[int] | None) -> Vocabulary:
    """For an engine that decodes a reply after its prompt, and so keeps a first token's space."""
    vocabulary = Vocabulary.from_transformers(tokenizer, eos_token_ids=listed(*ends))
    return _keeping_space(vocabulary) if vocabulary.drops_leading_space else vocabulary


@functools.lru_cache(maxsize=8)
def _keeping_space(vocabulary: Vocabulary) -> Vocabulary:
    return Vocabulary(
        vocabulary.tokens,
        eos_token_ids=vocabulary.eos_token_ids,
        special_tokens=vocabulary.special_tokens,
        encode=vocabulary.encode,
    )
