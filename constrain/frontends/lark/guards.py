"""What can be read off a terminal's expression: how it begins, and the guards at its end.

Sets of bytes are integers, with a bit for each byte.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from ...core import opcodes as op
from .. import expressions
from ..ebnf.walks import fold
from ..expressions import ANYTHING, EMPTY, NOTHING, Expr

ALL_BYTES = 2**256 - 1

_CLOSING = (op.CLOSED, op.INTERSECTION, op.COMPLEMENT)


class Traits(NamedTuple):
    first: int  # Holds the first byte of every text.
    may_be_empty: bool
    guarded: bool  # A lookahead may read past its end.


class Ending(NamedTuple):
    body: Expr  # It has no guard.
    guard: Expr


def as_bits(byte_set: Expr) -> int:
    return int.from_bytes(byte_set.data, "little")


def from_bits(bits: int) -> Expr:
    return expressions.byte_set(byte for byte in range(256) if bits >> byte & 1)


def _parts(expr: Expr) -> Sequence[Expr]:
    return expr.data[:1] if expr.opcode == op.FRAGMENT else expr.parts


def _bare(expr: Expr) -> Expr:
    while expr.opcode == op.FRAGMENT:
        expr = expr.data[0]
    return expr


@functools.lru_cache(maxsize=2048)
def traits(expr: Expr) -> Traits:
    return fold(expr, _parts, _traits)


def _traits(expr: Expr, parts: list[Traits]) -> Traits:
    opcode = expr.opcode
    if opcode == op.LITERAL:
        return Traits(1 << expr.data[0] if expr.data else 0, not expr.data, False)
    if opcode == op.BYTES:
        return Traits(as_bits(expr), False, False)
    if opcode == op.LOOKAHEAD:
        return Traits(0, True, True)
    guarded = opcode not in _CLOSING and any(part.guarded for part in parts)
    if opcode in (op.INTERSECTION, op.COMPLEMENT, op.MULTIPLE):
        return Traits(ALL_BYTES, True, guarded)
    if opcode == op.AUTOMATON:
        parts = parts[: 1 + len(expr.data[0])]  # The first state's exit and labels.
        may_be_empty = parts[0].may_be_empty
    elif opcode == op.CONCAT:
        needed = next((i for i, part in enumerate(parts) if not part.may_be_empty), len(parts))
        may_be_empty, parts = needed == len(parts), parts[: needed + 1]
    else:
        may_be_empty = any(part.may_be_empty for part in parts)
        may_be_empty |= opcode == op.REPEAT and not expr.data[0]
    first = functools.reduce(int.__or__, (part.first for part in parts), 0)
    return Traits(first, may_be_empty, guarded)


def endings(expr: Expr) -> list[Ending] | None:
    """`expr` as alternatives that each end in a guard. None if a lookahead stands before an end."""
    if not traits(expr).guarded:
        return [Ending(expr, EMPTY)]
    expr = _bare(expr)
    if not traits(expr).first:
        return [Ending(EMPTY, expr)]
    if expr.opcode == op.CONCAT:
        *before, last = expr.parts
        found = None if any(traits(part).guarded for part in before) else endings(last)
        return found and [
            Ending(expressions.concat(*before, *([] if body is EMPTY else [body])), guard)
            for body, guard in found
        ]
    if expr.opcode == op.UNION:
        branches = [endings(part) for part in expr.parts]
        return None if None in branches else [one for branch in branches for one in branch or ()]
    return _automaton_endings(expr) if expr.opcode == op.AUTOMATON else None


def _automaton_endings(expr: Expr) -> list[Ending] | None:
    parts = iter(expr.parts)
    states = [(next(parts), [(next(parts), target) for target in targets]) for targets in expr.data]
    if any(traits(label).guarded for _, edges in states for label, _ in edges):
        return None
    found = []
    for leave in dict.fromkeys(leave for leave, _ in states if leave is not NOTHING):
        if (rests := endings(leave)) is None:
            return None
        for body, guard in rests:
            only = [(body if own is leave else NOTHING, edges) for own, edges in states]
            found.append(Ending(expressions.automaton(only), guard))
    return found


def forbidden_by(guard: Expr) -> int | None:
    """The bytes that may not come next, if that is all that `guard` says."""
    if guard is EMPTY:
        return 0
    if guard.opcode != op.LOOKAHEAD or (rest := guard.parts[0]).opcode != op.UNION:
        return None
    if len(rest.parts) != 2 or rest.parts[0] is not EMPTY or rest.parts[1].opcode != op.CONCAT:
        return None
    lead, *tail = rest.parts[1].parts
    return ALL_BYTES ^ as_bits(lead) if lead.opcode == op.BYTES and tail == [ANYTHING] else None


def run_of(body: Expr) -> Expr | None:
    """`x`, if `body` is `x+` and each `x` is one byte."""
    body = _bare(body)
    if body.opcode != op.REPEAT or body.data != (1, op.UNBOUNDED):
        return None
    unit = _bare(body.parts[0])
    is_byte = unit.opcode == op.BYTES or (unit.opcode == op.LITERAL and len(unit.data) == 1)
    return unit if is_byte else None
