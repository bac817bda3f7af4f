"""The fewest bytes to the end of the text that satisfy every guard (pending lookahead).

The search goes from a goal out through the enclosing rules, applying one summary at each step.
Goals of one row may form cycles, so it is a shortest-path search (Dijkstra 1959), older rows first.
"""

from __future__ import annotations

from ..hash_tags import GUARDED_DISTANCE
from ..lexer.expressions import hash_of
from ..meter import spend
from ..records import NOTHING, ROOT, Arena
from ..toolchain.containers import (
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
from ..toolchain.language import I32, Record, Vec, kernel
from .costs import IMPOSSIBLE, plus, spare_of
from .summaries import lexeme_outcomes, outcomes_from

_SLOTS = 4


class PathNode(Record):
    cost: int  # from the start of the search
    goal: I32
    guard: I32  # pending after the goal's symbol
    parent: I32


class GuardSearch(Record):
    pending: Vec[PathNode]
    nodes: Vec[PathNode]
    open: Vec[Slot]
    seen: Map


@kernel
def add_path_node(c: GuardSearch, goal: int, guard: int, cost: int, parent: int) -> None:
    heap_push(c.open, cost, c.nodes.size)
    new = c.nodes[c.nodes.add()]
    new.cost = cost
    new.goal = goal
    new.guard = guard
    new.parent = parent


@kernel
def known_distance(a: Arena, goal: int, guard: int) -> int:
    if goal == ROOT or guard == NOTHING:
        return 0 if a.exprs[guard].nullable else IMPOSSIBLE
    for index in range(_SLOTS * goal, min(_SLOTS * (goal + 1), a.goal_distances.size)):
        slot = a.goal_distances[index]
        if slot.key == guard or slot.key == NOTHING:
            return slot.value - 1
    is_full = _SLOTS * goal < a.goal_distances.size
    return get(a.memo, hash_of(a, GUARDED_DISTANCE, goal, guard)) if is_full else MISSING


@kernel
def store_distance(a: Arena, goal: int, guard: int, distance: int) -> None:
    a.goal_distances.resize(max(a.goal_distances.size, _SLOTS * (goal + 1)))
    for index in range(_SLOTS * goal, _SLOTS * (goal + 1)):
        slot = a.goal_distances[index]
        if slot.key == guard or slot.key == NOTHING:
            slot.key = guard
            slot.value = distance + 1
            return
    put(a.memo, hash_of(a, GUARDED_DISTANCE, goal, guard), distance)


@kernel
def expand_node(a: Arena, c: GuardSearch, index: int) -> None:
    node = c.nodes[index]
    cost = plus(node.cost, spare_of(a, a.goals[node.goal].symbol))
    next_waiter = a.goals[node.goal].first_waiter
    while next_waiter != 0:
        waiter = a.waiters[next_waiter]
        spend(a, 100)
        outcome = outcomes_from(a, waiter.position, waiter.list_state, node.guard)
        while outcome != 0:
            own = a.outcomes[outcome]
            add_path_node(c, waiter.origin, own.guard, plus(cost, own.cost), index)
            outcome = own.next
        next_waiter = waiter.sibling


@kernel
def search_row(a: Arena, c: GuardSearch, goal: int, guard: int) -> None:
    """Memoise the goal's distance, or add to `pending` the older rows' goals that it needs."""
    best, last, pending = IMPOSSIBLE, MISSING, c.pending.size
    c.nodes.size = 0
    clear(c.seen)
    add_path_node(c, goal, guard, 0, MISSING)
    while c.open.size > 0 and c.open[0].key < best:
        index = heap_pop(c.open)
        node = c.nodes[index]
        if first_visit(c.seen, pair(node.goal, node.guard)):
            rest = known_distance(a, node.goal, node.guard)
            if rest == MISSING and a.goals[node.goal].row == a.goals[goal].row:
                expand_node(a, c, index)
            elif rest == MISSING:
                add_pending(c, node.goal, node.guard)
            elif plus(node.cost, rest) < best:
                best, last = plus(node.cost, rest), node.parent
    c.open.size = 0
    if c.pending.size == pending:
        store_distance(a, goal, guard, best)
        while last != MISSING:
            node = c.nodes[last]
            store_distance(a, node.goal, node.guard, best - node.cost)
            last = node.parent


@kernel
def add_pending(c: GuardSearch, goal: int, guard: int) -> None:
    new = c.pending[c.pending.add()]
    new.goal = goal
    new.guard = guard


@kernel
def guarded_distance_after(a: Arena, goal: int, guard: int) -> int:
    """The distance from the end of the goal's symbol, where what follows must match `guard`."""
    if known_distance(a, goal, guard) == MISSING:
        c = GuardSearch()
        add_pending(c, goal, guard)
        while c.pending.size > 0:
            top = c.pending[c.pending.size - 1]
            if known_distance(a, top.goal, top.guard) == MISSING:
                search_row(a, c, top.goal, top.guard)
            else:
                c.pending.size -= 1
        c.free()
    return known_distance(a, goal, guard)


@kernel
def guarded_distance_in(a: Arena, goal: int, expr: int, begun: bool) -> int:
    """The distance from inside the goal's lexeme. Unless `begun`, a byte must be read."""
    best = IMPOSSIBLE
    outcome = lexeme_outcomes(a, expr, a.symbols[a.goals[goal].symbol].guard, begun)
    while outcome != 0:
        own = a.outcomes[outcome]
        best, outcome = (
            min(best, plus(own.cost, guarded_distance_after(a, goal, own.guard))),
            own.next,
        )
    return best
