"""Sets of code points, and their UTF-8 spelling as expressions."""

from __future__ import annotations

import bisect
import functools
from collections.abc import Iterable
from typing import TypeAlias

from ..ir.expressions import Expr, byte_bits, byte_set, concat, repeat, shared, union

# Sorted, disjoint, non-adjacent ranges of code points, both ends included.
CharSet: TypeAlias = tuple[tuple[int, int], ...]

LAST_CODE_POINT = 0x10FFFF
ALL_CHARACTERS: CharSet = ((0, 0xD7FF), (0xE000, LAST_CODE_POINT))  # Surrogates have no spelling.

_TAIL_BITS = 6
_TAIL_MARK = 0x80
# The characters of each length, the lead byte's mark, and the number of bytes after it.
_LENGTHS: tuple[tuple[CharSet, int, int], ...] = (
    (((0, 0x7F),), 0, 0),
    (((0x80, 0x7FF),), 0xC0, 1),
    (((0x800, 0xD7FF), (0xE000, 0xFFFF)), 0xE0, 2),
    (((0x10000, LAST_CODE_POINT),), 0xF0, 3),
)


def char_set(ranges: Iterable[tuple[int, int]]) -> CharSet:
    """The union of any ranges."""
    merged: list[tuple[int, int]] = []
    for low, high in sorted(ranges):
        if merged and low <= merged[-1][1] + 1:
            merged[-1] = (merged[-1][0], max(high, merged[-1][1]))
        elif low <= high:
            merged.append((low, high))
    return tuple(merged)


def negate(chars: CharSet) -> CharSet:
    starts = (0, *(high + 1 for _, high in chars))
    ends = (*(low - 1 for low, _ in chars), LAST_CODE_POINT)
    return tuple((low, high) for low, high in zip(starts, ends, strict=True) if low <= high)


def intersect(left: CharSet, right: CharSet) -> CharSet:
    both = []
    ours = theirs = 0
    while ours < len(left) and theirs < len(right):
        (low, high), (other_low, other_high) = left[ours], right[theirs]
        if low <= other_high and other_low <= high:
            both.append((max(low, other_low), min(high, other_high)))
        if high < other_high:
            ours += 1
        else:
            theirs += 1
    return tuple(both)


def overlap(left: CharSet, right: CharSet) -> bool:
    if len(left) > len(right):
        left, right = right, left
    for low, high in left:
        index = bisect.bisect_left(right, (high + 1,))
        if index and low <= right[index - 1][1]:
            return True
    return False


@functools.lru_cache(maxsize=4096)
def utf8(chars: CharSet) -> Expr:
    """One character out of `chars`."""
    if not chars or chars[-1][1] < _TAIL_MARK:
        return _bytes_in(chars, 0)
    spellings = [
        _spell(part, mark, tail)
        for members, mark, tail in _LENGTHS
        if (part := intersect(chars, members))
    ]
    return shared(union(*spellings))


@functools.lru_cache(maxsize=4096)
def _spell(values: CharSet, mark: int, tail: int) -> Expr:
    """`values` as one byte that carries `mark` and their top bits, then `tail` more bytes."""
    if tail == 0:
        return _bytes_in(values, mark)
    shift = _TAIL_BITS * tail
    rests: dict[int, list[tuple[int, int]]] = {}
    for low, high in values:
        for lead in range(low >> shift, (high >> shift) + 1):
            base = lead << shift
            rests.setdefault(lead, []).append((max(low - base, 0), min(high - base, 2**shift - 1)))
    leads: dict[CharSet, list[int]] = {}
    for lead, rest in rests.items():
        leads.setdefault(tuple(rest), []).append(mark | lead)
    return union(
        *(concat(byte_set(own), _spell(rest, _TAIL_MARK, tail - 1)) for rest, own in leads.items())
    )


def _bytes_in(values: CharSet, mark: int) -> Expr:
    bits = 0
    for low, high in values:
        bits |= (2 << high) - (1 << low)
    return byte_bits(bits << mark)


ANY_TEXT = shared(repeat(utf8(ALL_CHARACTERS)))
