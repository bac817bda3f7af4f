"""Masks under a token budget: a token is allowed if a completion fits in what would remain.

While a bound from the token tables shows that every token fits, the plain mask is used. Without
byte tokens masks are always filtered, since only a completion proves that a token is no dead end.
"""

from __future__ import annotations

from ..hash_tags import BUDGET
from ..lexer.expressions import hash_of
from ..masks.builder import allow_word, begin_mask, intern_mask, take_unchecked, write_mask
from ..masks.full_walk import FullWalk, full_walk, keep_large_sets
from ..masks.state_masks import make_mask, mask_from_tables, mask_of
from ..masks.tables import WORD_BITS, build_suffix_trie
from ..masks.trie import add_entry
from ..meter import spend
from ..parser.costs import IMPOSSIBLE, plus
from ..parser.distances import cost_bound, need_exact_costs
from ..parser.earley import body_of
from ..parser.states import advance, step
from ..parser.token_sets import has_token
from ..records import DEAD, FINISHED, NO_BUDGET, NOTHING, ROOT, UNKNOWN_TEXT, Arena
from ..toolchain.containers import MISSING, Map, get, has_byte, put
from ..toolchain.language import I32, Int32s, Record, Vec, kernel
from ..toolchain.primitives import count_bits, lowest_bit
from .completions import completion_token_of, cost_within
from .long_lists import stock_for

_FEW_DOUBTFUL = 8192  # tokens, which then get a trie of their own
_APPROXIMATION_MARGIN = 8  # tokens, by which completions after different new values may differ


class CostFilter(Record):
    words: Vec[I32]  # the mask
    doubtful: Vec[I32]  # the mask of the tokens that must be priced one by one
    costs: Map  # by next state; exact above the limit, and else maybe an upper bound
    limit: int


@kernel
def known_to_fit(a: Arena, state: int, budget: int) -> bool:
    """Whether every token is already known to fit `budget`, which includes the end token."""
    if a.token_trie.lacks_byte_tokens:
        return state == FINISHED
    reach = a.states[state].next_cost_bound
    return budget == NO_BUDGET or state == FINISHED or (reach != MISSING and reach <= budget - 2)


@kernel
def all_tokens_fit(a: Arena, state: int, budget: int) -> bool:
    if not known_to_fit(a, state, budget) and a.states[state].next_cost_bound == MISSING:
        need_exact_costs(a)
        make_mask(a, state)
    return known_to_fit(a, state, budget)


@kernel
def token_cost(a: Arena, p: CostFilter, state: int, token: int, next_state: int) -> int:
    """The cost after `token`. Tokens with one next state share the cost of the first.

    The walk's next state may have forgotten a text. Its completion, which many steps share, serves
    all the same if it has begun no value that must be new, and writes none.
    """
    cost = get(p.costs, next_state)
    if cost != MISSING:
        return cost
    if not has_forgotten(a, next_state):
        return put(p.costs, next_state, cost_within(a, next_state, p.limit))
    if not a.states[next_state].approximate or not is_inside_value(a, next_state):
        cost = cost_within(a, next_state, p.limit - _APPROXIMATION_MARGIN)
        if a.states[next_state].cost == MISSING:
            return put(p.costs, next_state, plus(cost, _APPROXIMATION_MARGIN))
        if cost != IMPOSSIBLE and not forces_new_value(a, next_state):
            return put(p.costs, next_state, cost)
    target = advance(a, state, token)
    cost = cost_within(a, target, p.limit - _APPROXIMATION_MARGIN)
    if a.states[target].cost == MISSING or forces_new_value(a, target):
        cost = plus(cost, _APPROXIMATION_MARGIN)
    return put(p.costs, next_state, cost)


@kernel
def is_inside_value(a: Arena, state: int) -> bool:
    """Whether some head may be reading a value that must differ from those seen."""
    for index in range(a.states[state].begin, a.states[state].end):
        own, row = a.heads[index].goal, a.rows[a.heads[index].row]
        for goal in range(row.begin if own == ROOT else own, row.end if own == ROOT else own + 1):
            waiter = a.goals[goal].first_waiter
            while waiter != 0:
                if a.seen_values[a.waiters[waiter].seen].capturing:
                    return True
                waiter = a.waiters[waiter].sibling
    return False


@kernel
def has_forgotten(a: Arena, state: int) -> bool:
    found = a.states[state].approximate
    for index in range(a.states[state].begin, a.states[state].end):
        found |= a.heads[index].text == UNKNOWN_TEXT
    return found


@kernel
def may_repeat(a: Arena, state: int, byte: int) -> bool:
    """Whether `byte` may be part of a value that must differ from those seen."""
    for index in range(a.states[state].begin, a.states[state].end):
        head = a.heads[index]
        if head.duplicate_filter != NOTHING:
            return True
        for goal in range(a.rows[head.row].begin, a.rows[head.row].end):
            if a.goals[goal].duplicate_filter != NOTHING and has_byte(
                a.exprs[body_of(a, goal)].first, byte
            ):
                return True
    return False


@kernel
def forces_new_value(a: Arena, state: int) -> bool:
    """Whether the state's completion writes a value that must differ from those seen."""
    while not a.states[state].accepting and stock_for(a, state) == MISSING:
        if a.states[state].narrowed != DEAD:
            state = a.states[state].narrowed
            continue
        token, inside = a.states[state].completion_token, state
        if token == MISSING:
            return True  # The rest was priced by its bytes.
        spend(a, 100)
        for index in range(a.token_trie.offsets[token], a.token_trie.offsets[token + 1]):
            if may_repeat(a, inside, a.token_trie.blob[index]):
                return True
            inside = step(a, inside, a.token_trie.blob[index], False)
        state = advance(a, state, token)
    return False


@kernel
def find_doubtful(a: Arena, p: CostFilter, state: int) -> int:
    """Fill `p.doubtful` with the tokens that tables can't show to fit. Returns their number."""
    p.doubtful.resize(p.words.size)
    limit = MISSING if a.token_trie.lacks_byte_tokens else p.limit - cost_bound(a, 0)
    a.builder.distance_limit = limit
    if limit >= 0 and mask_from_tables(a, state, limit):
        take_unchecked(a, Int32s(p.doubtful.data))
    else:
        a.builder.max_distance = 0
    count = 0
    for index in range(p.words.size):
        p.doubtful[index] = p.words[index] & ~p.doubtful[index]
        count += count_bits(p.doubtful[index] & WORD_BITS)
    return count


@kernel
def walk_doubtful(a: Arena, p: CostFilter, walked: FullWalk, state: int) -> None:
    token_trie = a.token_trie
    walked.arena = a
    if find_doubtful(a, p, state) <= _FEW_DOUBTFUL and keep_large_sets(walked, state) == 0:
        for index in range(p.doubtful.size):
            bits = p.doubtful[index] & WORD_BITS
            while bits != 0:
                token, bits = 32 * index + lowest_bit(bits), bits & (bits - 1)
                length = token_trie.offsets[token + 1] - token_trie.offsets[token]
                if length != 0 and token_trie.is_named[token] == 0:
                    add_entry(walked.subset, token, length)
        build_suffix_trie(a, walked.subset)
    walked.may_sink = a.builder.distance_limit >= 0
    full_walk(a, walked, state, False)


@kernel
def filter_by_cost(a: Arena, state: int, limit: int) -> int:
    """The mask of the allowed tokens whose next state costs at most `limit`."""
    p, plain, completion_token = CostFilter(), mask_of(a, state), completion_token_of(a, state)
    p.limit = limit
    p.words.resize(a.token_trie.words)
    write_mask(a, plain, Int32s(p.words.data), p.words.size)
    walked = FullWalk()
    walk_doubtful(a, p, walked, state)
    max_next_cost = cost_bound(a, a.builder.max_distance) if walked.may_sink else 0
    removed, last, cost = False, DEAD, 0
    for i in range(walked.tokens.size):
        token, next_state = walked.tokens[i], walked.next_states[i]
        if has_token(p.doubtful.data, token) and token != completion_token:
            if next_state != last:
                last, cost = next_state, token_cost(a, p, state, token, next_state)
            max_next_cost = max(max_next_cost, cost if cost != IMPOSSIBLE else 0)
            if cost > limit:
                p.words[token >> 5] &= ~(1 << (token & 31))
                removed = True
    walked.free()
    before = a.states[state].max_next_cost
    a.states[state].max_next_cost = (
        max_next_cost if before == MISSING else min(max_next_cost, before)
    )
    if not removed:
        a.states[state].next_cost_bound = min(a.states[state].next_cost_bound, max_next_cost)
    for index in range(p.words.size if removed else 0):
        if p.words[index] != 0:
            allow_word(a, index, p.words[index])
    p.free()
    return intern_mask(a) if removed else plain


@kernel
def budget_key(a: Arena, state: int, budget: int) -> int:
    return hash_of(a, BUDGET, state, min(budget - 2, a.states[state].max_next_cost))


@kernel
def mask_within(a: Arena, state: int, budget: int) -> int:
    if all_tokens_fit(a, state, budget):
        return mask_of(a, state)
    begin_mask(a)
    mask = MISSING
    if a.states[state].max_next_cost != MISSING:
        mask = get(a.mask_index, budget_key(a, state, budget))
    if mask == MISSING:
        mask = filter_by_cost(a, state, min(budget - 2, IMPOSSIBLE - 1))
        put(a.mask_index, budget_key(a, state, budget), mask)
    return mask


@kernel
def mask_allows(a: Arena, index: int, token: int) -> bool:
    mask = a.masks[index]
    bits = Int32s(mask.base)[token >> 5] if mask.base != 0 else 0
    for i in range(mask.begin, mask.end, 2):
        if a.patches[i] == token >> 5:
            bits = a.patches[i + 1]
    return bits >> (token & 31) & 1 != 0


@kernel
def advance_within(a: Arena, state: int, token: int, budget: int) -> int:
    target = advance(a, state, token)
    if target == DEAD or target == FINISHED or all_tokens_fit(a, state, budget):
        return target
    return target if mask_allows(a, mask_within(a, state, budget), token) else DEAD


@kernel
def removes_tokens(a: Arena, state: int, budget: int) -> bool:
    """Whether the budget removes a token that would be allowed without one."""
    if all_tokens_fit(a, state, budget):
        return False
    mask = mask_within(a, state, budget)
    return budget - 2 < a.states[state].max_next_cost and mask != mask_of(a, state)
