"""The Earley parser (Earley 1970). Its sets, the rows, are interned, so a parse is one integer.

A row keeps only its goals: the symbols that it expects, each with the items that wait for it. A
tail call reuses its caller's origin, which makes right recursion linear (Leo 1991). Nullable
symbols are skipped when they are predicted (Aycock and Horspool 2002).
"""

from __future__ import annotations

from ..hash_tags import AGENDA, COMPLETED, ROW, SCAN, WAITER
from ..lexer.expressions import hash_of, make_alt, make_set
from ..meter import spend
from ..opcodes import NO_SYMBOL, PLAIN
from ..records import ANYTHING, NOTHING, ROOT, Arena
from ..toolchain.containers import MISSING, add_bytes, clear, first_visit, get, pair, put
from ..toolchain.language import kernel
from ..toolchain.primitives import combine, fill_bytes, mix
from .dominance import dominates
from .moves import find_moves
from .seen_values import REPEATED, enter_rule, leave_rule, remember_text

NO_ROW = 0  # the row with no goal, which does not accept
_SET_BYTES = 32
_RIVALS = 8  # A new item is compared with so many of its position.
_DROPPED = -1  # in place of an item's origin


@kernel
def is_dominated(a: Arena, other: int, list_state: int, origin: int, seen: int) -> bool:
    """By `other` or an earlier item of its position. Those that it dominates are dropped."""
    open_from = a.row_begin if a.row_is_open else a.goals.size
    for _ in range(_RIVALS if origin < open_from else 0):
        if other == MISSING:
            break
        rival = a.row_items[other]
        is_alike = rival.list_state == list_state and rival.seen == seen
        if is_alike and _DROPPED != rival.origin < open_from:
            if dominates(a, rival.origin, origin):
                a.row_is_ambiguous = True
                return True
            if dominates(a, origin, rival.origin):
                a.row_is_ambiguous = True
                rival.origin = _DROPPED
        other = rival.sibling
    return False


@kernel
def add_item(a: Arena, position: int, list_state: int, origin: int, seen: int) -> None:
    spend(a, 40)
    key = hash_of(a, AGENDA, pair(position, list_state), pair(origin, seen))
    if not first_visit(a.agenda_seen, key):
        return
    last = a.positions[position].last_item
    if last >= a.row_items.size or a.row_items[last].position != position:
        last = MISSING
    elif is_dominated(a, last, list_state, origin, seen):
        return
    index = a.row_items.add()
    item = a.row_items[index]
    item.position = position
    item.list_state = list_state
    item.origin = origin
    item.seen = seen
    item.sibling = last
    a.positions[position].last_item = index
    a.agenda.push(index)


@kernel
def goal_for(a: Arena, symbol: int, entry_values: int) -> int:
    """Find or add the goal in the row being built. A new goal for a rule predicts that rule."""
    wanted = a.symbols[symbol]
    newest = wanted.goal
    if not a.row_begin <= newest < a.goals.size or a.goals[newest].symbol != symbol:
        newest = ROOT
    goal = newest
    while goal != ROOT and a.goals[goal].entry_values != entry_values:
        goal = a.goals[goal].next_same_rule
    if goal == ROOT:
        goal = a.goals.add()
        a.goals[goal].symbol = symbol
        a.goals[goal].row = a.rows.size - 1
        a.goals[goal].entry_values = entry_values
        a.goals[goal].next_same_rule = newest
        a.goals[goal].next_row = MISSING
        wanted.goal = goal
        if wanted.start != MISSING:
            add_item(a, wanted.start, 0, goal, entry_values)
    return goal


@kernel
def expect(a: Arena, symbol: int, target: int, list_state: int, origin: int, seen: int) -> None:
    """Add an item that waits for `symbol`, and then moves to `target`."""
    wanted = a.symbols[symbol]
    entry_values = 0
    if wanted.start != MISSING:
        entry_values = enter_rule(a, symbol, seen)
        if a.positions[target].is_tail and wanted.role == PLAIN and entry_values == seen:
            add_item(a, wanted.start, 0, origin, seen)
            return
    goal = a.goals[goal_for(a, symbol, entry_values)]
    index = a.waiters.add()
    waiter = a.waiters[index]
    waiter.position = target
    waiter.list_state = list_state
    waiter.origin = origin
    waiter.seen = seen
    waiter.sibling = goal.first_waiter
    goal.first_waiter = index
    goal.positions |= 1 << target % 31
    values = a.seen_values[seen]
    goal.always_viable |= values.duplicate_filter == NOTHING and values.atoms == NOTHING
    if wanted.compared and values.capturing:
        goal.captures = True
        goal.duplicate_filter = make_alt(a, goal.duplicate_filter, values.duplicate_filter)
    if values.duplicate_filter == ANYTHING or values.atoms == ANYTHING:
        a.rows[a.rows.size - 1].approximate = True
    if origin >= a.row_begin:  # Hash a goal of this row by content, so that equal rows match.
        origin = pair(a.goals[origin].symbol + 1, a.goals[origin].entry_values)
    key = hash_of(a, WAITER, pair(symbol, seen), pair(target, list_state))
    a.row_hash = combine(a.row_hash, mix(key, origin))


@kernel
def complete(a: Arena, origin: int, seen: int) -> None:
    if origin == ROOT:
        a.rows[a.rows.size - 1].accepting = True
    elif origin < a.row_begin and first_visit(a.agenda_seen, hash_of(a, COMPLETED, origin, seen)):
        index = a.goals[origin].first_waiter
        while index != 0:
            waiter = a.waiters[index]
            after = leave_rule(a, a.goals[origin].symbol, waiter.seen, seen)
            if after != REPEATED:
                add_item(a, waiter.position, waiter.list_state, waiter.origin, after)
            index = waiter.sibling


@kernel
def expand(a: Arena, position: int, list_state: int, origin: int, seen: int) -> None:
    if find_moves(a, position, list_state):
        complete(a, origin, seen)
    spend(a, 50 * a.moves.size)
    for index in range(a.moves.size):
        move = a.moves[index]
        if move.symbol == NO_SYMBOL:
            add_item(a, move.target, move.list_state, origin, seen)
        else:
            expect(a, move.symbol, move.target, move.list_state, origin, seen)


@kernel
def discard_row(a: Arena) -> None:
    a.rows.size -= 1
    a.goals.size = a.row_begin
    a.waiters.size = a.row_waiters
    a.row_is_open = False


@kernel
def clear_agenda(a: Arena) -> None:
    a.agenda.size = 0
    a.row_items.size = 0
    a.row_is_ambiguous = False
    clear(a.agenda_seen)


@kernel
def close_row(a: Arena) -> int:
    """Predict and complete until the agenda is empty, and intern the row."""
    index = a.rows.add()
    a.row_is_open = True
    a.row_waiters = a.waiters.size
    a.row_begin = a.goals.size
    a.row_hash = 0
    while a.agenda.size > 0:
        item = a.row_items[a.agenda.pop()]
        if item.origin != _DROPPED:
            expand(a, item.position, item.list_state, item.origin, item.seen)
    row = a.rows[index]
    row.ambiguous = a.row_is_ambiguous
    clear_agenda(a)
    key = hash_of(a, ROW, a.row_hash, row.accepting)
    found = get(a.memo, key)
    if found != MISSING:
        discard_row(a)
        return found
    a.row_is_open = False
    row.begin = a.row_begin
    row.end = a.goals.size
    row.first_bytes = MISSING
    row.items = a.waiters.size - a.row_waiters
    return put(a.memo, key, index)


@kernel
def resume(a: Arena, goal: int, text: int, is_new: bool) -> None:
    """Put the goal's waiters on the agenda, as its lexeme has been read."""
    index = a.goals[goal].first_waiter
    while index != 0:
        waiter = a.waiters[index]
        seen = waiter.seen
        if a.goals[goal].captures:
            seen = remember_text(a, seen, text, is_new)
        add_item(a, waiter.position, waiter.list_state, waiter.origin, seen)
        index = waiter.sibling


@kernel
def scan(a: Arena, goal: int, text: int, is_new: bool) -> int:
    """The row after the goal's lexeme. `is_new` means `text` is outside its duplicate filter."""
    scanned = a.goals[goal]
    if not scanned.captures:
        if scanned.next_row == MISSING:
            resume(a, goal, 0, False)
            scanned.next_row = close_row(a)
        return scanned.next_row
    key = hash_of(a, SCAN, goal, text)
    row = get(a.memo, key)
    if row == MISSING:
        resume(a, goal, text, is_new)
        row = put(a.memo, key, close_row(a))
    return row


@kernel
def body_of(a: Arena, goal: int) -> int:
    """NOTHING for a rule or a special token."""
    return a.symbols[a.goals[goal].symbol].body


@kernel
def guard_of(a: Arena, goal: int) -> int:
    return a.symbols[a.goals[goal].symbol].guard


@kernel
def row_first_bytes(a: Arena, row: int) -> int:
    """A SET expression that includes the first bytes of all the row's lexemes."""
    if a.rows[row].first_bytes == MISSING:
        fill_bytes(a.scratch_set.address, 0, _SET_BYTES)
        for goal in range(a.rows[row].begin, a.rows[row].end):
            add_bytes(a.scratch_set, a.exprs[body_of(a, goal)].first)
        a.rows[row].first_bytes = make_set(a, a.scratch_set)
    return a.rows[row].first_bytes
