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
    first_visit,
    get,
    has_byte,
    pair,
    put,
    release_vector,
    reserve,
)
from .derivatives import derive
from .expressions import both, hash_of, make_cat, make_repeat
from .language import I16, I32, SET_WORDS, U8, Bytes, Int32s, Record, Ref, Vec, kernel
from .liveness import alive, text_length
from .opcodes import UNBOUNDED
from .primitives import bytes_at_most, copy_bytes, fill_bytes, mix
from .records import ANYTHING, EMPTY, NOTHING, Arena, Exit, Stop, Table, Trie
from .salts import EXITS, TABLE, TRIMMED, TURNING
from .shelf import look_up, shelve
from .trie import CROWD, UNUSUAL, add_entry, build_trie, entries_below

ANY_BYTE = 256  # asks for all of a table's exits
TOO_HEAVY = 254  # Weights stop growing here.
_OUTSIDE = 255
_SPARSE_WORDS = 96
_LISTED_WEIGHTS = 2048
_PORTAL_BYTES = 8
_DENSE_PLACES = 4096
_NO_PLACE = 1  # the place after a byte that the expression refuses; 0 is a move not yet made
_FOUND_BYTES = 4


class Place(Record):
    """A state of the walk: what remains of the expression, and of the unit being read."""

    lex: I32
    unit: I32
    extra: I32  # the fewest further units that finish the expression
    ends: bool
    between: bool  # the next byte starts a unit
    narrow: bool


class Level(Record):
    """Where the walk is after some bytes."""

    place: I32
    count: I16  # of units begun
    next_count: I16  # likewise, after one more byte
    ends: I16  # how often the expression could have ended so far
    label: U8  # the byte that the walk took from here


class Seen(Record):
    ends: Map  # Two ends of one token may leave at the same place.


class Walk(Record):
    arena: Ref[Arena]
    trie: Ref[Trie]
    table: Ref[Table]
    unit: int  # NOTHING where none are counted
    places: Vec[Place]
    index: Map
    moves: Vec[I32]  # by place and byte
    levels: Vec[Level]  # by depth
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
    if index <= _DENSE_PLACES:  # The last row stays empty, and stands for all later ones.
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
def add_exit(w: Walk, exits: Vec[Exit], node: int, depth: int) -> None:
    new, count = exits[exits.add()], w.levels[depth].count
    new.node = node
    new.depth = depth
    new.count = count
    new.byte = w.levels[depth].label
    w.table.last_exit = max(w.table.last_exit, count)


@kernel
def add_exits(w: Walk, node: int) -> None:
    """The tokens at and below `node` may have left at any end on the way here."""
    below = w.trie.nodes[node]
    for depth in range(w.top + 1, below.depth):
        if w.levels[depth].ends != w.levels[depth - 1].ends:
            add_exit(w, w.table.exits, node, depth)
            add_byte(w.table.exit_bytes, w.levels[depth].label)
            w.table.exit_entries += below.end - below.begin


@kernel
def visit_unusual(w: Walk, node: int, weight: int) -> None:
    below = w.trie.nodes[node]
    for entry in range(below.begin, below.own_end):
        w.found.push(w.trie.tokens[entry] << 8 | min(weight, TOO_HEAVY))
        w.table.heaviest = max(w.table.heaviest, weight)
    level = w.levels[below.depth]
    there = w.places[level.place]
    if there.ends and there.narrow and entries_below(w.trie, node) >= CROWD:
        add_exit(w, w.table.portals, node, below.depth)
        level.ends -= 1


@kernel
def walk_below(w: Walk, node: int) -> None:
    """One flat loop, whose usual turn has no branch that depends on the token."""
    top = w.trie.nodes[node]
    reserve(Header(w.found.address), top.end - top.begin + 1, _FOUND_BYTES)
    stops, levels, found = w.trie.stops.data, w.levels.data, Int32s(w.found.data)
    stop_bytes, level_bytes = w.trie.stops[0].footprint, w.levels[0].footprint
    index, end, size, heaviest = top.stop + 1, w.trie.stops[top.stop].after, 0, 0
    while index < end:
        stop = Stop(stops + index * stop_bytes)
        byte, tokens = stop.label, stop.tokens
        level = Level(levels + stop.depth * level_bytes)
        above = Level(level.address - level_bytes)
        above.label = byte
        target = w.moves[min(above.place, _DENSE_PLACES) * BYTE_VALUES + byte]
        if target <= _NO_PLACE:
            if target != _NO_PLACE:
                target = make_move(w, above.place, byte)
            if target == _NO_PLACE:
                if above.ends != 0:
                    add_exits(w, stop.node)
                index = stop.after
                continue
        there, count = Place(w.places[target].address), above.next_count
        weight = count + there.extra
        level.place = target
        level.count = count
        level.next_count = count + there.between
        level.ends = above.ends + there.ends
        if tokens == UNUSUAL:
            w.found.size = size
            visit_unusual(w, stop.node, weight)
            size = w.found.size
        else:
            found[size] = stop.token << 8 | min(weight, TOO_HEAVY)
            size, heaviest = size + tokens, max(heaviest, weight * tokens)
        index += 1
    w.found.size = size
    w.table.heaviest = max(w.table.heaviest, heaviest)


@kernel
def paint_light(a: Arena, table: Table, weighed: Vec[I32], limit: int) -> None:
    table.dense.resize(a.lexicon.words)
    dense, items = Int32s(table.dense.data), Int32s(weighed.data)
    for i in range(weighed.size):
        item = items[i]
        dense[item >> 13] |= (item & _OUTSIDE <= limit) << (item >> 8 & 31)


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
    if found.size <= _LISTED_WEIGHTS:
        table.weighed.resize(found.size)
        copy_bytes(table.weighed.data, found.data, _FOUND_BYTES * found.size)
        return
    table.weights.resize(32 * a.lexicon.words)
    fill_bytes(table.weights.data, _OUTSIDE, table.weights.size)
    weights, items = Bytes(table.weights.data), Int32s(found.data)
    for i in range(found.size):
        item = items[i]
        weights[item >> 8] = min(weights[item >> 8], item & _OUTSIDE)


@kernel
def paint_weights(a: Arena, target: Table, source: Table, limit: int) -> None:
    paint_light(a, target, source.weighed, limit)
    for i in range(source.weights.size >> 5):
        target.dense[i] = bytes_at_most(source.weights.data + 32 * i, limit)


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
    w.levels.resize(w.top + trie.nodes[node].height + 1)
    table.countable = True
    start = place_of(w, lex, EMPTY)
    if start != _NO_PLACE:
        w.levels[w.top].place = start
        w.levels[w.top].next_count = w.places[start].between
        walk_below(w, node)
    if unit == NOTHING:
        paint_light(a, table, w.found, TOO_HEAVY)
    else:
        keep_weights(a, table, w.found)
        paint_weights(a, table, table, TOO_HEAVY)
    thin_out(table)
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
    paint_weights(a, light, table, limit)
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
    trie, seen = Trie(), Seen()
    trie.generation = source.generation + 1
    for i in range(table.exits.size):
        own = table.exits[i]
        if (byte == ANY_BYTE or own.byte == byte) and low <= own.count <= high:
            for entry in range(source.nodes[own.node].begin, source.nodes[own.node].end):
                token, length = source.tokens[entry], source.lengths[entry] - own.depth
                if source.generation == 0 or first_visit(seen.ends, pair(length, token)):
                    add_entry(trie, token, length)
    seen.free()
    build_trie(a.lexicon, trie)
    return Trie(shelve(a.shelf, key, trie.address, True))


@kernel
def turning_trie(a: Arena, source: Trie, node: int, unit: int, follow: int, short: int) -> Trie:
    """What remains of the tokens below `node` in which a run of `unit` may turn into `follow`.

    Those with no more than `short` bytes left are left out.
    """
    ours, theirs = a.exprs[unit].first, a.exprs[follow].first
    key = hash_of(a, TURNING, source.address, pair(node, short))
    for i in range(SET_WORDS):
        key = mix(key, ours[i] & theirs[i])
    found = look_up(a.shelf, key)
    if found != MISSING:
        return Trie(found)
    trie, top = Trie(), source.nodes[node]
    for entry in range(top.own_end, top.end):
        token, length = source.tokens[entry], source.lengths[entry] - top.depth
        if length > short:
            end = a.lexicon.offsets[token + 1]
            for index in range(end - length + 1, end):
                byte = a.lexicon.blob[index]
                if has_byte(theirs, byte) and has_byte(ours, byte):
                    add_entry(trie, token, length)
                    break
    build_trie(a.lexicon, trie)
    return Trie(shelve(a.shelf, key, trie.address, True))
