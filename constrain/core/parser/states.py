"""A matcher's state: an interned set of parse heads, one for each way to lex the text so far.

There is no maximal munch: a lexeme may end wherever it matches, while another head continues it.
Lexemes that end at one byte are scanned into one row. New heads are appended to `a.heads`, and
stay there only if they form a new state.
"""

from __future__ import annotations

from ..hash_tags import HEADS, SCAN, STEP
from ..lexer.derivatives import OF_NAME, derive, derive_marked, next_first, under_guard
from ..lexer.emptiness import text_length
from ..lexer.expressions import (
    first_bytes_of_either,
    hash_of,
    left_of,
    make_cat,
    make_repeat,
    new_stamp,
    right_of,
)
from ..meter import spend
from ..opcodes import UNBOUNDED
from ..records import (
    ANYTHING,
    DEAD,
    EMPTY,
    FINISHED,
    NOTHING,
    REPEAT,
    ROOT,
    UNKNOWN_TEXT,
    Arena,
)
from ..toolchain.containers import BYTE_VALUES, MISSING, get, has_byte, pair, put
from ..toolchain.language import I32, Bytes, Vec, kernel
from ..toolchain.primitives import combine, copy_bytes, mix
from .dominance import dominates
from .earley import NO_ROW, close_row, resume, row_first_bytes, scan
from .seen_values import extend
from .token_sets import push_token_goals, takes_token
from .viability import ending_guard, head_key, is_viable

_SPACE = ord(" ")


@kernel
def add_head(
    a: Arena, row: int, goal: int, expr: int, text: int, duplicate_filter: int, tokens_left: int
) -> None:
    new = a.heads[a.heads.add()]
    new.row = row
    new.goal = goal
    new.expr = expr
    new.text = text
    new.duplicate_filter = duplicate_filter
    new.tokens_left = tokens_left


@kernel
def has_head(a: Arena, begin: int, goal: int, expr: int, text: int, tokens_left: int) -> bool:
    spend(a, 2 * (a.heads.size - begin))
    for index in range(begin, a.heads.size):
        other = a.heads[index]
        if other.goal == goal and other.expr == expr and other.text == text:
            other.tokens_left = max(other.tokens_left, tokens_left)
            return True
    return False


@kernel
def read_byte(
    a: Arena, goal: int, expr: int, text: int, duplicate_filter: int, tokens_left: int, byte: int
) -> None:
    """Advance one parse head over `byte`."""
    spend(a, 30)
    of_name = a.spells_name and not a.symbols[a.goals[goal].symbol].takes_specials
    rest = derive_marked(a, expr, byte + OF_NAME) if of_name else derive(a, expr, byte)
    if rest == NOTHING:
        return
    wanted = a.goals[goal]
    if wanted.captures:
        duplicate_filter = (
            NOTHING if duplicate_filter == ANYTHING else derive(a, duplicate_filter, byte)
        )
        text = (
            UNKNOWN_TEXT
            if text == UNKNOWN_TEXT or (a.forgets_text and duplicate_filter == NOTHING)
            else extend(a, text, byte, MISSING)
        )
    if not is_viable(a, goal, rest, text, duplicate_filter) and not a.rows[wanted.row].approximate:
        return
    if next_first(a, rest, 0) != BYTE_VALUES:
        if wanted.stamp == a.step_stamp and has_head(
            a, a.step_begin, goal, rest, text, tokens_left
        ):
            return
        wanted.stamp = a.step_stamp
        a.step_ambiguous |= a.rows[wanted.row].ambiguous
        add_head(a, NO_ROW, goal, rest, text, duplicate_filter, tokens_left)
    if a.exprs[rest].may_end:
        add_ending(a, goal, ending_guard(a, goal, rest), text, duplicate_filter)


@kernel
def add_ending(a: Arena, goal: int, guard: int, text: int, duplicate_filter: int) -> None:
    new = a.endings[a.endings.add()]
    new.goal = goal
    new.expr = guard
    new.text = text
    new.duplicate_filter = duplicate_filter
    a.step_approximate |= text == UNKNOWN_TEXT


@kernel
def scan_together(a: Arena, first: int) -> int:
    """Scan all the endings that share this one's guard, mark them done, and return the row."""
    spend(a, 5 * (a.endings.size - first))
    guard, key, count = a.endings[first].expr, 0, 0
    for index in range(first, a.endings.size):
        ending = a.endings[index]
        if ending.expr == guard:
            key = combine(key, hash_of(a, SCAN, ending.goal, ending.text))
            count += 1
    ending = a.endings[first]
    if count == 1:
        return scan(a, ending.goal, ending.text, not a.exprs[ending.duplicate_filter].nullable)
    row = get(a.memo, key)
    for index in range(first, a.endings.size):
        ending = a.endings[index]
        if ending.expr == guard:
            ending.expr = NOTHING
            if row == MISSING:
                resume(a, ending.goal, ending.text, not a.exprs[ending.duplicate_filter].nullable)
    return row if row != MISSING else put(a.memo, key, close_row(a))


@kernel
def end_lexemes(a: Arena) -> None:
    for index in range(a.endings.size):
        guard = a.endings[index].expr
        row = NO_ROW if guard == NOTHING else scan_together(a, index)
        if row != NO_ROW:
            add_head(a, row, ROOT, guard, 0, NOTHING, UNBOUNDED)
    a.endings.size = 0


@kernel
def supersedes(a: Arena, big: int, small: int) -> bool:
    """Of two heads that dominate each other, the one with the older goal stays."""
    one, other = a.heads[big], a.heads[small]
    if one.expr != other.expr or one.goal == other.goal or one.tokens_left != other.tokens_left:
        return False
    ours, theirs = a.goals[one.goal], a.goals[other.goal]
    if ours.symbol != theirs.symbol or ours.captures or theirs.captures:
        return False
    return dominates(a, one.goal, other.goal) and (
        one.goal < other.goal or not dominates(a, other.goal, one.goal)
    )


@kernel
def drop_dominated_heads(a: Arena) -> None:
    """Call before the step's lexemes are ended, while all its heads are inside one."""
    for index in range(a.heads.size - 1, a.step_begin - 1, -1):
        for other in range(a.step_begin, a.heads.size):
            spend(a, 3)
            if supersedes(a, other, index):
                move_head(a, index, a.heads.size - 1)
                a.heads.size -= 1
                break


@kernel
def feed_byte(a: Arena, begin: int, end: int, byte: int) -> None:
    """Append the successors of `heads[begin:end]` after `byte`."""
    a.step_stamp = new_stamp(a)
    a.step_begin = a.heads.size
    a.step_ambiguous = False
    for index in range(begin, end):
        old = a.heads[index]
        if old.goal != ROOT:
            read_byte(a, old.goal, old.expr, old.text, old.duplicate_filter, old.tokens_left, byte)
            continue
        spend(a, 3 * (a.rows[old.row].end - a.rows[old.row].begin))
        for goal in range(a.rows[old.row].begin, a.rows[old.row].end):
            symbol = a.symbols[a.goals[goal].symbol]
            if has_byte(a.exprs[symbol.body].first, byte):
                expr = under_guard(a, old.expr, symbol.body)
                read_byte(
                    a, goal, expr, 0, a.goals[goal].duplicate_filter, symbol.token_limit, byte
                )
    if a.step_ambiguous:
        drop_dominated_heads(a)
    end_lexemes(a)


@kernel
def after_units(a: Arena, expr: int, data: Bytes, length: int) -> int:
    """Skip whole units of the bounded repeat that `expr` starts with. Returns the rest, or MISSING.

    Deriving byte by byte would intern an expression for each count on the way.
    """
    counter, suffix = a.exprs[left_of(a, expr)], a.exprs[right_of(a, expr)]
    if (
        counter.kind != REPEAT
        or counter.high == UNBOUNDED
        or a.exprs[expr].has_lookahead
        or suffix.nullable
    ):
        return MISSING
    partial, count = EMPTY, 0
    spend(a, 5 * length)
    for offset in range(length):
        if partial == EMPTY:
            if has_byte(suffix.first, data[offset]) or count == counter.high:
                return MISSING
            partial, count = counter.left, count + 1
        if a.exprs[partial].nullable:
            return MISSING
        partial = derive(a, partial, data[offset])
    if partial != EMPTY:
        return MISSING
    fewer = make_repeat(a, counter.left, max(counter.low - count, 0), counter.high - count)
    return make_cat(a, fewer, right_of(a, expr))


@kernel
def feed_bytes(a: Arena, index: int, data: int, length: int) -> None:
    """Append the heads of state `index` after the bytes at address `data`."""
    state, base = a.states[index], a.heads.size
    begin, end = state.begin, state.end
    skip = state.drops_space and length > 0 and Bytes(data)[0] == _SPACE
    a.step_approximate = state.approximate
    if length > 1 and end == begin + 1 and not a.spells_name:
        old = a.heads[begin]
        counts = old.goal != ROOT and not a.goals[old.goal].captures
        rest = after_units(a, old.expr, Bytes(data), length) if counts else MISSING
        if rest != MISSING:
            add_head(a, NO_ROW, old.goal, rest, 0, NOTHING, old.tokens_left)
            return
    if length == skip:
        for head in range(begin, end):
            old = a.heads[head]
            add_head(
                a, old.row, old.goal, old.expr, old.text, old.duplicate_filter, old.tokens_left
            )
    for offset in range(skip, length):
        top = a.heads.size
        feed_byte(a, begin, end, Bytes(data)[offset])
        if top != base:
            for head in range(top, a.heads.size):
                move_head(a, base + head - top, head)
            a.heads.size -= top - base
        begin, end = base, a.heads.size
        if begin == end:
            break


@kernel
def move_head(a: Arena, target: int, source: int) -> None:
    if target != source:
        copy_bytes(a.heads[target].address, a.heads[source].address, a.heads[source].footprint)


@kernel
def count_token(a: Arena, base: int) -> None:
    """At a token's end, drop the heads that can't finish their lexeme within its token limit."""
    kept = base
    for index in range(base, a.heads.size):
        head = a.heads[index]
        if head.tokens_left != UNBOUNDED:
            head.tokens_left -= 1
            if head.tokens_left < max(text_length(a, head.expr, True), 1):
                continue
        move_head(a, kept, index)
        kept += 1
    a.heads.size = kept


@kernel
def intern_state(a: Arena, base: int, drops_space: bool) -> int:
    """The state made of `heads[base:]`."""
    if a.heads.size == base:
        return DEAD
    spend(a, 60 + 10 * (a.heads.size - base))
    total, accepting = 0, False
    for index in range(base, a.heads.size):
        own = a.heads[index]
        key = head_key(a, own.goal, own.expr, own.text, own.duplicate_filter)
        total = combine(total, mix(key, pair(own.row, own.tokens_left)))
        if own.goal == ROOT and a.rows[own.row].accepting and a.exprs[own.expr].nullable:
            accepting = True
    key = hash_of(a, HEADS, total, pair(drops_space, a.step_approximate))
    index = get(a.memo, key)
    if index != MISSING:
        a.heads.size = base
        return index
    index = put(a.memo, key, add_state(a, base))
    a.states[index].accepting = accepting
    a.states[index].drops_space = drops_space
    a.states[index].approximate = a.step_approximate
    return index


@kernel
def add_state(a: Arena, base: int) -> int:
    index = a.states.add()
    new = a.states[index]
    new.begin = base
    new.end = a.heads.size
    new.distance = MISSING
    new.next_cost_bound = MISSING
    new.cost = MISSING
    new.max_next_cost = MISSING
    new.completion_token = MISSING
    new.mask = MISSING
    return index


@kernel
def after_bytes(a: Arena, state: int, data: int, length: int) -> int:
    """The state after some bytes, which count against no token limit."""
    base = a.heads.size
    feed_bytes(a, state, data, length)
    return intern_state(a, base, False)


@kernel
def step(a: Arena, state: int, byte: int, forgets_text: bool) -> int:
    """The state after one byte of a token. `forgets_text` drops texts that are no duplicate."""
    key = hash_of(a, STEP, state, 2 * byte + forgets_text)
    found = get(a.memo, key)
    if found == MISSING:
        a.forgets_text = forgets_text
        a.one_byte[0] = byte
        found = put(a.memo, key, after_bytes(a, state, a.one_byte.data, 1))
        a.forgets_text = False
    return found


@kernel
def end_token(a: Arena, state: int) -> int:
    """The state once the token that `step` was reading has ended."""
    if not a.has_token_limits:
        return state
    base = a.heads.size
    feed_bytes(a, state, 0, 0)
    count_token(a, base)
    return intern_state(a, base, False)


@kernel
def feed_token_sets(a: Arena, state: int, token: int) -> None:
    base = a.stack.size
    push_token_goals(a, state, a.stack)
    for i in range(base, a.stack.size):
        if takes_token(a, a.stack[i], token):
            add_ending(a, a.stack[i], ANYTHING, 0, NOTHING)
    a.stack.size = base
    end_lexemes(a)


@kernel
def push_names_below(a: Arena, node: int, begin: int, end: int, tokens: Vec[I32]) -> None:
    """Append the special tokens whose names, from `node` on, `heads[begin:end]` spell."""
    names, top = a.token_trie.names, a.heads.size
    for child in range(
        names.nodes[node].child, names.nodes[node].child + names.nodes[node].children
    ):
        feed_byte(a, begin, end, names.labels[child])
        if a.heads.size != top:
            for entry in range(names.nodes[child].begin, names.nodes[child].own_end):
                tokens.push(names.tokens[entry])
            push_names_below(a, child, top, a.heads.size, tokens)
            a.heads.size = top


@kernel
def push_spelled(a: Arena, state: int, tokens: Vec[I32]) -> None:
    """Append the special tokens that the state may allow because literals spell their names."""
    a.spells_name = True
    push_names_below(a, 0, a.states[state].begin, a.states[state].end, tokens)
    a.spells_name = False


@kernel
def push_set_members(a: Arena, state: int, tokens: Vec[I32]) -> None:
    """Append the first and last token of each set that may come next."""
    base = a.stack.size
    push_token_goals(a, state, a.stack)
    while a.stack.size > base:
        symbol = a.symbols[a.goals[a.stack.pop()].symbol]
        tokens.push(symbol.token)
        if symbol.last_token != symbol.token:
            tokens.push(symbol.last_token)


@kernel
def push_specials(a: Arena, state: int, tokens: Vec[I32]) -> None:
    """Append tokens that the state may allow other than as text. Two stand for a whole set."""
    push_spelled(a, state, tokens)
    push_set_members(a, state, tokens)


@kernel
def advance(a: Arena, state: int, token: int) -> int:
    """The state after a token, or DEAD. Every mask must agree with this function."""
    found = get(a.advances, pair(state, token))
    if found != MISSING:
        return found
    token_trie, base = a.token_trie, a.heads.size
    begin, end = token_trie.offsets[token], token_trie.offsets[token + 1]
    if begin != end:
        a.spells_name = token_trie.is_named[token] != 0
        feed_bytes(a, state, token_trie.blob.data + begin, end - begin)
        a.spells_name = False
        if a.has_token_limits:
            count_token(a, base)
    else:
        for i in range(token_trie.end_tokens.size):
            if token_trie.end_tokens[i] == token:
                return put(
                    a.advances, pair(state, token), FINISHED if a.states[state].accepting else DEAD
                )
        a.step_approximate = False
    if a.has_specials:
        feed_token_sets(a, state, token)
    found = intern_state(a, base, False)
    return found if found == DEAD else put(a.advances, pair(state, token), found)


@kernel
def next_bytes_of(a: Arena, state: int) -> int:
    """An expression whose first bytes include every byte that may come next."""
    if a.states[state].drops_space:
        return ANYTHING
    union = NOTHING
    for index in range(a.states[state].begin, a.states[state].end):
        head = a.heads[index]
        own = row_first_bytes(a, head.row) if head.goal == ROOT else head.expr
        union = first_bytes_of_either(a, union, own)
    return union
