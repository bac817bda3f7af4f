"""What Lark's Earley scanner, with `lexer="dynamic_complete"`, lets a terminal match.

The scanner takes the match that `re.match` prefers. Unless the terminal is ignored, it then cuts
that match short in every way, and takes what `re.match` prefers in each shortened text too.

Unless a lookahead sees past the match, that comes to the texts which `re.match` takes whole,
whatever follows them. Most terminals take all their texts whole, and are written as they stand. The
others become a small automaton, which the core runs faster than the lookaheads that it replaces.
"""

from __future__ import annotations

import contextlib

from ...ir.expressions import Expr, closed, shared
from . import python_syntax, tree
from .caches import cached
from .derivatives import lookahead_count
from .dfa import FEW_STATES, Dfa
from .left_context import split_left_context
from .longest import prefers_longest
from .lookbehind import without_lookbehind
from .lowering import as_utf8, lower
from .nfa import MAX_STATES
from .preference import preferred
from .refusals import TooComplex, Work, offsets, refusal, within_limits
from .tree import Node

_MANY_GUARDS = 25  # With more, the core may search for minutes: it is an automaton or a refusal.


@cached
def lark_terminal(pattern: str, *, ignored: bool, skip_left_context: bool = False) -> Expr:
    """The terminal's matches. A lookahead that the result leaves open is a guard.

    With `skip_left_context`, the caller enforces the pattern's `lark_left_context`.
    """
    with within_limits(pattern) as work:
        node = python_syntax.read(pattern, 0, work, in_order=True)
        if skip_left_context:
            node = split_left_context(node)[1]
        if node.reach:
            reason = "a terminal can't look at the text before its start"
            hint = (
                "remove the leading ^, \\b or lookbehind, and say in the rules what may come "
                "before it"
            )
            raise refusal(pattern, offsets(pattern, "lookbehind", "anchor")[0], reason, hint)
        if not node.shortest:
            reason = "a terminal must not match the empty text"
            hint = "make it optional in the rules"
            raise refusal(pattern, 0, reason, hint)
        return shared(_preferred_match(node, work) if ignored else _any_match(node, work))


def _preferred_match(node: Node, work: Work) -> Expr:
    best = preferred(node, work)
    if _looks_only_at_its_end(best):
        return lower(without_lookbehind(best, work), as_utf8, work)
    with contextlib.suppress(TooComplex, RecursionError):
        return lower(Dfa(best, FEW_STATES, Work()).preferred_match(), as_utf8, work)
    plain = without_lookbehind(best, work)
    if lookahead_count(plain) > _MANY_GUARDS:
        plain = Dfa(best, MAX_STATES, work).preferred_match()
    return lower(plain, as_utf8, work)


def _any_match(node: Node, work: Work) -> Expr:
    plain = not node.looks_ahead and not node.looks_behind
    if node.shortest == node.longest or (plain and prefers_longest(node, work)):
        return lower(without_lookbehind(node, work), as_utf8, work)
    best = preferred(node, work)
    if _sees_past(node, 0):
        return lower(Dfa(best, MAX_STATES, Work()).any_match(), as_utf8, work)
    try:
        return lower(Dfa(best, FEW_STATES, Work()).whole_texts(), as_utf8, work)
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
