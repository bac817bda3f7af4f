"""A state's mask, with no budget: from the cache, else from token tables, else by a full walk."""

from __future__ import annotations

from ..hash_tags import SHAPE
from ..lexer.expressions import hash_of
from ..opcodes import UNBOUNDED
from ..parser.costs import IMPOSSIBLE
from ..parser.distances import cost_bound, distance_of
from ..parser.earley import body_of
from ..parser.states import advance, push_set_members, push_spelled
from ..parser.token_sets import push_token_goals
from ..parser.viability import is_viable
from ..records import ANYTHING, DEAD, NOTHING, ROOT, Arena
from ..toolchain.containers import MISSING, get, pair, put
from ..toolchain.language import kernel
from ..toolchain.primitives import combine, mix
from .builder import (
    allow_dense,
    allow_table,
    allow_token,
    begin_mask,
    intern_mask,
    is_allowed,
    reset_builder,
    resolve_rechecks,
)
from .from_tables import (
    FEW_TABLES,
    admits,
    allow_head,
    allow_row,
    give_up_tables,
    tables_serve,
)
from .full_walk import FullWalk, full_walk
from .table_cache import overflows
from .tables import table_for

_MANY_HEADS = 4
_NEAR_LIMIT = 6  # With more tokens than this left, a token limit can't affect the mask.
_MAX_TABLE_WORK = 30_000_000  # Tables scan ambiguous lexemes one by one; a full walk merges them.


@kernel
def allow_token_sets(a: Arena, state: int) -> None:
    base = a.stack.size
    push_token_goals(a, state, a.stack)
    while a.stack.size > base:
        goal = a.stack.pop()
        dense = a.symbols[a.goals[goal].symbol].token_set
        if dense != 0 and admits(a, goal, 0):
            allow_dense(a, dense)


@kernel
def allow_names_inside(a: Arena, goal: int, expr: int) -> bool:
    """Allow the special tokens whose names stay in free text, and recheck the few that don't.

    False, with nothing done, unless the lexeme takes most names.
    """
    names, own = a.token_trie.names, a.exprs[expr]
    if not a.symbols[a.goals[goal].symbol].takes_specials or a.goals[goal].captures:
        return False
    if own.has_lookahead or not own.loops or overflows(a.table_cache):
        return False
    table = table_for(a, names, 0, expr, NOTHING, False)
    if 2 * table.size <= names.tokens.size or not admits(a, goal, table.max_remaining):
        return False
    allow_table(a, table)
    for entry in range(names.tokens.size):
        if not is_allowed(a, names.tokens[entry]):
            a.builder.recheck.push(names.tokens[entry])
    return True


@kernel
def allow_names(a: Arena, state: int) -> None:
    for i in range(a.states[state].begin, a.states[state].end):
        head = a.heads[i]
        if head.goal != ROOT:
            if allow_names_inside(a, head.goal, head.expr):
                return
        elif head.expr == ANYTHING:
            for goal in range(a.rows[head.row].begin, a.rows[head.row].end):
                body = body_of(a, goal)
                is_free = a.symbols[a.goals[goal].symbol].takes_specials
                is_free = is_free and is_viable(a, goal, body, 0, NOTHING)
                if is_free and allow_names_inside(a, goal, body):
                    return
    push_spelled(a, state, a.builder.recheck)


@kernel
def allow_simplest_head(a: Arena, state: int) -> None:
    """The wide head nearest to its end has the cheapest table, and leaves the others few tokens."""
    best, least = MISSING, UNBOUNDED
    for i in range(a.states[state].begin, a.states[state].end):
        expr = a.exprs[a.heads[i].expr]
        is_wide = a.heads[i].goal != ROOT and expr.loops and a.heads[i].tokens_left > _NEAR_LIMIT
        if is_wide and expr.witness < least:
            best, least = i, expr.witness
    if best != MISSING:
        head = a.heads[best]
        allow_head(a, a.token_trie.trie, 0, head.goal, head.expr, head.duplicate_filter)
        a.builder.wide_tables += FEW_TABLES


@kernel
def allow_heads(a: Arena, state: int, looping: bool) -> None:
    """Those inside a looping lexeme, or else the others."""
    trie = a.token_trie.trie
    for i in range(a.states[state].begin, a.states[state].end):
        head = a.heads[i]
        if looping != (head.goal != ROOT and a.exprs[head.expr].loops):
            continue
        if head.tokens_left <= _NEAR_LIMIT or not tables_serve(a):
            give_up_tables(a)
        elif head.goal == ROOT:
            allow_row(a, trie, 0, head.row, head.expr)
        else:
            allow_head(a, trie, 0, head.goal, head.expr, head.duplicate_filter)


@kernel
def try_tables(a: Arena, index: int) -> bool:
    state = a.states[index]
    a.builder.retries = False
    a.builder.crossings = 0
    a.builder.work_limit = a.work + _MAX_TABLE_WORK
    if state.drops_space or a.min_token_limit <= _NEAR_LIMIT:
        return False
    if state.end - state.begin > _MANY_HEADS:
        allow_simplest_head(a, index)
    allow_heads(a, index, True)
    allow_heads(a, index, False)
    if not tables_serve(a):
        return False
    resolve_rechecks(a)
    allow_token_sets(a, index)
    allow_names(a, index)
    push_set_members(a, index, a.builder.recheck)
    return True


@kernel
def mask_from_tables(a: Arena, state: int, distance_limit: int) -> bool:
    """Build the mask from token tables, but for its rechecks. False where they can't give it."""
    a.builder.distance_limit = distance_limit
    a.builder.max_distance = 0
    while not try_tables(a, state):
        reset_builder(a)
        if not a.builder.retries:
            return False
    return True


@kernel
def mask_from_full_walk(a: Arena, state: int) -> None:
    walked = FullWalk()
    walked.may_sink = True
    a.builder.max_distance = 0
    full_walk(a, walked, state, False)
    for i in range(walked.tokens.size):
        next_state = walked.next_states[i]
        if a.states[next_state].approximate:
            a.builder.recheck.push(walked.tokens[i])
        elif next_state != DEAD:
            allow_token(a, walked.tokens[i])
    if walked.sunk.count == 0:
        a.builder.max_distance = IMPOSSIBLE
    for i in range(walked.tokens.size if a.builder.max_distance != IMPOSSIBLE else 0):
        if walked.next_states[i] != DEAD:
            distance = distance_of(a, walked.next_states[i])
            a.builder.max_distance = max(a.builder.max_distance, distance)
    walked.free()


@kernel
def run_rechecks(a: Arena, state: int) -> None:
    """Test each token in `recheck` with `advance`, and leave only the refused ones there."""
    refused = 0
    for i in range(a.builder.recheck.size):
        token = a.builder.recheck[i]
        allow_token(a, token)
        next_state = advance(a, state, token)
        if next_state == DEAD:
            a.builder.recheck[refused] = token
            refused += 1
        elif a.exact_costs:
            a.builder.max_distance = max(a.builder.max_distance, distance_of(a, next_state))
    a.builder.recheck.size = refused


@kernel
def shape_of(a: Arena, state: int) -> int:
    """A key for the states that differ only in counts that no token can reach, or 0."""
    total, clamped = 0, False
    for index in range(a.states[state].begin, a.states[state].end):
        head = a.heads[index]
        expr = a.exprs[head.expr]
        if expr.has_lookahead or head.tokens_left != UNBOUNDED or a.goals[head.goal].captures:
            return 0
        own = head.expr if head.goal == ROOT else expr.shape
        total = combine(total, hash_of(a, SHAPE, pair(head.row, head.goal), own))
        clamped |= head.goal != ROOT and expr.wide
    return mix(total, a.exact_costs) if clamped else 0


@kernel
def make_mask(a: Arena, state: int) -> int:
    """Build and cache the state's mask. With exact costs, also set its `next_cost_bound`."""
    begin_mask(a)
    key, own = shape_of(a, state), a.states[state]
    equivalent = get(a.mask_index, key) if key != 0 else MISSING
    if equivalent != MISSING:
        own.mask = a.states[equivalent].mask
        own.next_cost_bound = (
            a.states[equivalent].next_cost_bound
            if own.next_cost_bound == MISSING
            else own.next_cost_bound
        )
        return own.mask
    exact_costs = a.exact_costs
    if not mask_from_tables(a, state, IMPOSSIBLE):
        mask_from_full_walk(a, state)
    run_rechecks(a, state)
    for i in range(a.token_trie.end_tokens.size if a.states[state].accepting else 0):
        allow_token(a, a.token_trie.end_tokens[i])
    if exact_costs and own.next_cost_bound == MISSING:
        own.next_cost_bound = cost_bound(a, a.builder.max_distance)
    own.mask = intern_mask(a)
    if key != 0:
        put(a.mask_index, key, state)
    return own.mask


@kernel
def mask_of(a: Arena, state: int) -> int:
    """The index of the state's mask, with no budget."""
    return a.states[state].mask if a.states[state].mask != MISSING else make_mask(a, state)
