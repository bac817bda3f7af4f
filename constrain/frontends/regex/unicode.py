"""Unicode classes and case folding, read off the engine that defines them.

No table is stored: the engine scans a text that holds every code point in order, so a match's
span is a range of members. That takes a few milliseconds, and fits whichever Python is running.
"""

from __future__ import annotations

import bisect
import functools
import re
from typing import Any

from ..characters import CharSet, char_set, intersect, negate

_PLANE = 0x10000
_ALL_PLANES = 17
_LETTER_PLANES = 4  # No later plane holds a letter, a digit or a space.
_CASED_PLANES = 2
_BLOCK = 64


def contains(members: CharSet, code: int) -> bool:
    index = bisect.bisect_left(members, (code + 1,))
    return index > 0 and code <= members[index - 1][1]


@functools.cache
def python_class(escape: str, ascii_only: bool) -> CharSet:
    """What `re` means by `\\d`, `\\s`, `\\w` or their capitals, named by the letter."""
    if escape.isupper():
        return negate(python_class(escape.lower(), ascii_only))
    text = "".join(map(chr, range(128))) if ascii_only else _code_points(_LETTER_PLANES)
    return _runs(re.compile(rf"\{escape}+", re.ASCII if ascii_only else 0), text)


@functools.lru_cache(maxsize=256)
def named_property(name: str) -> CharSet | None:
    """What `\\p{name}` means, or None if it means nothing."""
    import regex

    if not re.fullmatch(r"[A-Za-z_]+(=[A-Za-z_]+)?", name):
        return None
    try:
        return _runs(regex.compile(rf"\p{{{name}}}+"), _code_points(_ALL_PLANES))
    except regex.error:
        return None


def python_folding(members: CharSet, ignoring_case: re.Pattern[str]) -> CharSet:
    """The characters that `ignoring_case` matches, which are `members` if case is respected."""
    text, blocks = _cased()
    found = [(ord(match), ord(match)) for match in ignoring_case.findall(text)]
    return char_set([*intersect(members, negate(blocks)), *found])


@functools.lru_cache(maxsize=1024)
def simple_folding(members: CharSet) -> CharSet:
    """`members`, and each character that Unicode's simple case folding makes equal to one."""
    groups = (group for group in _case_groups() if any(contains(members, c) for c in group))
    return char_set([*members, *((code, code) for group in groups for code in group)])


@functools.cache
def _case_groups() -> list[list[int]]:
    groups: dict[str, list[int]] = {}
    for letter in _cased()[0]:
        groups.setdefault(letter.casefold(), []).append(ord(letter))
    return [group for group in groups.values() if len(group) > 1]


@functools.cache
def _cased() -> tuple[str, CharSet]:
    """The blocks in which some character has case: as a text, and as a set."""
    text = _code_points(_CASED_PLANES)
    blocks = (text[start : start + _BLOCK] for start in range(0, len(text), _BLOCK))
    cased = [block for block in blocks if not block.lower() == block == block.upper()]
    return "".join(cased), char_set((ord(block[0]), ord(block[-1])) for block in cased)


def _runs(compiled: Any, text: str) -> CharSet:
    return tuple((match.start(), match.end() - 1) for match in compiled.finditer(text))


def _code_points(planes: int) -> str:
    """Written a byte lane at a time, which is thirty times faster than calling `chr`."""
    units = bytearray(4 * planes * _PLANE)
    units[0::4] = bytes(range(256)) * 256 * planes
    units[1::4] = b"".join(bytes([row]) * 256 for row in range(256)) * planes
    units[2::4] = b"".join(bytes([plane]) * _PLANE for plane in range(planes))
    surrogates = slice(4 * 0xD800, 4 * 0xE000)  # Slow to decode, and in no text anyway.
    units[surrogates] = bytes(surrogates.stop - surrogates.start)
    return units.decode("utf-32-le")
