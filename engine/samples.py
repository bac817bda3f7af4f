"""A few texts that a constraint allows, made without a model.

Each is a seeded walk over bytes. Even odds would give noise, so the walk favours what a person
would write: a schema's own keys, short words, and little whitespace.
"""

from __future__ import annotations

import json
import random
import string
from collections.abc import Iterator
from typing import Any

from constrain.cursor import Cursor

import constrain

_WORDS = (b"amber", b"birch", b"cedar", b"delta", b"ember", b"fjord", b"grove", b"heron")
_LETTERS = frozenset(string.ascii_letters.encode())
_DIGITS = frozenset(string.digits.encode())
_MARKS = frozenset(string.punctuation.encode())
_SPACES = frozenset(b" \n")
_CLOSERS = frozenset(b'"}])')
_KINDS = ((_LETTERS, 3), (_DIGITS, 8), (_CLOSERS, 5), (_MARKS - _CLOSERS, 2), (_SPACES, 0.2))
_MAX_KEYS = 300  # tried at each step
_MAX_STEPS = 80  # and then the shortest way out


def sample_texts(constraint: constrain.Constraint, count: int) -> list[str]:
    """Up to `count` different texts, the same on each run. The first is one of the shortest."""
    start = Cursor.start(constraint)
    keys: list[bytes] = []
    if isinstance(constraint, constrain.JsonSchema):
        names = list(dict.fromkeys(_property_names(constraint.schema)))[:_MAX_KEYS]
        keys = [json.dumps(name, ensure_ascii=False).encode(errors="replace") for name in names]
    texts = {start.completion(): None}
    for seed in range(10 * count):
        if len(texts) >= count:
            break
        texts[_walk(start, keys, random.Random(seed))] = None
    return [text.decode(errors="replace") for text in texts][:count]


def _property_names(schema: Any) -> Iterator[str]:
    pending = [schema]
    for node in pending:
        if isinstance(node, dict):
            if isinstance(node.get("properties"), dict):
                yield from node["properties"]
            pending.extend(node.values())
        elif isinstance(node, list):
            pending.extend(node)


def _walk(cursor: Cursor, keys: list[bytes], rng: random.Random) -> bytes:
    text = b""
    for step in range(_MAX_STEPS):
        if cursor.can_stop and (not cursor.next_bytes() or rng.random() < step / 20):
            break
        for move in _moves(cursor, text, keys, rng):
            if move and (after := cursor.feed(move)) is not None:
                cursor, text = after, text + move
                break
    return text + cursor.completion()


def _moves(cursor: Cursor, text: bytes, keys: list[bytes], rng: random.Random) -> Iterator[bytes]:
    """What to try next, best first. The last is sure to be allowed."""
    allowed = frozenset(cursor.next_bytes())
    if len(allowed & _LETTERS) > 20:  # free text: one word, and then out of it
        if text.endswith(_WORDS):
            yield cursor.completion()[:1]
        yield rng.choice(_WORDS)
    elif keys and (text.endswith(b"{") or ord(",") in allowed):
        lead = b"" if text.endswith(b"{") else b", "
        unused = [key for key in keys if key not in text[text.rfind(b"{") :]]
        for key in unused:
            if rng.random() < 0.8 and _is_declared(cursor, lead + key):
                yield lead + key + b": "
        if rng.random() < 0.9:
            yield b"}"
    kinds = [(sorted(allowed & kind), weight) for kind, weight in _KINDS if allowed & kind]
    options, weights = zip(*kinds or [(sorted(allowed), 1)], strict=True)
    yield bytes([rng.choice(rng.choices(options, weights)[0])])


def _is_declared(cursor: Cursor, quoted_key: bytes) -> bool:
    """Whether the key means something here: an object may allow any other key as well."""
    return cursor.feed(quoted_key + b": ") != cursor.feed(quoted_key[:-1] + b'~": ')
