"""Prices the rest of a long list in closed form: so many items, at so many tokens each.

The price is that of the dearest of a stock of fillers, which are texts for an item. Where items
must differ, the stock has as many values as the list needs. Whatever the model has written, enough
of them are then unseen, so the price does not depend on the values seen.
"""

from __future__ import annotations

from ..hash_tags import FILLERS
from ..lexer.expressions import hash_of
from ..masks.trie import longest_token, next_child
from ..meter import spend
from ..opcodes import UNBOUNDED
from ..parser.costs import plus, symbol_cost
from ..parser.distances import distance_of
from ..parser.earley import add_item, close_row
from ..parser.moves import list_state_for
from ..parser.states import add_head, advance, intern_state, next_bytes_of
from ..records import ANYTHING, DEAD, NOTHING, ROOT, Arena, Visit
from ..toolchain.containers import MISSING, Map, Slot, first_visit, get, heap_pop, heap_push, put
from ..toolchain.language import U8, Bytes, Record, Vec, kernel
from ..toolchain.primitives import copy_bytes
from .checkpoints import NO_WAITER, checkpoint_of, item_of, must_differ
from .greedy import greedy_token, visit_by_token

_SPARE_FILLERS = 8  # for the values that come before the list, in the same scope
_SPARE_CANDIDATES = 128  # beyond the stock's size, so that it can keep the cheapest
_MAX_FILLERS = 20_000
_SEARCH_WORK = 250_000_000  # Past it, the list has no stock, and is written out item by item.
_FIRST_PRINTABLE, _LAST_PRINTABLE = ord("!"), ord("~")


class FillerSearch(Record):
    """Best first, over the texts of the list's first item. A visit is expanded twice: by its
    greedy token, and later by each printable byte."""

    visits: Vec[Visit]
    frontier: Vec[Slot]  # twice a visit's index, and 1 more for its second expansion
    reached: Map
    digests: Map
    found: Vec[Slot]  # a heap of visits, by their tokens
    text: Vec[U8]


@kernel
def state_at(a: Arena, position: int, list_state: int, origin: int) -> int:
    """The state of one Earley item that has seen no values."""
    add_item(a, position, list_state, origin, 0)
    row, base = close_row(a), a.heads.size
    add_head(a, row, ROOT, ANYTHING, 0, NOTHING, UNBOUNDED)
    a.step_approximate = False
    return intern_state(a, base, False)


@kernel
def token_length(a: Arena, token: int) -> int:
    return a.token_trie.offsets[token + 1] - a.token_trie.offsets[token]


@kernel
def count_tokens(a: Arena, data: int, length: int) -> int:
    """By longest match. UNBOUNDED if that fails."""
    count, done = 0, 0
    while done < length:
        token = longest_token(a.token_trie.trie, Bytes(data + done), length - done)
        if token == MISSING:
            return UNBOUNDED
        count, done = count + 1, done + token_length(a, token)
    return count


@kernel
def spell_visit(a: Arena, s: FillerSearch, index: int) -> None:
    """Put the text that leads to a visit in `s.text`."""
    s.text.resize(s.visits[index].length)
    spend(a, 100 + 10 * s.text.size)
    while s.visits[index].parent != MISSING:
        token, index = s.visits[index].token, s.visits[index].parent
        source = a.token_trie.blob.data + a.token_trie.offsets[token]
        copy_bytes(s.text.data + s.visits[index].length, source, token_length(a, token))


@kernel
def queue_token(a: Arena, s: FillerSearch, parent: int, token: int) -> None:
    state = advance(a, s.visits[parent].subject, token)
    if state != DEAD and first_visit(s.reached, state):
        index = visit_by_token(s.visits, state, parent, token)
        s.visits[index].length = s.visits[parent].length + token_length(a, token)
        heap_push(s.frontier, 2 * plus(s.visits[index].length, distance_of(a, state)), 2 * index)


@kernel
def queue_printable(a: Arena, s: FillerSearch, parent: int) -> None:
    trie, candidates = a.token_trie.trie, next_bytes_of(a, s.visits[parent].subject)
    child = next_child(trie, 0, MISSING, a.exprs[candidates].first)
    while child != MISSING:
        node = trie.nodes[child]
        if _FIRST_PRINTABLE <= trie.labels[child] <= _LAST_PRINTABLE and node.begin != node.own_end:
            queue_token(a, s, parent, trie.tokens[node.begin])
        child = next_child(trie, 0, child, a.exprs[candidates].first)


@kernel
def search_fillers(a: Arena, s: FillerSearch, rule: int, wanted: int) -> None:
    start, limit = a.symbols[rule].start, a.work + _SEARCH_WORK
    heap_push(s.frontier, 0, visit_by_token(s.visits, state_at(a, start, 0, ROOT), MISSING, 0))
    while s.frontier.size > 0 and s.found.size < wanted and a.work < limit:
        spend(a, 200)
        second, index = s.frontier[0].value & 1, heap_pop(s.frontier) >> 1
        state, length = s.visits[index].subject, s.visits[index].length
        waiter = a.waiters[checkpoint_of(a, state)]
        if second:
            queue_printable(a, s, index)
        elif waiter.position == start and waiter.origin == ROOT and index != 0:
            is_second = a.list_states[waiter.list_state].count == 2
            digest = a.cells[a.seen_values[waiter.seen].digests].value
            if is_second and first_visit(s.digests, digest):
                spell_visit(a, s, index)
                heap_push(s.found, count_tokens(a, s.text.data, length), index)
        else:
            heap_push(s.frontier, 2 * plus(length, distance_of(a, state)) + 1, 2 * index + 1)
            token = greedy_token(a, state)
            if token != MISSING:
                queue_token(a, s, index, token)


@kernel
def stock_fillers(a: Arena, rule: int) -> int:
    item, low, s = item_of(a, rule), a.symbols[rule].low, FillerSearch()
    size = low + _SPARE_FILLERS if must_differ(a, item) else 1
    if size <= _MAX_FILLERS:
        search_fillers(a, s, rule, size + _SPARE_CANDIDATES if size > 1 else 1)
    separator = symbol_cost(a, a.edges[a.positions[a.symbols[rule].start].first_edge].symbol)
    stock = a.fillers[a.fillers.add()]
    stock.begin = a.filler_texts.size
    stock.separator_bytes = separator
    allowance = a.symbols[item].cost  # A price above the distance would break its bound.
    while stock.count < size and s.found.size > 0 and s.found[0].key <= allowance + separator:
        tokens = s.found[0].key
        spell_visit(a, s, heap_pop(s.found))
        last_tokens = count_tokens(a, s.text.data, s.text.size - separator)
        if last_tokens <= allowance:
            text = a.filler_texts[a.filler_texts.add()]
            text.key = a.blob.size
            a.blob.resize(text.key + s.text.size)
            text.value = a.blob.size
            copy_bytes(a.blob.data + text.key, s.text.data, s.text.size)
            stock.count += 1
            stock.tokens = tokens
            stock.last_tokens = max(stock.last_tokens, last_tokens)
    s.free()
    return a.fillers.size - 1


@kernel
def items_left(a: Arena, waiter: int) -> int:
    """With the one that the waiter waits for."""
    rule = a.symbols[a.positions[a.waiters[waiter].position].rule]
    return rule.low - a.list_states[a.waiters[waiter].list_state].count + 1


@kernel
def values_seen(a: Arena, waiter: int) -> int:
    return a.cells[a.seen_values[a.waiters[waiter].seen].digests].length


@kernel
def stock_for(a: Arena, state: int) -> int:
    """The fillers that can finish the list at a checkpoint, or MISSING."""
    waiter = checkpoint_of(a, state)
    if waiter == NO_WAITER:
        return MISSING
    rule = a.positions[a.waiters[waiter].position].rule
    key = hash_of(a, FILLERS, rule, 0)
    stock = get(a.memo, key)
    if stock == MISSING:
        stock = put(a.memo, key, stock_fillers(a, rule))
    differ = must_differ(a, item_of(a, rule))
    needed = values_seen(a, waiter) + items_left(a, waiter) if differ else 1
    return stock if needed <= a.fillers[stock].count else MISSING


@kernel
def skip_list(a: Arena, state: int) -> int:
    """Append one step for the rest of a list to `a.path`. Returns the state after, or MISSING."""
    index = stock_for(a, state)
    if index == MISSING:
        return MISSING
    stock, waiting = a.fillers[index], checkpoint_of(a, state)
    waiter = a.waiters[waiting]
    tokens = (items_left(a, waiting) - 1) * stock.tokens + stock.last_tokens
    if tokens >= UNBOUNDED:
        return MISSING
    new = a.path[a.path.add()]
    new.subject = state
    new.token = MISSING
    new.length = tokens
    old, low = a.list_states[waiter.list_state], a.symbols[a.positions[waiter.position].rule].low
    done = list_state_for(a, low, old.used, old.used_key, old.required, old.only_required)
    return state_at(a, waiter.position, done, waiter.origin)


@kernel
def write_filler(a: Arena, state: int, path: Vec[Visit]) -> int:
    """Append to `path` the tokens of an unseen filler. Returns the state after them, or DEAD."""
    stock, waiter = a.fillers[stock_for(a, state)], checkpoint_of(a, state)
    cut = stock.separator_bytes if items_left(a, waiter) == 1 else 0
    item_bytes = a.symbols[item_of(a, a.positions[a.waiters[waiter].position].rule)].cost
    for attempt in range(stock.count):
        text = a.filler_texts[stock.begin + (values_seen(a, waiter) + attempt) % stock.count]
        path.size = 0
        after, done, end = state, text.key, text.value - cut
        while done < end and after != DEAD:
            token = longest_token(a.token_trie.trie, Bytes(a.blob.data + done), end - done)
            visit_by_token(path, after, MISSING, token)
            after, done = advance(a, after, token), done + token_length(a, token)
        # A duplicate may live on as the start of a longer value, with the item still to finish.
        if after != DEAD and distance_of(a, after) <= distance_of(a, state) - item_bytes:
            return after
    return DEAD
