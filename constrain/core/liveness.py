"""Whether an expression has a text, and how long its shortest is.

Plain expressions know both from their parts. Under intersection and complement it takes a
best-first search through derivatives, and all that the search passes keeps what it learnt.
"""

from __future__ import annotations

from .containers import BYTE_VALUES, MISSING, clear, get, heap_pop, heap_push, put
from .derivatives import derive, head_of, next_cut, next_first, tail_of
from .expressions import add_lengths, scale_length
from .language import kernel
from .opcodes import UNBOUNDED
from .records import ALT, CAT, EMPTY, REPEAT, Arena

MAX_SEARCH = 400_000  # states
_SEARCH_AFTER_GIVING_UP = 2_000
_GREED = 4  # How much more the way ahead counts than the way behind, when any text will do.


@kernel
def alive(a: Arena, e: int) -> bool:
    """`e` has no open lookahead."""
    return a.exprs[e].witness != UNBOUNDED or text_length(a, e, False) != UNBOUNDED


@kernel
def text_length(a: Arena, e: int, shortest: bool) -> int:
    """The length of a text of `e`, or UNBOUNDED if it has none."""
    old = a.exprs[e]
    if old.witness == old.least or (old.witness != UNBOUNDED and not shortest):
        return old.witness
    length = 0
    if old.kind == CAT:
        rest = e
        while rest != EMPTY and length != UNBOUNDED:
            length = add_lengths(length, text_length(a, head_of(a, rest), shortest))
            rest = tail_of(a, rest)
    elif old.kind == ALT:
        length = UNBOUNDED
        for i in range(old.low, old.high):
            if shortest or length == UNBOUNDED:
                length = min(length, text_length(a, a.members[i], shortest))
    elif old.kind == REPEAT:
        length = scale_length(text_length(a, old.head, shortest), old.low)
    else:
        length = search_text(a, e, shortest)
    old.witness = length
    if shortest or length == UNBOUNDED:
        old.least = length
    return length


@kernel
def add_visit(a: Arena, e: int, parent: int, length: int, shortest: bool) -> int:
    index = a.visits.add()
    a.visits[index].subject = e
    a.visits[index].parent = parent
    a.visits[index].length = length
    put(a.reached, e, length)
    heap_push(a.frontier, length + a.exprs[e].least * (1 if shortest else _GREED), index)
    return index


@kernel
def record_path(a: Arena, index: int, shortest: bool) -> int:
    length = a.exprs[a.visits[index].subject].witness
    while a.visits[index].parent != MISSING:
        index = a.visits[index].parent
        length = add_lengths(length, 1)
        passed = a.exprs[a.visits[index].subject]
        passed.witness = min(passed.witness, length)
        if shortest:
            passed.least = passed.witness
    return length


@kernel
def search_text(a: Arena, root: int, shortest: bool) -> int:
    """Past the limit it answers with what is known, so a text that is too hard to find is lost."""
    if shortest and not alive(a, root):
        return UNBOUNDED
    a.visits.size = 0
    a.frontier.size = 0
    clear(a.reached)
    add_visit(a, root, MISSING, 0, shortest)
    while a.frontier.size > 0:
        if a.visits.size > (_SEARCH_AFTER_GIVING_UP if a.gave_up else MAX_SEARCH):
            a.gave_up = True
            return a.exprs[root].witness
        index = heap_pop(a.frontier)
        e, length = a.visits[index].subject, a.visits[index].length + 1
        if a.exprs[e].witness == a.exprs[e].least:
            return record_path(a, index, shortest)
        byte = next_first(a, e, 0)
        while byte < BYTE_VALUES:
            rest = derive(a, e, byte)
            before = get(a.reached, rest)
            if a.exprs[rest].least != UNBOUNDED and (
                before == MISSING or (shortest and length < before)
            ):
                added = add_visit(a, rest, index, length, shortest)
                if not shortest and a.exprs[rest].witness != UNBOUNDED:
                    return record_path(a, added, False)
            byte = next_first(a, e, next_cut(a, e, byte))
    for index in range(a.visits.size):
        a.exprs[a.visits[index].subject].least = UNBOUNDED
    return UNBOUNDED
