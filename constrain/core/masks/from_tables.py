"""Builds a parse head's part of a mask from token tables.

An expression is split into pieces that many grammars share: a string's body, a run of digits. A
piece's table gives the tokens that stay inside it; the suffixes of the others go on to the next
piece, or through the parser. Finite exceptions (declared keys, seen values) are ignored at first,
and the few tokens near one are rechecked with `advance`.

Nested counts can be cut in so many ways that pieces don't pay. Such a lexeme is tangled, and gets
one table for all that remains of it.

Each `allow_*` handles the tokens below `node`, whose bytes down to `node` have been read.
"""

from __future__ import annotations

from ..hash_tags import BOUNDARY, TABLE
from ..lexer.derivatives import decrement_repeat, derive, next_first, under_guard
from ..lexer.emptiness import is_nonempty, text_length
from ..lexer.expressions import (
    hash_of,
    is_exclusion,
    left_of,
    make_cat,
    make_group,
    right_of,
)
from ..meter import spend
from ..opcodes import UNBOUNDED
from ..parser.costs import plus
from ..parser.distances import distance_after_lexeme
from ..parser.earley import body_of, guard_of, row_first_bytes, scan
from ..parser.guards import guarded_distance_in
from ..parser.viability import ending_guard, is_viable
from ..records import (
    ALT,
    AND,
    ANYTHING,
    CAT,
    EMPTY,
    NOTHING,
    REPEAT,
    UNKNOWN_TEXT,
    Arena,
    Table,
    Trie,
)
from ..toolchain.containers import BYTE_VALUES, MISSING, count_common, first_visit, has_byte, pair
from ..toolchain.language import kernel
from ..toolchain.primitives import mix
from .builder import allow_node, allow_table, are_allowed, recheck
from .exceptions import follow_set, recheck_children, recheck_near
from .table_cache import overflows
from .table_walk import MAX_UNITS
from .tables import ANY_BYTE, exit_trie, leftover_trie, overlap_trie, table_for, trimmed
from .trie import LARGE_SUBTREE, entries_below, next_child

_MAX_NESTING = 1000
_MAX_CROSSINGS = 10_000  # A full walk shares this work between the tokens that are cut alike.
_CHECKED_ENTRIES = 512  # A larger subtree is seldom allowed whole.
_TABLE_ENTRIES = 48  # Fewer tokens than this are walked as they are.
_TABLE_FIRST_BYTES = 8
_ONE_EXIT_TRIE = 3000  # entries
_FEW_BYTES = 32
_SHORT_TOKEN = 16  # bytes
_TANGLED_WORK = 300_000  # on exits and overlaps, for one piece of a lexeme with nested counts
_TANGLED_EXITS = 20_000  # entries
FEW_TABLES = 2  # Later ones of a mask may cover only the tokens that these have left over.
_GENERATIONS = 3  # Tokens that leave more wide pieces are few, but can be cut in many ways.


@kernel
def give_up_tables(a: Arena) -> None:
    a.builder.work_limit = MISSING


@kernel
def tables_serve(a: Arena) -> bool:
    return a.work <= a.builder.work_limit and a.builder.crossings <= _MAX_CROSSINGS


@kernel
def is_nested(a: Arena, goal: int) -> bool:
    return a.exprs[body_of(a, goal)].nested_counts


@kernel
def mark_tangled(a: Arena, goal: int) -> None:
    a.symbols[a.goals[goal].symbol].tangled = True
    a.builder.retries = True
    give_up_tables(a)


@kernel
def is_near(a: Arena, distance: int) -> bool:
    """Whether the mask is to hold tokens that leave this distance. If so, it is recorded."""
    distance = plus(distance, a.builder.slack)
    if distance > a.builder.distance_limit:
        return False
    a.builder.max_distance = max(a.builder.max_distance, distance)
    return True


@kernel
def admits(a: Arena, goal: int, length: int) -> bool:
    """Like `is_near`, for tokens that leave `length` bytes of the goal's lexeme to be written."""
    return not a.exact_costs or is_near(a, plus(length, distance_after_lexeme(a, goal)))


@kernel
def allow_head(
    a: Arena, trie: Trie, node: int, goal: int, expr: int, duplicate_filter: int
) -> None:
    if duplicate_filter != NOTHING:
        recheck_near(a, trie, node, goal, expr, EMPTY, duplicate_filter)
    allow_lexeme(a, trie, node, goal, expr)


@kernel
def allow_row(a: Arena, trie: Trie, node: int, row: int, guard: int) -> None:
    """Allow the tokens that start one of the row's lexemes here."""
    if next_child(trie, node, MISSING, a.exprs[row_first_bytes(a, row)].first) == MISSING:
        return
    if not first_visit(
        a.builder.visited, mix(hash_of(a, BOUNDARY, trie.address, node), pair(row, guard))
    ):
        return
    a.builder.crossings += 1
    begin, end = a.rows[row].begin, a.rows[row].end
    for goal in range(begin, end):
        if ends_wide(a, body_of(a, goal)):
            allow_goal(a, trie, node, goal, guard)
    for goal in range(begin, end):
        if not ends_wide(a, body_of(a, goal)):
            allow_goal(a, trie, node, goal, guard)


@kernel
def ends_wide(a: Arena, expr: int) -> bool:
    """Such lexemes go first, as they allow most of the tokens that a keyword would begin."""
    return a.exprs[a.exprs[expr].right if a.exprs[expr].kind == CAT else expr].loops


@kernel
def allow_goal(a: Arena, trie: Trie, node: int, goal: int, guard: int) -> None:
    spend(a, 15)
    expr, duplicate_filter = body_of(a, goal), a.goals[goal].duplicate_filter
    if next_child(trie, node, MISSING, a.exprs[expr].first) == MISSING:
        return
    expr = under_guard(a, guard, expr)
    if duplicate_filter != ANYTHING and is_viable(a, goal, expr, 0, duplicate_filter):
        allow_head(a, trie, node, goal, expr, duplicate_filter)
    elif a.rows[a.goals[goal].row].approximate:
        recheck_children(a, trie, node, expr, False)


@kernel
def is_covered(a: Arena, trie: Trie, begin: int, end: int, most: int) -> bool:
    """Like `are_allowed`, but False without a look where that seldom pays."""
    pays = end - begin <= most and (a.builder.bases.size != 0 or a.guarded)
    return pays and are_allowed(a, trie, begin, end)


@kernel
def allow_rest(a: Arena, trie: Trie, node: int, goal: int, expr: int) -> None:
    """Allow the tokens that continue a lexeme that has begun, or that end it here."""
    below, may_end = trie.nodes[node], a.exprs[expr].may_end
    if below.children == 0 or is_covered(
        a, trie, below.own_end, below.end, may_end * LARGE_SUBTREE
    ):
        return
    if may_end:
        guard = ending_guard(a, goal, expr) if a.exprs[expr].has_lookahead else guard_of(a, goal)
        if guard == ANYTHING or next_child(trie, node, MISSING, a.exprs[guard].first) != MISSING:
            allow_row(a, trie, node, scan(a, goal, UNKNOWN_TEXT, True), guard)
    if expr != EMPTY:
        allow_lexeme(a, trie, node, goal, expr)


@kernel
def allow_bytewise(a: Arena, trie: Trie, node: int, goal: int, piece: int, suffix: int) -> None:
    """Allow the tokens whose next byte `piece` reads, with no table."""
    child = next_child(trie, node, MISSING, a.exprs[piece].first)
    while child != MISSING:
        spend(a, 30)
        begin, end = trie.nodes[child].begin, trie.nodes[child].end
        if not is_covered(a, trie, begin, end, _CHECKED_ENTRIES):
            allow_child(a, trie, child, goal, piece, suffix)
        child = next_child(trie, node, child, a.exprs[piece].first)


@kernel
def allow_child(a: Arena, trie: Trie, child: int, goal: int, piece: int, suffix: int) -> None:
    rest = make_cat(a, derive(a, piece, trie.labels[child]), suffix)
    if not (
        is_viable(a, goal, rest, 0, NOTHING)
        if a.exprs[piece].has_lookahead
        else is_nonempty(a, rest)
    ):
        return
    own = trie.nodes[child]
    if not (a.exact_costs and are_allowed(a, trie, own.begin, own.own_end)) and (
        is_near(a, guarded_distance_in(a, goal, rest, True))
        if a.exprs[rest].has_lookahead
        else admits(a, goal, a.exprs[rest].witness)
    ):
        allow_node(a, trie, child)
    allow_rest(a, trie, child, goal, rest)


@kernel
def allow_lexeme(a: Arena, trie: Trie, node: int, goal: int, expr: int) -> None:
    spend(a, 50)
    if a.builder.nesting == _MAX_NESTING:
        give_up_tables(a)
    if not tables_serve(a):
        return
    a.builder.nesting += 1
    own = a.exprs[expr]
    if own.has_lookahead or not own.wide or entries_below(trie, node) < _TABLE_ENTRIES:
        allow_bytewise(a, trie, node, goal, expr, EMPTY)
    elif next_child(trie, node, MISSING, own.first) != MISSING:
        key = mix(hash_of(a, TABLE, trie.address, node), pair(goal, expr))
        if first_visit(a.builder.visited, key) and is_nonempty(a, expr):
            allow_wide(a, trie, node, goal, expr)
    a.builder.nesting -= 1


@kernel
def allow_whole(a: Arena, trie: Trie, node: int, goal: int, expr: int) -> None:
    """With one table for all that remains of the lexeme."""
    has_follower = next_first(a, follow_set(a, goal, EMPTY), 0) != BYTE_VALUES
    table = table_for(a, trie, node, expr, NOTHING, has_follower)
    if admits(a, goal, table.max_remaining):
        allow_table(a, table)
    allow_exits(a, table, trie, goal, EMPTY, 0, 0)


@kernel
def allow_wide(a: Arena, trie: Trie, node: int, goal: int, expr: int) -> None:
    is_whole = node == 0 and trie.address == a.token_trie.trie.address
    if is_whole and a.builder.wide_tables >= FEW_TABLES and a.builder.widest_table != 0:
        trie = leftover_trie(a, Table(a.builder.widest_table))  # The others are allowed already.
    lexeme = a.symbols[a.goals[goal].symbol]
    if lexeme.tangled and not overflows(a.table_cache):
        allow_whole(a, trie, node, goal, expr)
        return
    limit = a.builder.work_limit
    if is_nested(a, goal) and trie.address != a.token_trie.trie.address:
        a.builder.work_limit = min(limit, a.work + _TANGLED_WORK)
    allow_piece(a, trie, node, goal, left_of(a, expr), right_of(a, expr))
    if tables_serve(a):
        a.builder.work_limit = limit
    elif is_nested(a, goal) and not lexeme.tangled:
        mark_tangled(a, goal)


@kernel
def allow_piece(a: Arena, trie: Trie, node: int, goal: int, piece: int, suffix: int) -> None:
    own = a.exprs[piece]
    if own.kind == ALT and own.wide and (own.loops or suffix == EMPTY):
        for i in range(own.low, own.high):
            allow_lexeme(a, trie, node, goal, make_cat(a, a.members[i], suffix))
        return
    if own.kind == AND and allow_excluding(a, trie, node, goal, piece, suffix):
        return
    unit = a.exprs[own.left]
    if own.kind == REPEAT and (unit.loops or own.high == 1) and not unit.nullable:
        rest = make_cat(a, decrement_repeat(a, piece, own.low), suffix)
        allow_lexeme(a, trie, node, goal, make_cat(a, own.left, rest))
    elif not own.loops and (
        not own.wide or count_common(own.first, own.first) < _TABLE_FIRST_BYTES
    ):
        allow_bytewise(a, trie, node, goal, piece, suffix)
    elif overflows(a.table_cache):
        give_up_tables(a)
    elif not allow_counted(a, trie, node, goal, piece, suffix):
        crosses = own.kind == REPEAT and own.high != UNBOUNDED and suffix != EMPTY
        if crosses and entries_below(trie, node) > LARGE_SUBTREE and is_nested(a, goal):
            give_up_tables(a)
        else:
            allow_uncounted(a, trie, node, goal, piece, suffix)
    if own.nullable and suffix != EMPTY:
        allow_lexeme(a, trie, node, goal, suffix)


@kernel
def without_member(a: Arena, group: int, index: int) -> int:
    base = a.stack.size
    for i in range(a.exprs[group].low, a.exprs[group].high):
        if i != index:
            a.stack.push(a.members[i])
    return make_group(a, AND, base)


@kernel
def allow_excluding(a: Arena, trie: Trie, node: int, goal: int, piece: int, suffix: int) -> bool:
    for i in range(a.exprs[piece].low, a.exprs[piece].high):
        if is_exclusion(a, a.members[i]):
            rest, excluded = without_member(a, piece, i), a.exprs[a.members[i]].left
            recheck_near(a, trie, node, goal, rest, suffix, excluded)
            slack = a.builder.slack
            a.builder.slack = plus(slack, a.exprs[excluded].max_length + 1)
            allow_lexeme(a, trie, node, goal, make_cat(a, rest, suffix))
            a.builder.slack = slack
            return True
    return False


@kernel
def allow_counted(a: Arena, trie: Trie, node: int, goal: int, piece: int, suffix: int) -> bool:
    """For a repeat of short units, alone or in an intersection. False if it does not apply."""
    counter, expr = piece, ANYTHING
    if a.exprs[piece].kind == AND:
        for i in range(a.exprs[piece].low, a.exprs[piece].high):
            member = a.exprs[a.members[i]]
            counts = member.kind == REPEAT and member.low <= 1 and not a.exprs[member.left].loops
            if counts and (counter == piece or member.high < a.exprs[counter].high):
                counter, expr = a.members[i], without_member(a, piece, i)
    own = a.exprs[counter]
    unit, low, high = own.left, own.low, own.high
    if own.kind != REPEAT or a.exprs[unit].loops or a.exprs[unit].nullable:
        return False
    table = table_for(a, trie, node, expr, unit, True)
    if not table.countable or MAX_UNITS <= high < table.max_units:
        return False
    if high < table.max_units:  # A token with too many units may still exit in its middle.
        follow = follow_set(a, goal, suffix)
        candidates = count_common(a.exprs[follow].first, a.exprs[unit].first)
        short = _SHORT_TOKEN if expr == ANYTHING and high >= _SHORT_TOKEN else 0
        if candidates > (_TABLE_FIRST_BYTES if is_nested(a, goal) else _FEW_BYTES) and short == 0:
            return False
        if candidates != 0:
            overlaps = overlap_trie(a, trie, node, unit, follow, short)
            if is_nested(a, goal):
                allow_whole(a, overlaps, 0, goal, make_cat(a, piece, suffix))
            else:
                allow_uncounted(a, overlaps, 0, goal, piece, suffix)
    length = text_length(a, piece, False) + text_length(a, suffix, False) if a.exact_costs else 0
    if admits(a, goal, table.max_remaining + length):
        allow_table(a, trimmed(a, table, high))
    allow_exits(a, table, trie, goal, suffix, low, high)
    return True


@kernel
def allow_uncounted(a: Arena, trie: Trie, node: int, goal: int, piece: int, suffix: int) -> None:
    """Nearly every token would exit a short wide piece, so the next pieces are joined to it."""
    while not a.exprs[piece].loops and a.exprs[left_of(a, suffix)].wide and suffix != EMPTY:
        piece, suffix = make_cat(a, piece, left_of(a, suffix)), right_of(a, suffix)
    table = table_for(a, trie, node, piece, NOTHING, True)
    length = text_length(a, suffix, False) if a.exact_costs else 0
    if admits(a, goal, table.max_remaining + length):
        allow_table(a, table)
    allow_exits(a, table, trie, goal, suffix, 0, 0)


@kernel
def allow_exits(
    a: Arena, table: Table, trie: Trie, goal: int, suffix: int, low: int, high: int
) -> None:
    for i in range(table.subtree_exits.size):
        if low <= table.subtree_exits[i].count <= high:
            allow_rest(a, trie, table.subtree_exits[i].node, goal, suffix)
    if table.exit_entries == 0:
        return
    follow = follow_set(a, goal, suffix)
    is_crossed = count_common(table.exit_bytes, a.exprs[follow].first) > _TABLE_FIRST_BYTES
    if (
        is_crossed
        and table.exit_entries > _TANGLED_EXITS
        and suffix != EMPTY
        and is_nested(a, goal)
    ):
        give_up_tables(a)
        return
    if trie.generation >= _GENERATIONS:
        for i in range(table.exits.size):
            below = trie.nodes[table.exits[i].node]
            if has_byte(a.exprs[follow].first, table.exits[i].byte):
                recheck(a, trie, below.begin, below.end)
        return
    candidates = count_common(a.exprs[follow].first, a.exprs[follow].first)
    if candidates > _FEW_BYTES or (candidates > 1 and table.exit_entries <= _ONE_EXIT_TRIE):
        allow_rest(a, exit_trie(a, table, trie, ANY_BYTE, low, high), 0, goal, suffix)
        return
    byte = next_first(a, follow, 0)
    while byte < BYTE_VALUES:
        if has_byte(table.exit_bytes, byte):
            allow_rest(a, exit_trie(a, table, trie, byte, low, high), 0, goal, suffix)
        byte = next_first(a, follow, byte + 1)
