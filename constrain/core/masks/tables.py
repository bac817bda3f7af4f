"""Token tables: the result of one trie walk for a wide expression, shared by all grammars.

A table holds the tokens that stay inside the expression and the exits of those that leave it, like
XGrammar's context-independent and context-dependent tokens (Dong et al. 2024). It may also count
units, such as characters, and then serves every limit on their number.
"""

from __future__ import annotations

from ..hash_tags import EXITS, LEFTOVERS, OVERLAP, TABLE, TRIMMED
from ..lexer.expressions import hash_of
from ..meter import let_gil_go, spend
from ..records import NOTHING, Arena, Table, Trie
from ..toolchain.containers import MISSING, Header, Map, first_visit, has_byte, pair, release_vector
from ..toolchain.language import I32, SET_WORDS, Bytes, Int32s, Record, Vec, kernel
from ..toolchain.primitives import bytes_at_most, copy_bytes, count_bits, fill_bytes, mix
from .table_cache import cache_insert, cache_lookup
from .table_walk import FOUND_BYTES, MAX_UNITS, TableWalk, table_walk
from .trie import add_entry, build_trie

ANY_BYTE = 256  # asks for all of a table's exits
SUFFIX_WORK = 150  # for each entry of a new trie
_OUTSIDE = 255
WORD_BITS = 0xFFFFFFFF
_SPARSE_WORDS = 96
_MAX_LISTED_TOKENS = 2048


class SeenSuffixes(Record):
    suffixes: Map  # Two exits of one token may leave the same suffix.


@kernel
def fill_from_list(a: Arena, table: Table, counted_tokens: Vec[I32], limit: int) -> None:
    table.dense.resize(a.token_trie.words)
    dense, items = Int32s(table.dense.data), Int32s(counted_tokens.data)
    for i in range(counted_tokens.size):
        item = items[i]
        dense[item >> 13] |= (item & _OUTSIDE <= limit) << (item >> 8 & 31)


@kernel
def sparsify(table: Table) -> None:
    used = 0
    for i in range(table.dense.size):
        used += table.dense[i] != 0
        table.size += count_bits(table.dense[i] & WORD_BITS)
    if used <= _SPARSE_WORDS:
        for i in range(table.dense.size):
            if table.dense[i] != 0:
                table.sparse.push(i)
                table.sparse.push(table.dense[i])
        release_vector(Header(table.dense.address))


@kernel
def store_unit_counts(a: Arena, table: Table, found: Vec[I32]) -> None:
    if found.size <= _MAX_LISTED_TOKENS:
        table.counted_tokens.resize(found.size)
        copy_bytes(table.counted_tokens.data, found.data, FOUND_BYTES * found.size)
        return
    table.unit_counts.resize(32 * a.token_trie.words)
    fill_bytes(table.unit_counts.data, _OUTSIDE, table.unit_counts.size)
    unit_counts, items = Bytes(table.unit_counts.data), Int32s(found.data)
    for i in range(found.size):
        item = items[i]
        unit_counts[item >> 8] = min(unit_counts[item >> 8], item & _OUTSIDE)


@kernel
def fill_from_counts(a: Arena, target: Table, source: Table, limit: int) -> None:
    fill_from_list(a, target, source.counted_tokens, limit)
    for i in range(source.unit_counts.size >> 5):
        target.dense[i] = bytes_at_most(source.unit_counts.data + 32 * i, limit)


@kernel
def table_for(a: Arena, trie: Trie, node: int, expr: int, unit: int, keeps_exits: bool) -> Table:
    """The table of `expr` for the tokens below `node`. It counts `unit`, unless that is NOTHING."""
    key = a.exprs[expr].shape if unit == NOTHING else mix(a.exprs[expr].hash, a.exprs[unit].hash)
    key = mix(hash_of(a, TABLE, trie.address, pair(node, keeps_exits)), key)
    found = cache_lookup(a.table_cache, key)
    if found != MISSING:
        return Table(found)
    w, table = TableWalk(), Table()
    w.arena = a
    w.table = table
    w.keeps_exits = keeps_exits
    table_walk(w, trie, node, expr, unit)
    a.work += 5000 + 8 * w.found.size  # Not `spend`: a stop here would waste the walk.
    if unit == NOTHING:
        fill_from_list(a, table, w.found, MAX_UNITS)
    else:
        store_unit_counts(a, table, w.found)
        fill_from_counts(a, table, table, MAX_UNITS)
    sparsify(table)
    w.free()
    return Table(cache_insert(a.table_cache, key, table.address, False))


@kernel
def trimmed(a: Arena, table: Table, limit: int) -> Table:
    """The table's tokens that need at most `limit` units."""
    if limit >= table.max_units:
        return table
    key = hash_of(a, TRIMMED, table.address, limit)
    found = cache_lookup(a.table_cache, key)
    if found != MISSING:
        return Table(found)
    spend(a, 10_000)
    shorter = Table()
    fill_from_counts(a, shorter, table, limit)
    sparsify(shorter)
    return Table(cache_insert(a.table_cache, key, shorter.address, False))


@kernel
def build_suffix_trie(a: Arena, trie: Trie) -> None:
    a.work += SUFFIX_WORK * trie.tokens.size
    if a.work > a.next_check:
        let_gil_go(a)
    build_trie(a.token_trie, trie)


@kernel
def exit_trie(a: Arena, table: Table, source: Trie, byte: int, low: int, high: int) -> Trie:
    """The trie of the suffixes of the tokens that exit by `byte`, after `low` to `high` units."""
    low, high = (
        min(low if low > 1 else 0, table.max_exit_count + 1),
        min(high, table.max_exit_count),
    )
    key = hash_of(a, EXITS, table.address, pair(low << 9 | byte, high))
    found = cache_lookup(a.table_cache, key)
    if found != MISSING:
        return Trie(found)
    trie, seen = Trie(), SeenSuffixes()
    trie.generation = source.generation + 1
    for i in range(table.exits.size):
        own = table.exits[i]
        if (byte == ANY_BYTE or own.byte == byte) and low <= own.count <= high:
            for entry in range(source.nodes[own.node].begin, source.nodes[own.node].end):
                token, length = source.tokens[entry], source.lengths[entry] - own.depth
                if source.generation == 0 or first_visit(seen.suffixes, pair(length, token)):
                    add_entry(trie, token, length)
    seen.free()
    build_suffix_trie(a, trie)
    return Trie(cache_insert(a.table_cache, key, trie.address, True))


@kernel
def overlap_trie(a: Arena, source: Trie, node: int, unit: int, follow: int, short: int) -> Trie:
    """The trie of suffixes below `node` with a later byte that starts both `unit` and `follow`.

    Suffixes of at most `short` bytes are left out.
    """
    ours, theirs = a.exprs[unit].first, a.exprs[follow].first
    key = hash_of(a, OVERLAP, source.address, pair(node, short))
    for i in range(SET_WORDS):
        key = mix(key, ours[i] & theirs[i])
    found = cache_lookup(a.table_cache, key)
    if found != MISSING:
        return Trie(found)
    trie, top = Trie(), source.nodes[node]
    for entry in range(top.own_end, top.end):
        token, length = source.tokens[entry], source.lengths[entry] - top.depth
        if length > short:
            end = a.token_trie.offsets[token + 1]
            for index in range(end - length + 1, end):
                byte = a.token_trie.blob[index]
                if has_byte(theirs, byte) and has_byte(ours, byte):
                    add_entry(trie, token, length)
                    break
    a.work += 3 * (top.end - top.own_end)
    build_suffix_trie(a, trie)
    return Trie(cache_insert(a.table_cache, key, trie.address, True))


@kernel
def leftover_trie(a: Arena, table: Table) -> Trie:
    """The trie of the tokens outside a dense table. Tables with the same tokens share it."""
    if table.digest == 0:
        digest = hash_of(a, LEFTOVERS, 0, 0)
        for i in range(table.dense.size):
            digest = mix(digest, table.dense[i])
        table.digest = digest
    found = cache_lookup(a.table_cache, table.digest)
    if found != MISSING:
        return Trie(found)
    trie, source = Trie(), a.token_trie.trie
    for entry in range(source.tokens.size):
        token = source.tokens[entry]
        if table.dense[token >> 5] >> (token & 31) & 1 == 0:
            add_entry(trie, token, source.lengths[entry])
    a.work += 2 * source.tokens.size
    build_suffix_trie(a, trie)
    return Trie(cache_insert(a.table_cache, table.digest, trie.address, True))
