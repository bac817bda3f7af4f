"""Works out the masks that a text is likely to meet, before any is asked for.

It searches breadth first over ASCII bytes. It leaves out what multiplies states and seldom comes:
escapes, runs of whitespace, and the inside of a string that is counted or compared.
"""

from __future__ import annotations

from ..lexer.derivatives import next_class, next_first
from ..parser.earley import row_first_bytes
from ..parser.states import next_bytes_of, step
from ..records import DEAD, ROOT, Arena
from ..toolchain.containers import BYTE_VALUES, Map, Slot, count_common, first_visit
from ..toolchain.language import Record, Vec, kernel
from .byte_groups import ASCII
from .state_masks import mask_of

_MAX_STATES = 2000
_FEW_BYTES = 32
_SPACE, _BACKSLASH = b" \\"


class Exploration(Record):
    queue: Vec[Slot]  # a state, and the byte that led to it
    seen: Map


@kernel
def next_distinct_byte(a: Arena, state: int, byte: int) -> int:
    """The next after `byte` that may lead somewhere else."""
    found = BYTE_VALUES
    for index in range(a.states[state].begin, a.states[state].end):
        head = a.heads[index]
        if head.goal == ROOT:
            found = min(found, next_first(a, row_first_bytes(a, head.row), byte + 1))
        else:
            found = min(found, next_first(a, head.expr, next_class(a, head.expr, byte)))
    return found


@kernel
def never_repeats(a: Arena, state: int) -> bool:
    """Whether it is in a wide lexeme where each byte makes a new state."""
    found = False
    for index in range(a.states[state].begin, a.states[state].end):
        head = a.heads[index]
        expr = a.exprs[head.expr]
        is_wide = head.goal != ROOT and count_common(expr.first, expr.first) > _FEW_BYTES
        found |= is_wide and (expr.wide_count or a.goals[head.goal].captures)
    return found


@kernel
def explore_from(a: Arena, e: Exploration, state: int, last: int) -> None:
    candidates = next_bytes_of(a, state)
    byte, is_inside = next_first(a, candidates, 0), never_repeats(a, state)
    while byte < ASCII:
        is_usual = byte != _BACKSLASH if byte > _SPACE else last > _SPACE
        if is_usual or a.exprs[candidates].one_first_byte:
            target = step(a, state, byte, False)
            goes_on = target != DEAD and not (is_inside and never_repeats(a, target))
            if goes_on and first_visit(e.seen, target):
                new = e.queue[e.queue.add()]
                new.key = target
                new.value = byte
        byte = next_distinct_byte(a, state, byte)


@kernel
def explore(a: Arena, work: int) -> int:
    """For about so much work. Returns the number of states whose mask is now known."""
    e, limit, done = Exploration(), a.work + work, 1
    mask_of(a, a.start)
    explore_from(a, e, a.start, ASCII)
    while done <= min(e.queue.size, _MAX_STATES) and a.work < limit:
        mask_of(a, e.queue[done - 1].key)
        explore_from(a, e, e.queue[done - 1].key, e.queue[done - 1].value)
        done += 1
    e.free()
    return done
