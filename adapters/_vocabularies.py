"""The vocabulary for engines that decode a reply as the continuation of its prompt."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

from constrain import Vocabulary


def continuing(tokenizer: Any, *ends: int | Iterable[int] | None) -> Vocabulary:
    """Such an engine keeps a first token's space, so the constraint has to see it too.

    `ends` are the places where the engine keeps end tokens, in whatever shape each has.
    """
    listed = [[own] if isinstance(own, int) else sorted(own) for own in ends if own is not None]
    ids = [token for own in listed for token in own]
    vocabulary = Vocabulary.from_transformers(tokenizer, eos_token_ids=ids or None)
    return _keeping_space(vocabulary) if vocabulary.drops_leading_space else vocabulary


@functools.lru_cache(maxsize=8)
def _keeping_space(vocabulary: Vocabulary) -> Vocabulary:
    return Vocabulary(
        vocabulary.tokens,
        eos_token_ids=vocabulary.eos_token_ids,
        special_tokens=vocabulary.special_tokens,
        encode=vocabulary.encode,
    )
