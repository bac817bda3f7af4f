"""Analyses a terminal's expression: its FIRST set, and its guards.

A guard is a lookahead that may read past the end of its terminal. A set of bytes is an integer,
with a bit for each byte and one more for the end of the text.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

import cachetools

from ....core import opcodes as op
from ....errors import ConstraintError
from ....ir import expressions
from ....ir.expressions import ANYTHING, EMPTY, NOTHING, Expr
from ....ir.flatten import flatten
from ....ir.rules import Symbol
from ....runtime.cursor import start_of
from ...characters import ANY_TEXT
from ...interning import LOCK
from ...queries import accepts, is_nonempty
from ..ebnf import tree
from ..ebnf.traversals import fold, postorder

ALL_BYTES = 2**256 - 1
END = 2**256

State: TypeAlias = tuple[Expr, list[tuple[Expr, int]]]  # as `expressions.automaton` takes it
_PlainTraits: TypeAlias = tuple[int, bool, bool]  # `Traits`, but quicker to make

_MOST_UNDECIDED_BYTES = 64
_MOST_GUARD_STATES = 100
_parts_of = operator.attrgetter("parts")
_is_guarded = operator.itemgetter(2)
_CLOSING = (op.CLOSED, op.COMPLEMENT)


class Traits(NamedTuple):
    first: int  # A superset of the bytes that its texts begin with.
    may_be_empty: bool
    guarded: bool  # A lookahead may read past its end.


class NextByteTest(NamedTuple):
    """What a guard asks of the next byte, or `END`. A byte in both sets leaves it undecided."""

    passes: int
    fails: int


def as_bits(members: bytes) -> int:
    return sum(1 << byte for byte in members)


def _from_bits(bits: int) -> Expr:
    return expressions.byte_bits(bits & ALL_BYTES)


def bare(expr: Expr) -> Expr:
    while expr.opcode == op.FRAGMENT:
        expr = expr.data[0]
    return expr


@functools.lru_cache(maxsize=2048)
def traits(expr: Expr) -> Traits:
    expr = bare(expr)
    return Traits._make(fold(expr, _parts_of, _traits) if expr.parts else _traits(expr, []))


def _traits(expr: Expr, parts: list[_PlainTraits]) -> _PlainTraits:
    opcode = expr.opcode
    if opcode == op.LITERAL:
        return 1 << expr.data[0] if expr.data else 0, not expr.data, False
    if opcode == op.BYTES:
        return int.from_bytes(expr.data, "little"), False, False
    if opcode == op.FRAGMENT:  # Large and much used, like a Unicode class, so worth the cache.
        return traits(expr)
    if opcode == op.LOOKAHEAD:
        return 0, True, True
    if opcode == op.QUOTE:
        return ALL_BYTES, False, False
    if opcode == op.INTERSECTION:
        first = functools.reduce(int.__and__, (first for first, _, _ in parts), ALL_BYTES)
        return first, all(is_empty for _, is_empty, _ in parts), False
    guarded = opcode not in _CLOSING and any(map(_is_guarded, parts))
    if opcode == op.COMPLEMENT or opcode == op.MULTIPLE:
        return ALL_BYTES, True, guarded
    if opcode == op.AUTOMATON:
        parts = parts[: 1 + len(expr.data[0])]  # The first state's exit and labels.
    first, may_be_empty = 0, opcode == op.CONCAT or (opcode == op.REPEAT and not expr.data[0])
    for own_first, is_empty, _ in parts:
        first |= own_first
        if is_empty:
            may_be_empty = True
        elif opcode == op.CONCAT:
            return first, False, guarded
    return first, parts[0][1] if opcode == op.AUTOMATON else may_be_empty, guarded


def terminal(expr: Expr, ignored: Expr | None, guard: Expr) -> tree.Node:
    looks = traits(expr).guarded or traits(ignored or EMPTY).guarded
    return tree.terminal(expr, ignored, guard, looks=looks)


def starting_with(body: Expr, first: int) -> Expr:
    """The texts of `body`, which has no guard, that begin with one of these bytes."""
    if not traits(body).first & ~first:
        return body
    if body.opcode == op.BYTES:
        return _from_bits(traits(body).first & first)
    return expressions.intersection(body, expressions.concat(_from_bits(first), ANYTHING))


@functools.lru_cache(maxsize=512)
def next_byte_test(guard: Expr) -> NextByteTest:
    if guard is EMPTY:
        return NextByteTest(ALL_BYTES | END, 0)
    if (allowed := _allowed_next(guard)) is not None:
        possible = traits(ANY_TEXT).first | END
        return NextByteTest(possible & allowed, possible & ~allowed)
    try:
        return NextByteTest(*map(first_of, _outcomes(guard)))
    except ConstraintError:  # It is too hard to tell, so the guard stays as it is.
        at_end = accepts(expressions.closed(guard), b"")
        return NextByteTest(ALL_BYTES | END * at_end, ALL_BYTES | END * (not at_end))


def _allowed_next(guard: Expr) -> int | None:
    """What may come next, if the guard just lists it, as most do. That saves asking the core."""
    if guard.opcode != op.LOOKAHEAD:
        return None
    (rest,), allowed = guard.parts, 0
    for branch in rest.parts if rest.opcode == op.UNION else (rest,):
        if branch is EMPTY:
            allowed |= END
            continue
        is_open = branch.opcode == op.CONCAT and tuple(branch.parts[1:]) == (ANYTHING,)
        if not is_open or branch.parts[0].opcode != op.BYTES:
            return None
        allowed |= int.from_bytes(branch.parts[0].data, "little")
    return allowed


def are_equal(guard: Expr, other: Expr) -> bool:
    """Whether two guards hold before the same texts. False if the core gives up."""
    crossed = zip(_outcomes(guard), reversed(_outcomes(other)), strict=True)
    return next_byte_test(guard) == next_byte_test(other) and not any(
        _may_meet(*pair) for pair in crossed
    )


def _may_meet(*parts: Expr) -> bool:
    try:
        return is_nonempty(expressions.intersection(*parts))
    except ConstraintError:
        return True


@functools.lru_cache(maxsize=512)
def _outcomes(guard: Expr) -> tuple[Expr, Expr]:
    """The texts before which it holds, and the others."""
    passing = expressions.shared(expressions.closed(expressions.concat(guard, ANY_TEXT)))
    return passing, expressions.intersection(ANY_TEXT, expressions.complement(passing))


@functools.lru_cache(maxsize=2048)
def apply_guard(guard: Expr, body: Expr) -> Expr:
    """`guard` then `body`, without the lookahead where possible. `body` is not nullable."""
    (passes, fails), (first, _, guarded) = next_byte_test(guard), traits(body)
    if not first & fails:
        return body
    if not first & passes:
        return NOTHING
    if guarded:
        return expressions.concat(guard, body)
    undecided = first & passes & fails
    if undecided:
        if may_read_past(guard, starting_with(body, undecided)):
            return expressions.concat(guard, body)
        passing, _ = _outcomes(guard)
        return expressions.intersection(body, passing) if _may_meet(body, passing) else NOTHING
    return starting_with(body, passes)


def without_backing_up(expr: Expr) -> Expr:
    """A preferred match, for a lexer that never gives up a comment or a string once it has begun.

    Its guards say that no longer match follows. To be sure, they would read the whole comment.
    """
    ways = split_by_guard(expr).items()
    return expressions.union(*(_joined(body, _cut_short(guard)) for guard, body in ways))


def _cut_short(guard: Expr) -> Expr:
    """`guard`, but failing wherever most bytes would leave it undecided."""
    passes, fails = next_byte_test(guard)
    if not passes & fails:
        return guard
    queue: list[Any] = [tuple(start_of(flatten(texts)) for texts in _outcomes(guard))]
    states: list[State] = []
    for passing, failing in queue:
        passes, fails = as_bits(passing.next_bytes()), as_bits(failing.next_bytes())
        if len(queue) > _MOST_GUARD_STATES:
            return guard
        if (passes & fails).bit_count() > _MOST_UNDECIDED_BYTES:
            states.append((NOTHING, []))
            continue
        edges = []
        for byte in (bytes([byte]) for byte in range(256) if (passes & fails) >> byte & 1):
            if (after := (passing.feed(byte), failing.feed(byte))) not in queue:
                queue.append(after)
            edges.append((expressions.literal(byte), queue.index(after)))
        rest = expressions.concat(_from_bits(passes & ~fails), ANYTHING)
        states.append((expressions.union(rest, *[EMPTY] * passing.can_stop), edges))
    return expressions.lookahead(expressions.automaton(trimmed(states)))


def may_read_past(guard: Expr, texts: Expr) -> bool:
    """Whether what comes after one of `texts` can change the outcome of a guard before it."""
    passing, failing = _outcomes(guard)
    return any(
        _may_meet(expressions.concat(expressions.intersection(texts, now), ANY_TEXT), later)
        for now, later in ((passing, failing), (failing, passing))
    )


def open_lookaheads(expr: Expr, rest: Expr) -> Iterator[tuple[Expr, Expr]]:
    """Each lookahead that may read past `expr`, with the texts from there to the end of `rest`."""
    pending = [(expr, rest)]
    while pending:
        expr, rest = pending.pop()
        expr = bare(expr)
        if expr.opcode == op.LOOKAHEAD:
            yield expr, rest
        elif traits(expr).guarded:
            pending += [
                (part, expressions.concat(_after_part(expr, index), rest))
                for index, part in enumerate(expr.parts)
                if traits(part).guarded
            ]


def _after_part(expr: Expr, index: int) -> Expr:
    if expr.opcode == op.CONCAT:
        return _joined(*expr.parts[index + 1 :])
    if expr.opcode == op.REPEAT and expr.data[1] != 1:
        return expressions.repeat(expr.parts[0])
    if expr.opcode == op.AUTOMATON:
        target = [to for targets in expr.data for to in (None, *targets)][index]
        if target is not None:
            states = [(out, [(e, to + 1) for e, to in edges]) for out, edges in _states(expr)]
            return expressions.automaton([states[target], *states])
    return EMPTY


@functools.lru_cache(maxsize=256)
def without_empty(texts: Expr) -> Expr:
    something = expressions.concat(expressions.byte_range(0, 255), ANYTHING)
    return expressions.intersection(texts, something)


def first_of(symbol: Symbol) -> int:
    """Exactly the bytes that its texts begin with, and `END` if one is empty."""
    start = start_of(flatten(symbol))
    return 0 if start is None else as_bits(start.next_bytes()) | END * start.can_stop


@functools.lru_cache(maxsize=512)
def _one_byte_guard(passes: int) -> Expr:
    rests = [expressions.concat(_from_bits(passes), ANYTHING), *([EMPTY] if passes & END else [])]
    return expressions.lookahead(expressions.union(*rests))


@cachetools.cached(cachetools.LRUCache(512), key=flatten, lock=LOCK)
def _interned(guard: Expr) -> Expr:
    """One object for all guards with the same IR."""
    return guard


def _simplest(guard: Expr) -> Expr:
    """The scanner's rule leaves many guards that always hold, or that one byte decides."""
    guard = _interned(guard)
    passes, fails = next_byte_test(guard)
    if not fails:
        return EMPTY
    return guard if passes & fails else _one_byte_guard((ALL_BYTES | END) ^ fails)


@functools.lru_cache(maxsize=2048)
def split_by_guard(expr: Expr) -> dict[Expr, Expr]:
    """`expr` as alternatives: by the guard that ends it, each body.

    A body is itself guarded only where a lookahead stands before its end.
    """
    if not traits(expr).guarded:
        return {EMPTY: expr}
    inner = bare(expr)
    if not traits(inner).first:
        return {_simplest(inner): EMPTY}
    if inner.opcode == op.CONCAT:
        cut = max(index for index, part in enumerate(inner.parts) if traits(part).first)
        *before, last = inner.parts[: cut + 1]
        after = inner.parts[cut + 1 :]
        found = [
            (_simplest(_joined(guard, *after)), _joined(*before, body))
            for guard, body in split_by_guard(last).items()
        ]
        return _by_guard(found)
    if inner.opcode == op.UNION:
        return _by_guard(one for part in inner.parts for one in split_by_guard(part).items())
    return _split_automaton(inner) if inner.opcode == op.AUTOMATON else {EMPTY: expr}


def _joined(*parts: Expr) -> Expr:
    return expressions.concat(*([part for part in parts if part is not EMPTY] or [EMPTY]))


def _by_guard(found: Iterable[tuple[Expr, Expr]]) -> dict[Expr, Expr]:
    bodies: dict[Expr, list[Expr]] = {}
    for guard, body in found:
        bodies.setdefault(guard, []).append(body)
    return {guard: expressions.union(*own) for guard, own in bodies.items()}


def _states(expr: Expr) -> list[State]:
    parts = iter(expr.parts)
    return [(next(parts), [(next(parts), target) for target in targets]) for targets in expr.data]


def _split_automaton(expr: Expr) -> dict[Expr, Expr]:
    states = _states(expr)
    guards = [
        guard for leave, _ in states if leave is not NOTHING for guard in split_by_guard(leave)
    ]
    return {
        guard: expressions.automaton(
            trimmed([(split_by_guard(leave).get(guard, NOTHING), edges) for leave, edges in states])
        )
        for guard in dict.fromkeys(guards)
    }


def trimmed(states: list[State]) -> list[State]:
    """An automaton with only its start, and the states on a way from there to an exit."""
    sources: dict[int, list[int]] = {}
    for source in postorder([0], lambda state: [to for _, to in states[state][1]], set()):
        for _, target in states[source][1]:
            sources.setdefault(target, []).append(source)
    exits = [state for state in sources if states[state][0] is not NOTHING]
    kept = sorted({0, *postorder(exits, lambda state: sources.get(state, ()), set())})
    numbers = {state: number for number, state in enumerate(kept)}
    return [
        (
            states[state][0],
            [(label, numbers[to]) for label, to in states[state][1] if to in numbers],
        )
        for state in kept
    ]


def run_of(body: Expr) -> Expr | None:
    """`x`, if `body` is `x+` and each `x` is one byte."""
    body = bare(body)
    if body.opcode != op.REPEAT or body.data != (1, op.UNBOUNDED):
        return None
    unit = bare(body.parts[0])
    is_byte = unit.opcode == op.BYTES or (unit.opcode == op.LITERAL and len(unit.data) == 1)
    return unit if is_byte else None
