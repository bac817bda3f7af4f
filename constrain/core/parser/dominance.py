"""Whether all that may follow one goal may also follow another, which then makes it redundant.

Where a text can nest in many ways, an Earley set has an item for each place where a rule may have
begun, and parsing takes cubic time. Most of those lead on alike. One goal dominates another if each
waiter of the other has a twin whose origin dominates its own: a simulation between automata.
Goals of one row form cycles, so a pair is assumed to hold while it is being checked.
"""

from __future__ import annotations

from ..hash_tags import DOMINATES
from ..lexer.expressions import hash_of
from ..opcodes import PLAIN
from ..records import ROOT, Arena
from ..toolchain.containers import MISSING, get, overwrite, put
from ..toolchain.language import kernel

_FAILS, _HOLDS, _RETRACTED = range(3)
_MAX_DEPTH = 200
_MAX_WORK = 200_000  # for one question, whose answer is then no


@kernel
def retract_assumptions(a: Arena, kept: int) -> None:
    while a.assumptions.size > kept:
        overwrite(a.dominance, a.assumptions.pop(), _RETRACTED)


@kernel
def returns_plainly(a: Arena, goal: int) -> bool:
    symbol = a.symbols[a.goals[goal].symbol]
    return symbol.role == PLAIN and not symbol.shares_scope


@kernel
def has_twin(a: Arena, goal: int, index: int, depth: int, limit: int) -> bool:
    """Whether a waiter of `goal` dominates this one. With a `depth` of MISSING, equals it."""
    waiter, other = a.waiters[index], a.goals[goal].first_waiter
    while other != 0:
        a.work += 3
        twin = a.waiters[other]
        is_alike = twin.position == waiter.position and twin.list_state == waiter.list_state
        if is_alike and twin.seen == waiter.seen:
            if twin.origin == waiter.origin:
                return True
            if depth != MISSING and simulates(a, twin.origin, waiter.origin, depth, limit):
                return True
        other = twin.sibling
    return False


@kernel
def simulates(a: Arena, big: int, small: int, depth: int, limit: int) -> bool:
    if big == ROOT or small == ROOT or a.goals[small].positions & ~a.goals[big].positions != 0:
        return False
    key = hash_of(a, DOMINATES, big, small)
    known = get(a.dominance, key)
    if known == _HOLDS or known == _FAILS:
        return known == _HOLDS
    a.work += 50
    holds = depth < _MAX_DEPTH and a.work < limit
    if a.goals[big].symbol != a.goals[small].symbol:
        holds = holds and returns_plainly(a, big) and returns_plainly(a, small)
    kept, index = a.assumptions.size, a.goals[small].first_waiter
    put(a.dominance, key, _RETRACTED)
    a.assumptions.push(key)
    overwrite(a.dominance, key, _HOLDS)
    while holds and index != 0:
        holds = a.work < limit and (
            has_twin(a, big, index, MISSING, limit) or has_twin(a, big, index, depth + 1, limit)
        )
        index = a.waiters[index].sibling
    if not holds:
        retract_assumptions(a, kept)
        overwrite(a.dominance, key, _FAILS)
    return holds


@kernel
def dominates(a: Arena, big: int, small: int) -> bool:
    """For two goals of closed rows. False where it is too hard to tell. An answer never changes."""
    holds = simulates(a, big, small, 0, a.work + _MAX_WORK)
    a.assumptions.size = 0
    return holds
