"""A pattern as a tree over characters, whichever syntax it was written in.

Nodes are interned, so equal trees are one object and `is` compares them. Anchors and `\\b` are
spelled as lookarounds. The order of branches and the laziness of a repeat are kept: they don't
change the language, but they decide which match an atomic group or a Lark terminal takes.
"""

from __future__ import annotations

import enum
import itertools
import operator
from typing import Any

from ..characters import ALL_CHARACTERS, CharSet, char_set, intersect, negate, overlap
from ..interning import interned
from .caches import cached
from .unicode import within

UNBOUNDED = 2**62  # As a width.
FIRST, LAST = 0, -1  # The ends of a sequence.

_BELOW_SURROGATES, _ABOVE_SURROGATES = ALL_CHARACTERS


class Kind(enum.Enum):
    CHARS = enum.auto()  # data: a CharSet
    SEQUENCE = enum.auto()
    CHOICE = enum.auto()  # data: True around one part that can end in one place only
    REPEAT = enum.auto()  # data: low, high or None, lazy
    AHEAD = enum.auto()  # data: negated
    BEHIND = enum.auto()  # data: negated
    AUTOMATON = enum.auto()  # data: each state's targets; parts: each state's exit, then its labels

    __hash__ = object.__hash__  # Enum's own is Python code, and every new node hashes a kind.


CHARS, SEQUENCE, CHOICE, REPEAT, AHEAD, BEHIND, AUTOMATON = Kind


class Node:
    """Make one with the functions of this module."""

    __slots__ = (
        *("__weakref__", "kind", "parts", "data", "serial", "starts", "text"),
        *("shortest", "longest", "nullable", "reach", "looks_ahead", "looks_behind"),
    )

    shortest: int  # No match has fewer characters,
    longest: int  # or more.
    nullable: bool  # It matches the empty text, wherever it stands.
    reach: int  # How many characters before its start it may look at.
    text: str | None  # Its only match, if it is plain text.

    def __init__(self, kind: Kind, parts: tuple[Node, ...], data: Any) -> None:
        self.kind, self.parts, self.data = kind, parts, data
        self.serial = next(_serials)
        self.starts: Node | None = None  # Filled by `first`.
        self.looks_ahead: bool = kind is AHEAD
        self.looks_behind: bool = kind is BEHIND
        if kind is CHARS:
            self.text = chr(data[0][0]) if len(data) == 1 and data[0][0] == data[0][1] else None
            self.shortest, self.longest, self.nullable, self.reach = 1, 1, False, 0
            return
        self.text = None
        if kind is SEQUENCE and None not in (texts := list(map(_text_of, parts))):
            # Most of a long pattern is plain text, which needs no walk over its parts.
            self.text = text = "".join(texts)
            self.shortest = self.longest = len(text)
            self.nullable, self.reach = not text, 0
            return
        for part in parts:
            if part.looks_ahead:
                self.looks_ahead = True
            if part.looks_behind:
                self.looks_behind = True
        shortest, longest, self.nullable, reach = _measure(kind, parts, data)
        self.shortest = shortest if shortest < UNBOUNDED else UNBOUNDED
        self.longest = longest if longest < UNBOUNDED else UNBOUNDED
        self.reach = reach if reach < UNBOUNDED else UNBOUNDED

    @property
    def has_one_end(self) -> bool:
        """Whether all its matches from one place end in one place."""
        return self.shortest == self.longest < UNBOUNDED or (self.kind is CHOICE and self.data)


def _measure(kind: Kind, parts: tuple[Node, ...], data: Any) -> tuple[int, int, bool, int]:
    if kind is SEQUENCE:
        shortest, longest, nullable, reach = 0, 0, True, 0
        for part in parts:
            if part.reach:
                reach = max(reach, still_visible(part.reach, shortest))
            shortest += part.shortest
            longest += part.longest
            nullable &= part.nullable
        return shortest, longest, nullable, reach
    if kind is CHOICE:
        shortests, longests, nullables, reaches = zip(*map(_measures_of, parts), strict=True)
        return min(shortests), max(longests), any(nullables), max(reaches)
    if kind is AUTOMATON:
        return 0, UNBOUNDED, False, 0
    (part,) = parts
    if kind is REPEAT:
        low, high, _ = data
        return (
            low * part.shortest,
            (high or UNBOUNDED) * part.longest,
            part.nullable or not low,
            part.reach,
        )
    return 0, 0, False, part.reach + (part.longest if kind is BEHIND else 0)


def still_visible(reach: int, width: int) -> int:
    """How much of a look back over `reach` characters falls before the last `width` of them."""
    return UNBOUNDED if reach == UNBOUNDED else max(reach - width, 0)


_text_of = operator.attrgetter("text")
_measures_of = operator.attrgetter("shortest", "longest", "nullable", "reach")
_serials = itertools.count()
make = interned(Node)  # The node as it is written. The functions below simplify first.


def chars(members: CharSet) -> Node:
    if members and members[-1][1] > _BELOW_SURROGATES[1]:
        members = within(members, *_BELOW_SURROGATES) + within(members, *_ABOVE_SURROGATES)
    return make(CHARS, (), members)


@cached
def character(code: int) -> Node:
    return chars(((code, code),))


EMPTY = make(SEQUENCE, (), None)
NOTHING = chars(())
ANY = chars(ALL_CHARACTERS)


def sequence(*parts: Node) -> Node:
    if len(parts) == 1:
        return parts[0]
    flat: list[Node] = []
    for part in parts:
        if part.kind is SEQUENCE:
            flat += part.parts
        elif part is NOTHING:
            return NOTHING
        else:
            flat.append(part)
    return flat[0] if len(flat) == 1 else make(SEQUENCE, tuple(flat), None)


def choice(*branches: Node) -> Node:
    """Any of `branches`, the earlier ones preferred."""
    if len(branches) <= 1:
        return branches[0] if branches else NOTHING
    flat: list[Node] = []
    for branch in branches:
        if branch.kind is CHOICE and not branch.data:
            flat += branch.parts
        elif branch is not NOTHING:
            flat.append(branch)
    merged: list[Node] = []
    for are_chars, run in itertools.groupby(dict.fromkeys(flat), lambda node: node.kind is CHARS):
        nodes = list(run)
        merged += [union(*nodes)] if are_chars else nodes
    if len(merged) <= 1:
        return merged[0] if merged else NOTHING
    return make(CHOICE, tuple(merged), False)


def repeat(part: Node, low: int = 0, high: int | None = None, lazy: bool = False) -> Node:
    if high is not None and high < low:
        return NOTHING
    if high == 0 or low == high == 1:
        return part if high else EMPTY
    if part is NOTHING or part.longest == 0:
        return part if low else EMPTY
    return make(REPEAT, (part,), (low, high, lazy and low != high))


def ahead(body: Node, negated: bool = False) -> Node:
    body = trimmed(body, LAST)
    if body is EMPTY or body is NOTHING:
        return EMPTY if (body is NOTHING) == negated else NOTHING
    if body.longest == 0 and not negated:
        return body
    if body.kind is AHEAD:
        return make(AHEAD, body.parts, not body.data)
    return make(AHEAD, (body,), negated)


def behind(body: Node, negated: bool = False) -> Node:
    body = trimmed(body, FIRST)
    if body.longest == 0 or body is NOTHING:
        return ahead(body, negated)
    return make(BEHIND, (body,), negated)


def word_boundary(word: Node, negated: bool) -> Node:
    return choice(
        sequence(behind(word), ahead(word, not negated)),
        sequence(behind(word, True), ahead(word, negated)),
    )


@cached
def trimmed(node: Node, end: int) -> Node:
    """What is left of `node` when any text may lie beyond this end of it: `ab+c*` leaves `ab`."""
    if node.nullable:
        return EMPTY
    if node.kind is CHOICE:
        return choice(*(trimmed(branch, end) for branch in node.parts))
    if node.kind is REPEAT:
        low = node.data[0]
        return trimmed(node.parts[0], end) if low == 1 else repeat(node.parts[0], low, low)
    if node.kind is SEQUENCE:
        needed = [i for i, part in enumerate(node.parts) if not part.nullable][end]
        parts = list(node.parts[needed:] if end == FIRST else node.parts[: needed + 1])
        parts[end] = trimmed(parts[end], end)
        return sequence(*parts)
    return node


def halves(node: Node) -> tuple[Node, Node]:
    """A sequence or choice as two, so that a recursion over many parts stays shallow."""
    join = sequence if node.kind is SEQUENCE else choice
    middle = len(node.parts) // 2
    return join(*node.parts[:middle]), join(*node.parts[middle:])


def after_copies(node: Node, count: int) -> Node:
    """What remains of a repeat after so many copies."""
    low, high, lazy = node.data
    return repeat(node.parts[0], max(low - count, 0), high and high - count, lazy)


def first(node: Node) -> Node:
    """The FIRST set: it holds the first character of every match."""
    if node.kind is CHARS:
        return node
    if node.starts is None:
        found = []
        for part in node.parts if node.longest else ():
            found.append(first(part))
            if node.kind is SEQUENCE and part.shortest:
                break
        node.starts = union(*dict.fromkeys(found))
    return node.starts


@cached
def union(*sets: Node) -> Node:
    """The characters that are in any of the sets."""
    filled = [node for node in sets if node.data]
    if len(filled) == 1:
        return filled[0]
    return make(CHARS, (), char_set(span for node in sets for span in node.data))


@cached
def common(left: Node, right: Node) -> Node:
    """The characters that are in both sets."""
    return make(CHARS, (), intersect(left.data, right.data))


@cached
def others(members: Node) -> Node:
    """The characters that are not in the set."""
    return chars(negate(members.data))


def first_sets_disjoint(left: Node, right: Node) -> bool:
    return not overlap(first(left).data, first(right).data)


START = behind(ANY, True)
END = ahead(ANY, True)
