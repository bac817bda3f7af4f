"""Token tables: one walk of a trie for a wide expression, kept for every grammar that has it.

A table holds the tokens that stay inside the expression, and the places where others leave it.
A table may also count units, such as characters, and then serves every limit on their number.
"""

from __future__ import annotations

from .containers import (
    BYTE_VALUES,
    MISSING,
    Header,
    Map,
    add_byte,
    count_common,
    get,
    pair,
    put,
    release_vector,
)
from .derivatives import derive
from .expressions import both, hash_of, make_cat, make_repeat
from .language import I32, Record, Ref, Vec, kernel
from .liveness import alive, text_length
from .opcodes import UNBOUNDED
from .primitives import bytes_at_most, fill_bytes, mix
from .records import ANYTHING, EMPTY, NOTHING, Arena, Exit, Table, Trie
from .salts import EXITS, TABLE, TRIMMED
from .shelf import look_up, shelve
from .trie import add_entry, build_trie, entries_below

ANY_BYTE = 256  # asks for all of a table's exits
TOO_HEAVY = 254  # Weights stop growing here.
_OUTSIDE = 255
_SPARSE_WORDS = 96
_LISTED_WEIGHTS = 2048
_PORTAL_ENTRIES = 4096
_PORTAL_BYTES = 8
_DENSE_PLACES = 4096
_NO_PLACE = 1  # the place after a byte that the expression refuses; 0 is a move not yet made
_NOT_AN_END = -1


class Place(Record):
    """A state of the walk: what remains of the expression, and of the unit being read."""

    lex: I32
    unit: I32
    extra: I32  # the fewest further units that finish the expression
    ends: bool
    between: bool  # the next byte starts a unit
    narrow: bool


class Walk(Record):
    arena: Ref[Arena]
    trie: Ref[Trie]
    table: Ref[Table]
    unit: int  # NOTHING where none are counted
    places: Vec[Place]
    index: Map
    moves: Vec[I32]  # by place and byte
    labels: Vec[I32]  # by depth: the byte that the walk took from there
    counts: Vec[I32]  # by depth: the units read, if the expression can end there
    found: Vec[I32]  # for each token inside: token << 8 | weight
    top: int  # the depth that the walk started from


@kernel
def units_to_finish(w: Walk, lex: int, partial: int) -> int:
    """MISSING if no number of them does."""
    a = w.arena
    whole = both(a, lex, make_cat(a, partial, make_repeat(a, w.unit, 0, UNBOUNDED)))
    if not alive(a, whole):
        return MISSING
    low, high = 0, 0 if lex == ANYTHING else a.exprs[whole].witness
    while low < high:
        middle = (low + high) >> 1
        fewer = both(a, lex, make_cat(a, partial, make_repeat(a, w.unit, 0, middle)))
        if alive(a, fewer):
            high, whole = middle, fewer
        else:
            low = middle + 1
    w.table.deepest = max(w.table.deepest, a.exprs[whole].witness)
    return low


@kernel
def place_of(w: Walk, lex: int, partial: int) -> int:
    a = w.arena
    if lex == NOTHING or partial == NOTHING:
        return _NO_PLACE
    index = get(w.index, pair(lex, partial))
    if index != MISSING:
        return index
    if w.unit == NOTHING:
        length = text_length(a, lex, False)
        extra = MISSING if length == UNBOUNDED else 0
        w.table.deepest = max(w.table.deepest, length if extra == 0 else 0)
    elif partial != EMPTY and a.exprs[partial].nullable:
        w.table.countable = False  # A text could be cut into units in two ways.
        extra = MISSING
    else:
        extra = units_to_finish(w, lex, partial)
    if extra == MISSING:
        return put(w.index, pair(lex, partial), _NO_PLACE)
    index = w.places.add()
    new = w.places[index]
    new.lex = lex
    new.unit = partial
    new.extra = extra
    new.ends = partial == EMPTY and a.exprs[lex].nullable
    new.between = partial == EMPTY and w.unit != NOTHING
    leader = a.exprs[w.unit if new.between else lex]
    new.narrow = count_common(leader.first, leader.first) <= _PORTAL_BYTES
    if index < _DENSE_PLACES:
        w.moves.resize((index + 1) * BYTE_VALUES)
    return put(w.index, pair(lex, partial), index)


@kernel
def make_move(w: Walk, place: int, byte: int) -> int:
    a, here = w.arena, w.places[place]
    partial = EMPTY
    if w.unit != NOTHING:
        partial = derive(a, w.unit if here.between else here.unit, byte)
    target = _NO_PLACE if partial == NOTHING else place_of(w, derive(a, here.lex, byte), partial)
    if place < _DENSE_PLACES:
        w.moves[place * BYTE_VALUES + byte] = target
    return target


@kernel
def add_exit(w: Walk, exits: Vec[Exit], node: int, depth: int, count: int) -> None:
    new = exits[exits.add()]
    new.node = node
    new.depth = depth
    new.count = count
    new.byte = w.labels[depth]
    w.table.last_exit = max(w.table.last_exit, count)


@kernel
def add_exits(w: Walk, node: int) -> None:
    """The tokens at and below `node` may have left at any end on the way here."""
    below = w.trie.nodes[node]
    for depth in range(w.top + 1, below.depth):
        if w.counts[depth] != _NOT_AN_END:
            add_exit(w, w.table.exits, node, depth, w.counts[depth])
            add_byte(w.table.exit_bytes, w.labels[depth])
            w.table.exit_entries += below.end - below.begin


@kernel
def walk_below(w: Walk, node: int, place: int, count: int, has_ended: bool) -> None:
    trie = w.trie
    first, depth = trie.nodes[node].child, trie.nodes[node].depth
    count += w.places[place].between
    for child in range(first, first + trie.nodes[node].children):
        byte = trie.labels[child]
        target = w.moves[place * BYTE_VALUES + byte] if place < _DENSE_PLACES else 0
        if target == 0:
            target = make_move(w, place, byte)
        w.labels[depth] = byte
        if target == _NO_PLACE:
            if has_ended:
                add_exits(w, child)
            continue
        below, there = trie.nodes[child], w.places[target]
        for entry in range(below.begin, below.own_end):
            w.found.push(trie.tokens[entry] << 8 | min(count + there.extra, TOO_HEAVY))
            w.table.heaviest = max(w.table.heaviest, count + there.extra)
        if below.children != 0:
            ends = there.ends
            if ends and there.narrow and entries_below(trie, child) >= _PORTAL_ENTRIES:
                add_exit(w, w.table.portals, child, depth, count)
                ends = False
            w.counts[depth + 1] = count if ends else _NOT_AN_END
            walk_below(w, child, target, count, has_ended or ends)


@kernel
def paint_light(a: Arena, table: Table, weighed: Vec[I32], limit: int) -> None:
    table.dense.resize(a.lexicon.words)
    for i in range(weighed.size):
        if weighed[i] & _OUTSIDE <= limit:
            table.dense[weighed[i] >> 13] |= 1 << (weighed[i] >> 8 & 31)


@kernel
def thin_out(table: Table) -> None:
    used = 0
    for i in range(table.dense.size):
        used += table.dense[i] != 0
    if used <= _SPARSE_WORDS:
        for i in range(table.dense.size):
            if table.dense[i] != 0:
                table.sparse.push(i)
                table.sparse.push(table.dense[i])
        release_vector(Header(table.dense.address))


@kernel
def keep_weights(a: Arena, table: Table, found: Vec[I32]) -> None:
    listed = found.size <= _LISTED_WEIGHTS
    if not listed:
        table.weights.resize(32 * a.lexicon.words)
        fill_bytes(table.weights.data, _OUTSIDE, table.weights.size)
    for i in range(found.size):
        token, weight = found[i] >> 8, found[i] & _OUTSIDE
        if listed:
            table.weighed.push(found[i])
        else:
            table.weights[token] = min(table.weights[token], weight)


@kernel
def table_for(a: Arena, trie: Trie, node: int, lex: int, unit: int) -> Table:
    """For the tokens below `node`, and `lex`; or `lex` and any number of `unit`, counted."""
    key = a.exprs[lex].shape if unit == NOTHING else mix(a.exprs[lex].hash, a.exprs[unit].hash)
    key = mix(hash_of(a, TABLE, trie.address, node), key)
    found = look_up(a.shelf, key)
    if found != MISSING:
        return Table(found)
    w, table = Walk(), Table()
    w.arena = a
    w.trie = trie
    w.table = table
    w.unit = unit
    w.top = trie.nodes[node].depth
    w.places.resize(_NO_PLACE + 1)
    w.labels.resize(w.top + trie.nodes[node].height + 1)
    w.counts.resize(w.labels.size)
    table.countable = True
    start = place_of(w, lex, EMPTY)
    if start != _NO_PLACE:
        walk_below(w, node, start, 0, False)
    paint_light(a, table, w.found, TOO_HEAVY)
    thin_out(table)
    if unit != NOTHING:
        keep_weights(a, table, w.found)
    w.free()
    return Table(shelve(a.shelf, key, table.address, False))


@kernel
def trimmed(a: Arena, table: Table, limit: int) -> Table:
    """The tokens inside that need at most `limit` units."""
    if limit >= table.heaviest:
        return table
    key = hash_of(a, TRIMMED, table.address, limit)
    found = look_up(a.shelf, key)
    if found != MISSING:
        return Table(found)
    light = Table()
    paint_light(a, light, table.weighed, limit)
    for i in range(table.weights.size >> 5):
        light.dense[i] = bytes_at_most(table.weights.data + 32 * i, limit)
    thin_out(light)
    return Table(shelve(a.shelf, key, light.address, False))


@kernel
def exit_trie(a: Arena, table: Table, source: Trie, byte: int, low: int, high: int) -> Trie:
    """What remains of the tokens that leave by `byte`, after `low` to `high` units."""
    low, high = min(low if low > 1 else 0, table.last_exit + 1), min(high, table.last_exit)
    key = hash_of(a, EXITS, table.address, pair(low << 9 | byte, high))
    found = look_up(a.shelf, key)
    if found != MISSING:
        return Trie(found)
    trie = Trie()
    for i in range(table.exits.size):
        own = table.exits[i]
        if (byte == ANY_BYTE or own.byte == byte) and low <= own.count <= high:
            for entry in range(source.nodes[own.node].begin, source.nodes[own.node].end):
                add_entry(trie, source.tokens[entry], source.lengths[entry] - own.depth)
    build_trie(a.lexicon, trie)
    return Trie(shelve(a.shelf, key, trie.address, True))
