"""Proves that `re.match` takes the whole of each text of a pattern, which then needs no rewriting.

There are two tests, and each is only sufficient. The first asks whether the next character, or the
lengths, decide every choice. The second runs the position automaton (Glushkov 1961) against itself.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..characters import overlap
from . import tree
from .refusals import Work
from .tree import NOTHING, UNBOUNDED, Node

_MAX_POSITIONS = 64  # The second test takes cubic time at worst.


def prefers_longest(node: Node, work: Work) -> bool:
    """`node` has no lookaround, and doesn't match the empty text."""
    return _is_decided(node, _Rest(NOTHING, 0, 0), work) or _cuts_no_path(node)


class _Rest(NamedTuple):
    """What remains to be matched."""

    first: Node
    shortest: int
    longest: int

    def after(self, node: Node) -> _Rest:
        first = tree.first(node) if node.shortest else tree.union(tree.first(node), self.first)
        return _Rest(first, node.shortest + self.shortest, node.longest + self.longest)


def _is_decided(node: Node, then: _Rest, work: Work) -> bool:
    if node.has_one_end:
        return True
    work.spend(2 + len(node.parts) // 16)
    if node.kind is tree.CHOICE:
        return _decided_branches(node.parts, then, work) is not None
    if node.kind is tree.SEQUENCE:
        for index in reversed(range(len(node.parts))):
            if not _is_decided(node.parts[index], then, work):
                return False
            then = then.after(node.parts[index]) if index else then
        return True
    (body,), (low, high, lazy) = node.parts, node.data
    if not body.shortest:
        return False
    first = tree.first(body)
    if low != high and (overlap(first.data, then.first.data) or (lazy and not then.shortest)):
        return False
    if high != 1 and not body.has_one_end:
        then = _Rest(tree.union(first, then.first), then.shortest, UNBOUNDED)
    return _is_decided(body, then, work)


def _decided_branches(branches: Sequence[Node], then: _Rest, work: Work) -> _Rest | None:
    """What remains before the branches; None if an earlier one may cut a later one's text short."""
    if len(branches) == 1:
        return then.after(branches[0]) if _is_decided(branches[0], then, work) else None
    middle = len(branches) // 2
    earlier = _decided_branches(branches[:middle], then, work)
    later = earlier and _decided_branches(branches[middle:], then, work)
    if earlier is None or later is None:
        return None
    if earlier.shortest < later.longest and (
        not earlier.shortest or overlap(earlier.first.data, later.first.data)
    ):
        return None
    return _Rest(
        tree.union(earlier.first, later.first),
        min(earlier.shortest, later.shortest),
        max(earlier.longest, later.longest),
    )


def _cuts_no_path(node: Node) -> bool:
    """Whether, wherever a match can end, no path that `re` would try later can go on.

    Every path tries to go on before it ends, so such a match is taken only if there is no longer.
    """
    positions = _Positions()
    try:
        last = positions.add(node, 1)
    except _Unsuited:
        return False
    follow, meets = positions.follow, positions.meeting()
    onward = [sum(1 << target for target in targets) for targets in follow]
    # By position: itself, and where the later paths through the same text may be.
    beside = [0] * len(follow)
    pending = [(0, 1)]
    while pending:
        position, others = pending.pop()
        reached = 0
        for other in _members(others & ~(1 << position)):
            reached |= onward[other]
        if reached and last >> position & 1:
            return False
        for target in reversed(follow[position]):
            if others >> position & 1:  # Paths part here, in the order of the targets.
                reached |= 1 << target
            if fresh := reached & meets[target] & ~beside[target]:
                beside[target] |= fresh
                pending.append((target, fresh))
    return True


class _Unsuited(Exception):
    """The pattern is too large, or may try to end before it tries to go on."""


class _Positions:
    """A position is one character of the pattern, with counts written out. The start is 0.

    A set of them is an integer, with a bit for each.
    """

    def __init__(self) -> None:
        self.labels = [NOTHING]
        self.follow: list[dict[int, None]] = [{}]  # Each in the order that `re` tries.

    def add(self, node: Node, before: int) -> int:
        """Add `node` after these positions, and return those in which it can end."""
        if node.kind is tree.CHARS:
            if len(self.labels) > _MAX_POSITIONS:
                raise _Unsuited
            own = len(self.labels)
            self._link(before, {own: None})
            self.labels.append(node)
            self.follow.append({})
            return 1 << own
        if node.kind is tree.SEQUENCE:
            for part in node.parts:
                before = self.add(part, before)
            return before
        if node.kind is tree.REPEAT:
            return self._add_repeat(node, before)
        if not all(branch.shortest for branch in node.parts[:-1]):
            raise _Unsuited
        ends = 0
        for branch in node.parts:
            ends |= self.add(branch, before)
        return ends

    def _add_repeat(self, node: Node, before: int) -> int:
        (body,), (low, high, lazy) = node.parts, node.data
        if lazy or not body.shortest:
            raise _Unsuited
        ends = 0 if low else before
        for count in range(1, (high or low or 1) + 1):
            start, entry = len(self.labels), before.bit_length() - 1
            before = self.add(body, before)
            if count >= low:
                ends |= before
        if high is None:  # The last copy loops.
            self._link(before, {to: None for to in self.follow[entry] if to >= start})
        return ends

    def _link(self, sources: int, targets: dict[int, None]) -> None:
        for source in _members(sources):
            self.follow[source] |= targets

    def meeting(self) -> list[int]:
        """By position, those that share a character with it."""
        alike: dict[Node, int] = {}
        for position, label in enumerate(self.labels):
            alike[label] = alike.get(label, 0) | 1 << position
        meets = {
            label: sum(own for other, own in alike.items() if overlap(label.data, other.data))
            for label in alike
        }
        return [meets[label] for label in self.labels]


def _members(bits: int) -> Iterator[int]:
    while bits:
        member = bits.bit_length() - 1
        yield member
        bits ^= 1 << member
