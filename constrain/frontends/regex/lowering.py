"""Writes a tree over characters as an expression over bytes."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import TypeAlias

from ...core import opcodes
from ...ir import expressions
from ...ir.expressions import ANYTHING, Expr, concat
from ..characters import ALL_CHARACTERS, LAST_CODE_POINT, CharSet, utf8
from . import tree
from .caches import cached
from .derivatives import lookahead_count
from .dfa import FEW_STATES, Dfa
from .lookbehind import without_lookbehind
from .refusals import TooComplex, Work
from .tree import EMPTY, FIRST, LAST, Node
from .unicode import within

Spell: TypeAlias = Callable[[CharSet], Expr]

_ANY_TEXT = tree.repeat(tree.ANY)
_ASCII, _NOT_ASCII = (0, 0x7F), (0x80, LAST_CODE_POINT)
_ALL_BYTES = 2**256 - 1
_LARGE_CLASS = 32  # Ranges.
_MANY_LOOKS = 40  # With more, the core's states can far outnumber the real ones.
_DFA_STEPS = 40_000
_SPELLING_STEPS = 100  # For a class beyond ASCII.


def as_utf8(members: CharSet) -> Expr:
    if len(members) < _LARGE_CLASS:
        return utf8(members)
    # `\w`, `[\w.-]` and `[^\W_]` differ only in ASCII, so they share the costly part.
    return expressions.union(utf8(within(members, *_ASCII)), utf8(within(members, *_NOT_ASCII)))


def whole_text(node: Node, spell: Spell, work: Work) -> Expr:
    """The texts that `node` matches from start to end. No lookahead in it sees past their end."""
    plain = _padded(without_lookbehind(_padded(node, EMPTY, FIRST), work), EMPTY, LAST)
    if plain.looks_ahead and lookahead_count(plain) > _MANY_LOOKS:
        with contextlib.suppress(TooComplex, RecursionError):
            plain = Dfa(node, FEW_STATES, Work(_DFA_STEPS)).whole_texts()
    expr = lower(plain, spell, work)
    return expressions.closed(expr) if plain.looks_ahead else expr


def anywhere(node: Node) -> Node:
    """The texts in which `node` is found."""
    node = tree.trimmed(tree.trimmed(node, FIRST), LAST)
    if node is EMPTY:
        return _ANY_TEXT
    return _padded(_padded(node, _ANY_TEXT, FIRST), _ANY_TEXT, LAST)


def up_to_match(node: Node) -> Node:
    """Texts that end in a match, such that every text with a match starts with one."""
    node = tree.trimmed(tree.trimmed(node, FIRST), LAST)
    return node if node is EMPTY else _padded(node, _ANY_TEXT, FIRST)


@cached
def _padded(node: Node, margin: Node, end: int) -> Node:
    """`node`, with `margin` between it and this end of the text, less the anchors there."""
    if node.looks_behind if end == FIRST else node.looks_ahead:
        if node.kind is tree.CHOICE:
            return tree.choice(*(_padded(branch, margin, end) for branch in node.parts))
        if node.kind is tree.SEQUENCE:
            parts = list(node.parts)
            parts[end] = _padded(parts[end], margin, end)
            return tree.sequence(*parts)
        if node is (tree.START if end == FIRST else tree.END):
            return EMPTY
        faces_outward = node.kind is (tree.BEHIND if end == FIRST else tree.AHEAD)
        if margin is EMPTY and faces_outward and node.parts[0].shortest:
            return EMPTY if node.data else tree.NOTHING
    return tree.sequence(margin, node) if end == FIRST else tree.sequence(node, margin)


def lower(root: Node, spell: Spell, work: Work) -> Expr:
    """`root` has no lookbehind. Its lookaheads may see past its end."""
    done: dict[Node, Expr] = {}
    pending = [root]
    while pending:
        node = pending[-1]
        if node in done:
            pending.pop()
        elif node.text and spell is as_utf8:
            done[pending.pop()] = expressions.literal(node.text.encode())
        elif node.kind is tree.CHARS:
            if not node.text and node.data and node.data[-1][1] >= _NOT_ASCII[0]:
                work.spend(_SPELLING_STEPS + len(node.data))
            done[pending.pop()] = spell(node.data) if node.data else expressions.NOTHING
        elif missing := [part for part in node.parts if part not in done]:
            pending += missing
        else:
            done[pending.pop()] = _combine(node, [done[part] for part in node.parts], spell)
    return done[root]


def _combine(node: Node, parts: list[Expr], spell: Spell) -> Expr:
    if node.kind is tree.SEQUENCE:
        runs: list[list[Expr]] = []
        for part in parts:
            last = runs[-1][-1] if runs else None
            if last is part or (last and last.opcode == part.opcode == opcodes.LITERAL):
                runs[-1].append(part)
            else:
                runs.append([part])
        return concat(*map(_joined, runs)) if parts else expressions.EMPTY
    if node.kind is tree.CHOICE:
        return expressions.union(*parts)
    if node.kind is tree.REPEAT:
        return expressions.repeat(parts[0], node.data[0], node.data[1])
    if node.kind is tree.AHEAD:
        return _lookahead(node, parts[0], spell)
    rest = iter(parts)
    return expressions.automaton(
        [(next(rest), [(next(rest), target) for target in targets]) for targets in node.data]
    )


def _joined(run: list[Expr]) -> Expr:
    """Literals as one, or copies of something else as a count, whose masks are the faster."""
    if len(run) == 1:
        return run[0]
    if run[0].opcode == opcodes.LITERAL:
        return expressions.literal(b"".join([piece.data for piece in run]))
    if run[0].opcode == opcodes.REPEAT and run[0].data == (0, 1):
        return expressions.repeat(run[0].parts[0], 0, len(run))
    return expressions.repeat(run[0], len(run), len(run))


def _lookahead(node: Node, body: Expr, spell: Spell) -> Expr:
    if node is tree.END:
        return expressions.lookahead(expressions.EMPTY)
    if spell is as_utf8 and (leads := _deciding_bytes(node.parts[0])) is not None:
        rest = concat(expressions.byte_bits(leads ^ _ALL_BYTES if node.data else leads), ANYTHING)
        return expressions.lookahead(
            expressions.union(expressions.EMPTY, rest) if node.data else rest
        )
    rest = concat(body, ANYTHING)
    if body.opcode == opcodes.CONCAT and node.parts[0].parts[-1:] == (tree.END,):
        rest = concat(*body.parts[:-1])  # So `(?=.{1,80}$)` is a plain count, with fast masks.
    return expressions.lookahead(expressions.complement(rest) if node.data else rest)


def _deciding_bytes(node: Node) -> int | None:
    """The first bytes of a set of characters, as bits, if no other character starts with one."""
    if node.kind is not tree.CHARS:
        return None
    beyond = within(node.data, *_NOT_ASCII)
    if beyond and beyond != within(ALL_CHARACTERS, *_NOT_ASCII):
        return None
    spans = [*within(node.data, *_ASCII), *([(0x80, 0xFF)] if beyond else [])]
    return sum((2 << high) - (1 << low) for low, high in spans)
