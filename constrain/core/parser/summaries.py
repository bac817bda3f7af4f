"""How a lexeme, or the rest of a rule, transforms a guard, and in how many bytes.

A guard is a lookahead still pending at the end of its lexeme. An outcome is a guard that can be
pending afterwards, with the fewest bytes that lead to it; ANYTHING is the best. Rules are
summarised by tabulation (Reps, Horwitz and Sagiv 1995), so recursion is exact.
"""

from __future__ import annotations

from ..hash_tags import FACT, LEXEME_OUTCOMES, OUTCOME, SUMMARY
from ..lexer.derivatives import derive, end_condition, next_class, next_first, under_guard
from ..lexer.emptiness import text_length
from ..lexer.expressions import hash_of, make_and
from ..meter import spend
from ..opcodes import NO_SYMBOL, UNBOUNDED
from ..records import ANYTHING, NOTHING, Arena
from ..toolchain.containers import (
    BYTE_VALUES,
    MISSING,
    Map,
    Slot,
    clear,
    first_visit,
    get,
    heap_pop,
    heap_push,
    pair,
    put,
)
from ..toolchain.language import Record, Vec, kernel
from ..toolchain.primitives import mix
from .costs import IMPOSSIBLE, PENALTY, cost_from, plus, spare_of
from .moves import find_moves


class LexemeSearch(Record):
    """A breadth-first search over a lexeme's derivatives."""

    rests: Vec[Slot]  # the queue: a derivative, and the bytes read to reach it
    seen: Map
    outcomes: Map


@kernel
def new_outcome(a: Arena, guard: int, cost: int, others: int) -> int:
    index = a.outcomes.add()
    a.outcomes[index].guard = guard
    a.outcomes[index].cost = cost
    a.outcomes[index].next = others
    return index


@kernel
def add_rest(c: LexemeSearch, rest: int, length: int) -> None:
    new = c.rests[c.rests.add()]
    new.key = rest
    new.value = length


@kernel
def lexeme_outcomes(a: Arena, expr: int, guard: int, begun: bool) -> int:
    """The outcomes of `expr`, in a lexeme that ends in `guard`. Unless `begun`, a byte is read."""
    key = hash_of(a, LEXEME_OUTCOMES, pair(expr, begun), guard)
    found = get(a.guard_memo, key)
    if found != MISSING:
        return found
    c, found, index = LexemeSearch(), 0, 0
    widest = IMPOSSIBLE  # the cost of `guard` itself, which subsumes every other outcome
    add_rest(c, expr, 0)
    while index < c.rests.size and c.rests[index].value < widest:
        rest, length = c.rests[index].key, c.rests[index].value
        own, may_end, index = a.exprs[rest], begun or index > 0, index + 1
        spend(a, 100)
        if not own.has_lookahead and (may_end or not own.nullable):
            if text_length(a, rest, True) != UNBOUNDED:
                widest = min(widest, length + own.witness)
            continue
        outcome = make_and(a, end_condition(a, rest), guard) if may_end else NOTHING
        if outcome != NOTHING and first_visit(c.outcomes, outcome):
            found = new_outcome(a, outcome, length, found)
        byte = next_first(a, rest, 0)
        while byte < BYTE_VALUES:
            after = derive(a, rest, byte)
            if after != NOTHING and first_visit(c.seen, after):
                add_rest(c, after, length + 1)
            byte = next_first(a, rest, next_class(a, rest, byte))
    c.free()
    return put(
        a.guard_memo, key, found if widest == IMPOSSIBLE else new_outcome(a, guard, widest, found)
    )


@kernel
def relax(a: Arena, key: int, value: int) -> bool:
    before = get(a.least_costs, key)
    return (before == MISSING or value < before) and put(a.least_costs, key, value) == value


@kernel
def add_fact(a: Arena, summary: int, position: int, list_state: int, guard: int, cost: int) -> None:
    """Queue a fact unless it is subsumed. Past a list's minimum, the lower count is better."""
    spend(a, 80)
    count, low = a.list_states[list_state].count, a.symbols[a.positions[position].rule].low
    key = hash_of(a, FACT, pair(summary, position), pair(min(count, low), guard))
    key = mix(key, a.list_states[list_state].used)
    fewer = count > low and relax(a, mix(key, 0), count)
    if relax(a, key, cost) or fewer:
        heap_push(a.open_facts, cost, a.facts.size)
        fact = a.facts[a.facts.add()]
        fact.cost = cost
        fact.summary = summary
        fact.position = position
        fact.list_state = list_state
        fact.guard = guard


@kernel
def summary_of(a: Arena, position: int, list_state: int, guard: int) -> int:
    """Find or start a summary. It is complete once `a.open_facts` is empty."""
    key = hash_of(a, SUMMARY, pair(position, list_state), guard)
    summary = get(a.guard_memo, key)
    if summary == MISSING or a.summaries[summary].abandoned:
        summary = put(a.guard_memo, key, a.summaries.add())
        a.summaries[summary].unguarded_cost = IMPOSSIBLE
        add_fact(a, summary, position, list_state, guard, 0)
    return summary


@kernel
def add_outcome(a: Arena, index: int, guard: int, cost: int) -> None:
    summary = a.summaries[index]
    if relax(a, hash_of(a, OUTCOME, index, guard), cost):
        summary.outcomes = new_outcome(a, guard, cost, summary.outcomes)
        summary.unguarded_cost = cost if guard == ANYTHING else summary.unguarded_cost
        caller = summary.first_caller
        while caller != 0:
            own = a.callers[caller]
            add_fact(a, own.summary, own.position, own.list_state, guard, plus(own.cost, cost))
            caller = own.sibling


@kernel
def take_move(a: Arena, summary: int, index: int, guard: int, cost: int) -> None:
    move = a.moves[index]
    special = move.symbol != NO_SYMBOL and a.symbols[move.symbol].token != MISSING
    if move.symbol == NO_SYMBOL or special:
        if not special or a.exprs[guard].nullable:
            after = ANYTHING if special else guard
            add_fact(a, summary, move.target, move.list_state, after, plus(cost, special))
        return
    symbol = a.symbols[move.symbol]
    if symbol.start == MISSING:
        outcome = lexeme_outcomes(a, under_guard(a, guard, symbol.body), symbol.guard, False)
    else:
        callee = a.summaries[summary_of(a, symbol.start, 0, guard)]
        cost, outcome = plus(cost, spare_of(a, move.symbol)), callee.outcomes
        caller = a.callers[a.callers.add()]
        caller.cost = cost
        caller.summary = summary
        caller.position = move.target
        caller.list_state = move.list_state
        caller.sibling = callee.first_caller
        callee.first_caller = a.callers.size - 1
    while outcome != 0:
        own = a.outcomes[outcome]
        add_fact(a, summary, move.target, move.list_state, own.guard, plus(cost, own.cost))
        outcome = own.next


@kernel
def work_on_fact(a: Arena, index: int) -> None:
    fact = a.facts[index]
    if fact.cost >= a.summaries[fact.summary].unguarded_cost:
        return
    rest = cost_from(a, fact.position, fact.list_state)
    if fact.guard == ANYTHING and rest < PENALTY:
        add_outcome(a, fact.summary, ANYTHING, plus(fact.cost, rest))
        return
    if find_moves(a, fact.position, fact.list_state):
        add_outcome(a, fact.summary, fact.guard, fact.cost)
    for move in range(a.moves.size):
        take_move(a, fact.summary, move, fact.guard, fact.cost)


@kernel
def outcomes_from(a: Arena, position: int, list_state: int, guard: int) -> int:
    """The outcomes of `guard` from the position to the end of its rule."""
    summary = summary_of(a, position, list_state, guard)
    while a.open_facts.size > 0:
        work_on_fact(a, heap_pop(a.open_facts))
    a.facts.size = 0
    clear(a.least_costs)
    a.settled_summaries = a.summaries.size
    return a.summaries[summary].outcomes


@kernel
def abandon_summaries(a: Arena) -> None:
    """Forget the summaries that a stopped search has left incomplete."""
    for summary in range(a.settled_summaries, a.summaries.size):
        a.summaries[summary].abandoned = True
    a.settled_summaries = a.summaries.size
    a.open_facts.size = 0
    a.facts.size = 0
    clear(a.least_costs)
