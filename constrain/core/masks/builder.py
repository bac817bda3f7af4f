"""Builds one mask at a time in `a.builder`, and caches the finished ones.

A finished mask is a dense mask in the table cache with a few words replaced, so it takes little
room, and little more time than a copy to write out. Equal masks are stored once.
"""

from __future__ import annotations

from ..hash_tags import ALLOWED, MASK, UNION
from ..lexer.expressions import hash_of
from ..meter import spend
from ..parser.token_sets import has_token
from ..records import Arena, Table, Trie
from ..toolchain.containers import MISSING, clear, first_visit, get, pair, put
from ..toolchain.language import Int32s, kernel
from ..toolchain.primitives import combine, copy_bytes, fill_bytes, mix
from .table_cache import cache_insert, cache_lookup

MASK_CACHE_BYTES = 16 << 20
_FEW_ENTRIES = 8


@kernel
def allow_word(a: Arena, index: int, bits: int) -> None:
    if a.builder.words[index] == 0:
        a.builder.touched.push(index)
    a.builder.words[index] |= bits


@kernel
def allow_token(a: Arena, token: int) -> None:
    allow_word(a, token >> 5, 1 << (token & 31))


@kernel
def allow_node(a: Arena, trie: Trie, node: int) -> None:
    for entry in range(trie.nodes[node].begin, trie.nodes[node].own_end):
        allow_token(a, trie.tokens[entry])


@kernel
def allow_dense(a: Arena, address: int) -> None:
    """`address` is that of a dense mask in the table cache."""
    for i in range(a.builder.bases.size):
        if a.builder.bases[i] == address:
            return
    a.builder.bases.push(address)


@kernel
def allow_table(a: Arena, table: Table) -> None:
    for i in range(0, table.sparse.size, 2):
        allow_word(a, table.sparse[i], table.sparse[i + 1])
    if table.dense.size != 0:
        allow_dense(a, table.dense.data)
        a.builder.wide_tables += 1
        if 8 * table.size > 7 * a.token_trie.trie.tokens.size and a.builder.widest_table == 0:
            a.builder.widest_table = table.address


@kernel
def is_allowed(a: Arena, token: int) -> bool:
    found, index = has_token(a.builder.words.data, token), 0
    while not found and index < a.builder.bases.size:
        found = has_token(a.builder.bases[index], token)
        index += 1
    return found


@kernel
def are_allowed(a: Arena, trie: Trie, begin: int, end: int) -> bool:
    """Whether these entries are allowed already, so that no other way to them counts."""
    if end == begin or not is_allowed(a, trie.tokens[end - 1]):
        return end == begin
    key = hash_of(a, ALLOWED, trie.address, pair(begin, end)) if end - begin > _FEW_ENTRIES else 0
    unknown = get(a.builder.visited, key) if key != 0 else MISSING
    unknown = end if unknown == MISSING else unknown
    while unknown > begin and is_allowed(a, trie.tokens[unknown - 1]):
        a.work += 3
        unknown -= 1
    if key != 0:
        put(a.builder.visited, key, unknown)
    return unknown == begin


@kernel
def recheck_token(a: Arena, token: int) -> None:
    if first_visit(a.builder.visited, hash_of(a, MASK, MISSING, token)):
        a.builder.recheck.push(token)


@kernel
def recheck(a: Arena, trie: Trie, begin: int, end: int) -> None:
    spend(a, 20 * (end - begin))
    a.builder.crossings += end - begin
    for entry in range(begin, end):
        recheck_token(a, trie.tokens[entry])


@kernel
def recheck_if_allowed(a: Arena, trie: Trie, begin: int, end: int) -> None:
    a.builder.recheck_if_allowed.push(trie.tokens.data + 4 * begin)
    a.builder.recheck_if_allowed.push(end - begin)


@kernel
def resolve_rechecks(a: Arena) -> None:
    """Move the allowed tokens of `recheck_if_allowed` to `recheck`. Call after all `allow_*`."""
    while a.builder.recheck_if_allowed.size > 0:
        count, tokens = (
            a.builder.recheck_if_allowed.pop(),
            Int32s(a.builder.recheck_if_allowed.pop()),
        )
        for i in range(count):
            if is_allowed(a, tokens[i]):
                recheck_token(a, tokens[i])


@kernel
def reset_builder(a: Arena) -> None:
    for i in range(a.builder.touched.size):
        a.builder.words[a.builder.touched[i]] = 0
    a.builder.touched.size = 0
    a.builder.bases.size = 0
    a.builder.recheck.size = 0
    a.builder.recheck_if_allowed.size = 0
    a.builder.nesting = 0
    a.builder.slack = 0
    a.builder.wide_tables = 0
    a.builder.widest_table = 0
    clear(a.builder.visited)


@kernel
def merge_bases(a: Arena) -> int:
    """The address of the union of the builder's dense masks, or 0."""
    if a.builder.bases.size <= 1:
        return a.builder.bases[0] if a.builder.bases.size == 1 else 0
    key = 0
    for i in range(a.builder.bases.size):
        key = combine(key, hash_of(a, UNION, a.builder.bases[i], 0))
    found = cache_lookup(a.table_cache, key)
    if found == MISSING:
        spend(a, a.builder.bases.size * a.token_trie.words)
        union, words = Table(), a.token_trie.words
        union.dense.resize(words)
        target = Int32s(union.dense.data)
        for i in range(a.builder.bases.size):
            source = Int32s(a.builder.bases[i])
            for index in range(words):
                target[index] |= source[index]
        found = cache_insert(a.table_cache, key, union.address, False)
    return Table(found).dense.data


@kernel
def intern_mask(a: Arena) -> int:
    """Intern the mask being built, less the tokens that failed their recheck. Returns its index."""
    base = merge_bases(a)
    for i in range(a.builder.touched.size if base != 0 else 0):
        a.builder.words[a.builder.touched[i]] |= Int32s(base)[a.builder.touched[i]]
    for i in range(a.builder.recheck.size):
        a.builder.words[a.builder.recheck[i] >> 5] &= ~(1 << (a.builder.recheck[i] & 31))
    begin, key = a.patches.size, hash_of(a, MASK, base, 0)
    for i in range(a.builder.touched.size):
        index = a.builder.touched[i]
        if a.builder.words[index] != (Int32s(base)[index] if base != 0 else 0):
            a.patches.push(index)
            a.patches.push(a.builder.words[index])
            key = combine(key, mix(a.token_trie.seed, pair(a.builder.words[index], index)))
    reset_builder(a)
    mask = get(a.mask_index, key)
    if mask != MISSING:
        a.patches.size = begin
        return mask
    mask = put(a.mask_index, key, a.masks.add())
    a.masks[mask].base = base
    a.masks[mask].begin = begin
    a.masks[mask].end = a.patches.size
    return mask


@kernel
def take_unchecked(a: Arena, target: Int32s) -> None:
    """End the mask being built, and write out those of its tokens that need no recheck."""
    base = merge_bases(a)
    copy_bytes(target.address, base, 4 * a.token_trie.words if base != 0 else 0)
    for i in range(a.builder.touched.size):
        target[a.builder.touched[i]] |= a.builder.words[a.builder.touched[i]]
    for i in range(a.builder.recheck.size):
        target[a.builder.recheck[i] >> 5] &= ~(1 << (a.builder.recheck[i] & 31))
    reset_builder(a)


@kernel
def write_mask(a: Arena, index: int, target: Int32s, words: int) -> None:
    mask = a.masks[index]
    copied = a.token_trie.words if mask.base != 0 else 0
    copy_bytes(target.address, mask.base, 4 * copied)
    fill_bytes(target.address + 4 * copied, 0, 4 * (words - copied))
    patches = Int32s(a.patches.data)
    for i in range(mask.begin, mask.end, 2):
        target[patches[i]] = patches[i + 1]


@kernel
def begin_mask(a: Arena) -> None:
    """Call before building a mask. If the mask cache is full, this empties it."""
    a.builder.words.resize(a.token_trie.words)
    if 4 * a.patches.size > MASK_CACHE_BYTES:
        for state in range(a.states.size):
            a.states[state].mask = MISSING
        a.masks.size = 0
        a.patches.size = 0
        clear(a.mask_index)
