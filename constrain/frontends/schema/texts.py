"""How many texts an expression has, and how their lengths vary, as the core finds them."""

from __future__ import annotations

from collections import Counter

from ...cursor import Cursor, start_of
from ..expressions import Expr
from ..flatten import flatten
from ..queries import some_texts

USUAL_SPARE = 8
_SAMPLE = 32


def count_texts(expr: Expr, limit: int) -> int:
    """The count stops at `limit`. No prefix is a dead end, so those of one length count too."""
    start = start_of(flatten(expr))
    level: Counter[Cursor] = Counter([start] if start else [])  # how many prefixes lead to each
    ended = 0
    while level:
        ended += sum(ways for cursor, ways in level.items() if cursor.can_stop)
        moves = [(cursor, ways, cursor.next_bytes()) for cursor, ways in level.items()]
        if ended + sum(ways * len(following) for _, ways, following in moves) >= limit:
            return limit
        level = Counter()
        for cursor, ways, following in moves:
            for byte in following:
                if after := cursor.feed(bytes([byte])):
                    level[after] += ways
    return ended


def spare_bytes(expr: Expr) -> int:
    """How much longer than the shortest text an unseen one may have to be."""
    lengths = [len(text) for text in some_texts(expr, _SAMPLE)]
    spread = max(lengths, default=0) - min(lengths, default=0)
    return spread if len(lengths) < _SAMPLE else USUAL_SPARE + spread
