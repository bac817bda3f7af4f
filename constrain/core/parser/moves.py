"""The transitions out of a grammar position, in one shape for rule graphs and unordered lists."""

from __future__ import annotations

from ..hash_tags import LIST_STATE, USED
from ..lexer.expressions import hash_of
from ..opcodes import NO_SYMBOL, UNBOUNDED
from ..records import Arena
from ..toolchain.containers import MISSING, get, pair, put
from ..toolchain.language import kernel
from ..toolchain.primitives import combine
from .costs import IMPOSSIBLE, ITEM, REQUIRED, stamp_used, symbol_cost
from .seen_values import keyed_cell


@kernel
def add_move(a: Arena, symbol: int, target: int, list_state: int) -> None:
    move = a.moves[a.moves.add()]
    move.symbol = symbol
    move.target = target
    move.list_state = list_state


@kernel
def list_state_for(
    a: Arena, count: int, used: int, used_key: int, required: int, only_required: bool
) -> int:
    key = hash_of(a, LIST_STATE, pair(count, only_required), used)
    index = get(a.memo, key)
    if index == MISSING:
        index = put(a.memo, key, a.list_states.add())
        a.list_states[index].count = count
        a.list_states[index].used = used
        a.list_states[index].used_key = used_key
        a.list_states[index].required = required
        a.list_states[index].only_required = only_required
    return index


@kernel
def count_element(a: Arena, rule: int, list_state: int, edge: int) -> int:
    old, unordered, part = a.list_states[list_state], a.symbols[rule], a.edges[edge].part
    count, used, used_key = old.count + 1, old.used, old.used_key
    if unordered.high == UNBOUNDED:
        count = min(count, max(unordered.low, 1))
    if part != ITEM:
        used_key = combine(used_key, hash_of(a, USED, edge, 0))
        used = keyed_cell(a, used_key, used, edge, MISSING)
    required = old.required + (part == REQUIRED)
    return list_state_for(a, count, used, used_key, required, old.only_required)


@kernel
def without_optionals(a: Arena, position: int, list_state: int) -> int:
    """The list state that goes on with required members alone, and forgets all others."""
    old, rule = a.list_states[list_state], a.symbols[a.positions[position].rule]
    if position != rule.start or old.count == 0 or rule.low > max(rule.required, 1):
        return list_state
    used, used_key, cell = 0, 0, old.used
    while cell != 0:
        edge, cell = a.cells[cell].value, a.cells[cell].previous
        if a.edges[edge].part == REQUIRED:
            used_key = combine(used_key, hash_of(a, USED, edge, 0))
            used = keyed_cell(a, used_key, used, edge, MISSING)
    return list_state_for(a, max(old.required, 1), used, used_key, old.required, True)


@kernel
def find_list_moves(a: Arena, position: int, list_state: int) -> bool:
    rule = a.positions[position].rule
    unordered, count = a.symbols[rule], a.list_states[list_state].count
    start, missing = unordered.start, unordered.required - a.list_states[list_state].required
    separator = a.edges[a.positions[start].first_edge]
    separates = separator.symbol != NO_SYMBOL and position == start and count > 0
    takes_others = not a.list_states[list_state].only_required
    stamp, index = stamp_used(a, list_state), separator.next_edge
    while index != 0:
        edge = a.edges[index]
        fits = edge.part == REQUIRED or (count + missing < unordered.high and takes_others)
        if fits and edge.stamp != stamp and symbol_cost(a, edge.symbol) != IMPOSSIBLE:
            if separates:
                add_move(a, separator.symbol, start + 1, list_state)
                break
            after = count_element(a, rule, list_state, index)
            add_move(a, edge.symbol, start, after)
            if a.symbols[edge.symbol].nullable and separator.symbol != NO_SYMBOL:
                add_move(a, NO_SYMBOL, start, after)
        index = edge.next_edge
    return position == start and count >= unordered.low and missing == 0


@kernel
def find_moves(a: Arena, position: int, list_state: int) -> bool:
    """Fill `a.moves`, with a skip for each nullable symbol. Returns whether the rule can end."""
    a.moves.size = 0
    if a.positions[position].is_list:
        return find_list_moves(a, position, list_state)
    index = a.positions[position].first_edge
    while index != 0:
        edge = a.edges[index]
        if max(symbol_cost(a, edge.symbol), a.positions[edge.target].cost) != IMPOSSIBLE:
            add_move(a, edge.symbol, edge.target, 0)
            if edge.symbol != NO_SYMBOL and a.symbols[edge.symbol].nullable:
                add_move(a, NO_SYMBOL, edge.target, 0)
        index = edge.next_edge
    return a.positions[position].final
