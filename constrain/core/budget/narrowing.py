"""Narrows a state with many ways on to one of the shortest, whose completion is cheap to find.

The narrow state's texts are some of the wide one's, so its completion serves both. Ties are broken
by the grammar's own numbering, so states that differ only in their seen values are narrowed alike.
"""

from __future__ import annotations

from ..hash_tags import LEAST_COUNTS, NARROWED
from ..lexer.emptiness import text_length
from ..lexer.expressions import hash_of, left_of, make_cat, make_repeat, right_of
from ..meter import spend
from ..parser.costs import IMPOSSIBLE
from ..parser.distances import (
    distance_after_goal,
    distance_before_goal,
    distance_of,
    head_distance,
    waiter_distance,
)
from ..parser.moves import without_optionals
from ..parser.states import add_head, intern_state
from ..records import ALT, CAT, EMPTY, NOTHING, REPEAT, ROOT, Arena
from ..toolchain.containers import MISSING, get, pair, put
from ..toolchain.language import kernel
from ..toolchain.primitives import copy_bytes

_MANY_HEADS = 8
_MANY_ITEMS = 64
_LONG_TEXT = 128  # bytes
_FAR = 1 << 30
_MAX_CALLERS = 32  # Rules further out are left as they are.


@kernel
def is_crowded(a: Arena, row: int) -> bool:
    return a.rows[row].items > _MANY_ITEMS and not a.guarded


@kernel
def has_many_ways(a: Arena, state: int) -> bool:
    own = a.states[state]
    many = own.end - own.begin > _MANY_HEADS
    for index in range(own.begin, own.begin if many else own.end):
        head = a.heads[index]
        expr = a.exprs[head.expr]
        many |= is_crowded(a, head.row if head.goal == ROOT else a.goals[head.goal].row)
        many |= expr.nested_counts and (expr.kind == ALT or expr.min_length > _LONG_TEXT)
    return many and not own.drops_space


@kernel
def best_waiter(a: Arena, goal: int) -> int:
    best, least, order, index = 0, IMPOSSIBLE, 0, a.goals[goal].first_waiter
    while index != 0:
        spend(a, 20)
        distance, place = waiter_distance(a, index), a.waiters[index].position
        if best == 0 or distance < least or (distance == least and place < order):
            best, least, order = index, distance, place
        index = a.waiters[index].sibling
    return best


@kernel
def narrow_goal(a: Arena, goal: int, callers: int) -> int:
    """A copy of the goal in a row of its own, with one waiter, and so on outwards."""
    if goal == ROOT or callers == 0:
        return goal
    key = hash_of(a, NARROWED, goal, 0)
    found = get(a.memo, key)
    if found != MISSING:
        return found
    distance_after_goal(a, goal)
    kept = best_waiter(a, goal)
    values = a.seen_values[a.waiters[kept].seen]
    if values.atoms != NOTHING or values.duplicate_filter != NOTHING:
        return goal  # That waiter may have nothing but duplicates left.
    origin = narrow_goal(a, a.waiters[kept].origin, callers - 1)
    position, list_state = a.waiters[kept].position, a.waiters[kept].list_state
    if a.positions[position].is_list:  # Completions after different members then meet.
        list_state = without_optionals(a, position, list_state)
    waiter = a.waiters.add()
    copy_bytes(a.waiters[waiter].address, a.waiters[kept].address, a.waiters[kept].footprint)
    a.waiters[waiter].origin = origin
    a.waiters[waiter].list_state = list_state
    a.waiters[waiter].sibling = 0
    found, row = a.goals.add(), a.rows[a.rows.add()]
    copy_bytes(a.goals[found].address, a.goals[goal].address, a.goals[goal].footprint)
    a.goals[found].row = a.rows.size - 1
    a.goals[found].first_waiter = waiter
    a.goals[found].next_row = MISSING
    row.begin, row.end, row.items, row.first_bytes = found, found + 1, 1, MISSING
    row.approximate = a.rows[a.goals[goal].row].approximate
    return put(a.memo, key, found)


@kernel
def narrow_row(a: Arena, row: int, guard: int, distance: int) -> int:
    best = ROOT
    for goal in range(a.rows[row].begin, a.rows[row].end):
        is_earlier = best == ROOT or a.goals[goal].symbol < a.goals[best].symbol
        if is_earlier and distance_before_goal(a, goal, guard) == distance:
            best = goal
    return a.goals[narrow_goal(a, best, _MAX_CALLERS)].row if best != ROOT else row


@kernel
def shortest_alternative(a: Arena, expr: int) -> int:
    own = a.exprs[expr]
    if own.kind != ALT or not own.nested_counts or own.nullable or own.has_lookahead:
        return expr
    best = MISSING
    for i in range(own.low, own.high):
        member = a.members[i]
        if text_length(a, member, True) == text_length(a, expr, True):
            best = member if best == MISSING or member < best else best
    return best


@kernel
def joined(a: Arena, left: int, right: int) -> int:
    """x{2} before x{3}y is x{5}y."""
    one, other = a.exprs[left], a.exprs[left_of(a, right)]
    is_fixed = one.kind == REPEAT and other.kind == REPEAT and one.left == other.left
    if is_fixed and one.low == one.high and other.low == other.high and one.low + other.low < _FAR:
        count = one.low + other.low
        return make_cat(a, make_repeat(a, one.left, count, count), right_of(a, right))
    return make_cat(a, left, right)


@kernel
def with_least_counts(a: Arena, expr: int) -> int:
    """Its shortest texts, or some of them. Nested counts then often multiply out into one."""
    own = a.exprs[expr]
    if own.nullable or (own.kind != CAT and own.kind != REPEAT):
        return EMPTY if own.nullable else expr
    key = hash_of(a, LEAST_COUNTS, expr, 0)
    found = get(a.memo, key)
    if found != MISSING:
        return found
    if own.kind == REPEAT:
        return put(a.memo, key, make_repeat(a, with_least_counts(a, own.left), own.low, own.low))
    base, found = a.stack.size, EMPTY
    while expr != EMPTY:
        spend(a, 30)
        part = with_least_counts(a, left_of(a, expr))
        a.stack.push(part)
        expr = right_of(a, expr)
    while a.stack.size > base:
        found = joined(a, a.stack.pop(), found)
    return put(a.memo, key, found)


@kernel
def narrowed(a: Arena, state: int) -> int:
    """The state itself, unless it has many ways on."""
    if not has_many_ways(a, state):
        return state
    distance, best, order = distance_of(a, state), MISSING, 0
    for index in range(a.states[state].begin, a.states[state].end):
        goal = a.heads[index].goal
        place = pair(goal == ROOT, a.goals[goal].symbol)
        if (best == MISSING or place < order) and head_distance(a, index) == distance:
            best, order = index, place
    head = a.heads[best]
    row, goal, expr = head.row, head.goal, head.expr
    if goal == ROOT:
        row = narrow_row(a, row, expr, distance) if is_crowded(a, row) else row
    else:
        expr = shortest_alternative(a, expr)
        own = a.exprs[expr]
        is_plain = not own.has_lookahead and not a.goals[goal].captures
        if own.nested_counts and own.min_length > _LONG_TEXT and is_plain:
            expr = with_least_counts(a, expr)
        goal = narrow_goal(a, goal, _MAX_CALLERS) if is_crowded(a, a.goals[goal].row) else goal
    base = a.heads.size
    add_head(a, row, goal, expr, head.text, head.duplicate_filter, head.tokens_left)
    a.step_approximate = a.states[state].approximate
    narrow = intern_state(a, base, False)
    return narrow if distance_of(a, narrow) == distance else state
