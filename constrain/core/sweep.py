"""The plain way: walk the whole trie from a state, and see where each token lands.

It is slow, and serves where tables can't: a tight budget, a first token, the end of a token limit.
Compared texts are forgotten once they are surely new, or every token would land somewhere else.
"""

from __future__ import annotations

from .containers import BYTE_VALUES, MISSING, Map, get, put
from .language import I32, Record, Ref, Vec, kernel
from .records import DEAD, Arena
from .states import advance, end_token, next_bytes_of, step
from .trie import next_child

_DENSE_STATES = 4096
_NOT_MADE = 0  # Moves and openings are stored plus one.


class Sweep(Record):
    arena: Ref[Arena]
    max_length: int
    lanes: Map  # by state
    openings: Vec[I32]  # by lane: an expression with the bytes worth trying
    moves: Vec[I32]  # by lane and byte
    tokens: Vec[I32]
    landings: Vec[I32]  # by place in `tokens`; too hopeful where the state is `guessed`


@kernel
def lane_of(s: Sweep, state: int) -> int:
    lane = get(s.lanes, state)
    if lane == MISSING:
        lane = put(s.lanes, state, s.openings.size)
        s.openings.push(next_bytes_of(s.arena, state))
        if lane < _DENSE_STATES:
            s.moves.resize((lane + 1) * BYTE_VALUES)
    return lane


@kernel
def sweep_below(s: Sweep, node: int, state: int, lane: int) -> None:
    a = s.arena
    trie = a.lexicon.trie
    child = next_child(trie, node, MISSING, a.exprs[s.openings[lane]].first)
    while child != MISSING:
        byte, below = trie.labels[child], trie.nodes[child]
        move = s.moves[lane * BYTE_VALUES + byte] if lane < _DENSE_STATES else _NOT_MADE
        if move == _NOT_MADE:
            move = step(a, state, byte, True) + 1
            if lane < _DENSE_STATES:
                s.moves[lane * BYTE_VALUES + byte] = move
        target = move - 1
        if target != DEAD:
            landing = end_token(a, target) if below.begin != below.own_end else DEAD
            for entry in range(below.begin, below.own_end if landing != DEAD else 0):
                s.tokens.push(trie.tokens[entry])
                s.landings.push(landing)
            if below.children != 0 and below.depth < s.max_length:
                sweep_below(s, child, target, lane if target == state else lane_of(s, target))
        child = next_child(trie, node, child, a.exprs[s.openings[lane]].first)


@kernel
def push_specials(a: Arena, state: int, tokens: Vec[I32]) -> None:
    """The special tokens that the state may allow."""
    for index in range(a.states[state].begin, a.states[state].end if a.has_specials else 0):
        row = a.rows[a.threads[index].row]
        for goal in range(row.begin, row.end):
            token = a.symbols[a.goals[goal].symbol].token
            if token != MISSING:
                tokens.push(token)


@kernel
def sweep(a: Arena, state: int, max_length: int) -> Sweep:
    """Over the special tokens, and the others up to `max_length` bytes. The caller frees it."""
    s = Sweep()
    s.arena = a
    s.max_length = max_length
    push_specials(a, state, s.tokens)
    for i in range(s.tokens.size):
        s.landings.push(advance(a, state, s.tokens[i]))
    sweep_below(s, 0, state, lane_of(s, state))
    return s
