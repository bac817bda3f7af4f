"""What Lark's Earley scanner, with `lexer="dynamic_complete"`, lets a terminal match.

The scanner takes the match that `re.match` prefers. Unless the terminal is ignored, it then cuts
that match short in every way, and takes what `re.match` prefers in each shortened text too.

Unless a lookahead sees past the match, that comes to the texts which `re.match` takes whole,
whatever follows them. Most terminals take all their texts whole, and are written as they stand. The
others become a small automaton, which the core runs faster than the lookaheads that it replaces.
"""

from __future__ import annotations

from collections.abc import Iterator

from ..expressions import Expr, closed, shared
from . import python_syntax, tree
from .caches import cached
from .derivatives import Context, Derivatives, character_classes, example
from .lookbehind import Resolver, without_lookbehind
from .lowering import as_utf8, lower
from .machines import MAX_STATES, explore, machine
from .openings import split_opening
from .preference import preferred, prefers_longest
from .progress import nonempty
from .refusals import TooComplex, Work, offsets, refusal, within_limits
from .tree import EMPTY, NOTHING, Node

_SMALL = 200  # States. Past this, counters and lookaheads are the better spelling.


@cached
def lark_terminal(pattern: str, *, ignored: bool, after_opening: bool = False) -> Expr:
    """The terminal's matches. A lookahead that the result leaves open is a guard.

    With `after_opening`, the caller enforces the pattern's `lark_opening`.
    """
    with within_limits(pattern) as work:
        node = python_syntax.read(pattern, 0, work, in_order=True)
        if after_opening:
            node = split_opening(node)[1]
        if node.reach:
            reason = (
                "a terminal can't look at the text before its start; remove the leading ^, \\b or "
                "lookbehind, and say in the rules what may come before it"
            )
            raise refusal(pattern, offsets(pattern, "lookbehind", "anchor")[0], reason)
        if not node.shortest:
            reason = "a terminal must not match the empty text; make it optional in the rules"
            raise refusal(pattern, 0, reason)
        return shared(_preferred_match(node, work) if ignored else _any_match(node, work))


def _preferred_match(node: Node, work: Work) -> Expr:
    best = preferred(node, work)
    if not _looks_only_at_its_end(best):
        try:
            return lower(_Scanner(best, _SMALL).preferred_match(), as_utf8, work)
        except (TooComplex, RecursionError):
            pass
    return lower(without_lookbehind(best, work), as_utf8, work)


def _any_match(node: Node, work: Work) -> Expr:
    plain = not node.looks_ahead and not node.looks_behind
    if node.shortest == node.longest or (plain and prefers_longest(node, EMPTY, work)):
        return lower(without_lookbehind(node, work), as_utf8, work)
    best = preferred(node, work)
    if _sees_past(node, 0):
        return lower(_Scanner(best, MAX_STATES).any_match(), as_utf8, work)
    try:
        return lower(_Scanner(best, _SMALL).whole_texts(), as_utf8, work)
    except (TooComplex, RecursionError):
        return closed(lower(without_lookbehind(best, work), as_utf8, work))


@cached
def _sees_past(node: Node, room: int) -> bool:
    """Whether a lookahead in `node` may read more than `room` characters past its end."""
    if not node.looks_ahead:
        return False
    if node.kind is tree.AHEAD:
        (body,) = node.parts
        return body.longest > room or _sees_past(body, room - body.longest)
    for part in reversed(node.parts):
        if _sees_past(part, room):
            return True
        room += part.shortest if node.kind is tree.SEQUENCE else 0
    return False


def _looks_only_at_its_end(node: Node) -> bool:
    if node.kind is tree.CHOICE and node.data:
        (node,) = node.parts
    *before, last = node.parts if node.kind is tree.SEQUENCE else (node,)
    if last.kind is not tree.AHEAD:
        before.append(last)
    return not any(part.looks_ahead for part in before)


class _Scanner:
    """The automaton of a preferred match. A state is what remains, and its context."""

    def __init__(self, best: Node, limit: int) -> None:
        self.derivatives = Derivatives(best, Work())
        self.resolver = Resolver(self.derivatives)
        self.classes = character_classes([best])
        self.states, self.edges = explore((best, self.derivatives.blank), self.moves, limit)

    def moves(self, state: tuple[Node, Context]) -> Iterator[tuple[Node, tuple[Node, Context]]]:
        node, context = state
        for members in self.classes:
            rest = self.derivatives.after(node, example(members), context)
            if rest is not NOTHING:
                yield members, (rest, self.derivatives.advance(context, example(members)))

    def whole_texts(self) -> Node:
        can_end = self.derivatives.can_end
        return self.with_exits([EMPTY if can_end(*state) else NOTHING for state in self.states])

    def preferred_match(self) -> Node:
        return self.with_exits([self.ends_here(*state) for state in self.states])

    def any_match(self) -> Node:
        return self.with_exits([self.may_end_here(*state) for state in self.states])

    def with_exits(self, exits: list[Node]) -> Node:
        guards = set(exits) - {NOTHING}
        if len(guards) != 1:
            return machine(exits, self.edges)
        plain = [NOTHING if leave is NOTHING else EMPTY for leave in exits]
        return tree.sequence(machine(plain, self.edges), *guards)

    def ends_here(self, node: Node, context: Context) -> Node:
        return self.resolver.resolve(self.derivatives.condition(node, context), context)

    def may_end_here(self, node: Node, context: Context) -> Node:
        if self.derivatives.can_end(node, context):  # Then any match that gets this far will do.
            return tree.ahead(self.resolver.resolve(node, context))
        cut_later = tree.ahead(self.cut_later(node, context))
        return tree.choice(self.ends_here(node, context), cut_later)

    def cut_later(self, node: Node, context: Context) -> Node:
        """The rests of the match in which some cut makes the scanner prefer to end here."""
        derivatives = self.derivatives

        def moves(
            state: tuple[Node, Node, Context],
        ) -> Iterator[tuple[Node, tuple[Node, Node, Context]]]:
            ended, rest, at = state
            for members, target in self.moves((rest, at)):
                carried = derivatives.carried(ended, example(members), at)
                if carried is not NOTHING:
                    yield members, (carried, *target)

        states, edges = explore((derivatives.condition(node, context), node, context), moves)
        exits = [
            self.resolver.resolve(nonempty(rest, derivatives.work), at)
            if derivatives.can_end(ended, at)
            else NOTHING
            for ended, rest, at in states
        ]
        return machine(exits, edges)
