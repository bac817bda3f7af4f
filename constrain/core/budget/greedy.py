"""The next token of a completion: the longest whose every byte lowers the distance."""

from __future__ import annotations

from ..hash_tags import FAR_TOKEN, SHORTEST_FIRST, SHORTEST_NEXT
from ..lexer.derivatives import derive, next_class, next_first
from ..lexer.emptiness import text_length
from ..lexer.expressions import first_bytes_of_either, hash_of, left_of, make_set, right_of
from ..masks.trie import next_child
from ..meter import spend
from ..parser.distances import distance_before_goal, distance_of, head_distance
from ..parser.earley import body_of
from ..parser.states import advance, end_token, step
from ..records import ANYTHING, DEAD, EMPTY, NOTHING, REPEAT, ROOT, Arena, Visit
from ..toolchain.containers import BYTE_VALUES, MISSING, add_byte, get, put
from ..toolchain.language import ByteSet, Record, Vec, kernel
from ..toolchain.primitives import combine, mix
from .checkpoints import NO_WAITER, checkpoint_of

_STEPS_FOR_A_TOKEN = 4000
_PLAIN_BYTES_FROM = ord("0")  # Among equals these come first, so that a free text is readable.


class Bits(Record):
    members: ByteSet


@kernel
def shortest_first_bytes(a: Arena, expr: int) -> int:
    """An expression whose first bytes include those that begin a shortest text of `expr`."""
    if a.exprs[expr].one_first_byte or a.exprs[expr].has_lookahead or a.exprs[expr].nullable:
        return expr
    key = hash_of(a, SHORTEST_FIRST, expr, 0)
    found = get(a.memo, key)
    if found == MISSING:
        bits, length, byte = Bits(), text_length(a, expr, True), next_first(a, expr, 0)
        while byte < BYTE_VALUES:
            end = next_class(a, expr, byte)
            if text_length(a, derive(a, expr, byte), True) < length:
                for member in range(byte, end):
                    add_byte(bits.members, member)
            byte = next_first(a, expr, end)
        found = put(a.memo, key, make_set(a, bits.members))
        bits.free()
    return found


@kernel
def shortest_next_bytes(a: Arena, state: int) -> int:
    """An expression whose first bytes include those that begin a shortest completion."""
    if a.states[state].drops_space:
        return ANYTHING
    key = hash_of(a, SHORTEST_NEXT, state, 0)
    found = get(a.memo, key)
    if found != MISSING:
        return found
    distance, found = distance_of(a, state), NOTHING
    for index in range(a.states[state].begin, a.states[state].end):
        head = a.heads[index]
        if head.goal != ROOT and head_distance(a, index) == distance:
            found = first_bytes_of_either(a, found, shortest_first_bytes(a, head.expr))
        for goal in range(a.rows[head.row].begin, a.rows[head.row].end):
            if distance_before_goal(a, goal, head.expr) == distance:
                found = first_bytes_of_either(a, found, shortest_first_bytes(a, body_of(a, goal)))
    return put(a.memo, key, found)


@kernel
def search_greedy_token(a: Arena, node: int, state: int) -> None:
    trie, candidates = a.token_trie.trie, shortest_next_bytes(a, state)
    for plain in range(1, -1, -1):
        child = next_child(trie, node, MISSING, a.exprs[candidates].first)
        while child != MISSING and (a.trie_steps < _STEPS_FOR_A_TOKEN or a.best_token == MISSING):
            below, byte = trie.nodes[child], trie.labels[child]
            if (byte >= _PLAIN_BYTES_FROM) == plain and below.depth + below.height > a.best_length:
                spend(a, 30)
                a.trie_steps += 1
                target = step(a, state, byte, False)
                if target != DEAD and distance_of(a, target) < distance_of(a, state):
                    is_token = below.begin != below.own_end and below.depth > a.best_length
                    if is_token and end_token(a, target) != DEAD:
                        a.best_token = trie.tokens[below.begin]
                        a.best_length = below.depth
                    if below.children != 0 and checkpoint_of(a, target) == NO_WAITER:
                        search_greedy_token(a, child, target)
            child = next_child(trie, node, child, a.exprs[candidates].first)


@kernel
def near_part(a: Arena, expr: int) -> int:
    """A hash of as much of `expr` as one token can reach along a shortest text, or 0 for all."""
    key, room = 0, a.token_trie.longest
    while expr != EMPTY:
        part = a.exprs[left_of(a, expr)]
        if part.kind == REPEAT and part.low * a.exprs[part.left].min_length > room:
            return mix(key, a.exprs[part.left].hash)
        key, room, expr = mix(key, part.hash), room - part.min_length, right_of(a, expr)
    return 0


@kernel
def far_key(a: Arena, state: int) -> int:
    """A key for the states that are alike but for counts that no token can finish, or 0."""
    key = 0
    for index in range(a.states[state].begin, a.states[state].end):
        head = a.heads[index]
        near = near_part(a, head.expr) if head.goal != ROOT else 0
        if near == 0 or head.duplicate_filter != NOTHING:
            return 0
        key = combine(key, hash_of(a, FAR_TOKEN, a.goals[head.goal].symbol, near))
    return key


@kernel
def greedy_token(a: Arena, state: int) -> int:
    """MISSING if there is none. It runs on past no checkpoint."""
    key = far_key(a, state)
    token = get(a.memo, key) if key != 0 else MISSING
    if token != MISSING and distance_of(a, advance(a, state, token)) < distance_of(a, state):
        return token
    a.trie_steps = 0
    a.best_token = MISSING
    a.best_length = 0
    search_greedy_token(a, 0, state)
    if key != 0 and a.best_token != MISSING:
        put(a.memo, key, a.best_token)
    return a.best_token


@kernel
def visit_by_token(visits: Vec[Visit], state: int, parent: int, token: int) -> int:
    index = visits.add()
    new = visits[index]
    new.subject = state
    new.parent = parent
    new.token = token
    new.length = 0 if parent == MISSING else visits[parent].length + 1
    return index
