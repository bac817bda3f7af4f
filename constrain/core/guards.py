"""Whether the guards ahead leave a way to the end of the text.

A guard is a state of a finite automaton, which each lexeme turns into others. A summary says which
guards can stand at the end of a rule, from one position and guard; summaries feed each other as
Earley items do, so recursion is exact. ANYTHING is the best outcome, and ends a summary's work.
"""

from __future__ import annotations

from .containers import BYTE_VALUES, MISSING, Map, first_visit, get, pair, put
from .costs import PENALTY, listing_cost
from .derivatives import condition, derive, next_cut, next_first, under_guard
from .expressions import both, hash_of
from .language import I32, Record, Vec, kernel
from .liveness import alive
from .moves import list_moves
from .opcodes import NO_SYMBOL
from .primitives import mix
from .records import ANYTHING, NOTHING, ROOT, Arena, Visit
from .salts import CROSSING, FACT, OUTCOME, PASSAGE, SUMMARY
from .values import extend

MAX_GUARD_WORK = 200_000  # for one question. Past it, a way is taken to exist.


class Crossing(Record):
    """A search through a lexeme."""

    rests: Vec[I32]
    seen: Map
    outcomes: Map


class Climb(Record):
    """A search up through the goals. A visit's subject is a goal, and its token a guard."""

    visits: Vec[Visit]
    seen: Map


@kernel
def cross(a: Arena, lex: int, guard: int, begun: bool) -> int:
    """The list of the guards that can stand after `lex`, in a lexeme with `guard`."""
    key = hash_of(a, CROSSING, pair(lex, begun), guard)
    found = get(a.known, key)
    if found != MISSING:
        return found
    c, found, index = Crossing(), 0, 0
    c.rests.push(lex)
    while index < c.rests.size:
        rest, may_end = c.rests[index], begun or index > 0
        index += 1
        settled = may_end and not a.exprs[rest].looks
        if index > MAX_GUARD_WORK or (settled and alive(a, rest)):
            found = extend(a, 0, guard, MISSING)  # No other outcome is wider.
            break
        outcome = both(a, condition(a, rest), guard) if may_end else NOTHING
        if outcome != NOTHING and first_visit(c.outcomes, outcome):
            found = extend(a, found, outcome, MISSING)
        byte = BYTE_VALUES if settled else next_first(a, rest, 0)
        while byte < BYTE_VALUES:
            after = derive(a, rest, byte)
            if after != NOTHING and first_visit(c.seen, after):
                c.rests.push(after)
            byte = next_first(a, rest, next_cut(a, rest, byte))
    c.free()
    return put(a.known, key, found)


@kernel
def add_fact(a: Arena, summary: int, position: int, tally: int, guard: int) -> None:
    """Past a listing's least count, a lower count can do all that a higher one can."""
    count, low = a.tallies[tally].count, a.symbols[a.positions[position].rule].low
    key = hash_of(a, FACT, pair(summary, position), pair(min(count, low), guard))
    key = mix(key, a.tallies[tally].used)
    before = get(a.known, key)
    if before == MISSING or count < before:
        put(a.known, key, count)
        fact = a.facts[a.facts.add()]
        fact.frame = summary
        fact.position = position
        fact.tally = tally
        fact.memory = guard


@kernel
def summary_of(a: Arena, position: int, tally: int, guard: int) -> int:
    """It is complete once no fact is left."""
    key = hash_of(a, SUMMARY, pair(position, tally), guard)
    summary = get(a.known, key)
    if summary == MISSING:
        summary = put(a.known, key, a.summaries.add())
        add_fact(a, summary, position, tally, guard)
    return summary


@kernel
def add_outcome(a: Arena, index: int, guard: int) -> None:
    summary = a.summaries[index]
    if first_visit(a.known, hash_of(a, OUTCOME, index, guard)):
        summary.outcomes = extend(a, summary.outcomes, guard, MISSING)
        summary.clear |= guard == ANYTHING
        caller = summary.first_caller
        while caller != 0:
            own = a.callers[caller]
            add_fact(a, own.frame, own.position, own.tally, guard)
            caller = own.sibling


@kernel
def outcomes_of_move(a: Arena, summary: int, index: int, guard: int) -> int:
    """A list of guards. Those that a rule has later go to the summary as facts."""
    move = a.moves[index]
    if move.symbol == NO_SYMBOL:
        return extend(a, 0, guard, MISSING)
    symbol = a.symbols[move.symbol]
    if symbol.token != MISSING:
        return extend(a, 0, ANYTHING, MISSING) if a.exprs[guard].nullable else 0
    if symbol.start == MISSING:
        return cross(a, under_guard(a, guard, symbol.body), symbol.guard, False)
    callee = a.summaries[summary_of(a, symbol.start, 0, guard)]
    caller = a.callers[a.callers.add()]
    caller.frame = summary
    caller.position = move.target
    caller.tally = move.tally
    caller.sibling = callee.first_caller
    callee.first_caller = a.callers.size - 1
    return callee.outcomes


@kernel
def work_on_fact(a: Arena) -> None:
    fact = a.facts[a.facts.size - 1]
    summary, position, tally, guard = fact.frame, fact.position, fact.tally, fact.memory
    a.facts.size -= 1
    if a.summaries[summary].clear:
        return
    here = a.positions[position]
    cost = listing_cost(a, position, tally) if here.listing else here.cost
    if guard == ANYTHING and cost < PENALTY:
        add_outcome(a, summary, ANYTHING)
        return
    if list_moves(a, position, tally):
        add_outcome(a, summary, guard)
    for index in range(a.moves.size):
        cell = outcomes_of_move(a, summary, index, guard)
        while cell != 0:
            add_fact(a, summary, a.moves[index].target, a.moves[index].tally, a.cells[cell].value)
            cell = a.cells[cell].previous


@kernel
def outcomes_from(a: Arena, position: int, tally: int, guard: int) -> int:
    """The list of the guards that can stand at the end of the position's rule."""
    summary, work = a.summaries[summary_of(a, position, tally, guard)], 0
    while a.facts.size > 0 and not summary.clear and work < MAX_GUARD_WORK:
        work_on_fact(a)
        work += 1
    return summary.outcomes if a.facts.size == 0 else extend(a, 0, ANYTHING, MISSING)


@kernel
def visit_goal(a: Arena, c: Climb, goal: int, guards: int, parent: int) -> bool:
    """Whether one of a list of guards is known to let the text finish after the goal."""
    while guards != 0:
        guard, guards = a.cells[guards].value, a.cells[guards].previous
        known: int = a.exprs[guard].nullable
        if goal != ROOT:
            known = get(a.known, hash_of(a, PASSAGE, goal, guard))
        if known == MISSING and first_visit(c.seen, pair(goal, guard)):
            new = c.visits[c.visits.add()]
            new.subject = goal
            new.token = guard
            new.parent = parent
        elif known > 0:
            return True
    return False


@kernel
def settle(a: Arena, c: Climb, index: int, passes: bool) -> None:
    put(a.known, hash_of(a, PASSAGE, c.visits[index].subject, c.visits[index].token), passes)


@kernel
def passes_guards(a: Arena, goal: int, lex: int) -> bool:
    """Whether the text can be finished from inside the goal's lexeme, seen values aside."""
    c, index = Climb(), MISSING
    guards = cross(a, lex, a.symbols[a.goals[goal].symbol].guard, True)
    passes = visit_goal(a, c, goal, guards, MISSING)
    while not passes and index + 1 < c.visits.size:
        index += 1
        next_wait = a.goals[c.visits[index].subject].first_wait
        while next_wait != 0 and not passes:
            wait = a.waits[next_wait]
            guards = outcomes_from(a, wait.position, wait.tally, c.visits[index].token)
            passes, next_wait = visit_goal(a, c, wait.frame, guards, index), wait.sibling
    while index != MISSING:
        settle(a, c, index, passes)
        index = c.visits[index].parent if passes else index - 1
    c.free()
    return passes
