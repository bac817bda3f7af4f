"""The memory of seen values, which keeps keys and the items of a set distinct.

A value is the list of its compared texts, its atoms. A scope remembers the digest of each value,
and all their atoms as one expression. A value with an atom outside that expression is surely new,
and from then on nothing needs to be watched.
"""

from __future__ import annotations

from .containers import MISSING, get, has_byte, pair, put
from .derivatives import derive
from .expressions import either, hash_of, make_cat, make_group, make_literal
from .language import kernel
from .opcodes import DISTINCT, UNORDERED
from .primitives import combine, mix
from .records import ALT, ANYTHING, EMPTY, NOTHING, UNKNOWN_TEXT, Arena
from .salts import CELL, MEMORY

REPEATED = -1  # in place of the memory after a value that was seen before


@kernel
def keyed_cell(a: Arena, key: int, previous: int, value: int, skip: int) -> int:
    cell = get(a.known, key)
    if cell == MISSING:
        cell = put(a.known, key, a.cells.add())
        a.cells[cell].previous = previous
        a.cells[cell].value = value
        a.cells[cell].skip = skip
    return cell


@kernel
def extend(a: Arena, previous: int, value: int, skip: int) -> int:
    return keyed_cell(a, hash_of(a, CELL, pair(previous, skip), value), previous, value, skip)


@kernel
def make_memory(a: Arena, seen: int, atoms: int, value: int, watch: int, capturing: bool) -> int:
    if seen == 0 and not capturing:
        return 0
    key = hash_of(a, MEMORY, pair(seen, atoms), pair(value, 2 * watch + capturing))
    index = get(a.known, key)
    if index == MISSING:
        index = put(a.known, key, a.memories.add())
        new = a.memories[index]
        new.seen = seen
        new.atoms = atoms
        new.value = value
        new.watch = watch
        new.capturing = capturing
    return index


@kernel
def remember_text(a: Arena, memory: int, text: int, fresh: bool) -> int:
    old = a.memories[memory]
    if not old.capturing:
        return memory
    value = extend(a, old.value, text, MISSING)
    return make_memory(a, old.seen, old.atoms, value, NOTHING if fresh else old.watch, True)


@kernel
def enter_rule(a: Arena, rule: int, memory: int) -> int:
    """A rule that adds nothing to its caller's scope is not shown it, so its rows are shared."""
    old, called = a.memories[memory], a.symbols[rule]
    if called.role == DISTINCT:
        return make_memory(a, 0, NOTHING, old.value, either(a, old.watch, old.atoms), True)
    if called.transparent:
        return memory
    return make_memory(a, 0, NOTHING, old.value, old.watch, old.capturing)


@kernel
def digest_of(a: Arena, cell: int, stop: int) -> int:
    digest, unordered = a.lexicon.seed, 0
    while cell != stop:
        link = a.cells[cell]
        if link.skip == MISSING:
            digest, unordered = mix(mix(digest, unordered), link.value), 0
            cell = link.previous
        else:
            unordered = combine(unordered, link.value)
            cell = link.skip
    return mix(digest, unordered)


@kernel
def spell(a: Arena, text: int) -> None:
    """Append a list of bytes to the blob."""
    begin = a.blob.size
    while text != 0:
        a.blob.push(a.cells[text].value)
        text = a.cells[text].previous
    for i in range((a.blob.size - begin) // 2):
        left, right = begin + i, a.blob.size - 1 - i
        a.blob[left], a.blob[right] = a.blob[right], a.blob[left]


@kernel
def add_atom(a: Arena, atoms: int, text: int) -> int:
    """`atoms` is kept as a trie, so that one more costs its own length and not their number."""
    if atoms == ANYTHING or text == UNKNOWN_TEXT:
        return ANYTHING
    begin, base = a.blob.size, a.stack.size
    spell(a, text)
    index, end = begin, a.blob.size
    while index < end and has_byte(a.exprs[atoms].first, a.blob[index]):
        a.stack.push(atoms)
        atoms = derive(a, atoms, a.blob[index])
        index += 1
    atoms = either(a, atoms, make_literal(a, index, end))
    a.margin = max(a.margin, end - begin)
    while a.stack.size > base:
        index -= 1
        old = a.exprs[a.stack.pop()]
        top = a.stack.size
        if old.kind == ALT:
            for i in range(old.low, old.high):
                if not has_byte(a.exprs[a.members[i]].first, a.blob[index]):
                    a.stack.push(a.members[i])
        a.stack.push(make_cat(a, make_literal(a, index, index + 1), atoms))
        atoms = make_group(a, ALT, top)
    return atoms


@kernel
def leave_distinct(a: Arena, caller: int, callee: int) -> int:
    outer, inner = a.memories[caller], a.memories[callee]
    digest = digest_of(a, inner.value, outer.value)
    cell = outer.seen if inner.watch != NOTHING else 0
    while cell != 0:
        if a.cells[cell].value == digest:
            return REPEATED
        cell = a.cells[cell].previous
    atoms, cell = outer.atoms, inner.value
    while cell != outer.value:
        if a.cells[cell].skip == MISSING:
            atoms = add_atom(a, atoms, a.cells[cell].value)
        cell = a.cells[cell].previous
    seen = extend(a, outer.seen, digest, MISSING)
    value = inner.value if outer.capturing else 0
    watch = NOTHING if inner.watch == NOTHING else outer.watch
    return make_memory(a, seen, EMPTY if atoms == NOTHING else atoms, value, watch, outer.capturing)


@kernel
def leave_rule(a: Arena, rule: int, caller: int, callee: int) -> int:
    """The caller's memory once the rule has been read, or REPEATED."""
    if caller == 0 and callee == 0:
        return 0
    outer, inner, called = a.memories[caller], a.memories[callee], a.symbols[rule]
    if called.role == DISTINCT:
        return leave_distinct(a, caller, callee)
    value = inner.value
    if called.role == UNORDERED and outer.capturing:
        value = extend(a, value, digest_of(a, value, outer.value), outer.value)
    scope = inner if called.transparent else outer
    return make_memory(a, scope.seen, scope.atoms, value, inner.watch, outer.capturing)
