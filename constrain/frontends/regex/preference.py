"""Rewrites a tree to match only what a backtracking engine prefers, as an atomic group does.

An engine takes a later branch only where the earlier one, with all that follows it, has failed.
A negative lookahead says so, and leaves exactly one path through the tree. Where the FIRST sets
are disjoint, no lookahead is needed.
"""

from __future__ import annotations

from . import tree
from .empty_matches import eager, tries_empty_last, without_empty
from .refusals import TooComplex, Work
from .tree import EMPTY, Node, ahead, choice, repeat, sequence

MAX_UNROLLED = 1000


def preferred(node: Node, work: Work) -> Node:
    """`(?>node)`."""
    return _decided(_Preference(work).path(node, EMPTY))


def possessive(copy: Node, low: int, high: int | None, work: Work) -> Node:
    """As many copies as fit, each already atomic: that is how `re` runs `x{low,high}+`."""
    optional = without_empty(copy, work)
    if optional is copy:
        return _decided(_exhaust(copy, low, high))
    more = _exhaust(optional, 0, None if high is None else high - low)
    return _decided(sequence(repeat(copy, low, low), more))


def _decided(node: Node) -> Node:
    return node if node.has_one_end else tree.make(tree.CHOICE, (node,), True)


def _exhaust(copy: Node, low: int, high: int | None) -> Node:
    """Copies until no more fit, or until there are `high`."""
    blocked = ahead(copy, negated=True)
    if high is None:
        return sequence(repeat(copy, low), blocked)
    return choice(repeat(copy, high, high), sequence(repeat(copy, low, high - 1), blocked))


def _unless(earlier: Node, later: Node) -> Node:
    """The check that lets `later` be tried."""
    if earlier.shortest and later.shortest and tree.first_sets_disjoint(earlier, later):
        return EMPTY
    return ahead(earlier, negated=True)


class _Preference:
    def __init__(self, work: Work) -> None:
        self.work = work
        self.known: dict[tuple[Node, Node], Node] = {}

    def path(self, node: Node, then: Node) -> Node:
        """The preferred way through `node`, among those after which `then` matches."""
        if node.has_one_end:
            return node
        if (node, then) not in self.known:
            self.work.spend(4 + (len(node.parts) + len(then.parts)) // 16)
            find = self.repeated if node.kind is tree.REPEAT else self.split
            self.known[node, then] = find(node, then)
        return self.known[node, then]

    def split(self, node: Node, then: Node) -> Node:
        left, right = tree.halves(node)
        if node.kind is tree.SEQUENCE:
            return sequence(self.path(left, sequence(right, then)), self.path(right, then))
        check = _unless(sequence(left, then), sequence(right, then))
        return choice(self.path(left, then), sequence(check, self.path(right, then)))

    def repeated(self, node: Node, then: Node) -> Node:
        (body,), (low, high, lazy) = node.parts, node.data
        if low == high:
            return self.required(body, low, then)
        if high == 1 and not low:
            return self.path(choice(EMPTY, body) if lazy else choice(body, EMPTY), then)
        extra = None if high is None else high - low
        if extra == 1:
            tail = repeat(body, 0, 1, lazy)
            return sequence(self.required(body, low, sequence(tail, then)), self.path(tail, then))
        copy = without_empty(body, self.work)
        head = self.required(body, low, sequence(repeat(copy, 0, extra), then))
        if not lazy and not tries_empty_last(body):  # An empty copy goes on to `then`.
            copy = choice(eager(body, self.work), sequence(ahead(then, negated=True), copy))
            if copy is tree.NOTHING:
                return head
        return _joined(head, self.optional(copy, extra, lazy, then))

    def required(self, body: Node, count: int, then: Node) -> Node:
        if not count or self.path(body, sequence(repeat(body), then)) is body:
            return repeat(body, count, count)
        self.unroll(count)
        rests = (sequence(repeat(body, left, left), then) for left in reversed(range(count)))
        return sequence(*(self.path(body, rest) for rest in rests))

    def optional(self, body: Node, high: int | None, lazy: bool, then: Node) -> Node:
        """Up to `high` copies of `body`, which always reads something."""
        if then.nullable:  # Nothing that follows can fail, so nothing is tried again.
            return EMPTY if lazy else _exhaust(self.path(body, EMPTY), 0, high)
        rest = sequence(repeat(body), then)
        copy = self.path(body, rest)
        check = _unless(then, body) if lazy else _unless(sequence(body, rest), then)
        if high is None or (copy is body and (lazy or check is EMPTY)):
            if lazy:
                return repeat(sequence(check, copy), 0, high)
            return sequence(repeat(copy, 0, high), check)
        self.unroll(high)
        tail = EMPTY
        for left in range(high):
            rest = sequence(repeat(body, 0, left), then)
            more = sequence(self.path(body, rest), tail)
            if lazy:
                tail = choice(EMPTY, sequence(check, more))
            else:
                tail = choice(more, _unless(sequence(body, rest), then))
        return tail

    def unroll(self, count: int) -> None:
        if count > MAX_UNROLLED:
            raise TooComplex(
                "the preferred match depends on which copy of a repeat is being read, and its "
                f"count is past the limit of {MAX_UNROLLED:,} for that",
                hint="lower it, or use + or *",
            )
        self.work.spend(4 * count)


def _joined(head: Node, tail: Node) -> Node:
    """`head` then `tail`, with `xx*` put back together as `x+`."""
    loop, *rest = tail.parts if tail.kind is tree.SEQUENCE and tail.parts else (tail,)
    if loop.kind is tree.REPEAT and loop.parts[0] is head and loop.data[:2] == (0, None):
        return sequence(repeat(head, 1), *rest)
    return sequence(head, tail)
