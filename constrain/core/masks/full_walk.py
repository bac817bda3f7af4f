"""The full walk: run the parser over the whole token trie, to find each token's next state.

It is slow, and serves where tables can't: a tight budget, a first token, the end of a token limit.
Compared texts that are no duplicate are forgotten, or every token would have a state of its own.

Where a name may follow a name, each node has one too. A plain mask needs no next states, so there a
subtree that one head can loop through is walked in a sink state, which takes the grammar's bytes.
"""

from __future__ import annotations

from ..lexer.derivatives import derive
from ..lexer.emptiness import text_length
from ..meter import let_gil_go, spend
from ..parser.costs import IMPOSSIBLE, plus
from ..parser.distances import distance_after_lexeme
from ..parser.guards import guarded_distance_in
from ..parser.states import advance, end_token, next_bytes_of, push_specials, step
from ..parser.token_sets import has_token, push_token_goals
from ..records import DEAD, ROOT, Arena, FlatNode, Trie
from ..toolchain.containers import (
    BYTE_VALUES,
    MISSING,
    Header,
    Map,
    first_visit,
    get,
    has_byte,
    put,
    reserve,
)
from ..toolchain.language import I32, Int32s, Record, Ref, Vec, kernel
from ..toolchain.primitives import count_bits, mix
from .byte_groups import ASCII, INVALID_UTF8, group_of
from .trie import SLOW_PATH

_DENSE_STATES = 4096
_NOT_MADE = 0  # a transition not yet computed
_REFUSED = 1
_ALL_GROUPS = -1
_ITEM_BYTES = 4


class DfaState(Record):
    """A parser state that the walk has met, numbered densely for `FullWalk.transitions`."""

    state: I32
    first_bytes: I32  # an expression with the bytes worth trying
    next_state: I32  # the state if a token ends here
    looping_head: I32
    leaving_groups: int  # the groups with a byte of the grammar on which that head doesn't loop


class FullWalk(Record):
    arena: Ref[Arena]
    dfa_states: Vec[DfaState]
    index: Map  # by parser state: its DFA state
    transitions: Vec[I32]  # by DFA state and byte
    path: Vec[I32]  # by depth: a DFA state
    tokens: Vec[I32]
    next_states: Vec[I32]  # parallel to `tokens`; maybe DEAD, or an approximate state
    may_sink: bool  # set by a caller that needs no next state within the builder's distance limit
    subset: Trie  # of tokens. A caller may fill it, unless the state takes a large set
    sink: int  # its DFA state, or 0
    sunk: Map  # the heads that have stood for a subtree
    leaving_groups: Map  # by expression: the groups
    set_goals: Vec[I32]
    states_by_token: Vec[I32]
    merged: Map  # next states, by the sets that a token is in and the state after its bytes


@kernel
def leaving_groups_of(s: FullWalk, expr: int) -> int:
    a, groups = s.arena, get(s.leaving_groups, expr)
    if groups == MISSING:
        spend(a, 1000)
        groups = 0
        for byte in range(BYTE_VALUES):
            if has_byte(a.alphabet, byte) and (byte >= ASCII or derive(a, expr, byte) != expr):
                groups |= group_of(byte) | (INVALID_UTF8 if byte >= ASCII else 0)
        put(s.leaving_groups, expr, groups)
    return groups


@kernel
def loop_distance(a: Arena, index: int) -> int:
    head = a.heads[index]
    if a.exprs[head.expr].has_lookahead:
        return guarded_distance_in(a, head.goal, head.expr, True)
    return plus(text_length(a, head.expr, True), distance_after_lexeme(a, head.goal))


@kernel
def find_looping_head(s: FullWalk, dfa_state: int) -> None:
    a, own = s.arena, s.dfa_states[dfa_state]
    own.leaving_groups = _ALL_GROUPS
    if s.sink == 0 or a.states[own.state].approximate:
        return
    for index in range(a.states[own.state].begin, a.states[own.state].end):
        head = a.heads[index]
        if head.goal != ROOT and a.exprs[head.expr].loops and not a.goals[head.goal].captures:
            groups = leaving_groups_of(s, head.expr)
            is_wider = count_bits(groups) < count_bits(own.leaving_groups)
            if is_wider and (
                a.builder.distance_limit == IMPOSSIBLE
                or loop_distance(a, index) <= a.builder.distance_limit
            ):
                own.looping_head = index
                own.leaving_groups = groups


@kernel
def add_sink(s: FullWalk) -> None:
    s.sink = s.dfa_states.add()
    s.transitions.resize((s.sink + 1) * BYTE_VALUES)
    for byte in range(BYTE_VALUES):
        target = s.sink if has_byte(s.arena.alphabet, byte) else _REFUSED
        s.transitions[s.sink * BYTE_VALUES + byte] = target


@kernel
def enter_sink(s: FullWalk, dfa_state: int) -> int:
    """The tokens below get this state as their next. The looping head bounds their distance."""
    a, own = s.arena, s.dfa_states[dfa_state]
    s.dfa_states[s.sink].next_state = own.next_state
    if a.exact_costs and first_visit(s.sunk, own.looping_head):
        a.builder.max_distance = max(a.builder.max_distance, loop_distance(a, own.looping_head))
    return s.sink


@kernel
def dfa_state_of(s: FullWalk, state: int) -> int:
    dfa_state = _REFUSED if state == DEAD else get(s.index, state)
    if dfa_state == MISSING:
        spend(s.arena, 300)
        dfa_state = put(s.index, state, s.dfa_states.add())
        s.dfa_states[dfa_state].state = state
        s.dfa_states[dfa_state].first_bytes = next_bytes_of(s.arena, state)
        s.dfa_states[dfa_state].next_state = end_token(s.arena, state)
        find_looping_head(s, dfa_state)
        if dfa_state <= _DENSE_STATES:  # The last row stays empty, and stands for all later ones.
            s.transitions.resize((dfa_state + 1) * BYTE_VALUES)
    return dfa_state


@kernel
def add_dfa_transition(s: FullWalk, dfa_state: int, byte: int) -> int:
    a, target = s.arena, _REFUSED
    spend(a, 20)
    if has_byte(a.exprs[s.dfa_states[dfa_state].first_bytes].first, byte):
        target = dfa_state_of(s, step(a, s.dfa_states[dfa_state].state, byte, True))
    if dfa_state < _DENSE_STATES:
        s.transitions[dfa_state * BYTE_VALUES + byte] = target
    return target


@kernel
def walk_trie(s: FullWalk, max_length: int) -> None:
    trie, index = s.subset if s.subset.nodes.size != 0 else s.arena.token_trie.trie, 1
    size = s.tokens.size
    reserve(Header(s.tokens.address), size + trie.tokens.size + 1, _ITEM_BYTES)
    reserve(Header(s.next_states.address), size + trie.tokens.size + 1, _ITEM_BYTES)
    tokens, next_states = Int32s(s.tokens.data), Int32s(s.next_states.data)
    while index < trie.flat_nodes.size:
        flat = FlatNode(trie.flat_nodes[index].address)
        above = s.path[flat.depth - 1]
        dfa_state = s.transitions[min(above, _DENSE_STATES) * BYTE_VALUES + flat.label]
        if dfa_state == _NOT_MADE:
            dfa_state = add_dfa_transition(s, above, flat.label)
        if dfa_state == _REFUSED:
            index = flat.subtree_end
            continue
        s.path[flat.depth] = dfa_state
        below = trie.groups[index] if s.sink != 0 and dfa_state != s.sink else 0
        if below != 0 and below & s.dfa_states[dfa_state].leaving_groups == 0:
            s.path[flat.depth] = enter_sink(s, dfa_state)
        if flat.tokens == SLOW_PATH:
            for entry in range(trie.nodes[flat.node].begin, trie.nodes[flat.node].own_end):
                tokens[size], next_states[size] = (
                    trie.tokens[entry],
                    s.dfa_states[dfa_state].next_state,
                )
                size += 1
        else:
            tokens[size], next_states[size] = flat.token, s.dfa_states[dfa_state].next_state
            size += flat.tokens
        index = flat.subtree_end if flat.depth == max_length else index + 1
    s.tokens.size = size
    s.next_states.size = size


@kernel
def keep_large_sets(s: FullWalk, state: int) -> int:
    """Fill `set_goals` with the goals for sets of several tokens, and return their number."""
    a, sets = s.arena, 0
    s.set_goals.size = 0
    push_token_goals(a, state, s.set_goals)
    for i in range(s.set_goals.size):
        if a.symbols[a.goals[s.set_goals[i]].symbol].token_set != 0:
            s.set_goals[sets] = s.set_goals[i]
            sets += 1
    return sets


@kernel
def merge_token_sets(s: FullWalk, state: int) -> None:
    """Add the tokens of large sets. Those whose bytes also lead somewhere get a state for both."""
    a, sets = s.arena, keep_large_sets(s, state)
    if sets == 0:
        return
    spend(a, 5 * sets * a.token_trie.size)
    s.states_by_token.resize(a.token_trie.size)
    while s.tokens.size > 0:
        s.states_by_token[s.tokens.pop()] = s.next_states.pop()
    for token in range(a.token_trie.size):
        key, next_state = 0, s.states_by_token[token]
        for i in range(sets):
            if has_token(a.symbols[a.goals[s.set_goals[i]].symbol].token_set, token):
                key = mix(key, i)
        if key != 0:
            key = mix(key, next_state)
            next_state = get(s.merged, key)
            if next_state == MISSING:
                next_state = put(s.merged, key, advance(a, state, token))
        if next_state != DEAD:
            s.tokens.push(token)
            s.next_states.push(next_state)


@kernel
def full_walk(a: Arena, s: FullWalk, state: int, bytes_only: bool) -> None:
    """Fill a new `s`. With `bytes_only`, take single bytes, and a sample of any set of tokens."""
    s.arena = a
    s.dfa_states.resize(_REFUSED + 1)
    s.path.resize(a.token_trie.longest + 1)
    if s.may_sink and not a.has_token_limits and s.subset.nodes.size == 0:
        add_sink(s)
    push_specials(a, state, s.tokens)
    for i in range(s.tokens.size):
        s.next_states.push(advance(a, state, s.tokens[i]))
    s.path[0] = dfa_state_of(s, state)
    if not bytes_only:
        let_gil_go(a)
    walk_trie(s, 1 if bytes_only else a.token_trie.longest)
    spend(a, 10 * s.tokens.size)
    if not bytes_only:
        merge_token_sets(s, state)
